"""Migration of a song store of format 1."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import mirtag
from mirtag.core.workers import Workers
from mirtag.features import Summariser
from mirtag.features.musicnn.heads import load_coefficients
from mirtag.features.store import open_song_store


@pytest.fixture
def songs_of_format_1(data, mirtag_home, tmp_path):
    """Four songs that mirtag 0.2.0 analysed in /project/songs, and its store, which now names their new directory."""
    with tarfile.open(data / "song_store_v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directory = tmp_path / "songs"
    with closing(sqlite3.connect(shutil.move(directory / "songs.sqlite", mirtag_home))) as connection, connection:
        for (path,) in connection.execute("SELECT path FROM files").fetchall():
            new_path = directory / Path(path.decode()).name
            connection.execute("UPDATE files SET path = ? WHERE path = ?", (bytes(new_path), path))
    return directory


def test_store_of_format_1_decodes_only_song_with_misplaced_excerpts(songs_of_format_1):
    extractor = Summariser()
    paths = sorted(str(path) for path in songs_of_format_1.iterdir() if path.suffix != ".json")
    songs = open_song_store().iter_features(paths, extractor.create_analyzers(None, None), Workers())
    assert [Path(path).name for path, song in zip(paths, songs, strict=True) if song.was_decoded] == ["long.wv"]


@pytest.mark.parametrize("name", ["long.mp3", "vorbis.ogg", "silence.flac"])
def test_store_of_format_1_returns_unchanged_scores(songs_of_format_1, name):
    expected = json.loads((songs_of_format_1 / "expected.json").read_text())[name]
    [tagging] = mirtag.Library(mirtag.load("musicnn")).tag(songs_of_format_1 / name)
    network_scores = {tag: score for tag, score in expected.items() if tag not in load_coefficients()["tags"]}
    assert tagging.silent == (not expected)
    assert {tag: tagging.scores[tag] for tag in network_scores} == pytest.approx(network_scores, abs=1e-5)
