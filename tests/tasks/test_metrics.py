import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from mirtag.tasks import CLASSES, METRICS

SEEDS = st.integers(0, 10_000)


def compute_weighted_metric(name, scores, y_true, weights):
    return METRICS[name].compute_weighted(scores, y_true * 1.0, weights[:, None] * 1.0)[0]


def make_tags_with_tied_scores(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(5, size=(40, 7)) / 4
    y_true = rng.random((40, 7)) < 0.4
    y_true[:, 0] = y_true[0] = False  # a tag and a clip for which the metrics are undefined
    return scores, y_true, rng.integers(1, 4, 40)


def make_classes(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random((30, 5))
    classes = rng.integers(4, size=30)
    return scores, np.eye(5)[classes], classes


def make_ratings_with_unknown_cells(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.normal(-300, 2, (40, 3))
    weights = rng.integers(1, 4, 40)
    scores = y_true + rng.normal(size=y_true.shape)
    y_true[rng.random(y_true.shape) < 0.3] = np.nan
    return scores, y_true, weights


def make_tags_with_unknown_cells(rng):
    scores = rng.random((40, 9))
    is_unknown = rng.random((40, 9)) < 0.3
    return scores, np.where(is_unknown, np.nan, rng.random((40, 9)) < 0.4)


def compute_pearson(y_true, y_pred, sample_weight):
    return np.corrcoef(y_true.repeat(sample_weight), y_pred.repeat(sample_weight))[0, 1]


@pytest.mark.parametrize(
    ("name", "compute_expected"),
    [("tag_roc_auc", sklearn_metrics.roc_auc_score), ("tag_pr_auc", sklearn_metrics.average_precision_score)],
)
@given(seed=SEEDS)
def test_tag_ranking_metric_matches_scikit_learn_with_ties_and_weights(name, compute_expected, seed):
    scores, y_true, weights = make_tags_with_tied_scores(seed)
    expected = compute_expected(y_true[:, 1:], scores[:, 1:], sample_weight=weights)
    assert compute_weighted_metric(name, scores, y_true, weights) == pytest.approx(expected)


@given(SEEDS)
def test_clip_roc_auc_matches_scikit_learn_with_ties(seed):
    scores, y_true, _ = make_tags_with_tied_scores(seed)
    is_tagged = y_true.any(axis=1)
    expected = sklearn_metrics.roc_auc_score(y_true[is_tagged], scores[is_tagged], average="samples")
    assert METRICS["clip_roc_auc"](scores, y_true) == pytest.approx(expected)


def test_f_measure_is_harmonic_mean_of_top_five_precision_and_recall():
    scores = np.tile(np.arange(7.0, 0, -1), (2, 1))
    y_true = np.array([[1, 1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 1, 1]], bool)
    precision = 3 / 10
    recall = 3 / 5
    assert METRICS["f_measure"](scores, y_true) == pytest.approx(2 * precision * recall / (precision + recall))


@given(SEEDS)
def test_accuracy_matches_scikit_learn(seed):
    scores, y_true, classes = make_classes(seed)
    expected = sklearn_metrics.accuracy_score(classes, scores.argmax(axis=1))
    assert METRICS["accuracy"](scores, y_true) == pytest.approx(expected)


def test_accuracy_accepts_either_of_two_true_classes():
    y_true = np.array([[1, 1, 0], [1, 1, 0], [1, 1, 0]])
    assert METRICS["accuracy"](np.eye(3), y_true) == pytest.approx(2 / 3)


@pytest.mark.parametrize("average", ["macro", "weighted"])
@given(seed=SEEDS)
def test_f1_matches_scikit_learn(average, seed):
    scores, y_true, classes = make_classes(seed)
    expected = sklearn_metrics.f1_score(classes, scores.argmax(axis=1), average=average)
    assert METRICS[f"{average}_f1"](scores, y_true) == pytest.approx(expected)


@given(SEEDS)
def test_per_class_precision_matches_scikit_learn(seed):
    scores, y_true, classes = make_classes(seed)
    y_pred = scores.argmax(axis=1)
    expected = sklearn_metrics.precision_score(classes, y_pred, labels=range(5), average=None, zero_division=np.nan)
    np.testing.assert_allclose(CLASSES.compute_tag_metrics(scores, y_true)["precision"], expected)


@pytest.mark.parametrize(
    ("name", "compute_expected"),
    [("r2", sklearn_metrics.r2_score), ("rmse", sklearn_metrics.root_mean_squared_error), ("pearson", compute_pearson)],
)
@given(seed=SEEDS)
def test_rating_metric_matches_independent_implementation_on_known_cells(name, compute_expected, seed):
    scores, y_true, weights = make_ratings_with_unknown_cells(seed)
    expected_by_scale = [
        compute_expected(y_true[is_known, scale], scores[is_known, scale], sample_weight=weights[is_known])
        for scale, is_known in enumerate(~np.isnan(y_true.T))
    ]
    assert compute_weighted_metric(name, scores, y_true, weights) == pytest.approx(np.mean(expected_by_scale))


@given(SEEDS)
def test_pearson_of_constant_scores_is_nan(seed):
    _, y_true, _ = make_ratings_with_unknown_cells(seed)
    assert np.isnan(METRICS["pearson"](np.full(y_true.shape, 0.1), y_true))


@given(SEEDS, st.sampled_from(["tag_roc_auc", "tag_pr_auc", "clip_roc_auc", "f_measure"]))
def test_metric_is_invariant_to_scores_of_unknown_cells(seed, name):
    rng = np.random.default_rng(seed)
    scores, y_true = make_tags_with_unknown_cells(rng)
    perturbed_scores = np.where(np.isnan(y_true), rng.random(scores.shape), scores)
    assert METRICS[name](perturbed_scores, y_true) == METRICS[name](scores, y_true)


@given(SEEDS)
def test_tag_roc_auc_matches_scikit_learn_on_known_cells(seed):
    scores, y_true = make_tags_with_unknown_cells(np.random.default_rng(seed))
    is_known = ~np.isnan(y_true[:, 0])
    expected = sklearn_metrics.roc_auc_score(y_true[is_known, 0], scores[is_known, 0])
    assert METRICS["tag_roc_auc"](scores[:, :1], y_true[:, :1]) == pytest.approx(expected)
