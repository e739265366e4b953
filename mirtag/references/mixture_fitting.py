"""Fitting code common to `GMM` and `Codebook`: a sparse E-step, k-means, and standardized frame sampling.

In both models a component's score is linear in a frame's terms. Only a few components contribute to a frame, and that
set stabilizes as EM converges. So all components are scored in steps 1, 2, 4 and every eighth, and in between only each
frame's shortlist (Neal and Hinton's sparse EM). If the shortlists overflow, as they do for frames with few columns,
every step scores all components.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from mirtag.core.em import EM
from mirtag.core.threads import limit_blas_threads, map_blocks
from mirtag.data.frames import Frames
from mirtag.errors import DataError, require
from mirtag.features.signal.descriptors import compute_mean_and_variance
from mirtag.references.base import FrameReference

BATCH_SIZE = 512
"""The number of frames in one matrix product."""
POSTERIOR_CUTOFF = 16.0
"""A component this many nats below a frame's maximum has 1e-7 of its posterior, which is below float32 precision."""
MAX_COMPONENTS = 16_384

_FRAMES_PER_TASK = 32 * BATCH_SIZE
_SHORTLIST_SIZE = 32
_MIN_SHORTLIST_MARGIN = 6.0
_MAX_OVERFLOW_FRACTION = 0.01  # of frames, whose shortlist is too small for the minimum margin

_CANDIDATES_PER_SEED = 4
_MAX_SEED_BATCH_SIZE = 32
_KMEANS_RELATIVE_MARGIN = 0.3  # of the mean squared distance to the nearest seed
_MIN_FRAMES_PER_COMPONENT = 4


