import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, softmax

from mirtag.model.calibration import TagCalibration, fit_calibration
from mirtag.tasks import CLASSES, EXAMPLES, TAGS


@pytest.fixture(scope="module")
def tag_confidence():
    """A calibration, its confidence in an informative tag and a random one, and the first tag's true probability."""
    rng = np.random.default_rng(0)
    margin = rng.normal(size=4000)
    probability = expit(2 * margin - 1)
    scores = np.column_stack([expit(margin / 5 - 3), rng.random(4000)])
    y_true = rng.random((4000, 2)) < np.column_stack([probability, np.full(4000, 0.2)])
    calibration = fit_calibration(TAGS, scores, y_true)
    return calibration, calibration.compute_confidence(scores), probability


def sample_classes(probabilities, rng):
    return rng.multinomial(1, probabilities).astype(float)


def test_confidence_matches_true_probability(tag_confidence):
    _, confidence, probability = tag_confidence
    np.testing.assert_allclose(confidence[:, 0], probability, atol=0.04)


@pytest.mark.parametrize("min_confidence", [None, 0.3, 0.8])
def test_tag_is_selected_where_its_true_probability_reaches_the_threshold(tag_confidence, min_confidence):
    calibration, confidence, probability = tag_confidence
    is_selected = calibration.select_tags(confidence, min_confidence)[:, 0]
    assert (is_selected == (probability >= (min_confidence or 0.5))).mean() > 0.97


def test_tag_at_chance_level_is_never_selected(tag_confidence):
    calibration, confidence, _ = tag_confidence
    assert not calibration.select_tags(confidence)[:, 1].any()


def test_tag_with_two_perfectly_ranked_songs_is_not_selected():
    scores = np.linspace(0.01, 0.2, 100)[:, None]
    calibration = fit_calibration(TAGS, scores, scores > scores[-3])
    assert not calibration.select_tags(calibration.compute_confidence(scores)).any()


def test_overconfident_class_scores_are_calibrated():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 3))
    probabilities = softmax(logits, axis=1)
    scores = softmax(1.5 * logits + [1, 0, 0], axis=1)
    calibration = fit_calibration(CLASSES, scores, sample_classes(probabilities, rng))
    assert np.abs(calibration.compute_confidence(scores) - probabilities).mean() < 0.02


@pytest.mark.parametrize(("label_frequency", "expected_boundary"), [(1, 0.5), (0.8, 0.4), (0.5, 0.35)])
def test_class_threshold_is_half_the_bounded_label_frequency(label_frequency, expected_boundary):
    rng = np.random.default_rng(0)
    true_classes = np.eye(6)[rng.integers(6, size=3000)]
    label_probabilities = label_frequency * true_classes + (1 - label_frequency) * np.roll(true_classes, 1, axis=1)
    scores = softmax(4 * true_classes + rng.normal(0, 0.1, true_classes.shape), axis=1)
    calibration = fit_calibration(CLASSES, scores, sample_classes(label_probabilities, rng))
    assert expit(-calibration.softmax_shift) == pytest.approx(expected_boundary, abs=0.02)


@given(arrays(float, (3, 5), elements=st.floats(0, 1)), st.floats(0, 1))
def test_only_likeliest_tag_of_exclusive_group_is_selected(confidence, min_confidence):
    groups = np.array([1, 0, 1, 2, 2])
    is_selected = TagCalibration(np.ones(5), np.zeros(5), groups).select_tags(confidence, min_confidence)
    for row, selected in zip(confidence, is_selected, strict=True):
        candidates = [max([0, 2], key=row.item), 1, max([3, 4], key=row.item)]
        assert set(np.flatnonzero(selected)) == {tag for tag in candidates if row[tag] >= min_confidence}


@pytest.mark.parametrize("prevalence", [0.05, 0.25])
def test_examples_give_confidence_whose_mean_is_the_prevalence(prevalence):
    rng = np.random.default_rng(0)
    is_positive = np.arange(1000) < 10 + 990 * prevalence
    scores = expit(rng.normal(-4 + 2 * is_positive, 0.5))[:, None]
    confidence = fit_calibration(EXAMPLES, scores, np.arange(1000)[:, None] < 10).compute_confidence(scores)[10:, 0]
    assert confidence.mean() == pytest.approx(prevalence, abs=0.02)
    assert is_positive[10:][confidence >= 0.5].mean() > 0.9


@pytest.mark.parametrize("deviation", [0, 0.5])
def test_examples_that_score_like_other_songs_give_low_confidence(deviation):
    scores = expit(np.random.default_rng(0).normal(-4, deviation, (500, 1)))
    calibration = fit_calibration(EXAMPLES, scores, np.arange(500)[:, None] < 10)
    np.testing.assert_allclose(calibration.compute_confidence(scores), 0.02, atol=1e-3)
