"""Codeword Bernoulli Average (Hoffman, Blei and Cook, ISMIR 2009)."""

from typing import Self

import numpy as np

from mirtag.data.views import Matrix
from mirtag.taggers.base import PatternTagger, Target, normalize_theta, validate_labels

_FLOAT32_EPSILON = 1e-7


class CBA(PatternTagger):
    """A mixture model in which each latent class has a Bernoulli probability for each tag, fitted by EM.

    Parameters
    ----------
    tol
        The relative gain in log-likelihood at which EM stops.
    max_iter
        The maximum number of EM iterations.
    """

    def fit(self, X: Matrix, y: Target) -> Self:
        """Fit β to the (songs, latent classes) weights `X` and the tag presence in `y`, ignoring unknown labels."""
        theta = normalize_theta(X)
        labels = validate_labels(y, len(theta))
        self._initialize_components(labels.task.compute_baseline_scores(labels.y_true), theta.shape[1])
        negatives = labels.known & ~labels.presence
        self._run_em((theta.astype(np.float32), labels.presence.astype(np.float32), negatives.astype(np.float32)))
        return self

    def _e_step(self, data: tuple[np.ndarray, ...]) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
        """Return the mean log-likelihood, and each class's responsibilities for each tag's positives and negatives."""
        theta, positives, negatives = data
        likelihoods = np.maximum(np.abs(1 - positives - self._compute_mixture(theta)), _FLOAT32_EPSILON)
        known = positives + negatives
        sums = theta.T @ np.hstack([positives / likelihoods, negatives / likelihoods])
        positive_sums, negative_sums = np.split(sums, 2, axis=1)
        statistics = self.components_ * positive_sums, (1 - self.components_) * negative_sums
        return float((known * np.log(likelihoods)).sum(dtype=float) / known.sum(dtype=float)), statistics

    def _m_step(self, statistics: tuple[np.ndarray, np.ndarray]) -> None:
        """Set each class's tag probabilities to the positive fraction of its responsibilities, where it has any."""
        positives, negatives = statistics
        np.divide(positives, positives + negatives, out=self.components_, where=positives + negatives > 0)


class GBA(CBA):
    """Gaussian Bernoulli Average: `CBA`, with the same settings, on the posteriors of a GMM."""
