"""The LMSA paper's Table 1 features as MIRtoolbox 1.3 computes them, with the spectral spread corrected."""

import functools

import numpy as np

from mirtag.features.base import Extractor
from mirtag.features.signal.framing import Framing, create_filterbank, round_up_to_power_of_two
from mirtag.features.signal.table1 import CHROMA, COLUMN, MFCC, NAMES, fill_deltas, fill_tonal_features

_MAX_CACHED_SPECTRA_BYTES = 128 << 20
_MAX_DISSONANCE_Z = 4.5  # the dissonance curve is below 1e-6 of its peak beyond this z


class MIRtoolbox(Extractor):
    """Extractor of the 70 features in Table 1 of Wang, Wu, Wang and Jeng, which docs/features.md defines.

    Parameters
    ----------
    sample_rate, trim, normalize
        See `Extractor`.
    """

    version = 1

    @property
    def feature_names(self) -> list[str]:
        """Return the 70 column names."""
        return list(NAMES)

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (frames, 70) features of the mono `samples`."""
        from mirtag.core.jit import find_min_max
        from mirtag.features.signal import table1_kernels as kernels

        processor = _get_block_processor(self.sample_rate)
        frames = np.zeros((self.framing.count_frames(samples), len(NAMES)), np.float32)
        cached_spectra: dict[int, np.ndarray] = {}
        clip_min = np.inf
        clip_max = 0.0
        for rows, block in self.framing.iter_blocks(samples):
            spectra = processor.process_block(block, frames[rows])
            if rows.start == 0:
                previous_spectrum = spectra[0]
            kernels.fill_spectral_shape(spectra, previous_spectrum, processor.bin_hz, frames[rows])
            previous_spectrum = spectra[-1]
            block_min, block_max = find_min_max(spectra.ravel())
            clip_min = min(clip_min, float(block_min))
            clip_max = max(clip_max, float(block_max))
            if rows.stop * previous_spectrum.nbytes <= _MAX_CACHED_SPECTRA_BYTES:
                cached_spectra[rows.start] = spectra
        # The peak threshold depends on the magnitude range of the entire clip, so peaks need a second pass.
        for rows, block in self.framing.iter_blocks(samples):
            if rows.start not in cached_spectra:
                cached_spectra[rows.start] = processor.process_block(block, frames[rows])
            spectra = cached_spectra.pop(rows.start)
            kernels.fill_peak_features(
                spectra, clip_min, clip_max, processor.dissonance, processor.bandwidths, frames[rows]
            )
        fill_deltas(frames)
        fill_tonal_features(frames)
        return frames


class _BlockProcessor:
    """Computes per-frame features block by block, from lookup tables precomputed for one sample rate."""

    def __init__(self, rate: int) -> None:
        self.framing = Framing(rate)
        self.window = np.hamming(self.framing.length).astype(np.float32)
        self.bin_hz = rate / (self.framing.n_fft - 2)
        self.frequencies = np.arange(self.framing.n_fft // 2) * self.bin_hz
        self._prepare_mfcc()
        self._prepare_roughness()
        self._prepare_chroma(rate)

    def _prepare_mfcc(self) -> None:
        """Precompute the 40-band mel `filterbank`, and the `dct_matrix` for coefficients 1 to 13."""
        linear_edges = 133.3333 + 66.66666666 * np.arange(13)
        edges = np.concatenate([linear_edges, linear_edges[-1] * 1.0711703 ** np.arange(1, 30)])
        self.filterbank = create_filterbank(edges, self.frequencies[self.frequencies < edges[-1]])
        cosines = np.cos(np.pi * np.outer(2 * np.arange(40) + 1, np.arange(1, 14)) / 80)
        self.dct_matrix = (np.sqrt(2 / 40) * cosines).astype(np.float32)

    def _prepare_roughness(self) -> None:
        """Precompute each bin's `dissonance` curve over the bins above it, and its length in `bandwidths`."""
        z_per_bin = 0.24 * self.bin_hz / (0.0207 * self.frequencies + 18.96)
        self.bandwidths = 32 * np.ceil(_MAX_DISSONANCE_Z / z_per_bin / 32).astype(np.uint32)  # full SIMD vectors
        z = np.outer(z_per_bin, np.arange(self.bandwidths.max())).astype(np.float32)
        self.dissonance = np.exp(-3.51 * z) - np.exp(-5.75 * z)

    def _prepare_chroma(self, rate: int) -> None:
        """Precompute the FFT size, pitch bands, pitch class matrix and window spectrum for chroma at `rate` Hz."""
        self.chroma_n_fft = round_up_to_power_of_two(0.15 * rate)
        frequencies = np.arange(self.chroma_n_fft // 2) * rate / (self.chroma_n_fft - 2)
        self.first_bin = int(np.searchsorted(frequencies, 100))
        last_bin = min(int(np.searchsorted(frequencies, 6400)), len(frequencies) - 1)
        octave_count = int(np.log2(last_bin / self.first_bin))
        frequencies = frequencies[self.first_bin : self.first_bin * 2**octave_count + 1]
        min_pitch, max_pitch = np.rint(60 + 12 * np.log2(frequencies[[0, -1]] / 261.6256)).astype(int)
        centres = 261.6256 * 2 ** ((np.arange(min_pitch - 1, max_pitch + 2) - 60) / 12)
        self.pitch_edges = np.searchsorted(frequencies, (centres[:-1] + centres[1:]) / 2)
        self.pitches = np.arange(min_pitch, max_pitch + 1, dtype=np.float32)
        self.pitch_to_chroma = (self.pitches[:, None] % 12 == np.arange(12)).astype(np.float32)
        window_dft = np.fft.rfft(np.hamming(self.framing.length), self.chroma_n_fft)
        self.window_dft = window_dft[self.first_bin : last_bin + 1].astype(np.complex64)

    def process_block(self, block: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the RMS, ZCR, MFCC and chroma of the samples in `block` to `out`; return the magnitude spectra."""
        from mirtag.features.signal.spectra import fill_magnitudes, iter_spectra
        from mirtag.features.signal.table1_kernels import fill_pitch_profiles, fill_waveform_features

        framing = self.framing
        waveform = np.empty((len(out), 4), np.float32)
        fill_waveform_features(block, framing.length, framing.hop, framing.rate, waveform)
        out[:, [COLUMN["rms"], COLUMN["zcr"]]] = waveform[:, :2]
        magnitudes = np.empty((len(out), len(self.frequencies)), np.float32)
        profiles = np.zeros((len(out), len(self.pitches)), np.float32)
        # One FFT serves both spectra: the bins of the shorter one are a subset of the chroma FFT's.
        for rows, spectra in iter_spectra(block, self.window, framing.hop, self.chroma_n_fft):
            fill_magnitudes(spectra, self.chroma_n_fft // framing.n_fft, magnitudes[rows])
            fill_pitch_profiles(
                spectra, waveform[rows], self.window_dft, self.first_bin, self.pitch_edges, profiles[rows]
            )
        levels = np.log10(magnitudes[:, : len(self.filterbank)] @ self.filterbank + np.float32(2e-16))
        out[:, MFCC] = (levels - levels[:, :1]) @ self.dct_matrix  # the offset affects only c0; silence gives 0
        self._fill_chroma(profiles, out)
        return magnitudes

    def _fill_chroma(self, profiles: np.ndarray, out: np.ndarray) -> None:
        """Write the chroma, its peak and its centroid to `out` from the pitch `profiles`, modifying those in place."""
        profiles[:, [0, -1]] /= 2
        peak_indices = profiles.argmax(axis=1)
        peak_levels = profiles[np.arange(len(profiles)), peak_indices][:, None]
        profiles /= peak_levels + np.float32(1e-6)
        weights = profiles + profiles.min(axis=1, keepdims=True)
        out[:, COLUMN["chroma_peak"]] = self.pitches[peak_indices] * (peak_levels[:, 0] > 0)
        out[:, COLUMN["chroma_centroid"]] = weights @ self.pitches / np.maximum(weights.sum(axis=1), np.float32(1e-12))
        chroma = profiles @ self.pitch_to_chroma
        out[:, CHROMA] = chroma / (chroma.max(axis=1, keepdims=True) + np.float32(1e-6))


_get_block_processor = functools.cache(_BlockProcessor)
