"""Rows of embeddings are joined by the array that best matches the songs."""

import h5py
import numpy as np
import pandas
import pytest

from mirtag.datasets import Table
from mirtag.errors import FileError

pytestmark = pytest.mark.usefixtures("in_temporary_directory")
ORDER = [3, 0, 5, 1, 4, 2]
ROWS = np.array([[number, 0.5] for number in ORDER])
NAMES = [f"song{number}" for number in ORDER]


def load_corpus(features_path, **columns):
    columns = columns or {"id": sorted(NAMES)}
    pandas.DataFrame(columns | {"genre": ["a", "b"] * 3}).to_csv("labels.csv", index=False)
    return Table(path="labels.csv", features_path=features_path).load()


def get_first_values(corpus):
    return [song.vector[0] for song in corpus.songs]


def save_table(path, columns):
    if path.endswith(".npz"):
        np.savez(path, X=ROWS, **columns)
    elif path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file.update(columns | {"X": ROWS})
    elif path.endswith(".csv"):
        pandas.DataFrame(ROWS, columns=["x", "z"]).assign(**columns).to_csv(path, index=False)
    else:
        pandas.DataFrame(ROWS, columns=["x", "z"]).assign(**columns).to_parquet(path)


def test_keyed_sample_is_joined_by_sample_key(data):
    corpus = Table(path=str(data / "cases/keyed_labels.csv"), features_path=str(data / "cases/keyed.npz")).load()
    with np.load(data / "cases/keyed.npz") as arrays:
        expected = dict(zip(arrays["sample_key"].tolist(), arrays["X"].tolist(), strict=True))
    assert {song.id: song.vector.tolist() for song in corpus.songs} == expected


@pytest.mark.parametrize("path", ["x.npz", "x.h5", "x.parquet", "x.csv"])
def test_matching_text_array_outranks_non_matching_id_array(path):
    save_table(path, {"id": list(range(6)), "title": list("uvwxyz"), "recording": NAMES})
    assert get_first_values(load_corpus(path)) == list(range(6))


@pytest.mark.parametrize("path", ["x.npz", "x.h5", "x.parquet", "x.csv"])
def test_rows_are_joined_by_paths_from_another_machine(path):
    save_table(path, {"source": [f"/mnt/data/artist{number}/Hits/01.wav" for number in ORDER]})
    corpus = load_corpus(path, id=list("uvwxyz"), path=[f"audio/artist{number}/Hits/01.mp3" for number in range(6)])
    assert get_first_values(corpus) == list(range(6))


def test_path_in_different_directory_does_not_match():
    save_table("x.npz", {"source": [f"test/{number}.mp3" for number in ORDER]})
    with pytest.raises(FileError, match="none of the songs"):
        load_corpus("x.npz", path=[f"train/{number}.mp3" for number in range(6)])


def test_directory_of_arrays_is_joined_by_path(tmp_path):
    (tmp_path / "x").mkdir()
    for name, row in zip(NAMES, ROWS, strict=True):
        np.save(f"x/{name}.npy", row)
    corpus = load_corpus("x", id=list("uvwxyz"), path=[f"{name}.mp3" for name in sorted(NAMES)])
    assert get_first_values(corpus) == list(range(6))


def test_file_name_matches_song_path_before_song_id():
    save_table("x.npz", {"source": [f"{number}.mp3" for number in ORDER]})
    corpus = load_corpus("x.npz", id=[5, 4, 3, 2, 1, 0], path=[f"{number}.mp3" for number in range(6)])
    assert get_first_values(corpus) == list(range(6))


@pytest.mark.parametrize("name", ["tid", "recordings"])
def test_integer_ids_under_another_name_are_joined(name):
    save_table("x.npz", {name: [10 + number for number in ORDER]})
    assert get_first_values(load_corpus("x.npz", id=range(10, 16))) == list(range(6))


@pytest.mark.parametrize("path", ["x.npz", "x.h5", "x.parquet"])
@pytest.mark.parametrize("ids", [list("uvwxyz"), list(range(100, 106))])
def test_ids_that_match_no_song_are_rejected(path, ids):
    save_table(path, {"sample_key": ids})
    with pytest.raises(FileError, match="none of the songs: its ids in 'sample_key'"):
        load_corpus(path)


def test_labels_and_row_numbers_are_not_used_as_ids():
    save_table("x.npz", {"genre": ["a", "b"] * 3, "position": list(range(6))})
    assert get_first_values(load_corpus("x.npz", id=range(1, 7))) == ORDER


@pytest.mark.parametrize(
    "index",
    [
        pandas.Index(ORDER),
        pandas.Index(ORDER, name="position"),
        pandas.RangeIndex(6, name="position"),
        pandas.MultiIndex.from_arrays([ORDER, ORDER]),
    ],
)
def test_dataframe_index_is_not_a_feature(index):
    pandas.DataFrame(ROWS, index, ["x", "z"]).assign(id=NAMES).to_parquet("x.parquet")
    assert load_corpus("x.parquet").vector_names == ["x", "z"]


def test_named_range_index_holds_ids():
    index = pandas.RangeIndex(6, 0, -1, name="track_id")
    pandas.DataFrame(ROWS, index, ["x", "z"]).to_parquet("x.parquet")
    assert get_first_values(load_corpus("x.parquet", id=range(1, 7))) == ORDER[::-1]


def test_shuffled_row_numbers_are_not_joined_to_ids_that_start_at_1():
    pandas.DataFrame(ROWS, ORDER, ["x", "z"]).to_parquet("x.parquet")
    with pytest.raises(FileError, match="none of the songs"):
        load_corpus("x.parquet", id=range(1, 7))


def test_title_that_equals_an_id_does_not_outrank_the_ids():
    save_table("x.parquet", {"title": ["11", *"vwxyz"], "tid": [10 + number for number in ORDER]})
    assert get_first_values(load_corpus("x.parquet", id=range(10, 16))) == list(range(6))


def test_csv_without_a_matching_column_is_rejected():
    save_table("x.csv", {"sample_key": list("uvwxyz")})
    with pytest.raises(FileError, match="no column is named `id` or holds the songs' ids"):
        load_corpus("x.csv")
