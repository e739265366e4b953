"""Golden values for each declared version. Stores and models trust that one version always gives the same numbers.

If a change to the output is intended, increment the class's `version`, keep models of the old version opening, and add
the new values with `python tests/features/test_versions.py`.
"""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from mirtag.core import registry
from mirtag.core.keys import get_declared_version
from mirtag.features import Analyzer
from mirtag.io.audio.excerpts import SongAudio

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
GOLDEN_FILE = DATA_DIRECTORY / "versioned_features.npz"
# The summaries are excluded, as they only concatenate analyzers.
COMPONENTS = [("analyzer", name) for name in ("timbre", "musicnn", "landmarks")]
COMPONENTS += [("features", name) for name in ("mirtoolbox", "logmel", "stack", "musicnn", "librosa", "essentia")]


def write_long_song(path):
    """Write 80 s at 44.1 kHz, so that resampling and the choice of excerpts count too."""
    clips = [soundfile.read(DATA_DIRECTORY / f"{name}.wav")[0] for name in ("chords", "drums", "sweep_gap")]
    samples = np.resize(np.concatenate(clips), 80 * 44100) * np.linspace(0.2, 0.8, 80 * 44100)
    soundfile.write(path, samples + np.random.default_rng(0).normal(0, 0.01, len(samples)), 44100)
    return path


def compute_values(component, long_song):
    if isinstance(component, Analyzer):
        return component.analyze_audio(SongAudio(long_song, [component.sample_rate]))
    return np.abs(component.describe_file(DATA_DIRECTORY / "chords.wav")).mean(axis=0)


def get_golden_key(group, name, component):
    return f"{group} {name} {get_declared_version(type(component))}"


@pytest.mark.parametrize(("group", "name"), COMPONENTS)
def test_output_equals_golden_values_of_declared_version(tmp_path, request, group, name):
    if name == "musicnn":
        request.getfixturevalue("weights")
    if name == "essentia":
        pytest.importorskip("essentia")
    component = registry.create_component(group, name)
    expected = np.load(GOLDEN_FILE)[get_golden_key(group, name, component)]
    values = compute_values(component, write_long_song(tmp_path / "long.flac"))
    if name == "landmarks":  # rounding on another processor can move a few peaks
        expected_landmarks = set(map(tuple, expected))
        assert len(set(map(tuple, values)) & expected_landmarks) >= 0.95 * len(expected_landmarks)
    else:
        np.testing.assert_allclose(values, expected, rtol=5e-3, atol=5e-3)


def test_all_built_in_analyzers_and_extractors_have_golden_values():
    entries = [(group, entry) for group in ("analyzer", "features") for entry in registry.find_entries(group).values()]
    names = {(group, entry.name) for group, entry in entries if entry.source == registry.BUILT_IN}
    assert names - set(COMPONENTS) == {("features", "summary"), ("features", "sound_summary")}


if __name__ == "__main__":
    import tempfile

    golden_values = dict(np.load(GOLDEN_FILE)) if GOLDEN_FILE.exists() else {}
    with tempfile.TemporaryDirectory() as directory:
        song_path = write_long_song(Path(directory, "long.flac"))
        for group, name in COMPONENTS:
            component = registry.create_component(group, name)
            golden_values.setdefault(get_golden_key(group, name, component), compute_values(component, song_path))
    np.savez_compressed(GOLDEN_FILE, **golden_values)
