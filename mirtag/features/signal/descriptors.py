"""Song-level statistics of frames, shared by the references and the timbre analyzer."""

from collections.abc import Iterator

import numpy as np

from mirtag.core.arrays import iter_chunks
from mirtag.features.signal.table1 import compute_key_strengths

_WINDOW_FRAMES = 256  # 6.4 s
_HOP_FRAMES = 64  # 1.6 s
_MODULATION_EDGES = np.unique(np.geomspace(1, _WINDOW_FRAMES // 2 + 1, 15).round().astype(int))[:-1]
_LAG_EDGES = np.array([4, 7, 11, 16, 24, 36, 64])
_BEAT_LAGS = slice(8, 60)  # 300 down to 40 BPM
_SEGMENT_FRAMES = (4, 20, 80)  # 0.1 s, 0.5 s and 2 s


def compute_moments(frames: np.ndarray, *, deviation: bool) -> np.ndarray:
    """Return the mean of each column of `frames`, then its variance, or with `deviation` its standard deviation."""
    mean, variance = compute_mean_and_variance(frames)
    if deviation:
        return np.concatenate([mean, np.sqrt(variance)])
    return np.concatenate([mean, variance])


def compute_band_levels(log_spectra: np.ndarray, band_count: int) -> np.ndarray:
    """Return percentiles of the level and of its change in `band_count` bands of the (T, D) `log_spectra`."""
    bands = merge_bands(log_spectra, band_count).T.copy()
    levels = _compute_percentiles(bands, (5, 25, 50, 75, 95))
    changes = _compute_percentiles(np.abs(np.diff(bands, prepend=bands[:, :1])), (25, 50, 90))
    return np.concatenate([levels.ravel(), levels[:, -1] - levels[:, 0], changes.ravel()])


def compute_rhythm_features(frames: np.ndarray) -> np.ndarray:
    """Return modulation spectra and onset statistics of `frames`, a log spectrogram at 40 frames a second."""
    if len(frames) < _WINDOW_FRAMES + 2:
        frames = np.resize(frames, (_WINDOW_FRAMES + 2, frames.shape[1]))
    loudness = np.vstack([merge_bands(10 ** np.minimum(block / 4, 10), 8) for block in iter_chunks(frames, 4096)])
    rises = (np.maximum(block[2:] - block[:-2], 0) for block in iter_chunks(frames, 4098, 4096))
    onsets = np.vstack([np.hstack([merge_bands(rise, 1), merge_bands(rise, 4)]) for rise in rises])
    return np.concatenate([_compute_modulation_spectra(loudness), _compute_onset_statistics(onsets)])


def compute_harmony_features(frames: np.ndarray) -> np.ndarray:
    """Return transposition-invariant statistics of the (T, 12) chroma `frames`."""
    chroma = np.square(frames)
    mean_chroma = _normalize_rows(chroma.mean(axis=0, keepdims=True))
    key_strengths = compute_key_strengths(mean_chroma)[:, 0]
    chroma_from_tonic = np.roll(mean_chroma[0], -(key_strengths.argmax() % 12))
    mode = key_strengths[:12].max() - key_strengths[12:].max()
    chord_statistics = [_compute_chord_statistics(chroma, length) for length in _SEGMENT_FRAMES]
    return np.concatenate([*chord_statistics, [mode, key_strengths.max()], chroma_from_tonic])


def compute_mean_and_variance(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 mean and variance of each column of the (T, D) `frames`, in one pass over shifted data."""
    from mirtag.features.signal.table1_kernels import accumulate_moments

    origin = frames[0].astype(np.float64)
    sums = np.zeros((2, frames.shape[1]))
    accumulate_moments(np.require(frames, np.float32, ["C", "W"]), origin, sums)
    mean_offset, mean_square = sums / len(frames)
    return origin + mean_offset, np.maximum(mean_square - mean_offset**2, 0)


def merge_bands(frames: np.ndarray, band_count: int) -> np.ndarray:
    """Average adjacent columns of the (T, D) `frames` into at most `band_count` bands."""
    band_indices = np.arange(frames.shape[1]) * max(1, min(band_count, frames.shape[1])) // frames.shape[1]
    membership = (band_indices[:, None] == np.arange(band_indices[-1] + 1)).astype(np.float32)
    return frames @ (membership / membership.sum(axis=0))


def _compute_percentiles(rows: np.ndarray, percentages: tuple[int, ...]) -> np.ndarray:
    """Return the `percentages` percentiles of each of `rows`, taking the lower value instead of interpolating."""
    return np.sort(rows)[:, np.array(percentages) * (rows.shape[1] - 1) // 100]


def _iter_centred_windows(envelopes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (windows, bands, time) blocks of the (T, bands) `envelopes`, with each window's mean subtracted."""
    windows = np.lib.stride_tricks.sliding_window_view(envelopes, _WINDOW_FRAMES, axis=0)[::_HOP_FRAMES]
    for block in iter_chunks(windows, 256):
        yield block - block.mean(axis=2, keepdims=True)


def _compute_modulation_spectra(loudness: np.ndarray) -> np.ndarray:
    """Return the log power of each band's `loudness` envelope in log-spaced modulation frequency bands."""
    powers = [np.abs(np.fft.rfft(block * np.hanning(_WINDOW_FRAMES))) ** 2 for block in _iter_centred_windows(loudness)]
    mean_power = np.vstack(powers).mean(axis=0)
    return np.log(np.add.reduceat(mean_power, _MODULATION_EDGES, axis=1) + 1e-6).ravel()


def _compute_onset_statistics(onsets: np.ndarray) -> np.ndarray:
    """Return the moments, onset rate, autocorrelation statistics and tempo of each onset envelope in `onsets`."""
    powers = (np.abs(np.fft.rfft(block, 2 * _WINDOW_FRAMES)) ** 2 for block in _iter_centred_windows(onsets))
    autocorrelations = np.vstack([np.fft.irfft(power)[..., : _WINDOW_FRAMES // 2].copy() for power in powers])
    autocorrelations /= autocorrelations[..., :1] + 1e-9
    mean_acf = autocorrelations.mean(axis=0)  # autocorrelation function: (bands, lags)
    clarity = autocorrelations[..., _BEAT_LAGS.start :].max(axis=2)  # pulse clarity
    z = (onsets - onsets.mean(axis=0)) / (onsets.std(axis=0) + 1e-9)
    is_onset = (z[1:-1] > z[:-2]) & (z[1:-1] > z[2:]) & (z[1:-1] > 1)
    moments = [onsets.mean(axis=0), onsets.std(axis=0), (z * z * z).mean(axis=0), np.square(z * z).mean(axis=0)]
    regularity = [clarity.mean(axis=0), clarity.std(axis=0), mean_acf[:, 4:].min(axis=1), mean_acf[:, 8:].std(axis=1)]
    lag_maxima = np.maximum.reduceat(mean_acf, _LAG_EDGES, axis=1).T
    tempo = 60 * 40 / (_BEAT_LAGS.start + mean_acf[:, _BEAT_LAGS].argmax(axis=1))
    return np.concatenate([*moments, is_onset.mean(axis=0), *regularity, *mean_acf[:, 1:4].T, *lag_maxima, tempo])


def _compute_chord_statistics(chroma: np.ndarray, segment_frames: int) -> np.ndarray:
    """Return the interval content, its change and the tonality of `chroma` summed over `segment_frames` frames."""
    chords = _normalize_rows(np.add.reduceat(chroma, np.arange(max(1, len(chroma) // segment_frames)) * segment_frames))
    intervals = np.fft.rfft(chords)[:, 1:]
    change = np.abs(np.diff(intervals, axis=0)).sum(axis=0) / max(1, len(chords) - 1)
    major, minor = compute_key_strengths(chords).reshape(2, 12, -1).max(axis=1)
    tonality = [np.maximum(major, minor).mean(), (major - minor).mean(), (major - minor).std(), (major > minor).mean()]
    return np.concatenate([np.abs(intervals).mean(axis=0), change, tonality])


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each of `rows` to sum to 1. A row of zeros stays zero."""
    return rows / (rows.sum(axis=1, keepdims=True) + np.float32(1e-9))
