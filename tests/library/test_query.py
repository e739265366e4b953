import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirtag.errors import UsageError
from mirtag.library.query import Query

TAGS = ["piano", "slow", "vocal", "hip hop", "-ish", "3:4", "drum, bass", "r&b"]


def test_documented_example_is_parsed():
    assert Query.parse("piano:2, slow, -vocal", TAGS).weights.tolist() == [2, 1, -1, 0, 0, 0, 0, 0]


@given(st.dictionaries(st.sampled_from(TAGS), st.sampled_from([-2, -1, 0.5, 1, 3]), min_size=1))
def test_formatted_weights_round_trip(weights):
    query = " , ".join(f"{'-' * (weight < 0)}{tag.upper()}:{abs(weight)}" for tag, weight in weights.items())
    assert Query.parse(query, TAGS).weights.tolist() == [weights.get(tag, 0) for tag in TAGS]


@given(st.text(st.sampled_from(list("slow:-,1e n")), max_size=14))
def test_arbitrary_text_is_parsed_or_raises_usage_error(query):
    try:
        assert np.isfinite(Query.parse(query, TAGS).weights).all()
    except UsageError as error:
        assert "tag" in str(error) or "weight" in str(error)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("slow:0.5..", [False, True, True]),
        ("piano, SLOW : ..0.5", [True, True, False]),
        ("slow:.2...6, slow:0.3..", [False, True, False]),
    ],
)
def test_range_includes_its_bounds(query, expected):
    values = np.tile([[0.25], [0.5], [0.75]], len(TAGS))
    assert Query.parse(query, TAGS).match_ranges(values).tolist() == expected


@pytest.mark.parametrize("query", ["slow:..", "slow:0.9..0.1", "-slow:0.5..", "slow:a..b", "tempo:1..2"])
def test_invalid_range_is_rejected(query):
    with pytest.raises(UsageError, match=r"range|tempo"):
        Query.parse(query, TAGS)


def test_score_is_the_weighted_geometric_mean():
    confidence = np.random.default_rng(0).random((20, 2))
    expected = (confidence[:, 0] ** 2 * confidence[:, 1]) ** (1 / 3)
    np.testing.assert_allclose(Query.parse("a:2, b", ["a", "b"]).score_songs(confidence), expected)


@pytest.mark.parametrize("query", ["a, b", "a, -b"])
def test_ranking_is_invariant_to_the_scale_of_a_tag(query):
    confidence = 0.9 * np.random.default_rng(0).random((20, 2))
    parsed = Query.parse(query, ["a", "b"])
    expected = np.argsort(parsed.score_songs(confidence))
    np.testing.assert_array_equal(np.argsort(parsed.score_songs(confidence * [1, 1e-3])), expected)
