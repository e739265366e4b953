"""Numba kernels for Table 1's features, as docs/features.md defines them. Silence gives 0, not MIRtoolbox's NaN."""

import numpy as np

from mirtag.core.jit import compile_kernel, find_min_max

f32 = np.float32
Number = float | np.float32
PEAK_CONTRAST = 0.01
SEMITONE_RATIO = 2 ** (1 / 12)


@compile_kernel
def approximate_log(value: np.float32) -> np.float32:
    """Return the natural logarithm of `value` to float32 precision, in a form that vectorises; about -88 for 0."""
    bits = f32(value).view(np.int32)
    exponent = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23))  # leaves a mantissa in [√½, √2)
    mantissa = np.int32(bits - np.int32(exponent << np.int32(23))).view(f32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    return f32(exponent) * f32(0.6931471805599453) + s * (f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * f32(2 / 7))))


@compile_kernel
def compute_sum(values: np.ndarray) -> np.float32:
    """Return the float32 sum of `values`, in a loop that vectorises."""
    result = f32(0)
    for i in range(len(values)):
        result += values[i]
    return result


@compile_kernel
def fill_waveform_features(samples: np.ndarray, length: int, hop: int, rate: int, out: np.ndarray) -> None:
    """Write each frame's RMS, zero-crossing rate, minimum and maximum to the (T, 4) `out`.

    Frames of `samples`, at `rate` Hz, are `length` samples long and `hop` samples apart.
    """
    for t in range(len(out)):
        frame = samples[t * hop : t * hop + length]
        energy, crossings, next_samples = frame[0] * frame[0], f32(0), frame[1:]
        for i in range(length - 1):
            energy += next_samples[i] * next_samples[i]
            crossings += f32(frame[i] * next_samples[i] < 0)
        out[t, 0] = np.sqrt(energy / length)
        out[t, 1] = crossings * rate / (2 * length)
        out[t, 2], out[t, 3] = find_min_max(frame)


@compile_kernel
def compute_spectral_moments(
    spectrum: np.ndarray, magnitude_sum: np.float32, bin_hz: float
) -> tuple[Number, Number, Number, Number]:
    """Return the centroid, spread, skewness and kurtosis of `spectrum`, with its minimum added to every bin.

    `magnitude_sum` is the sum of `spectrum`, and `bin_hz` the spacing of its bins.
    """
    floor = find_min_max(spectrum)[0]
    scale = f32(1) / (magnitude_sum + floor * f32(len(spectrum)))
    mean = m2 = m3 = m4 = f32(0)
    for k in range(len(spectrum)):
        mean += f32(np.int32(k)) * (spectrum[k] + floor)
    mean *= scale
    for k in range(len(spectrum)):
        distance = f32(np.int32(k)) - mean
        term = (spectrum[k] + floor) * scale * distance * distance
        m2 += term
        m3 += term * distance
        m4 += term * distance * distance
    variance = max(np.float64(m2), 1e-12)
    return mean * bin_hz, np.sqrt(variance) * bin_hz, m3 / variance**1.5, m4 / variance**2


@compile_kernel
def compute_entropy_and_flatness(spectrum: np.ndarray, magnitude_sum: np.float32) -> tuple[float, float]:
    """Return the normalised entropy and the flatness of `spectrum`, whose sum is `magnitude_sum`."""
    scale = f32(1) / (magnitude_sum + f32(1e-12))
    weighted_log_sum = log_sum = f32(0)
    for k in range(len(spectrum)):
        probability = spectrum[k] * scale
        logarithm = approximate_log(probability)
        weighted_log_sum += probability * logarithm
        log_sum += logarithm
    bin_count = len(spectrum)
    return -weighted_log_sum / np.log(bin_count), np.exp(log_sum / bin_count) * bin_count


@compile_kernel
def find_rolloff_bin(spectrum: np.ndarray, threshold: Number) -> int:
    """Return the first bin at which the cumulative sum of `spectrum` reaches `threshold`."""
    start, cumulative_sum = 0, 0.0
    while start + 64 < len(spectrum):
        chunk_sum = float(compute_sum(spectrum[start : start + 64]))
        if cumulative_sum + chunk_sum >= threshold:
            break
        start, cumulative_sum = start + 64, cumulative_sum + chunk_sum
    for k in range(start, len(spectrum)):
        cumulative_sum += spectrum[k]
        if cumulative_sum >= threshold:
            return k
    return len(spectrum) - 1


