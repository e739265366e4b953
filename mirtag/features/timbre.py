"""The analyzer that needs no weights: timbre, band levels, rhythm, harmony and two non-music indicators."""

import functools

import numpy as np

from mirtag.data.frames import match_columns
from mirtag.features.analyzer import Analyzer
from mirtag.features.signal import descriptors
from mirtag.features.signal.table1 import CHROMA, NAMES
from mirtag.features.stack import Stack

LEVEL_CHANGE = "check_change"
TONAL_PURITY = "check_purity"
_VIEW_WIDTHS = {"moments": 116, "bands": 144, "rhythm": 204, "harmony": 62}
_BAND_COUNT = 16
_FRAMES_PER_SEGMENT = 10  # 0.25 s
_MIN_SEGMENT_COUNT = 6
_PEAK_WIDTH = 5  # mel bands


class TimbreAnalyzer(Analyzer):
    """Analyzer of 526 statistics of log-mel spectra and Table 1 features, plus level change and tonal purity."""

    version = 1
    normalize = True

    @property
    def feature_names(self) -> list[str]:
        """Return the feature names, which consist of a view and a 1-based index, such as `rhythm_1`."""
        names = [f"{view}_{index + 1}" for view, width in _VIEW_WIDTHS.items() for index in range(width)]
        return [*names, LEVEL_CHANGE, TONAL_PURITY]

    def compute_features(self, samples: np.ndarray) -> np.ndarray:
        """Extract frames from `samples`, and return their 528 song-level statistics."""
        frames = Stack(sample_rate=self.sample_rate).extract(samples)
        log_mel = frames[:, _find_columns("mel_*")]
        mel_power = 10**log_mel
        views = [
            descriptors.compute_moments(frames[:, _find_columns("!mel_*", "!chroma_[A-G]*")], deviation=True),
            descriptors.compute_band_levels(log_mel, _BAND_COUNT),
            descriptors.compute_rhythm_features(log_mel),
            descriptors.compute_harmony_features(frames[:, _find_columns(*NAMES[CHROMA])]),
            np.array([_compute_level_change(mel_power), _compute_tonal_purity(mel_power)]),
        ]
        return np.concatenate(views, dtype=np.float32)


@functools.cache
def _find_columns(*patterns: str) -> list[int]:
    """Return the indices of the default `Stack` extractor's features that match `patterns`."""
    return match_columns(Stack().feature_names, patterns)


def _compute_tonal_purity(mel_power: np.ndarray) -> float:
    """Return the lower quartile, over frames weighted by power, of the fraction of power in a frame's highest peak."""
    peak_power = np.lib.stride_tricks.sliding_window_view(mel_power, _PEAK_WIDTH, axis=1).sum(axis=2).max(axis=1)
    frame_power = mel_power.sum(axis=1)
    return float(np.quantile(peak_power / frame_power, 0.25, weights=frame_power, method="inverted_cdf"))


def _compute_level_change(mel_power: np.ndarray) -> float:
    """Return a robust standard deviation over time of the audible bands' log10 power; 1 if the song is too short."""
    segment_count = len(mel_power) // _FRAMES_PER_SEGMENT
    if segment_count < _MIN_SEGMENT_COUNT:
        return 1.0
    segments = mel_power[: segment_count * _FRAMES_PER_SEGMENT].reshape(segment_count, _FRAMES_PER_SEGMENT, -1)
    bands = descriptors.merge_bands(segments.mean(axis=1), _BAND_COUNT)
    is_audible = bands.mean(axis=0) > 1e-5 * bands.mean(axis=0).max()
    low, high = np.quantile(np.log10(bands[:, is_audible]), [0.16, 0.84], axis=0)  # unaffected by fades
    return float(np.median(high - low) / 2)
