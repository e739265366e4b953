"""Confidence intervals and p-values over artists and seeds."""

import numpy as np
import pytest
from scipy import stats

from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.uncertainty import RepeatedRuns, compute_influence_values
from mirtag.tasks import METRICS

ACCURACY = METRICS["accuracy"]


def make_repeated_runs(y_true, scores_by_seed, artists, metric):
    runs = [Predictions(artists, artists % 2, artists, y_true, scores, artists) for scores in scores_by_seed]
    values = [run.compute_metric(metric) for run in runs]
    influence_values = [compute_influence_values(run, artists, metric) for run in runs]
    return RepeatedRuns(tuple(range(len(runs))), np.array(values), np.array(influence_values))


def compute_accuracy_interval(y_true, scores, artists):
    return make_repeated_runs(y_true, [scores], artists, ACCURACY).compute_interval(ACCURACY)


@pytest.fixture
def random_classes():
    rng = np.random.default_rng(0)
    return np.eye(3)[rng.integers(3, size=200)], rng.random((200, 3))


def test_comparison_without_artist_variance_equals_paired_t_test():
    first = RepeatedRuns((0, 1, 2, 3), np.array([0.71, 0.74, 0.72, 0.76]), np.zeros((4, 50)))
    second = RepeatedRuns((0, 1, 2, 3), np.array([0.69, 0.70, 0.71, 0.72]), np.zeros((4, 50)))
    expected = stats.ttest_rel(first.values, second.values)
    assert first.compute_p_value(second, system_count=2) == pytest.approx(expected.pvalue, rel=1e-3)
    assert first.compute_p_value(second, system_count=3) == pytest.approx(3 * expected.pvalue, rel=1e-3)
    assert first.compute_difference_margin(second) == pytest.approx(np.diff(expected.confidence_interval())[0] / 2)


def test_confidence_interval_is_invariant_to_duplicates_within_group(random_classes):
    y_true, scores = random_classes
    interval = compute_accuracy_interval(y_true.repeat(5, 0), scores.repeat(5, 0), np.arange(200).repeat(5))
    assert interval == pytest.approx(compute_accuracy_interval(y_true, scores, np.arange(200)))


def test_accuracy_interval_of_independent_songs_matches_wilson_interval(random_classes):
    y_true, scores = random_classes
    correct_count = int((y_true.argmax(1) == scores.argmax(1)).sum())
    expected = stats.binomtest(correct_count, 200).proportion_ci(method="wilson")
    assert compute_accuracy_interval(y_true, scores, np.arange(200)) == pytest.approx(tuple(expected), abs=0.003)


def test_perfect_score_has_rule_of_three_interval():
    y_true = np.eye(2)[np.arange(60) // 2 % 2]
    assert compute_accuracy_interval(y_true, y_true, np.arange(60)) == (0.95, 1)


@pytest.mark.parametrize("name", ["tag_roc_auc", "tag_pr_auc"])
def test_coverage_and_false_positive_rate_are_nominal(name):
    rng = np.random.default_rng(0)
    metric = METRICS[name]
    artists = np.arange(60).repeat(2)
    systems = []
    for _ in range(300):
        y_true = (rng.random((60, 3)) < 0.3)[artists] * 1.0
        for noise in rng.normal(size=(2, 120, 3)):
            scores_by_seed = [rng.normal(1, 0.1) * y_true + noise + rng.normal(0, 0.4, noise.shape) for _ in range(3)]
            systems.append(make_repeated_runs(y_true, scores_by_seed, artists, metric))
    true_value = np.mean([system.mean for system in systems])
    low, high = np.transpose([system.compute_interval(metric) for system in systems])
    assert 0.92 <= np.mean((low <= true_value) & (true_value <= high)) <= 0.98
    pairs = zip(systems[::2], systems[1::2], strict=True)
    assert np.mean([first.compute_p_value(second, system_count=2) < 0.05 for first, second in pairs]) <= 0.06
