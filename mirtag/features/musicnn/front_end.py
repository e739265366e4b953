"""The two filter types of musicnn's first layer, which takes nearly all of the inference time.

Each computes, for every frame and filter, the maximum response over frequency.
"""

import numpy as np

from mirtag.core.jit import compile_kernel
from mirtag.features.musicnn.patches import MEL_BANDS

_BIN_COUNT = MEL_BANDS // 2 + 1
_LANES = 16  # floats in the widest vector register
_TERMS = 8  # the unroll factor of `_combine_rows`
_PADDED_BIN_COUNT = _BIN_COUNT + -_BIN_COUNT % _TERMS
# Frames per tile, so that the working set fits in the CPU cache.
_TIMBRE_FRAMES = 4
_TIME_FRAMES = 17


class TimbreFilters:
    """Filters of 7 frames × many bands, from (frames, bands, filters) `kernels`, applied by 96-point FFT convolution.

    Symmetry halves the inverse transform: relative to the centre position, the responses at n and -n are C + S and
    C - S, where C sums the cosine terms and S the sine terms. The larger of the two is therefore C + |S|.
    """

    def __init__(self, kernels: np.ndarray) -> None:
        self.tap_count, band_count, self.filter_count = kernels.shape
        position_count = MEL_BANDS - band_count + 1
        bins = np.arange(_BIN_COUNT)
        phase_shift = np.exp(2j * np.pi * bins * (position_count - 1) / 2 / MEL_BANDS)
        spectra = np.conj(np.fft.rfft(kernels.astype(float), MEL_BANDS, axis=1)) * phase_shift[:, None]
        spectra = np.pad(spectra.transpose(1, 0, 2), ((0, 0), (0, 0), (0, -self.filter_count % _LANES)))
        self.real = _copy_aligned(spectra.real)
        self.imaginary = _copy_aligned(spectra.imag)
        offsets = np.arange(position_count // 2, position_count) - (position_count - 1) / 2
        angles = 2 * np.pi * np.outer(offsets, bins) / MEL_BANDS
        weights = np.where((bins == 0) | (bins == _BIN_COUNT - 1), 1, 2) / MEL_BANDS
        inverse_dft = np.stack([np.cos(angles), np.sin(angles)]) * weights
        self.inverse_dft = np.pad(inverse_dft, ((0, 0), (0, 0), (0, _PADDED_BIN_COUNT - _BIN_COUNT))).astype(np.float32)

    def compute_max_responses(self, patch: np.ndarray) -> np.ndarray:
        """Return the (frames, filters) maximum over frequency of the responses to the (frames, bands) `patch`."""
        margin = self.tap_count // 2
        lanes = self.real.shape[2]
        padded = np.pad(patch, ((margin, margin + -len(patch) % _TIMBRE_FRAMES), (0, 0)))
        spectra = np.ascontiguousarray(np.fft.rfft(padded).T, np.complex64)
        maxima = _copy_aligned(np.zeros((len(padded) - 2 * margin, lanes)))
        products = _copy_aligned(np.zeros((2, _PADDED_BIN_COUNT, _TIMBRE_FRAMES, lanes), np.float32))
        half_sums = _copy_aligned(np.zeros((2, self.inverse_dft.shape[1], _TIMBRE_FRAMES * lanes), np.float32))
        _apply_timbre_filters(spectra, self.real, self.imaginary, self.inverse_dft, products, half_sums, maxima)
        return maxima[: len(patch), : self.filter_count]


class TimeFilters:
    """Filters of many frames × 1 band, from (frames, 1, filters) `kernels`, applied as weighted sums of rows."""

    def __init__(self, kernels: np.ndarray) -> None:
        self.kernels = np.ascontiguousarray(kernels[:, 0].T)

    def compute_max_responses(self, patch: np.ndarray) -> np.ndarray:
        """Return the (frames, filters) maximum over frequency of the responses to the (frames, bands) `patch`."""
        filter_count, length = self.kernels.shape
        padded = np.pad(patch, (((length - 1) // 2, length // 2 + -len(patch) % _TIME_FRAMES), (0, 0)))
        maxima = np.empty((len(padded) - length + 1, filter_count), np.float32)
        responses = _copy_aligned(np.zeros((filter_count, _TIME_FRAMES * MEL_BANDS), np.float32))
        _apply_time_filters(self.kernels, _copy_aligned(padded).reshape(-1), responses, maxima)
        return maxima[: len(patch)]


def _copy_aligned(values: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `values` aligned to a cache line. Vector loads across two lines take twice as long."""
    buffer = np.empty(values.size + _LANES, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % _LANES
    copy = buffer[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy


@compile_kernel
def _apply_timbre_filters(
    spectra: np.ndarray,
    real: np.ndarray,
    imaginary: np.ndarray,
    inverse_dft: np.ndarray,
    products: np.ndarray,
    half_sums: np.ndarray,
    maxima: np.ndarray,
) -> None:
    """Write to `maxima` each timbre filter's maximum over frequency in each frame, by convolution in the DFT domain.

    `products` and `half_sums` are scratch buffers.
    """
    for start in range(0, len(maxima), _TIMBRE_FRAMES):
        _multiply_spectra(spectra, start, real, imaginary, products)
        for half in range(2):
            terms = products[half].reshape(-1)
            _combine_rows(inverse_dft[half], 0, _PADDED_BIN_COUNT, terms, half_sums.shape[2], half_sums[half])
        _reduce_symmetric_max(half_sums[0], half_sums[1], maxima[start : start + _TIMBRE_FRAMES].reshape(-1))


@compile_kernel
def _apply_time_filters(kernels: np.ndarray, rows: np.ndarray, responses: np.ndarray, maxima: np.ndarray) -> None:
    """Write to `maxima` each kernel's maximum response over the mel bands in each frame; `responses` is a buffer."""
    lane_maxima, margin = np.empty(_LANES, np.float32), (kernels.shape[1] - 1) // 2
    for start in range(0, len(maxima), _TIME_FRAMES):
        # Skip the taps that overlap only the zero padding.
        first = max(0, (margin - start - _TIME_FRAMES + 1) // _TERMS * _TERMS)
        last = min(kernels.shape[1], margin + len(maxima) - start)
        _combine_rows(kernels, first, last, rows[start * MEL_BANDS :], MEL_BANDS, responses)
        for f in range(len(kernels)):
            for t in range(_TIME_FRAMES):
                bands = responses[f, t * MEL_BANDS :]
                for lane in range(_LANES):  # per lane, since a scalar max reduction does not vectorise
                    value = bands[lane]
                    for band in range(_LANES, MEL_BANDS, _LANES):
                        value = _select_max(value, bands[np.uint64(band + lane)])
                    lane_maxima[lane] = value
                value = lane_maxima[0]
                for lane in range(1, _LANES):
                    value = _select_max(value, lane_maxima[lane])
                maxima[start + t, f] = value


@compile_kernel
def _combine_rows(weights: np.ndarray, start: int, stop: int, source: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Compute out[i, n] = Σ weights[i, j] · source[j · stride + n] for j in [start, stop). Source rows may overlap.

    The loop is unrolled to three rows of `out` and eight terms, so that their weights stay in registers. BLAS is slower
    on matrices this small.
    """
    out[:] = 0
    for i in range(0, len(weights), 3):
        row0, row1, row2 = out[i], out[i + 1], out[i + 2]
        for j in range(start, stop, _TERMS):
            a = _load_eight_values(weights[i, j:])
            b = _load_eight_values(weights[i + 1, j:])
            c = _load_eight_values(weights[i + 2, j:])
            rows = source[j * stride :]
            for n in range(len(row0)):
                x, y, z = row0[n], row1[n], row2[n]
                for term in range(_TERMS):
                    value = rows[np.uint64(term * stride + n)]
                    x, y, z = x + a[term] * value, y + b[term] * value, z + c[term] * value
                row0[n], row1[n], row2[n] = x, y, z


@compile_kernel
def _load_eight_values(values: np.ndarray) -> tuple[float, ...]:
    return values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]


@compile_kernel
def _select_max(first: float, second: float) -> float:
    return first if first > second else second


@compile_kernel
def _multiply_spectra(
    spectra: np.ndarray, start: int, real: np.ndarray, imaginary: np.ndarray, products: np.ndarray
) -> None:
    """Write to `products`, for each bin, frame and filter, the complex products summed over the filter's 7 frames."""
    for k in range(len(spectra)):
        a, b = real[k], imaginary[k]
        for t in range(products.shape[2]):
            row = spectra[k, start + t :]
            x = row[0], row[1], row[2], row[3], row[4], row[5], row[6]  # a tuple stays in registers
            out_real, out_imaginary = products[0, k, t], products[1, k, t]
            for f in range(len(out_real)):
                re = im = np.float32(0)
                for tap in range(7):
                    re += x[tap].real * a[tap, f] - x[tap].imag * b[tap, f]
                    im += x[tap].real * b[tap, f] + x[tap].imag * a[tap, f]
                out_real[f], out_imaginary[f] = re, im


@compile_kernel
def _reduce_symmetric_max(cosines: np.ndarray, sines: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the maximum over positions of `cosines` + |`sines`|; see `TimbreFilters`."""
    out[:] = -np.inf
    for position in range(len(cosines)):
        c, s = cosines[position], sines[position]
        for i in range(len(out)):
            out[i] = _select_max(out[i], c[i] + abs(s[i]))
