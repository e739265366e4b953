"""Confidence intervals and p-values of a metric, over artists and seeds.

The variance between artists is a jackknife estimate: the metric is recomputed without each artist. A bootstrap would
repeat songs, which inflates PR-AUC. The variance between seeds is their sample variance, less the part that the
jackknife already contains. Each component gets its own t quantile (Banerjee's method), since a few seeds give a poor
estimate of their variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.evaluation.predictions import Predictions
from mirtag.tasks import Metric

SIGNIFICANCE_LEVEL = 0.05
_BATCH_SIZE = 125
# In a small fold, removing an artist overestimates their influence, and halving their weight underestimates it. This
# weight of the second estimate gave the best coverage in benchmarks/intervals.py.
_HALVING_WEIGHT = 0.3
_MIN_P_VALUE = 1e-12


class Variance(NamedTuple):
    """An estimate of one variance component."""

    value: float
    degrees_of_freedom: float


@dataclass(frozen=True)
class RepeatedRuns:
    """One system's metric for each seed, or the paired differences between two systems."""

    seeds: tuple[object, ...]
    values: np.ndarray
    """(runs,)."""
    influence_values: np.ndarray
    """(runs, groups): the change in each value when each group of artists is left out."""

    @property
    def mean(self) -> float:
        """Return the mean of `values`."""
        return float(self.values.mean())

    def compute_interval(self, metric: Metric) -> tuple[float, float]:
        """Compute the 95% confidence interval of `mean`, on a logit or log scale to respect the bounds of `metric`."""
        low, high = metric.bounds
        mean = self.mean
        above = mean - low
        below = high - mean
        if min(above, below) < 1e-9:  # the variance is zero at a bound, so use the rule of three
            span = high - low if math.isfinite(high - low) else 0
            width = min(1, 3 / self.influence_values.shape[1]) * span
            if above < below:
                return mean, mean + width
            return mean - width, mean
        # The delta method gives the margin on the transformed scale.
        factor = math.exp(min(_compute_margin(self._estimate_variances()) * (1 / above + 1 / below), 50))
        if math.isinf(low):
            return high - below * factor, high - below / factor
        if math.isinf(high):
            return low + above / factor, low + above * factor
        lower, upper = (low + (high - low) / (1 + below / above * scale) for scale in (factor, 1 / factor))
        return lower, upper

    def compute_difference_margin(self, competitor: "RepeatedRuns") -> float:
        """Compute the half-width of the 95% confidence interval of the difference in means from `competitor`."""
        return _compute_margin(self._estimate_difference_variances(competitor))

    def compute_p_value(self, competitor: "RepeatedRuns", *, system_count: int) -> float:
        """Compute the two-sided p-value of the difference in means from `competitor`.

        It is Bonferroni-corrected for all pairs of `system_count` systems, as any pair could have been first and last.
        """
        from scipy.optimize import brentq

        variances = self._estimate_difference_variances(competitor)
        difference = abs(self.mean - competitor.mean)
        if difference < 1e-12 or math.isnan(_compute_margin(variances)):
            return 1.0
        if _compute_margin(variances, _MIN_P_VALUE) <= difference:
            return 0.0
        lower_bound = math.log(_MIN_P_VALUE)
        log_p = brentq(lambda x: _compute_margin(variances, math.exp(x)) - difference, lower_bound, 0, xtol=1e-4)
        return min(math.exp(log_p) * math.comb(system_count, 2), 1.0)

    def average_seeds(self) -> "RepeatedRuns":
        """Return the mean of the runs as one run, whose only variance is between artists."""
        return RepeatedRuns((None,), np.array([self.mean]), self.influence_values.mean(axis=0, keepdims=True))

    def _estimate_variances(self) -> list[Variance]:
        """Return two variance components of the mean: between artists, and between seeds."""
        return [_estimate_jackknife_variance(self.influence_values.mean(axis=0)), self._estimate_seed_variance()]

    def _estimate_difference_variances(self, competitor: "RepeatedRuns") -> list[Variance]:
        """Return the artist and seed variances of the difference from `competitor`, paired if the seeds are equal."""
        if self.seeds == competitor.seeds:  # runs with equal seeds have equal folds, so they are paired
            influence_values = self.influence_values - competitor.influence_values
            return RepeatedRuns(self.seeds, self.values - competitor.values, influence_values)._estimate_variances()
        influence_values = self.influence_values.mean(axis=0) - competitor.influence_values.mean(axis=0)
        artist_variance = _estimate_jackknife_variance(influence_values)
        return [artist_variance, self._estimate_seed_variance(), competitor._estimate_seed_variance()]

    def _estimate_seed_variance(self) -> Variance:
        """Estimate the variance of the mean over seeds, without the interaction of seeds and artists; 0 if only one."""
        count = len(self.values)
        if count < 2:
            return Variance(0, 1)
        residuals = self.influence_values - self.influence_values.mean(axis=0)
        interaction = sum(_estimate_jackknife_variance(row).value for row in residuals) / (count - 1)
        return Variance(max(float(self.values.var(ddof=1)) - interaction, 0) / count, count - 1)


