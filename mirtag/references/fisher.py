"""Fisher vectors (Perronnin, Sánchez and Mensink): the gradient of a song's log-likelihood under a mixture."""

from typing import Any, ClassVar

import numpy as np

from mirtag.data.frames import Frames
from mirtag.errors import require
from mirtag.references.gmm import GMM


class FisherVector(GMM):
    """The 2KD gradients with respect to a mixture's means and variances, with power and L2 normalization.

    Parameters
    ----------
    n_components
        The number K of Gaussians.
    covariance_type
        Must be `diag`.
    columns, frame_fraction, max_frames, reg_covar, tol, max_iter, random_state
        As in `GMM`.
    """

    gives: ClassVar[str] = "vectors"

    n_components: int = 16

    def _learn(self, songs: Frames, y: Any) -> None:
        """Fit the mixture, which must have diagonal covariances."""
        require(self.covariance_type == "diag", f"covariance_type must be 'diag', got {self.covariance_type!r}")
        super()._learn(songs, y)

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        """Return the Fisher vector of `frames` for the means and variances, power- and L2-normalized."""
        _, sums = self._compute_sufficient_statistics(frames, term_count=None)
        means = self.means_
        weights = np.maximum(self.weights_[:, None], 1e-6)
        mass, first_moment, second_moment = np.split(sums / len(frames), [1, 1 + means.shape[1]], axis=1)
        mean_gradient = (first_moment - mass * means) / np.sqrt(self.covariances_ * weights)
        squared_deviations = second_moment - 2 * first_moment * means + mass * means**2
        variance_gradient = (squared_deviations / self.covariances_ - mass) / np.sqrt(2 * weights)
        gradient = np.concatenate([mean_gradient.ravel(), variance_gradient.ravel()])
        return (np.sign(gradient) * np.sqrt(np.abs(gradient) / max(np.abs(gradient).sum(), 1e-12))).astype(np.float32)
