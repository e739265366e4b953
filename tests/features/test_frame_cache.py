"""Caching of frames by the analyzers of `mirtag.features.base`."""

import os
import shutil
import time

import numpy as np
import pytest
import soundfile

from mirtag.core.cache import Cache
from mirtag.core.workers import Workers
from mirtag.data.frames import ArrayLayout
from mirtag.errors import FileError
from mirtag.features import MIRtoolbox
from mirtag.io.metadata import write_tags
from mirtag.training.reading import read_files


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


def read_file(cache, path, **settings):
    features, _ = read_files([path], MIRtoolbox(**settings), ArrayLayout(), cache, Workers())
    return features[path]


def load_frames(cache, path):
    return read_file(cache, path).input.source()


def test_cached_frames_survive_renaming_and_retagging(cache, data, tmp_path):
    song = shutil.copy(data / "awkward/cover_art_id3v23.mp3", tmp_path / "a.mp3")
    assert read_file(cache, song).was_decoded
    write_tags(song, ["r&b"])
    assert not read_file(cache, song.rename(tmp_path / "b.mp3")).was_decoded


def test_changed_audio_with_same_size_and_mtime_invalidates_cached_frames(cache, data, tmp_path):
    song = shutil.copy(data / "chords.wav", tmp_path / "a.wav")
    load_frames(cache, song)
    original_status = song.stat()
    song.write_bytes((data / "drums.wav").read_bytes())
    os.utime(song, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert song.stat().st_size == original_status.st_size
    np.testing.assert_array_equal(load_frames(cache, song), MIRtoolbox().extract(soundfile.read(song)[0]))


def test_changed_setting_invalidates_cached_frames(cache, data):
    load_frames(cache, data / "chords.wav")
    assert read_file(cache, data / "chords.wav", sample_rate=16000).was_decoded


def flip_middle_bit(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize("corrupt", [lambda content: b"", lambda content: content[:-9], flip_middle_bit])
def test_corrupt_entry_is_recomputed(cache, data, corrupt):
    expected = load_frames(cache, data / "chords.wav").copy()
    [entry] = (cache.root / "features").rglob("*.entry")
    entry.write_bytes(corrupt(entry.read_bytes()))
    np.testing.assert_array_equal(load_frames(cache, data / "chords.wav"), expected)


def test_lookup_protects_entries_from_pruning_by_age(cache, data):
    read_file(cache, data / "chords.wav")
    for entry in cache.root.rglob("*.entry"):
        os.utime(entry, (time.time() - 7200, time.time() - 7300))  # too recent for `relatime` to update
    read_file(cache, data / "chords.wav")
    cache.prune_entries(max_days=1 / 24)
    assert not read_file(cache, data / "chords.wav").was_decoded


@pytest.mark.parametrize(
    "frames", [np.ones((2, 2, 2, 2)), np.full((3, 2), np.nan), np.array([[None]]), np.ones((0, 3))]
)
def test_invalid_precomputed_frames_are_reported_by_path(cache, tmp_path, frames):
    np.save(tmp_path / "bad.npy", frames)
    features, reasons = read_files([tmp_path / "bad.npy"], MIRtoolbox(), ArrayLayout(), cache, Workers())
    assert features == {}
    assert list(reasons) == [tmp_path / "bad.npy"]


@pytest.mark.parametrize("suffix", [".wav", ".npy"])
def test_file_modified_during_run_returns_original_frames_or_raises(cache, data, tmp_path, suffix):
    def write_song(name):
        source = data / f"{name}.wav"
        if suffix == ".wav":
            shutil.copy(source, song)
        else:
            np.save(song, load_frames(cache, source))

    song = tmp_path / f"a{suffix}"
    write_song("chords")
    stored = read_file(cache, song)
    write_song("drums")
    if suffix == ".wav":
        np.testing.assert_array_equal(stored.input.source(), load_frames(cache, data / "chords.wav"))
        cache.prune_entries(max_bytes=0)
    with pytest.raises(FileError, match="changed during the run"):
        stored.input.source()
