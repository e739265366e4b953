"""The frame-level extractors that need no weights, against reference implementations."""

import sys

import librosa
import numpy as np
import pytest
import soundfile

from mirtag.core import arrays
from mirtag.errors import DataError, UsageError
from mirtag.features import Essentia, Librosa, LogMel, MIRtoolbox, Stack, mirtoolbox
from mirtag.features.signal import framing
from mirtag.features.signal.table1 import COLUMN
from mirtag.io.audio.decoding import decode_audio

SIGNAL_NAMES = ("chords", "drums", "sweep_gap")
CORRELATED_FEATURES = [
    "rms",
    "centroid",
    "spread",
    "skewness",
    "kurtosis",
    "entropy",
    "zcr",
    "mfcc_1",
    "mfcc_2",
    "mfcc_3",
    "dmfcc_1",
]


def read_signal(data, name):
    return soundfile.read(data / f"{name}.wav", dtype="float32")[0]


@pytest.mark.parametrize("name", SIGNAL_NAMES)
def test_default_extractor_matches_mirtoolbox(data, name):
    golden = np.genfromtxt(data / f"{name}.csv", delimiter=",", skip_header=1)
    frames = MIRtoolbox().extract(read_signal(data, name))
    assert MIRtoolbox().feature_names == (data / f"{name}.csv").read_text().splitlines()[0].split(",")
    assert frames.shape == golden.shape
    assert frames.dtype == np.float32
    assert np.nanmax(np.abs(frames - golden) / np.nanmax(np.abs(golden), axis=0)) < 1e-3


def test_features_of_silence_are_zero():
    assert not MIRtoolbox().extract(np.zeros(22050)).any()


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 96000])
def test_features_of_a_sine_are_independent_of_sample_rate(rate):
    tone = 0.5 * np.sin(2 * np.pi * 880 * np.arange(rate) / rate)
    frame = MIRtoolbox(sample_rate=rate).extract(tone)[10]
    assert frame[COLUMN["rms"]] == pytest.approx(0.5 / np.sqrt(2), rel=0.01)
    assert frame[COLUMN["zcr"]] == pytest.approx(880, rel=0.1)
    assert frame[COLUMN["chroma_A"]] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("extractor_class", "feature_names"),
    [
        (Librosa, [*CORRELATED_FEATURES, "rolloff85", "rolloff95", "brightness"]),
        (Essentia, [*CORRELATED_FEATURES, "flatness", "flux"]),
    ],
)
def test_library_features_correlate_with_mirtoolbox(data, extractor_class, feature_names):
    if extractor_class is Essentia:
        pytest.importorskip("essentia")
    signals = [read_signal(data, name) for name in SIGNAL_NAMES[:2]]
    expected = np.vstack([MIRtoolbox().extract(samples) for samples in signals])
    actual = np.vstack([extractor_class().extract(samples) for samples in signals])
    correlation = {name: np.corrcoef(expected[:, column], actual[:, column])[0, 1] for name, column in COLUMN.items()}
    assert {name: correlation[name] for name in feature_names if correlation[name] < 0.85} == {}
    assert min(correlation[f"chroma_{pitch}"] for pitch in "CEG") > 0.2  # the same pitch classes, not the same method


def test_missing_essentia_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "essentia", None)
    with pytest.raises(UsageError, match=r"pip install 'mirtag\[essentia\]'"):
        Essentia().check()


def test_logmel_matches_librosa(data):
    samples = read_signal(data, "drums")
    frames = librosa.util.frame(samples, frame_length=1103, hop_length=552, axis=0) * np.hanning(1103)
    filterbank = librosa.filters.mel(sr=22050, n_fft=2048, n_mels=64, fmin=30, fmax=10000, htk=True)
    expected = np.log10(np.abs(np.fft.rfft(frames, 2048)) ** 2 @ filterbank.T + 1e-6)
    np.testing.assert_allclose(LogMel().extract(samples), expected, atol=1e-3)


@pytest.mark.parametrize("extractor", [MIRtoolbox(), Librosa(), Stack(trim=True, normalize=True)], ids=repr)
def test_blockwise_extraction_equals_single_block_extraction(data, extractor, monkeypatch, tmp_path):
    """With small limits, a short file is processed like a long one: memory-mapped, in blocks and in two passes."""
    path = tmp_path / "long.wav"
    soundfile.write(path, np.concatenate([read_signal(data, name) for name in SIGNAL_NAMES]), 22050)
    expected = extractor.extract(decode_audio(path, 22050))
    monkeypatch.setattr(framing, "BLOCK_FRAMES", 48)
    monkeypatch.setattr(mirtoolbox, "_MAX_CACHED_SPECTRA_BYTES", 300_000)
    monkeypatch.setattr(arrays, "MAX_IN_MEMORY_VALUES", 1000)
    mapped_samples = decode_audio(path, 22050)
    assert isinstance(mapped_samples, np.memmap)
    assert (np.abs(extractor.extract(mapped_samples) - expected) <= 1e-4 * np.abs(expected).max(axis=0)).all()


def test_stack_is_invariant_to_gain_and_silence(data):
    extractor = Stack(trim=True, normalize=True)
    samples = read_signal(data, "chords")
    changed = np.pad(samples / 4, (30_011, 50_000))
    np.testing.assert_allclose(extractor.extract(changed), extractor.extract(samples), rtol=1e-3, atol=1e-3)


def test_input_shorter_than_a_frame_is_rejected():
    with pytest.raises(DataError, match="too short: 10 ms"):
        MIRtoolbox().extract(np.ones(221))
