"""The feature store when its file is locked, corrupt or on a full disk, and pruning."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from mirtag.cli import main
from mirtag.core import database
from mirtag.core.workers import Workers
from mirtag.errors import FileError
from mirtag.features import Analyzer
from mirtag.features.store import FeatureStore, SongFeatures, assign_keys


class MeanAnalyzer(Analyzer):
    version = 1
    feature_names = ("mean",)

    def compute_features(self, samples):
        return samples.mean()


ANALYZERS = {"mean": MeanAnalyzer()}
KEYED_ANALYZERS = assign_keys(ANALYZERS)
SONG_COUNT = 100
PATHS = [f"/music/artist {index}/song {index}.mp3" for index in range(SONG_COUNT)]


def save_song(store, path, values=(1,)):
    song = SongFeatures("signature", f"hash of {path}", {"mean": np.array(values)}, new_names=("mean",))
    store.save_song(path, song, KEYED_ANALYZERS)


def add_missing_songs(file, value_count=40):
    """Use the store as a command does, and return the number of songs that it did not have."""
    store = FeatureStore(file)
    stored_paths = store.list_paths()
    arrays = store.load_arrays([f"hash of {path}" for path in PATHS], KEYED_ANALYZERS)
    missing_paths = [path for path in PATHS if path not in stored_paths or not arrays[f"hash of {path}"]]
    for path in missing_paths:
        save_song(store, path, np.ones(value_count))
    return len(missing_paths)


def analyze_files(file, *paths):
    """Return for each of `paths` whether it had to be decoded."""
    return [song.was_decoded for song in FeatureStore(file).iter_features(paths, ANALYZERS, Workers())]


@pytest.fixture
def store_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MIRTAG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "songs.sqlite"


@pytest.fixture
def lock_timeouts(monkeypatch):
    """The lock timeout of each connection that is opened."""
    timeouts = []
    connect = sqlite3.connect

    def record_timeout(file, timeout=0, **options):
        timeouts.append(timeout)
        return connect(file, timeout, **options)

    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(sqlite3, "connect", record_timeout)
    return timeouts


def test_locked_store_times_out_and_warns_once_for_all_songs(store_file, data, lock_timeouts, captured_log):
    save_song(FeatureStore(store_file), "/a.mp3")
    paths = [str(data / name) for name in ("chords.wav", "drums.wav", "sweep_gap.wav")]
    with closing(sqlite3.connect(store_file)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        lock_timeouts.clear()
        were_decoded = analyze_files(store_file, *paths)
    assert were_decoded == [True] * 3
    assert sum(lock_timeouts) == database.LOCK_TIMEOUT_SECONDS
    assert captured_log.text.count("database is locked") == 1


def test_store_is_written_again_after_a_lock_is_released(store_file, lock_timeouts):
    store = FeatureStore(store_file)
    save_song(store, "/a.mp3")
    with closing(sqlite3.connect(store_file)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        save_song(store, "/b.mp3")
        assert store.list_paths() == ["/a.mp3"]
    save_song(store, "/c.mp3")
    assert FeatureStore(store_file).list_paths() == ["/a.mp3", "/c.mp3"]


def test_pruning_a_locked_store_is_an_error(store_file, lock_timeouts):
    add_missing_songs(store_file)
    with closing(sqlite3.connect(store_file)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(FileError, match=r"songs\.sqlite: cannot be pruned: database is locked"):
            FeatureStore(store_file).prune(max_bytes=1000, max_days=1)


def iter_zeroed_versions(content, block_size):
    for offset in range(0, len(content), block_size):
        if any(content[offset : offset + block_size]):
            yield content[:offset] + bytes(block_size) + content[offset + block_size :]


def test_store_recovers_from_any_zeroed_block(store_file):
    add_missing_songs(store_file)
    for content in iter_zeroed_versions(store_file.read_bytes(), 4096):
        store_file.write_bytes(content)
        # SQLite may notice the corruption only after some writes.
        assert any(add_missing_songs(store_file) == 0 for _ in range(4))


def test_pruning_survives_any_zeroed_block(store_file):
    add_missing_songs(store_file)
    for content in iter_zeroed_versions(store_file.read_bytes(), 4096):
        store_file.write_bytes(content)
        FeatureStore(store_file).prune(max_bytes=3600, max_days=1)
        assert FeatureStore(store_file).count_songs() <= 10


def test_store_rejects_an_entry_with_a_wrong_checksum(store_file):
    save_song(FeatureStore(store_file), "/a.mp3", [0.25])
    store_file.write_bytes(store_file.read_bytes().replace(np.float32(0.25).tobytes(), np.float32(0.75).tobytes()))
    assert FeatureStore(store_file).load_arrays(["hash of /a.mp3"], KEYED_ANALYZERS) == {"hash of /a.mp3": {}}


@pytest.mark.parametrize("is_renamed", [False, True])
def test_pruning_by_age_uses_time_of_last_use(store_file, data, is_renamed):
    used_path = shutil.copy(data / "chords.wav", os.path.abspath("used.wav"))
    analyze_files(store_file, used_path, str(data / "drums.wav"))
    with closing(sqlite3.connect(store_file)) as connection, connection:
        connection.execute("UPDATE parts SET stored = stored - 2 * 86400")
    if is_renamed:
        used_path = shutil.move(used_path, os.path.abspath("renamed.wav"))
    analyze_files(store_file, used_path)
    assert main(["cache", "--max-days=1"]) == 0
    assert analyze_files(store_file, used_path, str(data / "drums.wav")) == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")
def test_clear_needs_no_free_space(store_file, run_cli):
    import resource

    add_missing_songs(store_file)
    run_cli("cache", "--clear", cwd=".", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)))
    assert store_file.stat().st_size == 0


def test_pruning_frees_space_on_a_full_disk(store_file, tmp_path):
    """The disk is a tmpfs in a private mount namespace."""
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mkdir -p disk; mount -t tmpfs -o size=2m tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*namespace, mount], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    add_missing_songs(store_file, value_count=2450)  # 10 kB a song
    script = f"""{mount}; cp songs.sqlite disk; cat /dev/zero > disk/filler || true
        MIRTAG_HOME=disk SQLITE_TMPDIR=disk "$0" -m mirtag cache --max-gb 0.0005; cp disk/songs.sqlite ."""
    size_before = store_file.stat().st_size
    subprocess.run([*namespace, script, sys.executable], check=True)
    assert FeatureStore(store_file).count_songs() == 49
    assert store_file.stat().st_size < 0.7 * size_before


def test_clear_keeps_user_data(store_file, tmp_path):
    add_missing_songs(store_file)
    user_files = [tmp_path / "journal.sqlite", tmp_path / "rescue/song.mp3"]
    for file in user_files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("user data")
    assert main(["cache", "--clear", f"--cache-dir={tmp_path}"]) == 0
    assert [file.read_text() for file in user_files] == ["user data"] * 2


def test_open_store_keeps_working_after_another_command_clears_it(store_file):
    store = FeatureStore(store_file)
    save_song(store, "/a.mp3")
    assert main(["cache", "--clear"]) == 0
    save_song(store, "/b.mp3")
    assert FeatureStore(store_file).list_paths() == ["/b.mp3"]
