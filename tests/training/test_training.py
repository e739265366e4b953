"""`mirtag.train` and `mirtag.cross_validate` on arrays and on corpora."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from sklearn.svm import SVC

import mirtag
from mirtag.core.registry import create_component
from mirtag.corpus import Corpus, Song
from mirtag.datasets import Table
from mirtag.errors import MirtagError, UsageError
from mirtag.references import Reference
from mirtag.taggers import LMSA, Classifier, Tagger, scikit


def make_blobs():
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=90)
    return rng.normal(size=(90, 4)) + 3 * np.eye(3, 4)[classes], np.array(["a", "b", "c"])[classes]


@pytest.fixture(scope="module")
def corpus(demo_directory):
    return Table(path=str(demo_directory / "votes.csv")).load()


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def views():
    reference = create_component("reference", "views")
    names = ("moments", "bands", "words", "harmony")
    reference.parts = {name: part for name, part in reference.parts.items() if name in names}
    return reference


def test_training_needs_no_hydra_mlflow_or_files(tmp_path):
    code = "import sys, numpy, mirtag; mirtag.train(numpy.tile(numpy.eye(3), (9, 1)), list('abc') * 9)\n"
    code += "assert not {'hydra', 'mlflow', 'matplotlib'} & set(sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (process.returncode, process.stdout, process.stderr, os.listdir(tmp_path)) == (0, b"", b"", [])


def test_copy_of_scikit_learn_classifier_is_tuned_on_a_dataframe():
    X, y = make_blobs()
    table = pandas.DataFrame(X, [f"song {index}" for index in range(90)], list("wxyz"))
    tuner = mirtag.Tuner(method="grid", space={"tagger.gamma": [0.1, 1000]})
    prototype = SVC()
    result = mirtag.cross_validate(table, y, tagger=prototype, tuner=tuner)
    assert result.model.tagger.estimator.gamma == 0.1
    assert prototype.gamma == "scale"
    accuracy = (result.predictions.loc[table.index, ["a", "b", "c"]].idxmax(axis=1) == y).mean()
    assert accuracy == pytest.approx(result.metrics["accuracy"], abs=0.01)
    assert accuracy > 0.9


def test_locally_defined_components_are_trained_evaluated_and_used(corpus, demo_directory, tmp_path):
    class MeanReference(Reference):
        def fit(self, songs, y=None):
            return self

        def transform(self, songs):
            return np.array([frames.mean(axis=0) for frames in songs])

    class NearestNeighbourTagger(Tagger):
        def fit(self, X, y):
            self.scale_ = X.std(axis=0) + 1e-9
            self.X_ = X
            self.y_ = y
            return self

        def predict_proba(self, X):
            return self.y_[np.square((X[:, None] - self.X_) / self.scale_).sum(axis=2).argmin(axis=1)]

    steps = []
    options = {"reference": MeanReference(), "tagger": NearestNeighbourTagger(), "cache_dir": tmp_path}
    model = mirtag.train(corpus, **options, on_progress=lambda *step: steps.append(step))
    assert steps[-1] == ("Fitting", 4, 4)
    assert ("Extracting features", 30, 30) in steps
    assert model.tag(demo_directory / "song000.flac").scores["guitar"] == 1
    assert mirtag.cross_validate(corpus, **options, n_jobs=2).metrics["tag_roc_auc"] > 0.7


def test_in_memory_frames_get_a_reference_compatible_with_the_tagger():
    X, y = make_blobs()
    frames = [np.random.default_rng(0).normal(centre, 1, (20, 4)) for centre in X]
    model = mirtag.train(frames, [[name, "music"] for name in y], tagger=LMSA())
    assert model.name == "LMSA on gmm K=256"
    assert model.predict_table(frames=frames).shape == (90, 4)


def test_folds_and_final_model_follow_the_same_plan(monkeypatch, captured_log):
    monkeypatch.setattr(scikit, "_EXACT_SVM_SONGS", 80)
    monkeypatch.setattr(scikit, "_SVM_LANDMARKS", 30)
    classifiers = []
    original_fit = Classifier.fit
    monkeypatch.setattr(Classifier, "fit", lambda self, X, y: classifiers.append(self) or original_fit(self, X, y))
    mirtag.cross_validate(*make_blobs(), tagger="svm")
    assert [type(classifier.models_[0]).__name__ for classifier in classifiers] == ["StoredLinear"] * 6
    assert "Plan: above 80 songs" in captured_log.text
    assert "have no known artist" in captured_log.text


def test_plan_logs_the_selected_views_and_members(corpus, views, captured_log, cache_directory):
    options = {"reference": views, "tagger": "ensemble", "cache_dir": cache_directory}
    result = mirtag.cross_validate(corpus, **options, protocol=mirtag.Protocol(n_folds=2))
    assert list(result.model.tagger.members_) == ["svm", "ridge"]
    for line in ("left out: bands", "member svm reads moments, harmony", "member words is left out"):
        assert line in captured_log.text


def test_misspelt_column_pattern_is_rejected(corpus, views, cache_directory):
    views.parts["moments"].columns = ["mfcc_*", "centriod"]
    with pytest.raises(UsageError, match=r"parts\.moments: no column matches centriod"):
        mirtag.train(corpus, reference=views, tagger="ensemble", cache_dir=cache_directory)


def test_convergence_warning_is_logged_once(captured_log):
    X, y = make_blobs()
    mirtag.train([np.tile(row, (9, 1)) for row in X], y, tagger=LMSA(max_iter=2), reference="codebook")
    assert captured_log.text.count("LMSA stopped at max_iter=2") == 1


def test_model_of_audio_and_lyrics_is_calibrated_for_each_input_type(corpus, tmp_path):
    """The lyrics determine the class, and the audio is independent of it."""
    classes = np.random.default_rng(0).permutation(30) % 2
    songs = [
        replace(song, tags={"ab"[label]: 1}, listeners=None, words={["sun", "rain"][label]: 3})
        for song, label in zip(corpus.songs, classes, strict=True)
    ]
    mirtag.train(replace(corpus, songs=songs, tags=["a", "b"], task=None)).save(tmp_path / "model")
    model = mirtag.load(tmp_path / "model")
    (tmp_path / "song.txt").write_text("rain rain")
    assert model.tag(tmp_path / "song.txt").confidence["b"] > 0.8
    assert all(0.25 < model.tag(song.path).confidence["a"] < 0.75 for song in songs)


def test_single_column_of_names_is_read_as_classes():
    X = pandas.DataFrame(np.random.default_rng(0).normal(size=(30, 2)))
    genres = pandas.DataFrame({"genre": np.where(X[0] > 0, "a", "b")})
    assert mirtag.train(X, genres).tags == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["rock", "jazz"] * 3, {"tags": ["rock", "jazz"]}, "their own names"),
        ([["a"], [], ["b"]] * 2, {"task": "classes"}, "no class for 2 songs"),
        ([["a"], None, ["b"]] * 2, {}, "a list of tags"),
        (pandas.DataFrame({"genre": list("ababab")}), {"artists": pandas.Series(range(6))[::-1]}, "different indexes"),
        (["rock", "jazz"] * 3, {"features": "logmel"}, "features already"),
    ],
)
def test_ambiguous_labels_or_options_for_arrays_are_rejected(labels, options, message):
    with pytest.raises(UsageError, match=message):
        mirtag.train(np.eye(6), labels, **options)


def test_artists_option_is_rejected_for_a_corpus():
    with pytest.raises(MirtagError, match="its own artists"):
        mirtag.train(Corpus([Song("a", {"x": 1}, Path("a.mp3"))], ["x"]), artists=["Nova"])


def test_split_that_covers_only_some_songs_is_rejected():
    songs = [Song(str(index), {"ab"[index % 2]: 1}, vector=np.array([index, 1.0])) for index in range(30)]
    for song in songs[:9]:
        song.fold = "test"
    with pytest.raises(MirtagError, match="9 has no fold or split"):
        mirtag.train(Corpus(songs, ["a", "b"], ["x", "y"]))
