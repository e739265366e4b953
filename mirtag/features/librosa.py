"""The Table 1 features, computed with librosa's algorithms where they exist."""

import numpy as np

from mirtag.features.mirtoolbox import MIRtoolbox
from mirtag.features.signal import table1
from mirtag.features.signal.table1 import CHROMA, COLUMN, DELTA, DELTA_DELTA, MFCC, MFCC_BANDS, MFCC_HIGH, MFCC_LOW


class Librosa(MIRtoolbox):
    """Extractor of the same 70 columns and frames as `MIRtoolbox`, which computes those that librosa lacks.

    Parameters
    ----------
    sample_rate, trim, normalize
        See `Extractor`.
    """

    version = 1
    libraries = ("librosa",)

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (frames, 70) features of the mono `samples`."""
        from librosa import feature

        frames = super().describe(samples)
        previous_levels = None
        for rows, block in self.framing.iter_blocks(samples):
            previous_levels = self._fill_block(block, previous_levels, frames[rows])
        frames[:, DELTA] = feature.delta(frames[:, MFCC], width=5, axis=0, mode="nearest")
        frames[:, DELTA_DELTA] = feature.delta(frames[:, DELTA], width=5, axis=0, mode="nearest")
        table1.fill_tonal_features(frames)
        frames[:, COLUMN["hcdf"]] = table1.compute_step_distances(feature.tonnetz(chroma=frames[:, CHROMA].T).T)
        return frames

    def _fill_block(self, block: np.ndarray, previous_levels: np.ndarray | None, out: np.ndarray) -> np.ndarray:
        """Write the features of `block` to `out`; return its last mel levels, the next block's `previous_levels`."""
        import librosa
        from librosa import feature

        rate = self.sample_rate
        length = self.framing.length
        hop = self.framing.hop
        n_fft = self.framing.n_fft
        frame_options = {"y": block, "frame_length": length, "hop_length": hop, "center": False}
        margin = (n_fft - length) // 2  # librosa centres the window within n_fft
        padded = np.pad(block, (margin, n_fft - length - margin))
        spectra = np.abs(librosa.stft(padded, n_fft=n_fft, hop_length=hop, win_length=length, center=False))
        # No top_db and no tuning estimate: both would make a frame depend on the other frames of its block.
        f_max = min(MFCC_HIGH, rate / 2)
        mel = feature.melspectrogram(S=spectra**2, sr=rate, n_mels=MFCC_BANDS, fmin=MFCC_LOW, fmax=f_max)
        levels = librosa.power_to_db(mel, top_db=None)
        lagged_levels = np.hstack([levels[:, :1] if previous_levels is None else previous_levels, levels])
        columns = {
            "rms": feature.rms(**frame_options),
            "centroid": feature.spectral_centroid(S=spectra, sr=rate),
            "spread": feature.spectral_bandwidth(S=spectra, sr=rate),
            "flatness": feature.spectral_flatness(S=spectra),
            "rolloff85": feature.spectral_rolloff(S=spectra, sr=rate, roll_percent=0.85),
            "rolloff95": feature.spectral_rolloff(S=spectra, sr=rate, roll_percent=0.95),
            "zcr": feature.zero_crossing_rate(**frame_options) * rate / 2,
            "flux": librosa.onset.onset_strength(S=lagged_levels, center=False)[1:],
        }
        for name, values in columns.items():
            out[:, COLUMN[name]] = values.ravel()
        out[:, MFCC] = feature.mfcc(S=levels, n_mfcc=14)[1:].T
        out[:, CHROMA] = feature.chroma_stft(S=spectra**2, sr=rate, tuning=0.0).T
        return levels[:, -1:]
