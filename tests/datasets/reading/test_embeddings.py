"""Every storage format of the same embeddings loads the same values."""

from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
from numpy.testing import assert_array_equal

import mirtag
from mirtag.datasets import Table
from mirtag.errors import MirtagError
from mirtag.io.array_files import read_frames

IDS = [f"{genre}/{n}" for n in range(12) for genre in ("rock", "pop")]
LAYERS = np.random.default_rng(0).normal(size=(24, 3, 10)).astype(np.float32)
LAYERS[::2, 1] += 3
FRAMES = [LAYERS[n][:, None] + np.arange(2 + n % 3, dtype=np.float32)[:, None] for n in range(24)]


@pytest.fixture(autouse=True)
def label_table(in_temporary_directory):
    table = pandas.DataFrame({"id": [f"{name}.mp3" for name in IDS], "genre": ["rock", "pop"] * 12})
    table.to_csv("y.csv", index=False)


def load_corpus(path, **settings):
    return Table(path="y.csv", features_path=path, **settings).load()


def load_vectors(path, **settings):
    return [song.vector for song in load_corpus(path, **settings).songs]


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".parquet":
            pandas.DataFrame({"embedding": [array.tolist()]}).to_parquet(path)
        case ".npy":
            np.save(path, array)
        case ".npz":
            np.savez(path, emb=array, sr=24000)
        case _:
            save_hdf5(path, {"x": array})


def save_song_arrays(storage, arrays):
    """Save one array per song: in the file `storage` or, if that is only a suffix, in one file each."""
    arrays_by_id = dict(zip(IDS, arrays, strict=True))
    if storage == "all.npz":
        np.savez(storage, **arrays_by_id)
    elif storage == "all.hdf5":
        save_hdf5(storage, arrays_by_id)
    else:
        for song_id, array in arrays_by_id.items():
            save_array(Path("x", song_id + storage), array)
        return "x"
    return storage


TABLE_WRITERS = {
    "in_order.npy": lambda path, x: np.save(path, x),
    "ids.npz": lambda path, x: np.savez(path, ids=IDS[::-1], X=x[::-1], y=np.arange(24) % 2),
    "ids.h5": lambda path, x: save_hdf5(path, {"path": [f"/music/{name}.wav" for name in IDS[::-1]], "x": x[::-1]}),
    "lists.parquet": lambda path, x: pandas.DataFrame({"id": IDS, "year": 1999, "e": x.tolist()})[::-1].to_parquet(
        path
    ),
}
SONG_STORAGES = [".npy", ".npz", ".h5", ".parquet", "all.npz", "all.hdf5"]


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_table_rows_are_song_vectors(name):
    TABLE_WRITERS[name](name, LAYERS[:, 0])
    assert_array_equal(load_vectors(name), LAYERS[:, 0])


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_layer_setting_is_rejected_for_table_without_layers(name):
    TABLE_WRITERS[name](name, LAYERS[:, 0])
    with pytest.raises(MirtagError, match="no layer axis"):
        load_corpus(name, layer=1)


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_layer_setting_selects_layer_of_table(name):
    TABLE_WRITERS[name](name, LAYERS)
    assert_array_equal(load_vectors(name, layer=-2), LAYERS[:, 1])


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_table_layers_are_concatenated_by_default(name):
    TABLE_WRITERS[name](name, LAYERS)
    corpus = load_corpus(name)
    vectors = corpus.stack_vectors(corpus.songs)
    assert_array_equal(vectors.select_values([f"layer2_x{n}" for n in range(10)]), LAYERS[:, 2])


def test_parquet_label_column_is_not_a_feature():
    table = pandas.DataFrame(LAYERS[:, 0], IDS).add_prefix("e").assign(label=np.arange(24) % 2, fold=1, note="x")
    table.to_parquet("x.parquet")
    corpus = load_corpus("x.parquet")
    assert_array_equal([song.vector for song in corpus.songs], LAYERS[:, 0])
    assert ("column label", "holds the labels") in corpus.left_out


@pytest.mark.parametrize("storage", SONG_STORAGES)
def test_one_dimensional_song_arrays_are_vectors(storage):
    assert_array_equal(load_vectors(save_song_arrays(storage, LAYERS[:, 0])), LAYERS[:, 0])


@pytest.mark.parametrize("storage", SONG_STORAGES)
def test_layer_axis_selects_vector_from_song_array(storage):
    assert_array_equal(load_vectors(save_song_arrays(storage, LAYERS), layer_axis=0, layer=2), LAYERS[:, 2])


@pytest.mark.parametrize("storage", SONG_STORAGES)
def test_song_arrays_with_time_axis_are_read_as_frames(storage):
    corpus = load_corpus(save_song_arrays(storage, FRAMES), layer=1)
    for song, frames in zip(corpus.songs, FRAMES, strict=True):
        assert_array_equal(read_frames(song.path, corpus.array_layout), frames[1])
    assert_array_equal(read_frames(corpus.songs[5].path), np.hstack(list(FRAMES[5])))


def test_selected_layer_is_used_in_training_and_by_saved_model():
    save_song_arrays(".npy", FRAMES)
    options = {"tagger": "logistic", "reference": "moments", "cache_dir": "cache"}
    results = [mirtag.cross_validate(load_corpus("x", layer=layer), **options) for layer in range(3)]
    assert [result.metrics["accuracy"] > 0.9 for result in results] == [False, True, False]
    results[1].model.save("m.mirtag")
    assert mirtag.load("m.mirtag").tag("x/pop/3.npy", top=1).tags == ["pop"]


def test_model_trained_on_vectors_tags_vector_files():
    save_song_arrays(".npy", LAYERS[:, 1])
    library = mirtag.Library(mirtag.train(load_corpus("x")), cache_dir=None)
    assert {song.tags[0] for song in library.tag("x/rock", top=1)} == {"rock"}


@pytest.mark.parametrize(
    ("name", "write_file", "message"),
    [
        ("x.npy", lambda path: np.save(path, LAYERS[:23]), "23 rows for 24 songs"),
        ("x.npy", lambda path: np.save(path, np.zeros((24, 2, 2, 2))), r"found shape \(24, 2, 2, 2\)"),
        ("x.npz", lambda path: np.savez(path, id=IDS, a=LAYERS, b=LAYERS), "holds a, b; choose one with dataset.array"),
        ("x.npz", lambda path: np.savez(path, id=np.array(IDS, object), a=LAYERS), "save ids as text"),
        ("x.npz", lambda path: np.savez(path, id=["a"] * 24, a=LAYERS), "'a' has two rows"),
        ("x.h5", lambda path: save_hdf5(path, {"id": np.arange(100, 124), "a": LAYERS}), "none of the songs"),
        ("x.parquet", lambda path: path.write_text("id,a"), "not a readable file"),
    ],
)
def test_invalid_embedding_file_is_rejected(name, write_file, message, tmp_path):
    write_file(tmp_path / name)
    with pytest.raises(MirtagError, match=f"{name}: .*{message}"):
        load_corpus(name)


def test_same_file_name_in_different_directory_does_not_match(tmp_path):
    for song in IDS[:-2]:
        save_array(tmp_path / f"x/{song}.npy", LAYERS[0, 0])
    save_array(tmp_path / "x/jazz/11.npy", LAYERS[0, 0])
    assert {name for name, _ in load_corpus("x").left_out} == {"rock/11.mp3", "pop/11.mp3"}
