import numpy as np
import pytest

from mirtag.evaluation.clusters import summarize_patterns


@pytest.fixture
def summary():
    beta = np.array([[0.6, 0.3, 0.1], [0.3, 0.25, 0.45], [0.4, 0.2, 0.4]])
    return summarize_patterns(beta, np.eye(3), ["rap", "hip hop", "jazz"], ["a", "b", "c"])


def test_tag_clusters_follow_equation_12(summary):
    assert summary["clusters"] == [{"pattern": 1, "tags": ["rap", "hip hop"]}, {"pattern": 2, "tags": ["jazz"]}]


def test_top_tags_are_sorted_by_probability(summary):
    assert summary["patterns"][1]["top_tags"] == ["jazz", "rap", "hip hop"]


def test_typical_songs_have_the_highest_pattern_weight(summary):
    assert summary["patterns"][1]["typical_songs"] == ["b"]
