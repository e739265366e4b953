"""The input of musicnn: 3 s patches of a log-mel spectrogram, computed as with librosa's defaults."""

import functools
from collections.abc import Iterator

import numpy as np

from mirtag.core.arrays import iter_chunks
from mirtag.features.signal.framing import create_filterbank

SAMPLE_RATE = 16_000
N_FFT = 512
HOP = 256
PATCH_FRAMES = 187
MEL_BANDS = 96
_PATCH_SAMPLES = PATCH_FRAMES * HOP


def iter_patches(samples: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a (187, 96) array for each complete patch of the 16 kHz `samples`, which are tiled if shorter than one."""
    from scipy.fft import rfft

    if len(samples) < _PATCH_SAMPLES - HOP:
        samples = np.resize(samples, _PATCH_SAMPLES)
    margin = N_FFT // 2
    patch_count = (1 + len(samples) // HOP) // PATCH_FRAMES
    window = np.hanning(N_FFT + 1)[:-1].astype(np.float32)
    for offset in range(0, patch_count * _PATCH_SAMPLES, _PATCH_SAMPLES):
        start = offset - margin
        stop = offset + _PATCH_SAMPLES - HOP + margin
        [chunk] = iter_chunks(samples[max(start, 0) : stop], stop - start)
        chunk = np.pad(chunk, (max(-start, 0), max(stop - len(samples), 0)), mode="reflect")
        spectra = rfft(np.lib.stride_tricks.sliding_window_view(chunk, N_FFT)[::HOP] * window)
        power = np.square(spectra.real) + np.square(spectra.imag)
        yield np.log10(10_000 * (power @ _create_mel_filterbank()) + 1)


@functools.cache
def _create_mel_filterbank() -> np.ndarray:
    """Return the filters of Slaney's mel scale: linear up to 1 kHz (15 mel), then 27 mel per factor of 6.4."""
    mels = np.linspace(0, 15 + 27 * np.log(SAMPLE_RATE / 2 / 1000) / np.log(6.4), MEL_BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    return create_filterbank(edges, np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE))
