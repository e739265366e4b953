"""Vector quantization: a k-means codebook, and each song's histogram of codewords."""

from typing import Any

import numpy as np

from mirtag.core.arrays import iter_chunks
from mirtag.data.frames import Frames
from mirtag.references.mixture_fitting import BATCH_SIZE, KMeans, SampledReference


class Codebook(SampledReference):
    """A bag of codewords: θ is the fraction of a song's frames that are nearest to each codeword (Eq. 1-2).

    Parameters
    ----------
    n_components
        The number K of codewords.
    tol, max_iter
        K-means stops when the relative change in distortion is at most `tol`, or after `max_iter` iterations.
    columns, frame_fraction, max_frames, random_state
        As in `SampledReference`.

    Attributes
    ----------
    cluster_centers_
        (K, D), in standardized units.
    """

    tol: float = 1e-4
    max_iter: int = 100

    def _learn(self, songs: Frames, y: Any) -> None:
        """Fit k-means on standardized frames sampled from `songs`; `y` is ignored."""
        sample, _ = self._sample_frames(songs)
        kmeans = KMeans(
            n_clusters=self.n_components, tol=self.tol, max_iter=self.max_iter, random_state=self.random_state
        )
        self.cluster_centers_ = kmeans.fit(sample).centres_

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        """Return the fraction of `frames` that is nearest to each codeword."""
        return np.bincount(self._find_nearest_codewords(frames), minlength=len(self.cluster_centers_)) / len(frames)

    def score(self, songs: Any, y: Any = None) -> float:
        """Return the negative mean squared quantization error of the standardized frames of `songs`. `y` is ignored."""
        squared_error = frame_count = 0.0
        for frames in self._select_columns(songs):
            errors = self._standardize_frames(frames) - self.cluster_centers_[self._find_nearest_codewords(frames)]
            squared_error += float(np.square(errors).sum(dtype=np.float64))
            frame_count += len(frames)
        return -squared_error / frame_count

    def _find_nearest_codewords(self, frames: np.ndarray) -> np.ndarray:
        half_norms = np.square(self.cluster_centers_).sum(axis=1) / 2
        batches = map(self._standardize_frames, iter_chunks(frames, BATCH_SIZE))
        products = (batch @ self.cluster_centers_.T for batch in batches)
        return np.concatenate([np.subtract(product, half_norms, out=product).argmax(axis=1) for product in products])
