"""Latent Music Semantic Analysis (Wang, Wu, Wang and Jeng)."""

from typing import ClassVar, Self

import numpy as np

from mirtag.data.views import Matrix
from mirtag.errors import DataError, require
from mirtag.taggers.base import EPSILON, PatternTagger, Target, normalize_theta, validate_labels


class LMSA(PatternTagger):
    """A mixture model in which each latent class has a multinomial over the tags, fitted to tag counts by EM.

    Each row of `components_` sums to 1.

    Parameters
    ----------
    smoothing
        The strength of a Dirichlet prior proportional to the overall tag frequencies, as a multiple of the mean
        number of votes per latent class. 0 is the paper's model.
    tol
        The relative gain in log-likelihood at which EM stops.
    max_iter
        The maximum number of EM iterations.

    Examples
    --------
    >>> LMSA().fit([[1, 0], [0, 1]], [[3, 1], [0, 2]]).predict_proba([[0.5, 0.5]]).round(3)
    array([[0.375, 0.625]])
    """

    learns_from: ClassVar[str] = "counts"

    smoothing: float = 0.0

    def fit(self, X: Matrix, y: Target) -> Self:
        """Fit β to the (songs, latent classes) weights `X` and the (songs, tags) counts `y`, NaN where unknown."""
        theta = normalize_theta(X)
        labels = validate_labels(y, len(theta))
        require(self.smoothing >= 0, f"tagger.smoothing must be >= 0, got {self.smoothing}")
        if not labels.counts.any():
            raise DataError("no training song has a tag")
        self._initialize_components(labels.counts.sum(axis=0) / labels.counts.sum(), theta.shape[1])
        counts = (labels.counts / labels.counts.sum()).astype(np.float32)
        self._run_em((theta.astype(np.float32), counts, None if labels.known.all() else labels.known))
        return self

    def _e_step(self, data: tuple[np.ndarray, np.ndarray, np.ndarray | None]) -> tuple[float, np.ndarray]:
        """Return the log-likelihood per vote (Eq. 8), and Σ_n c(n, m) p(z_k | s_n, w_m) with the posterior of Eq. 9."""
        theta, counts, known = data
        predicted = self._compute_mixture(theta)
        log_likelihood = (counts * np.log(predicted)).sum(dtype=float)
        if known is not None:  # condition on each song's known tags, and impute the unknown counts by expectation
            known_mass = np.maximum((predicted * known).sum(axis=1, keepdims=True), EPSILON)
            totals = counts.sum(axis=1, keepdims=True)
            log_likelihood -= (totals * np.log(known_mass)).sum(dtype=float)
            counts = np.where(known, counts, predicted * totals / known_mass)
        expected_counts = self.components_ * (theta.T @ (counts / predicted))
        if self.smoothing:
            prior = self.smoothing / len(expected_counts) * self.frequencies_
            log_likelihood += (np.log(np.maximum(self.components_, EPSILON)) @ prior).sum()
            expected_counts += prior
        return float(log_likelihood), expected_counts

    def _m_step(self, statistics: np.ndarray) -> None:
        """Normalise each class's expected counts (Eq. 10)."""
        totals = statistics.sum(axis=1, keepdims=True)
        np.divide(statistics, totals, out=self.components_, where=totals > 0)
