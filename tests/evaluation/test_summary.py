"""The summary of a run, and the leakage warnings in its report."""

from dataclasses import replace

import numpy as np
import pytest

import mirtag
from mirtag.corpus import Corpus, Song
from mirtag.evaluation.protocol import Protocol
from mirtag.evaluation.result import Result
from mirtag.evaluation.summary import summarize_result
from mirtag.reports.page import render_report


def cross_validate_tags(protocol: Protocol | None = None, *, has_artists: bool = True) -> Result:
    """Learn three tags of falling signal strength from 120 songs, whose predefined folds split every artist."""
    rng = np.random.default_rng(0)
    tags = ["strong", "medium", "weak"]
    vectors = rng.normal(size=(120, 3))
    labels = vectors + rng.normal(size=vectors.shape) * [0.1, 0.8, 5] > 0
    songs = [
        Song(str(index), dict(zip(tags, labels[index] * 1.0, strict=True)), vector=vector, fold=str(index % 3))
        for index, vector in enumerate(vectors)
    ]
    if has_artists:
        songs = [replace(song, artist=f"artist {index // 3}") for index, song in enumerate(songs)]
    return mirtag.cross_validate(Corpus(songs, tags, list("xyz")), protocol=protocol or Protocol(by="artist"))


def test_summary_names_the_weakest_tags_with_their_scores():
    result = cross_validate_tags()
    scores = result.per_tag["roc_auc"]
    assert f"(0.5 is chance): weak {scores['weak']:.2f}, medium {scores['medium']:.2f}." in " ".join(
        summarize_result(result)
    )


def test_tag_that_is_never_predicted_is_listed_with_its_score():
    result = cross_validate_tags()
    result.model.calibration.offsets[1] = -100
    result = replace(result)  # drops the cached confidence
    expected = f"too unsure to give these: medium (ROC-AUC {result.per_tag['roc_auc']['medium']:.2f})"
    assert expected in " ".join(summarize_result(result))


def test_high_score_that_is_not_significant_is_reported_as_undecided():
    result = cross_validate_tags()
    result.model.has_learned = False
    assert summarize_result(result)[0].startswith(f"It has a test ROC-AUC of {result.metrics['tag_roc_auc']:.2f}, but")


@pytest.mark.parametrize(
    ("protocol", "has_artists", "expected"),
    [
        (Protocol(by="given"), True, "120 of 120 test songs share an artist"),
        (Protocol(by="song"), True, "test songs share an artist"),
        (Protocol(by="artist"), False, "120 of 120 songs have no known artist"),
        (Protocol(by="given"), False, "120 of 120 songs have no known artist"),
        (Protocol(by="artist", reference_on_all=True), True, "fitted on test songs"),
    ],
)
def test_leakage_warning_reaches_summary_and_report(tmp_path, protocol, has_artists, expected):
    result = cross_validate_tags(protocol, has_artists=has_artists)
    assert expected in " ".join(summarize_result(result))
    assert expected in render_report(result, tmp_path, [])


def test_folds_by_artist_give_no_warning():
    assert cross_validate_tags().notices == []
