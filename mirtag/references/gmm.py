"""A Gaussian mixture over frames, and each song's mean posterior.

A component's log density is linear in the terms [1, x, x²] of a frame (x xᵀ for full covariances). So the E-step is
one matrix product, and the M-step needs only those terms' posterior-weighted sums.
"""

import warnings
from typing import Any

import numpy as np

from mirtag.core.arrays import iter_chunks
from mirtag.core.em import EM
from mirtag.data.frames import Frames
from mirtag.errors import NotConvergedWarning, make_unknown_name_error, require
from mirtag.references.mixture_fitting import BATCH_SIZE, POSTERIOR_CUTOFF, KMeans, SampledReference, SparseEStep

_SHORTLIST_MARGIN = 24.0  # nats
_MIN_COMPONENT_MASS = 1e-6
_INITIAL_VARIANCE = 0.01


class GMM(SampledReference, EM):
    """A Gaussian mixture over frames: θ is each component's mean posterior over a song's frames (Eq. 3-4).

    Parameters
    ----------
    n_components
        The number K of Gaussians.
    covariance_type
        `diag` or `full`.
    reg_covar
        Added to every variance, in standardized units. It keeps the density of silence and constant columns finite.
    tol, max_iter
        EM stops when the relative change in log-likelihood is at most `tol`, or after `max_iter` iterations.
    columns, frame_fraction, max_frames, random_state
        As in `SampledReference`.

    Attributes
    ----------
    weights_
        (K,)
    means_
        (K, D), in standardized units.
    covariances_
        (K, D), or (K, D, D) if full.
    coefficients_
        (terms, K), the coefficient of each term in each component's log joint density.
    """

    covariance_type: str = "diag"
    reg_covar: float = 1e-3
    max_iter: int = 200

    def score(self, songs: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the standardized frames of `songs`. `y` is ignored."""
        log_likelihood = frame_count = 0.0
        for frames in self._select_columns(songs):
            log_likelihood += self._compute_sufficient_statistics(frames, term_count=1)[0]
            frame_count += len(frames)
        return float(log_likelihood / frame_count)

    def _learn(self, songs: Frames, y: Any) -> None:
        """Fit the mixture by EM on standardized frames sampled from `songs`; `y` is ignored."""
        sample, _ = self._sample_frames(songs)
        self._initialize_parameters(sample)
        self._run_em(self._create_e_step(sample))

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        """Return each component's mean posterior probability over `frames`."""
        _, sums = self._compute_sufficient_statistics(frames, term_count=1)
        return sums[:, 0] / len(frames)

    def _initialize_parameters(self, sample: np.ndarray) -> None:
        """Run three k-means iterations, then one EM step under narrow Gaussians, which acts as a hard assignment."""
        if self.covariance_type not in ("diag", "full"):
            raise make_unknown_name_error("covariance_type", self.covariance_type, ("diag", "full"))
        require(self.reg_covar > 0, f"reg_covar must be > 0, got {self.reg_covar}")
        with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
            kmeans = KMeans(n_clusters=self.n_components, max_iter=3, random_state=self.random_state).fit(sample)
        covariance = np.full(sample.shape[1], _INITIAL_VARIANCE)
        if self.covariance_type == "full":
            covariance = np.diag(covariance)
        weights = np.full(self.n_components, 1 / self.n_components)
        self._set_parameters(weights, kmeans.centres_.astype(float), np.stack([covariance] * self.n_components))
        GMM._m_step(self, self._create_e_step(sample).compute_statistics(self.coefficients_)[1])

    def _create_e_step(self, frames: np.ndarray) -> SparseEStep:
        return SparseEStep(frames, self._compute_terms, POSTERIOR_CUTOFF, _SHORTLIST_MARGIN)

    def _e_step(self, data: SparseEStep) -> tuple[float, np.ndarray]:
        return data.compute_statistics(self.coefficients_)

    def _m_step(self, statistics: np.ndarray) -> None:
        """Update the weights, means and regularized covariances. An empty component keeps its mean and covariance."""
        width = self.means_.shape[1]
        mass = np.maximum(statistics[:, 0], 1e-15)
        means, squares = np.split(statistics[:, 1:] / mass[:, None], [width], axis=1)
        if self.covariance_type == "diag":
            covariances = np.maximum(squares - means**2, 0) + self.reg_covar
        else:
            covariances = np.empty((len(means), width, width))
            rows, columns = np.triu_indices(width)
            covariances[:, rows, columns] = covariances[:, columns, rows] = squares - means[:, rows] * means[:, columns]
            covariances += self.reg_covar * np.eye(width)
        is_empty = mass < _MIN_COMPONENT_MASS  # such components keep their parameters, with negligible weight
        means[is_empty] = self.means_[is_empty]
        covariances[is_empty] = self.covariances_[is_empty]
        self._set_parameters(mass / mass.sum(), means, covariances)

    def _set_parameters(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        """Store the mixture's parameters, and derive `coefficients_` from them."""
        self.weights_ = weights
        self.means_ = means
        self.covariances_ = covariances
        width = means.shape[1]
        if self.covariance_type == "diag":
            linear = means / covariances
            quadratic = -0.5 / covariances
            log_determinant = np.log(covariances).sum(axis=1)
        else:
            precisions = np.linalg.inv(covariances)
            rows, columns = np.triu_indices(width)
            linear = np.einsum("kde,ke->kd", precisions, means)
            quadratic = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1)
            log_determinant = np.linalg.slogdet(covariances)[1]
        constant = np.log(weights) - (width * np.log(2 * np.pi) + log_determinant + (linear * means).sum(axis=1)) / 2
        dtype = np.float32 if self.covariance_type == "diag" else np.float64
        self.coefficients_ = np.vstack([constant, linear.T, quadratic.T]).astype(dtype, order="C")

    def _compute_terms(self, batch: np.ndarray) -> np.ndarray:
        """Return [1, x, x²] for each frame in `batch`. Further columns, the tags of `JointGMM`, are appended."""
        width = self.means_.shape[1]
        frames = batch[:, :width].astype(self.coefficients_.dtype, copy=False)
        if self.covariance_type == "diag":
            squares = frames * frames
        else:
            rows, columns = np.triu_indices(width)
            squares = frames[:, rows] * frames[:, columns]
        return np.ascontiguousarray(np.hstack([np.ones_like(frames[:, :1]), frames, squares, batch[:, width:]]))

    def _compute_sufficient_statistics(self, frames: np.ndarray, term_count: int | None) -> tuple[float, np.ndarray]:
        """Return the total log-likelihood, and the posterior-weighted sums of the first `term_count` terms, or all."""
        from mirtag.references.mixture_kernels import accumulate_statistics

        log_likelihood = 0.0
        sums = np.zeros((len(self.weights_), term_count or len(self.coefficients_)))
        buffer = np.empty((min(BATCH_SIZE, len(frames)), len(sums)), np.float32)
        for batch in iter_chunks(frames, BATCH_SIZE):
            terms = self._compute_terms(self._standardize_frames(batch))
            scores = np.matmul(terms, self.coefficients_, out=buffer[: len(batch)])
            log_likelihood += accumulate_statistics(scores, POSTERIOR_CUTOFF, terms, sums)
        return log_likelihood, sums
