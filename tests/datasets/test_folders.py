import os
import shutil

import pytest

from mirtag.datasets import Folders
from mirtag.io.discovery import find_songs


def test_duplicates_in_several_directories_are_merged(tmp_path, data):
    for directory in ("calm", "gym", "jazz/album", "#recycle", "night"):
        (tmp_path / directory).mkdir(parents=True)
    shutil.copyfile(data / "cases/two_lyrics.mp3", tmp_path / "jazz/album/a.mp3")
    shutil.copyfile(data / "cases/v23_jazz.mp3", tmp_path / "calm/retagged.mp3")
    shutil.copyfile(data / "cases/v23_jazz.mp3", tmp_path / "#recycle/a.mp3")
    shutil.copyfile(data / "chords.wav", tmp_path / "calm/other.wav")
    (tmp_path / "gym/a.mp3").symlink_to(tmp_path / "jazz/album/a.mp3")
    (tmp_path / "night/album").symlink_to(tmp_path / "jazz/album")
    songs = Folders(path=str(tmp_path)).load().songs
    assert [list(song.tags) for song in songs] == [["calm"], ["calm", "gym", "jazz", "night"]]


def test_unreadable_directory_is_reported(tmp_path, monkeypatch, create_files):
    create_files(tmp_path, "pop/1.mp3", "rock/1.mp3")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir("" if path == tmp_path / "rock" else path))
    assert Folders(path=tmp_path).load().left_out == [("rock", "the directory cannot be listed")]


def test_artist_is_read_from_file_tags(tmp_path, data):
    (tmp_path / "pop").mkdir()
    shutil.copy(data / "awkward" / "cover_art_id3v23.mp3", tmp_path / "pop")
    assert Folders(path=str(tmp_path)).load().songs[0].artist == "Ünïcode Ärtist"


@pytest.fixture
def music(tmp_path):
    system_directories = [
        "#recycle",
        "@Recycle",
        "#snapshot",
        "@Recently-Snapshot",
        ".Trash-1000",
        "$RECYCLE.BIN",
        "~snapshot",
    ]
    names = [f"{directory}/a.mp3" for directory in system_directories]
    for name in [*names, "Recycler/a.mp3", "a/1.m4p", "a/2.M4P", "a/3.dff", "a/x.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_system_directories_are_skipped(music):
    assert [file.relative_path.as_posix() for file in find_songs([music])] == ["Recycler/a.mp3"]


def test_unsupported_audio_files_are_counted(music, captured_log):
    find_songs([music])
    assert "passed over 3 audio files for their extension: 2 .m4p, 1 .dff" in captured_log.text