@compile_kernel
def compute_flux(spectrum: np.ndarray, previous: np.ndarray) -> np.float32:
    """Return the Euclidean distance between `spectrum` and the `previous` spectrum."""
    result = f32(0)
    for k in range(len(spectrum)):
        result += (spectrum[k] - previous[k]) * (spectrum[k] - previous[k])
    return np.sqrt(result)


@compile_kernel
def fill_spectral_shape(spectra: np.ndarray, previous_spectrum: np.ndarray, bin_hz: float, out: np.ndarray) -> None:
    """Fill columns 1 to 9 and 13 of the zero-initialised `out` from magnitude `spectra` with bins `bin_hz` apart.

    `previous_spectrum` precedes the first frame, and is used for its flux.
    """
    brightness_bin = int(1500 / bin_hz) + 1
    for t in range(len(spectra)):
        spectrum, row = spectra[t], out[t]
        row[13] = compute_flux(spectrum, spectra[t - 1] if t else previous_spectrum)
        magnitude_sum = compute_sum(spectrum)
        if magnitude_sum > 1e-20:
            row[1], row[2], row[3], row[4] = compute_spectral_moments(spectrum, magnitude_sum, bin_hz)
            row[5], row[6] = compute_entropy_and_flatness(spectrum, magnitude_sum)
            row[7] = find_rolloff_bin(spectrum, 0.85 * magnitude_sum) * bin_hz
            row[8] = find_rolloff_bin(spectrum, 0.95 * magnitude_sum) * bin_hz
            row[9] = compute_sum(spectrum[brightness_bin:]) / magnitude_sum


@compile_kernel
def find_peaks(spectrum: np.ndarray, floor: np.float32, contrast: np.float32, peak_bins: np.ndarray) -> int:
    """Fill `peak_bins` with the peaks of `spectrum` of height >= `floor` and prominence >= `contrast`.

    Return the number of peaks.
    """
    end = len(spectrum)
    while end > 64 and find_min_max(spectrum[end - 64 : end])[1] < floor:
        end -= 64
    # Both loops are branchless, since a noisy spectrum defeats branch prediction.
    turn_count, was_rising = 1, True
    peak_bins[0] = 0
    for k in range(end - 1):
        is_rising = spectrum[k + 1] > spectrum[k]
        peak_bins[turn_count] = k
        turn_count += is_rising != was_rising
        was_rising = is_rising
    peak_bins[turn_count] = end - 1

    # Hysteresis: track the maximum (direction 1) or minimum (-1) until the spectrum reverses by `contrast`.
    peak_count, extremum_bin, direction, extremum = 0, peak_bins[0], f32(1), spectrum[0]
    for turn in range(1, turn_count + 1):
        turn_bin = peak_bins[turn]
        height = direction * spectrum[turn_bin]
        has_turned = height <= extremum - contrast
        peak_bins[peak_count] = extremum_bin
        peak_count += has_turned & (direction > 0) & (extremum >= floor)
        extremum_bin = turn_bin if has_turned | (height > extremum) else extremum_bin
        extremum = -height if has_turned else max(height, extremum)
        direction = -direction if has_turned else direction
    peak_bins[peak_count] = extremum_bin
    return peak_count + ((direction > 0) & (extremum >= floor))


@compile_kernel
def compute_roughness(
    spectrum: np.ndarray, peaks: np.ndarray, dissonance: np.ndarray, bandwidths: np.ndarray, peak_spectrum: np.ndarray
) -> np.float32:
    """Return the sum of the dissonance of all pairs of `peaks` in `spectrum`, weighted by their magnitudes.

    `dissonance[k, d]` is the value for bins k and k + d, and is negligible for d >= `bandwidths[k]`. The peaks are
    scattered into the work buffer `peak_spectrum`, since a dense dot product is faster than a gather.
    """
    peak_spectrum[:] = 0
    for peak in peaks:
        peak_spectrum[peak] = spectrum[peak]
    result = f32(0)
    for peak in peaks:
        heights, curve, partial_sum = peak_spectrum[peak:], dissonance[peak], f32(0)
        for distance in range(bandwidths[peak]):
            partial_sum += heights[distance] * curve[distance]
        result += spectrum[peak] * partial_sum
    return result