def group_artists(artists: np.ndarray, max_groups: int) -> np.ndarray:
    """Map `artists` to jackknife groups numbered from 0: one group each, or randomly merged into `max_groups`."""
    _, indices = np.unique(artists, return_inverse=True)
    return np.random.default_rng(0).permutation(indices.max() + 1)[indices] % max_groups


def compute_influence_values(predictions: Predictions, groups: np.ndarray, metric: Metric) -> np.ndarray:
    """Compute the jackknife influence of each group: the change in `metric` on `predictions` when it is left out.

    `groups` has a group index for each row, and the result is (groups,).
    """
    values_by_test_set = []
    for rows in predictions.iter_test_sets(is_pooled=metric.is_pooled):
        scores = predictions.scores[rows]
        y_true = predictions.truth[rows]
        row_groups = groups[rows]
        present_groups = np.unique(row_groups)
        values = np.full((3, groups.max() + 1), metric(scores, y_true))
        for batch in np.array_split(present_groups, math.ceil(len(present_groups) / _BATCH_SIZE)):
            is_member = row_groups[:, None] == batch
            weights = np.hstack([1.0 - is_member, 1 - is_member / 2])
            values[1:, batch] = metric.compute_weighted(scores, y_true, weights).reshape(2, -1)
        values_by_test_set.append(values)
    full, removed, halved = compute_nan_mean(np.array(values_by_test_set))
    return (1 - _HALVING_WEIGHT) * (removed - full) + _HALVING_WEIGHT * 2 * (halved - full)


def _estimate_jackknife_variance(influence_values: np.ndarray) -> Variance:
    """Estimate the variance between groups. It has fewer degrees of freedom (Satterthwaite) if a few dominate.

    Ignore NaN `influence_values`. The variance is NaN if fewer than two remain.
    """
    influence_values = influence_values[~np.isnan(influence_values)]
    count = len(influence_values)
    if count < 2:
        return Variance(math.nan, 1)
    squares = np.square(influence_values - influence_values.mean())
    total = float(squares.sum())
    total_variance = float(count * squares.var())
    degrees_of_freedom: float = count - 1
    if total_variance:
        degrees_of_freedom = min(count - 1, 2 * total**2 / total_variance)
    return Variance(total * (count - 1) / count, degrees_of_freedom)


def _compute_margin(variances: Sequence[Variance], level: float = SIGNIFICANCE_LEVEL) -> float:
    """Compute the half-width of a two-sided interval at the significance `level`, by Banerjee's method."""
    from scipy.special import stdtrit

    return math.sqrt(sum(float(stdtrit(part.degrees_of_freedom, level / 2)) ** 2 * part.value for part in variances))
