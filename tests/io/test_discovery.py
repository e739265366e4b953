"""Discovery of audio files."""

import os

from mirtag.io.discovery import find_songs


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_relative_paths(*paths):
    return [file.relative_path.as_posix() for file in find_songs(paths)]


def test_only_songs_are_listed_in_name_order(tmp_path):
    songs = ["...And Justice/1.mp3", ".38 Special/1.mp3", "a/1.FLAC", "B/2.opus", os.fsdecode(b"caf\xe9.mp3")]
    create_files(tmp_path, *songs, "a/cover.jpg", "a/1.cue", "a/._1.FLAC", "a/1.m3u", "__MACOSX/1.mp3", ".Trash/1.mp3")
    assert list_relative_paths(tmp_path) == songs


def test_symlinks_are_followed_once_and_never_to_ancestors(tmp_path):
    create_files(tmp_path, "music/z/1.mp3", "elsewhere/2.mp3", "neighbour/3.mp3")
    for link, target in {"alias": "z", "z/loop": "..", "up": "..", "more": "../elsewhere", "self": "self"}.items():
        (tmp_path / "music" / link).symlink_to(target)
    assert list_relative_paths(tmp_path / "music") == ["z/1.mp3", "more/2.mp3"]


def test_explicit_files_are_listed_once_regardless_of_suffix(tmp_path):
    create_files(tmp_path, "a.mp3", "b.dat")
    assert list_relative_paths(tmp_path / "b.dat", tmp_path, tmp_path / "a.mp3", tmp_path / ("x" * 300)) == [
        "b.dat",
        "a.mp3",
        "x" * 300,
    ]