@compile_kernel
def compute_irregularity(spectrum: np.ndarray, peaks: np.ndarray) -> float:
    """Return the irregularity of the `peaks` of `spectrum`, after thinning them in place to one per semitone."""
    last = 0
    for i in range(1, len(peaks)):
        if peaks[i] >= SEMITONE_RATIO * peaks[last]:
            last += 1
            peaks[last] = peaks[i]
        elif spectrum[peaks[i]] > spectrum[peaks[last]]:
            peaks[last] = peaks[i]
    squared_differences, energy = 0.0, np.float64(spectrum[peaks[0]]) ** 2
    for i in range(1, last + 1):
        squared_differences += np.float64(spectrum[peaks[i]] - spectrum[peaks[i - 1]]) ** 2
        energy += np.float64(spectrum[peaks[i]]) ** 2
    return squared_differences / energy


@compile_kernel
def fill_peak_features(
    spectra: np.ndarray,
    min_magnitude: float,
    max_magnitude: float,
    dissonance: np.ndarray,
    bandwidths: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill columns 10 (roughness) and 11 (irregularity) of `out` from the magnitude `spectra`.

    `min_magnitude` and `max_magnitude` are taken over the entire clip. See `compute_roughness` for `dissonance` and
    `bandwidths`.
    """
    contrast = f32(PEAK_CONTRAST * (max_magnitude - min_magnitude))
    peak_bins = np.empty(spectra.shape[1] + 2, np.uint32)
    peak_spectrum = np.empty(spectra.shape[1] + dissonance.shape[1], f32)
    for t in range(len(spectra) if contrast > 0 else 0):
        peak_count = find_peaks(spectra[t], f32(min_magnitude + contrast), contrast, peak_bins)
        if peak_count > 1:
            out[t, 10] = compute_roughness(spectra[t], peak_bins[:peak_count], dissonance, bandwidths, peak_spectrum)
            out[t, 11] = compute_irregularity(spectra[t], peak_bins[:peak_count])


@compile_kernel
def fill_pitch_profiles(
    spectra: np.ndarray, waveform: np.ndarray, window_dft: np.ndarray, start: int, edges: np.ndarray, out: np.ndarray
) -> None:
    """Write each pitch's mean level above the floor, not yet normalised, to the (T, pitches) `out`.

    MIRtoolbox first rescales each frame to [0, 1]. The scale cancels, and by linearity the shift subtracts the frame's
    minimum (from `waveform`) times `window_dft` from the complex `spectra`. `window_dft` is the window's transform from
    bin `start` on. Pitch m covers the bins from `edges[m]` to `edges[m + 1]`.
    """
    power = np.empty(len(window_dft), f32)
    for t in range(len(spectra)):
        frame_min, bins = waveform[t, 2], spectra[t, start:]
        if frame_min == waveform[t, 3]:
            continue
        for k in range(len(window_dft)):
            real = bins[k].real - frame_min * window_dft[k].real
            imag = bins[k].imag - frame_min * window_dft[k].imag
            power[k] = real * real + imag * imag
        max_log_power = approximate_log(find_min_max(power)[1])
        for k in range(edges[-1]):
            power[k] = max(f32(0), f32(20) + f32(5 / np.log(10)) * (approximate_log(power[k]) - max_log_power))
        for pitch in range(len(edges) - 1):
            if edges[pitch + 1] > edges[pitch]:
                out[t, pitch] = compute_sum(power[edges[pitch] : edges[pitch + 1]]) / (edges[pitch + 1] - edges[pitch])


@compile_kernel
def accumulate_moments(frames: np.ndarray, origin: np.ndarray, sums: np.ndarray) -> None:
    """Add the column sums of `frames` - `origin` to `sums[0]`, and the sums of their squares to `sums[1]`."""
    linear_sums, square_sums = sums[0], sums[1]
    for t in range(len(frames)):
        frame = frames[t]
        for d in range(len(origin)):
            offset = frame[d] - origin[d]
            linear_sums[d] += offset
            square_sums[d] += offset * offset
