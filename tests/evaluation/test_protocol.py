"""Folds, limits on the training songs, and rows that are only trained on."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mirtag
from mirtag.core.registry import create_component
from mirtag.corpus import Corpus, Song
from mirtag.data.folds import find_pairs_with_common_key, select_songs_per_tag
from mirtag.data.labels import Labels
from mirtag.data.views import Views
from mirtag.datasets import Table
from mirtag.errors import DataError
from mirtag.taggers import Tagger
from mirtag.training.inputs import Inputs


class MemorizingTagger(Tagger):
    """Predicts whether a song was trained on. Column 0 is the index of the original, and column 1 is 1 for a copy."""

    setting: int = 0

    def fit(self, X, y, valid):
        assert not valid.X[:, 1].any()
        assert set(valid.X[:, 0]).isdisjoint(X[:, 0])
        self.training_songs_ = set(X[:, 0])
        self.copy_count_ = X[:, 1].sum()
        return self

    def predict_proba(self, X):
        return np.tile([[float(index in self.training_songs_)] for index in X[:, 0]], 2)


def make_corpus(artists, folds=None):
    folds = folds or [""] * len(artists)
    songs = [
        Song(str(index), {"ab"[index % 2]: 1}, artist=artist, fold=folds[index]) for index, artist in enumerate(artists)
    ]
    return Corpus(songs, ["a", "b"])


def split_corpus(protocol_name, corpus, checksums=None, seed=0):
    checksums = checksums or [""] * len(corpus)
    inputs = Inputs(corpus, Views(), checksums, find_pairs_with_common_key([checksum] for checksum in checksums))
    protocol = create_component("protocol", protocol_name, seed=seed)
    return protocol.split(corpus, inputs.artist_groups, inputs.recording_groups)


def load_augmented_corpus(directory, folds, *, with_copies):
    rows = [{"id": f"s{n}", "genre": "ab"[n % 2], "fold": folds[n % len(folds)], "n": n, "c": 0} for n in range(42)]
    if with_copies:
        rows = [{"id": f"c{n}", "Copy of": f"s{n}", "n": n, "c": 1} for n in range(42)] + rows
        rows.append({"id": "extra", "genre": "a", "train_only": "yes", "n": 99, "c": 1})
    table = pandas.DataFrame(rows)
    table.drop(columns=["n", "c"]).to_csv(directory / "y.csv", index=False)
    table[["id", "n", "c"]].to_csv(directory / "x.csv", index=False)
    return Table(path=str(directory / "y.csv"), features_path=str(directory / "x.csv")).load()


@given(st.lists(st.integers(0, 11), min_size=0, max_size=60), st.integers(0, 99))
def test_no_artist_or_duplicate_is_in_both_training_and_test_songs(extra_artists, seed):
    artists = [*range(12), *extra_artists]
    templates = [" BAND {}", "Band {}, The", "The Bänd {} feat. Guest", "band-{} (ft. X)", "Band {} & Y"]
    corpus = make_corpus([templates[index % 5].format(artist) for index, artist in enumerate(artists)])
    folds = split_corpus("cv", corpus, ["same", "same"] + [""] * (len(artists) - 2), seed).folds.values()
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(artists)))
    assert len(folds) == 5
    for fold in folds:
        assert {artists[row] for row in fold.train}.isdisjoint(artists[row] for row in fold.test)
        assert (0 in fold.test) == (1 in fold.test)


def test_paper_protocol_has_thirty_distinct_folds_of_the_published_size():
    folds = split_corpus("paper", make_corpus(["one"] * 2472)).folds.values()
    assert {(len(fold.train), len(fold.test)) for fold in folds} == {(1648, 824)}
    assert len({fold.test.tobytes() for fold in folds}) == 30


def test_valid_and_test_songs_and_their_duplicates_are_not_trained_on():
    parts = ["train"] * 8 + ["Valid"] * 2 + ["test"] * 3
    final = split_corpus("cv", make_corpus([""] * 13, parts), ["copy", "v", *[""] * 7, "v", "", "", "copy"]).final
    assert final.train.tolist() == [2, 3, 4, 5, 6, 7]
    assert final.valid.tolist() == [8, 9]
    assert final.test.tolist() == [10, 11, 12]


def test_too_few_artists_error_suggests_settings():
    with pytest.raises(DataError, match=r"protocol\.n_folds=2.*protocol\.by=song"):
        split_corpus("cv", make_corpus(["x", "y"] * 10))


@given(st.integers(0, 99), st.integers(1, 12))
def test_songs_per_tag_samples_cover_every_tag_and_are_nested(seed, count):
    rng = np.random.default_rng(seed)
    labels = Labels.from_array(rng.random((60, 4)) < [0.1, 0.3, 0.3, 0.6])
    order = rng.permutation(60)[:45]
    selected = select_songs_per_tag(labels, order, count)
    assert (labels.presence[selected].sum(axis=0) >= np.minimum(count, labels.presence[order].sum(axis=0))).all()
    assert len(selected) <= 5 * count
    assert set(selected) <= set(select_songs_per_tag(labels, order, count + 3)) <= set(order)


def test_songs_per_tag_limits_only_the_training_songs():
    X = np.random.default_rng(0).normal(size=(150, 3))
    y = X.argmax(axis=1)
    limited = mirtag.cross_validate(X, y, protocol=mirtag.Protocol(songs_per_tag=5))
    unlimited = mirtag.cross_validate(X, y, protocol=mirtag.Protocol())
    assert limited.predictions["fold"].equals(unlimited.predictions["fold"])
    for fold in (*limited.splits.folds.values(), limited.splits.final):
        assert np.bincount(y[fold.train]).tolist() == [5, 5, 5]
        assert set(fold.train).isdisjoint(fold.test)


@pytest.mark.parametrize(
    ("folds", "protocol"),
    [([""], {}), ([""], {"by": "song"}), ([""], {"songs_per_tag": 8}), ("123", {}), (["train", "valid", "test"], {})],
)
def test_augmented_copies_are_trained_on_unless_their_original_is_held_out(tmp_path, folds, protocol):
    options = {"tagger": MemorizingTagger(), "protocol": mirtag.Protocol(**protocol)}
    options["tuner"] = mirtag.Tuner(method="grid", space={"tagger.setting": [0, 1]})
    original = mirtag.cross_validate(load_augmented_corpus(tmp_path, folds, with_copies=False), **options)
    augmented = mirtag.cross_validate(load_augmented_corpus(tmp_path, folds, with_copies=True), **options)
    assert augmented.predictions.equals(original.predictions)
    assert not augmented.predictions["a"].any()
    assert not any(row["error"] for row in augmented.trial_table)
    assert augmented.model.tagger.copy_count_ >= len(augmented.model.tagger.training_songs_) - 1 > 5


def test_copy_of_a_missing_row_is_rejected(tmp_path):
    (tmp_path / "y.csv").write_text("path,genre,copy_of\na.mp3,rock,\nb.mp3,rock,c.mp3\n")
    with pytest.raises(mirtag.MirtagError, match=r"b\.mp3 is a copy of 'c\.mp3'"):
        Table(path=str(tmp_path / "y.csv")).load()
