"""Short-time Fourier transforms, computed in batches that fit in the CPU cache."""

from collections.abc import Iterator

import numpy as np

from mirtag.core.jit import compile_kernel

_BATCH_FRAMES = 16


def iter_spectra(samples: np.ndarray, window: np.ndarray, hop: int, n_fft: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of frame indices, each with those frames' complex64 spectra in a buffer that is then reused.

    Frames of `samples` are `hop` samples apart, multiplied by `window` and zero-padded to `n_fft` points.
    """
    frame_count = (len(samples) - len(window)) // hop + 1
    padded = np.zeros((_BATCH_FRAMES, n_fft), np.float32)
    spectra: np.ndarray = np.empty((_BATCH_FRAMES, n_fft // 2 + 1), np.complex64)
    for start in range(0, frame_count, _BATCH_FRAMES):
        row_count = min(_BATCH_FRAMES, frame_count - start)
        _apply_window(samples[start * hop :], window, hop, padded[:row_count])
        # With the default `norm`, NumPy's integer scale factor promotes the transform to float64.
        np.fft.rfft(padded, norm="forward", out=spectra)
        yield slice(start, start + row_count), spectra[:row_count]


@compile_kernel
def _apply_window(samples: np.ndarray, window: np.ndarray, hop: int, padded: np.ndarray) -> None:
    """Write frames of `samples`, times `window`, to the rows of `padded`, scaled by the FFT length."""
    inverse_fft_scale = np.float32(padded.shape[1])
    for t in range(len(padded)):
        frame, out = samples[t * hop :], padded[t]
        for i in range(len(window)):
            out[i] = frame[i] * window[i] * inverse_fft_scale


@compile_kernel
def fill_magnitudes(spectra: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Write the magnitude of every `stride`-th bin of `spectra` to `out`, which equals a shorter FFT's result."""
    for t in range(len(out)):
        row, bins = out[t], spectra[t]
        for k in range(len(row)):
            value = bins[np.uint64(k * stride)]
            row[k] = value.real * value.real + value.imag * value.imag
        for k in range(len(row)):
            row[k] = np.sqrt(row[k])