@dataclass
class SparseEStep:
    """The E-step of sparse EM, which retains each frame's shortlist of components between iterations.

    Parameters
    ----------
    frames
        (frames, D), the same in every iteration.
    compute_terms
        Maps a batch of frames to (frames, terms).
    cutoff
        Components that score more than this below a frame's maximum get a posterior of 0. 0 is a hard assignment.
    shortlist_margin
        Components that score more than this below a frame's maximum are excluded from its shortlist.
    """

    frames: np.ndarray
    compute_terms: Callable[[np.ndarray], np.ndarray]
    cutoff: float
    shortlist_margin: float

    def __post_init__(self) -> None:
        self._step_count = 0
        self._has_shortlists = False
        self._shortlists = np.empty((len(self.frames), 1 + _SHORTLIST_SIZE), np.uint16)  # a count, then the components

    def compute_statistics(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Run one E-step with the (terms, components) `coefficients`.

        Returns the frames' mean log-likelihood, and the (components, terms) posterior-weighted sums of their terms.
        """
        self._step_count += 1
        is_refresh_step = self._step_count in (1, 2, 4) or self._step_count % 8 == 0
        if self._has_shortlists and not is_refresh_step:
            task = partial(self._score_shortlists, np.ascontiguousarray(coefficients.T))
        else:
            self._has_shortlists = is_refresh_step and self._step_count > 1 and coefficients.shape[1] > _SHORTLIST_SIZE
            task = partial(self._score_all_components, coefficients)
        log_likelihood = overflow_count = 0.0
        statistics = np.zeros(coefficients.shape[::-1])
        for task_log_likelihood, sums, overflows in map_blocks(task, range(0, len(self.frames), _FRAMES_PER_TASK)):
            log_likelihood += task_log_likelihood
            statistics += sums
            overflow_count += overflows
        self._has_shortlists &= overflow_count <= _MAX_OVERFLOW_FRACTION * len(self.frames)
        return log_likelihood / len(self.frames), statistics

    def _score_all_components(self, coefficients: np.ndarray, start: int) -> tuple[float, np.ndarray, int]:
        """Return the log-likelihood, sums and shortlist overflow count of the task that begins at frame `start`."""
        from mirtag.references.mixture_kernels import accumulate_statistics, fill_shortlists

        log_likelihood = 0.0
        overflow_count = 0
        sums = np.zeros(coefficients.shape[::-1])
        buffer = np.empty((BATCH_SIZE, len(sums)), np.float32)
        min_margin = min(self.cutoff, _MIN_SHORTLIST_MARGIN)
        for terms, shortlists in self._iter_batches(start):
            scores = np.matmul(terms, coefficients, out=buffer[: len(terms)])
            log_likelihood += accumulate_statistics(scores, self.cutoff, terms, sums)
            if self._has_shortlists:
                overflow_count += fill_shortlists(scores, self.shortlist_margin, min_margin, shortlists)
        return log_likelihood, sums, overflow_count

    def _score_shortlists(self, coefficients: np.ndarray, start: int) -> tuple[float, np.ndarray, int]:
        """Do as `_score_all_components` for shortlisted components only; `coefficients` is (components, terms)."""
        from mirtag.references.mixture_kernels import accumulate_shortlist_statistics

        log_likelihood = 0.0
        sums = np.zeros(coefficients.shape)
        for terms, shortlists in self._iter_batches(start):
            log_likelihood += accumulate_shortlist_statistics(coefficients, shortlists, self.cutoff, terms, sums)
        return log_likelihood, sums, 0

    def _iter_batches(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the terms and the shortlists of each batch of the `_FRAMES_PER_TASK` frames from `start`."""
        for batch_start in range(start, min(start + _FRAMES_PER_TASK, len(self.frames)), BATCH_SIZE):
            rows = slice(batch_start, batch_start + BATCH_SIZE)
            yield self.compute_terms(self.frames[rows]), self._shortlists[rows]


class KMeans(EM):
    """K-means by Lloyd's algorithm, implemented as EM with hard assignments.

    Parameters
    ----------
    n_clusters
        The number K of centres.
    random_state
        The seed of the k-means++ initialization.
    tol, max_iter
        As in `EM`.

    Attributes
    ----------
    centres_
        (K, D). Centres repeat if there are fewer than K distinct frames.
    log_likelihoods_
        The negative mean squared distance to the nearest centre, in each iteration.
    """

    n_clusters: int = 256
    random_state: int | None = 0

    def fit(self, frames: np.ndarray) -> "KMeans":
        """Cluster the rows of `frames`, a float32 (frames, D) array."""
        rng = np.random.default_rng(self.random_state)
        # Identical seeds would never separate, so frames are deduplicated first, by a random projection.
        _, distinct_rows = np.unique(np.einsum("ij,j->i", frames, rng.random(frames.shape[1])), return_index=True)
        sample = frames[rng.permutation(distinct_rows)[: max(8 * self.n_clusters, 8192)]]
        with limit_blas_threads():
            self.centres_, distortion = _select_seeds(sample, min(self.n_clusters, len(sample)), rng)
        self._mean_squared_norm = np.einsum("ij,ij->i", frames, frames).mean(dtype=float)
        self._run_em(SparseEStep(frames, _add_constant_column, 0.0, _KMEANS_RELATIVE_MARGIN * distortion))
        self.centres_ = np.resize(self.centres_, (self.n_clusters, frames.shape[1]))
        return self

    def _e_step(self, data: SparseEStep) -> tuple[float, np.ndarray]:
        """Return the negative mean squared distance to the nearest centre, and each cluster's frame count and sum."""
        coefficients = np.vstack([np.square(self.centres_).sum(axis=1) / -2, self.centres_.T])
        mean_score, sums = data.compute_statistics(coefficients)
        return 2 * mean_score - self._mean_squared_norm, sums

    def _m_step(self, statistics: np.ndarray) -> None:
        """Move each centre to the mean of its frames. The centre of an empty cluster is unchanged."""
        np.divide(statistics[:, 1:], statistics[:, :1], out=self.centres_, where=statistics[:, :1] > 0)


def _add_constant_column(frames: np.ndarray) -> np.ndarray:
    """Prepend a column of ones to `frames`."""
    return np.hstack([np.ones_like(frames[:, :1]), frames])


def _select_seeds(frames: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return `count` of `frames` by greedy k-means++, and the mean squared distance to the nearest of those seeds.

    The candidates for several seeds are drawn in one batch, so that their distances are one matrix product.
    """
    norms = np.einsum("ij,ij->i", frames, frames)[:, None]
    ones = np.ones_like(norms)
    left = np.hstack([norms, ones, frames])  # left[i] @ right is the squared distances from frame i
    right = np.hstack([ones, norms, -2 * frames]).T.copy()
    seed_rows = [0]
    min_distances = left[0] @ right
    while len(seed_rows) < count:
        batch_size = min(1 + len(seed_rows) // 8, _MAX_SEED_BATCH_SIZE, count - len(seed_rows))
        weights = np.maximum(min_distances, 1e-12, dtype=float)
        weights[seed_rows] = 0
        candidates = rng.choice(len(frames), (batch_size, _CANDIDATES_PER_SEED), p=weights / weights.sum())
        for rows, distances in zip(candidates, np.split(left[candidates.ravel()] @ right, batch_size), strict=True):
            best = np.minimum(distances, min_distances, out=distances).sum(axis=1).argmin()
            if weights[rows[best]]:  # 0 if this batch has already selected the frame
                seed_rows.append(rows[best])
                min_distances = distances[best]
                weights[rows[best]] = 0
    return frames[seed_rows], max(float(min_distances.mean()), 0)


class SampledReference(FrameReference):
    """Base class of references that fit latent components on a random sample of standardized frames.

    Parameters
    ----------
    columns
        Shell patterns of the frame columns to use. By default all.
    n_components
        The number of latent components, from 1 to 16,384.
    frame_fraction
        The fraction of frames to sample, in (0, 1]. At least 4 per component are sampled, if there are that many.
    max_frames
        The maximum sample size.
    random_state
        The seed for sampling and initialization.

    Attributes
    ----------
    mean_, scale_
        (D,), each column's mean and standard deviation over all training frames. A constant column has scale 1.
    """

    gives: ClassVar[str] = "distributions"

    n_components: int = 256
    frame_fraction: float = 0.25
    max_frames: int = 250_000
    random_state: int | None = 0

    def _sample_frames(self, songs: Frames) -> tuple[np.ndarray, np.ndarray]:
        """Fit the scaler, and return standardized sampled frames with their song indices. Loads one song at a time.

        Raise `DataError` if there are fewer frames than `n_components`.
        """
        count = self.n_components
        require(1 <= count <= MAX_COMPONENTS, f"n_components must be from 1 to {MAX_COMPONENTS}, got {count}")
        require(0 < self.frame_fraction <= 1, f"frame_fraction must be in (0, 1], got {self.frame_fraction}")
        lengths = self._fit_scaler(songs)
        frame_count = int(lengths.sum())
        max_size = min(frame_count, self.max_frames)
        if max_size < count:
            raise DataError(
                f"n_components={count} requires at least {count} frames, got {max_size}. "
                "Lower reference.n_components, or add songs."
            )
        requested_size = max(round(self.frame_fraction * frame_count), _MIN_FRAMES_PER_COMPONENT * count)
        rng = np.random.default_rng(self.random_state)
        indices = np.sort(rng.choice(frame_count, min(requested_size, max_size), replace=False))
        starts = np.cumsum(lengths) - lengths
        bounds = np.append(np.searchsorted(indices, starts), len(indices))
        sample = np.empty((len(indices), len(self.mean_)), np.float32)
        for song in np.flatnonzero(np.diff(bounds)).tolist():
            rows = slice(bounds[song], bounds[song + 1])
            sample[rows] = self._standardize_frames(songs[song][indices[rows] - starts[song]])
        return sample, np.repeat(np.arange(len(songs)), np.diff(bounds))

    def _fit_scaler(self, songs: Frames) -> np.ndarray:
        """Set `mean_` and `scale_`, and return each song's number of frames."""
        song_statistics = [(len(frames), *compute_mean_and_variance(frames)) for frames in songs]
        lengths, means, variances = map(np.array, zip(*song_statistics, strict=True))
        mean = np.average(means, axis=0, weights=lengths)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=lengths))
        self.mean_ = mean.astype(np.float32)
        self.scale_ = np.where(deviation > 1e-6 * np.abs(self.mean_), deviation, 1).astype(np.float32)
        return lengths

    def _standardize_frames(self, frames: np.ndarray) -> np.ndarray:
        return (frames - self.mean_) / self.scale_
