"""The Table 1 features, computed with Essentia's algorithms where they exist."""

from typing import Any

import numpy as np

from mirtag.errors import UsageError
from mirtag.features.mirtoolbox import MIRtoolbox
from mirtag.features.signal import table1
from mirtag.features.signal.framing import Framing
from mirtag.features.signal.table1 import CHROMA, COLUMN, MFCC, MFCC_BANDS, MFCC_HIGH, MFCC_LOW


class Essentia(MIRtoolbox):
    """Extractor of the same 70 columns and frames as `MIRtoolbox`, which computes those that Essentia lacks.

    Parameters
    ----------
    sample_rate, trim, normalize
        See `Extractor`.
    """

    version = 1
    libraries = ("essentia",)

    def check(self) -> None:
        """Raise `UsageError` if a setting is invalid or Essentia is not installed."""
        super().check()
        _import_essentia()

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (frames, 70) features of the mono `samples`."""
        frames = super().describe(samples)
        algorithms = Algorithms(self.framing)
        for rows, block in self.framing.iter_blocks(samples):
            for frame, row in zip(self.framing.split_frames(block), frames[rows], strict=True):
                algorithms.fill_row(frame, row)
        frames[0, COLUMN["flux"]] = 0
        key_clarity = frames[:, COLUMN["key_clarity"]].copy()
        table1.fill_deltas(frames)
        table1.fill_tonal_features(frames)
        frames[:, COLUMN["key_clarity"]] = key_clarity
        return frames


class Algorithms:
    """Essentia's algorithm objects for `framing`. Created per song: `Flux` is stateful, and none can be pickled."""

    def __init__(self, framing: Framing) -> None:
        es = _import_essentia()
        rate = framing.rate
        self.nyquist = rate / 2
        self.bin_count = framing.n_fft // 2 + 1
        padding = framing.n_fft - framing.length
        self.window = es.Windowing(type="hamming", size=framing.length, zeroPadding=padding, normalized=False)
        self.spectrum = es.Spectrum(size=framing.n_fft)
        self.rms = es.RMS()
        self.zcr = es.ZeroCrossingRate()
        self.entropy = es.Entropy()
        self.moments = es.CentralMoments(range=self.nyquist)
        self.shape = es.DistributionShape()
        self.spectral_algorithms = {
            "centroid": es.Centroid(range=self.nyquist),
            "flatness": es.Flatness(),
            "rolloff85": es.RollOff(cutoff=0.85, sampleRate=rate),
            "rolloff95": es.RollOff(cutoff=0.95, sampleRate=rate),
            "brightness": es.EnergyBandRatio(startFrequency=1500, stopFrequency=self.nyquist, sampleRate=rate),
            "flux": es.Flux(),
        }
        max_hz = min(5000, self.nyquist)
        self.peaks = es.SpectralPeaks(sampleRate=rate, minFrequency=20, maxFrequency=max_hz, orderBy="frequency")
        self.dissonance = es.Dissonance()
        self.hpcp = es.HPCP(sampleRate=rate, maxFrequency=max_hz)
        self.key = es.Key()
        self.mfcc = es.MFCC(
            inputSize=self.bin_count,
            sampleRate=rate,
            numberCoefficients=14,
            numberBands=MFCC_BANDS,
            lowFrequencyBound=MFCC_LOW,
            highFrequencyBound=min(MFCC_HIGH, self.nyquist),
            warpingFormula="slaneyMel",
            type="magnitude",
        )

    def fill_row(self, frame: np.ndarray, row: np.ndarray) -> None:
        """Write the features of the samples in `frame` to their Table 1 columns of `row`."""
        spectrum = self.spectrum(self.window(frame))
        variance, skewness, excess_kurtosis = self.shape(self.moments(spectrum))
        peaks = self.peaks(spectrum)
        profile = self.hpcp(*peaks)
        values = {name: algorithm(spectrum) for name, algorithm in self.spectral_algorithms.items()} | {
            "rms": self.rms(frame),
            "zcr": self.zcr(frame) * self.nyquist,
            "spread": np.sqrt(variance),
            "skewness": skewness,
            "kurtosis": excess_kurtosis + 3,
            "entropy": self.entropy(spectrum) / np.log2(self.bin_count),
            "roughness": self.dissonance(*peaks),
            "key_clarity": self.key(profile)[2] if np.ptp(profile) > 0 else 0,
        }
        for name, value in values.items():
            row[COLUMN[name]] = value
        row[MFCC] = self.mfcc(spectrum)[1][1:]
        row[CHROMA] = np.roll(profile, -3)  # HPCP starts at A


def _import_essentia() -> Any:
    """Return `essentia.standard`, with info and warning logs off. Raise `UsageError` if it is not installed."""
    try:
        import essentia

        essentia.log.infoActive = essentia.log.warningActive = False
        import essentia.standard
    except ImportError as error:
        raise UsageError(
            "features=essentia needs Essentia: pip install 'mirtag[essentia]' (it has wheels for Linux x86-64 and "
            "recent macOS). features=mirtoolbox and features=librosa work everywhere."
        ) from error
    return essentia.standard
