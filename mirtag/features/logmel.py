"""Log-mel spectrograms, with the same framing as the Table 1 features."""

import numpy as np

from mirtag.errors import require
from mirtag.features.base import Extractor
from mirtag.features.signal.framing import create_filterbank


class LogMel(Extractor):
    """Extractor of log10(power + `floor`) in bands of the HTK mel scale, from Hann-windowed frames.

    Parameters
    ----------
    n_mels
        The number of mel bands, from 1 to 512.
    f_min, f_max
        The frequency range in Hz. The default `f_max` is below the cutoff of low-bitrate codecs.
    floor
        Added to the power before the logarithm. It masks the spectral holes that lossy codecs leave.
    sample_rate, trim, normalize
        See `Extractor`.
    """

    version = 1

    n_mels: int = 64
    f_min: float = 30.0
    f_max: float = 10000.0
    floor: float = 1e-6

    @property
    def feature_names(self) -> list[str]:
        """Return the column names, from `mel_1` upwards."""
        return [f"mel_{band + 1}" for band in range(self.n_mels)]

    def check(self) -> None:
        """Raise `UsageError` if a setting is out of range."""
        super().check()
        require(1 <= self.n_mels <= 512, f"features.n_mels must be from 1 to 512, got {self.n_mels}")
        require(
            0 <= self.f_min < min(self.f_max, self.sample_rate / 2),
            f"features.f_min must be >= 0 and below both f_max ({self.f_max}) and sample_rate / 2, got {self.f_min}",
        )
        require(self.floor > 0, f"features.floor must be > 0, got {self.floor}")

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (frames, n_mels) log-mel spectrogram of the mono `samples`."""
        from mirtag.features.signal.spectra import fill_magnitudes, iter_spectra

        framing = self.framing
        mel_limits = np.log1p(np.array([self.f_min, min(self.f_max, self.sample_rate / 2)]) / 700)
        edges = 700 * np.expm1(np.linspace(mel_limits[0], mel_limits[1], self.n_mels + 2))
        filterbank = create_filterbank(edges, np.arange(framing.n_fft // 2) * self.sample_rate / framing.n_fft)
        window = np.hanning(framing.length).astype(np.float32)
        frames = np.empty((framing.count_frames(samples), self.n_mels), np.float32)
        for rows, block in framing.iter_blocks(samples):
            magnitudes = np.empty((rows.stop - rows.start, len(filterbank)), np.float32)
            for batch_rows, spectra in iter_spectra(block, window, framing.hop, framing.n_fft):
                fill_magnitudes(spectra, 1, magnitudes[batch_rows])
            frames[rows] = np.log10(np.square(magnitudes, out=magnitudes) @ filterbank + np.float32(self.floor))
        return frames
