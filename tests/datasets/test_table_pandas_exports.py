"""`Table` reads tables as pandas saves them, and as FMA and DEAM publish them."""

import shutil

import numpy as np
import pandas
import pytest

from mirtag.datasets import Table
from mirtag.errors import FileError, UsageError

pytestmark = pytest.mark.usefixtures("in_temporary_directory")


@pytest.fixture
def fma_tracks():
    columns = {
        ("album", "id"): [1, 1, 2],
        ("album", "tags"): [[], [], ["live"]],
        ("album", "title"): ["One", "One", "Two"],
        ("artist", "bio"): ["<p>Two\n# lines</p>", "", "x" * 30_000],
        ("artist", "id"): [7, 7, 8],
        ("artist", "name"): ["Al", "Al", "Bo"],
        ("set", "split"): ["training", "training", "test"],
        ("track", "genre_top"): ["Folk", "Rock", "Pop"],
        ("track", "genres"): [[17], [12, 25], [10]],
        ("track", "listens"): [10, 20, 30],
        ("track", "tags"): [[], [], []],
        ("track", "title"): ["A", "B", "C"],
    }
    return pandas.DataFrame(columns, pandas.Index([2, 5, 1010], name="track_id"))


@pytest.fixture
def fma_audio(tmp_path, data):
    for name in ("000/000002.mp3", "000/000005.mp3", "001/001010.mp3"):
        (tmp_path / "audio" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(data / "awkward/vbr_no_header.mp3", tmp_path / "audio" / name)
    return "audio"


def test_row_whose_id_starts_with_a_hash_is_read(tmp_path):
    (tmp_path / "labels.csv").write_text("id,tags\n# a comment\n# 1 Crush,rock\n# padded,\nb,pop\n# x, y, z\n")
    np.save("x.npy", np.eye(2))
    corpus = Table(path="labels.csv", features_path="x.npy").load()
    assert {song.id: song.tags for song in corpus.songs} == {"# 1 Crush": {"rock": 1}, "b": {"pop": 1}}


def test_cell_longer_than_the_csv_modules_default_limit_is_read(tmp_path):
    (tmp_path / "labels.csv").write_text(f"path,notes,tags\na.mp3,{'x' * 200_000},rock\n")
    assert Table(path="labels.csv").load().tags == ["rock"]


def test_fma_sample_is_keyed_by_track_id(data):
    path = data / "cases/fma_tracks.csv"
    corpus = Table(path=str(path), features_path=str(data / "cases/fma_vectors.npz"), columns=["genre_top"]).load()
    expected = pandas.read_csv(path, index_col=0, header=[0, 1])["track", "genre_top"]
    assert {int(song.id): next(iter(song.tags)) for song in corpus.songs} == expected.to_dict()


@pytest.mark.parametrize("writer", ["to_csv", "to_excel"])
def test_fma_tracks_load_with_metadata_and_audio(fma_tracks, fma_audio, writer):
    path = {"to_csv": "tracks.csv", "to_excel": "tracks.xlsx"}[writer]
    getattr(fma_tracks, writer)(path)
    song = Table(path=path, audio_path=fma_audio).load().songs[2]
    metadata = (song.id, song.tags, song.artist, song.album, song.title, song.fold, song.path.name)
    assert metadata == ("1010", {"Pop": 1}, "Bo", "Two", "C", "test", "001010.mp3")


def test_ambiguous_header_level_name_is_rejected(fma_tracks):
    fma_tracks.to_csv("tracks.csv")
    with pytest.raises(UsageError, match="album_tags, track_tags"):
        Table(path="tracks.csv", columns=["tags"]).load()


def test_empty_lines_between_header_levels_are_skipped(tmp_path, fma_tracks, fma_audio):
    (tmp_path / "tracks.csv").write_text(fma_tracks.to_csv(lineterminator="\n\n"))
    assert [song.id for song in Table(path="tracks.csv", audio_path=fma_audio).load().songs] == ["2", "5", "1010"]


def test_multi_level_header_with_moved_index_is_rejected(tmp_path):
    (tmp_path / "tracks.csv").write_text("album,,track\nid,,genre\n,track_id,\n1,2,Folk\n")
    with pytest.raises(FileError, match="line 3: 'track_id' ends a header of several rows"):
        Table(path="tracks.csv").load()


def test_fma_features_are_joined_with_flattened_names(fma_tracks):
    fma_tracks.to_csv("tracks.csv")
    levels = [["mfcc"], ["mean", "std"], ["01"]]
    columns = pandas.MultiIndex.from_product(levels, names=["feature", "statistics", "number"])
    pandas.DataFrame([[1, 2], [3, 4], [5, 6]], fma_tracks.index[::-1], columns).to_csv("features.csv")
    corpus = Table(path="tracks.csv", features_path="features.csv").load()
    assert corpus.stack_vectors(corpus.songs).select_values(["mfcc_std_01"]).ravel().tolist() == [6, 4, 2]


def test_deam_sample_finds_audio_by_id_and_has_two_targets(tmp_path, data):
    path = data / "cases/deam_static.csv"
    (tmp_path / "audio").mkdir()
    for song_id in pandas.read_csv(path)["song_id"]:
        shutil.copy(data / "awkward/vbr_no_header.mp3", f"audio/{song_id}.mp3")
    corpus = Table(path=str(path), audio_path="audio").load()
    assert [song.path.name for song in corpus.songs] == [f"{number}.mp3" for number in range(2, 22)]
    assert corpus.tags == ["valence_mean", "arousal_mean"]
