"""Writes into a file that cannot be replaced, and their interruption."""

import errno
import fcntl
import itertools
import os
import shutil
import signal
import sys
import threading

import numpy as np
import pytest
import xxhash
from mediafile import Image, MediaFile

from mirtag.datasets import TaggedFiles
from mirtag.errors import FileError
from mirtag.io.audio.decoding import compute_audio_hash
from mirtag.io.metadata import in_place, saving, undo_tags, write_tags

PICTURE = b"\x89PNG\r\n\x1a\n" + np.random.default_rng(0).bytes(300_000)
LONG_TAG = "x" * 20_000  # larger than any padding, so that the picture and the audio move

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


@pytest.fixture(autouse=True)
def force_in_place(monkeypatch):
    monkeypatch.setattr(saving, "_copy_attributes", lambda *_: False)


def run_until_line(action, line_count, traced_functions=None):
    """Run `action` in a child process that is killed at its `line_count`-th line in the in-place writer."""
    process_id = os.fork()
    if process_id == 0:
        counter = itertools.count()

        def trace_line(frame, event, _):
            if frame.f_code.co_filename != in_place.__file__:
                return None
            is_traced = traced_functions is None or frame.f_code.co_name in traced_functions
            if event == "line" and is_traced and next(counter) == line_count:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace_line

        sys.settrace(trace_line)
        try:
            action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(process_id, 0)[1])


def interrupt_overwrite(path):
    assert run_until_line(lambda: write_tags(path, [LONG_TAG], replace=True), 6, {"_write_differences"})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "next_command"), [("v23.mp3", "undo"), ("a.flac", "write"), ("a.m4a", "undo")])
def test_write_killed_at_any_line_is_repaired_by_next_command(tmp_path, create_song, name, next_command):
    path = create_song(tmp_path / name, genres=["Rock"], images=[Image(PICTURE)])
    original = path.read_bytes()
    write_tags(path, [LONG_TAG], replace=True)
    expected = {"undo": original, "write": path.read_bytes()}[next_command]
    undo_tags(path)
    traced_functions = {"overwrite_file", "_write_backup", "_append_growth", "_write_differences", "_write_bytes"}
    corrupt_count = 0
    for line_count in itertools.count():
        if not run_until_line(lambda: write_tags(path, [LONG_TAG], replace=True), line_count, traced_functions):
            break
        corrupt_count += path.read_bytes() not in (original, expected)
        if next_command == "undo":
            undo_tags(path)
        else:
            write_tags(path, [LONG_TAG], replace=True)
        assert path.read_bytes() == expected
        assert os.listdir(tmp_path) == [name]
        undo_tags(path)
    assert line_count >= 50
    assert corrupt_count >= 10


def test_repair_is_logged_after_directory_has_moved(tmp_path, create_song, captured_log):
    interrupt_overwrite(create_song(tmp_path / "old/v23.mp3", images=[Image(PICTURE)]))
    path = (tmp_path / "old").rename(tmp_path / "new") / "v23.mp3"
    undo_tags(path)
    assert captured_log.messages == [f"{path}: a write was interrupted; repaired the file from its rescue copy"]


def test_interrupted_file_is_excluded_from_training(tmp_path, create_song):
    interrupt_overwrite(create_song(tmp_path / "v23.mp3", images=[Image(PICTURE)]))
    assert "interrupted" in dict(TaggedFiles(path=str(tmp_path)).read().left_out)["v23.mp3"]


def test_repair_keeps_file_restored_and_retagged_since(tmp_path, create_song):
    interrupt_overwrite(create_song(tmp_path / "v23.mp3", images=[Image(PICTURE)]))
    path = create_song(tmp_path / "v23.mp3", genres=["Mine"])
    undo_tags(path)
    assert (MediaFile(path).genres, os.listdir(tmp_path)) == (["Mine"], ["v23.mp3"])


def test_repair_refuses_to_overwrite_other_song(tmp_path, create_song, data):
    path = create_song(tmp_path / "v23.mp3", images=[Image(PICTURE)])
    interrupt_overwrite(path)
    shutil.copyfile(data / "cases/v23_jazz.mp3", path)
    with pytest.raises(FileError, match="has changed since"):
        undo_tags(path)
    assert path.read_bytes() == (data / "cases/v23_jazz.mp3").read_bytes()


def test_rescue_copy_of_version_0_2_is_used(tmp_path, create_song):
    path = create_song(tmp_path / "v23.mp3")
    old = path.read_bytes()
    audio_hash = compute_audio_hash(path)
    write_tags(path, [LONG_TAG])
    new = path.read_bytes()
    (tmp_path / f"{xxhash.xxh3_64_hexdigest(bytes(path))}.mirtag-rescue").write_bytes(new)
    path.write_bytes(new[:8192] + old[8192:] + new[len(old) :])
    undo_tags(path)
    assert (compute_audio_hash(path), os.listdir(tmp_path)) == (audio_hash, ["v23.mp3"])


def test_keyboard_interrupt_is_deferred_until_write_completes(tmp_path, create_song, monkeypatch):
    path = create_song(tmp_path / "v23.mp3", images=[Image(PICTURE)])
    write_bytes = in_place._write_bytes

    def interrupt_and_write(*arguments):
        thread = threading.Thread(target=signal.raise_signal, args=[signal.SIGINT])
        thread.start()
        thread.join()
        write_bytes(*arguments)

    monkeypatch.setattr(in_place, "_write_bytes", interrupt_and_write)
    with pytest.raises(KeyboardInterrupt):
        write_tags(path, [LONG_TAG])
    assert (MediaFile(path).genres, os.listdir(tmp_path)) == ([LONG_TAG], ["v23.mp3"])


@pytest.mark.parametrize("name", ["v23.mp3", "v24.mp3", "a.flac", "a.m4a"])
def test_padding_absorbs_write_so_that_only_tags_are_rewritten(tmp_path, create_song, monkeypatch, name):
    path = create_song(tmp_path / name, genres=["Rock"])
    original = path.read_bytes()
    written_sizes = []
    write_bytes = in_place._write_bytes

    def count_and_write(file, offset, data):
        written_sizes.append(len(data) * (file.name == str(path)))
        write_bytes(file, offset, data)

    monkeypatch.setattr(in_place, "_write_bytes", count_and_write)
    write_tags(path, ["jazz"], replace=True)
    assert path.stat().st_size == len(original)
    assert 0 < sum(written_sizes) < 1500
    undo_tags(path)
    assert path.read_bytes() == original


def test_write_succeeds_where_directories_cannot_be_locked(tmp_path, create_song, monkeypatch):
    flock = fcntl.flock

    def lock_files_only(descriptor, operation):
        if os.path.isdir(descriptor):
            raise OSError(errno.ENOTSUP, "Operation not supported")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", lock_files_only)
    assert write_tags(create_song(tmp_path / "a.flac"), ["jazz"])
