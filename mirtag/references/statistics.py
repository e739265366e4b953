"""References that compute fixed statistics of a song's frames, and so have no parameters to fit."""

from dataclasses import field

import numpy as np

from mirtag.errors import require
from mirtag.features.signal import descriptors
from mirtag.features.signal.table1 import CHROMA, NAMES
from mirtag.references.base import FrameReference


class Moments(FrameReference):
    """The mean of each frame column, followed by the variance of each.

    Parameters
    ----------
    columns
        Shell patterns of the frame columns to use. By default all.
    deviation
        Whether to output standard deviations instead of variances.
    """

    deviation: bool = False

    def output_names(self) -> list[str]:
        """Return `avg_<column>` for each column, followed by `var_<column>` or `std_<column>`."""
        prefixes = ("avg", "std" if self.deviation else "var")
        return [f"{prefix}_{name}" for prefix in prefixes for name in self.names_]

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        return descriptors.compute_moments(frames, deviation=self.deviation)


class BandLevels(FrameReference):
    """For each band: five percentiles of level, the dynamic range, and three of the frame-to-frame change.

    Parameters
    ----------
    columns
        Shell patterns of the log-mel columns.
    n_bands
        The number of bands into which the columns are grouped.
    """

    columns: str | list[str] | None = "mel_*"
    n_bands: int = 16

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        return descriptors.compute_band_levels(frames, self.n_bands)


class Rhythm(FrameReference):
    """Modulation spectra in eight bands, and the strength and regularity of onsets, overall and in four bands.

    Parameters
    ----------
    columns
        Shell patterns of the log-mel columns.
    """

    columns: str | list[str] | None = "mel_*"

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        return descriptors.compute_rhythm_features(frames)


class Harmony(FrameReference):
    """Interval content, its rate of change, key clarity and mode at three time scales, then the whole song's profile.

    Interval content is the magnitude of the chroma's Fourier transform, which is invariant to transposition.

    Parameters
    ----------
    columns
        Shell patterns of the 12 chroma columns.
    """

    columns: str | list[str] | None = field(default_factory=lambda: NAMES[CHROMA])

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        require(frames.shape[1] == 12, f"columns must match 12 chroma columns for harmony, got {frames.shape[1]}")
        return descriptors.compute_harmony_features(frames)
