"""A mixture and its tag distributions fitted under one likelihood, as the LMSA paper proposes for future work."""

from typing import Any, ClassVar

import numpy as np

from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.errors import require
from mirtag.references.gmm import GMM
from mirtag.references.mixture_fitting import SparseEStep


class JointGMM(GMM):
    """A mixture in which each component emits a frame and also `tag_weight` tags of the frame's song.

    EM maximises Σ log Σ_k π_k N(x | μ_k, Σ_k) Π_m β_km^(tag_weight · c_m), where c is the song's tag counts scaled
    to sum to 1. New songs have no tags, so `transform` is that of `GMM`.

    Parameters
    ----------
    tag_weight
        The weight of a song's tags relative to one frame. With 0, the fit equals that of `GMM`.
    columns, n_components, frame_fraction, max_frames, covariance_type, reg_covar, tol, max_iter, random_state
        As in `GMM`.

    Attributes
    ----------
    patterns_
        (K, M), each component's distribution β over tags.
    """

    supervised: ClassVar[bool] = True

    tag_weight: float = 5.0

    def _learn(self, songs: Frames, y: Any) -> None:
        """Fit the mixture and each component's tag distribution by EM, on sampled frames and the tag counts `y`."""
        require(y is not None, "y must be the songs' tag counts for JointGMM, got None")
        counts = Labels.from_array(y).counts
        tag_fractions = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12)).astype(np.float32)
        sample, song_indices = self._sample_frames(songs)
        self._initialize_parameters(sample)
        self.patterns_ = np.full((self.n_components, counts.shape[1]), 1 / counts.shape[1])
        self._run_em(self._create_e_step(np.hstack([sample, tag_fractions[song_indices]])))

    def _e_step(self, data: SparseEStep) -> tuple[float, np.ndarray]:
        """Run the E-step with the tags' log-likelihood, times `tag_weight`, added to each component's score."""
        tag_terms = (self.tag_weight * np.log(self.patterns_.T)).astype(self.coefficients_.dtype)
        return data.compute_statistics(np.vstack([self.coefficients_, tag_terms]))

    def _m_step(self, statistics: np.ndarray) -> None:
        """Update the Gaussians, and the smoothed tag `patterns_` from the last columns of `statistics`."""
        tag_count = self.patterns_.shape[1]
        super()._m_step(statistics[:, :-tag_count])
        tag_mass = statistics[:, -tag_count:] + 1e-3
        self.patterns_ = tag_mass / tag_mass.sum(axis=1, keepdims=True)
