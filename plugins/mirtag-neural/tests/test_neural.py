import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import numpy as np
import pytest
import torch
from mirtag_neural.attention import Attention
from mirtag_neural.probe import Probe

import mirtag
from mirtag.cli import main
from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.data.views import Columns
from mirtag.datasets import Demo
from mirtag.taggers.adapter import FitContext, fit_tagger
from mirtag.testing import check_component

FAST_SETTINGS = {"max_epochs": 12, "learning_rate": 3e-3}
SMALL_NETWORK_SETTINGS = {"attention": {}, "cnn": {"channels": 8, "chunk_seconds": 1.0}, "probe": {}}


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIRTAG_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def demo_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    return Demo(path=str(directory)).load(), directory


@pytest.mark.parametrize("name", ["attention", "cnn", "probe"])
def test_tagger_satisfies_contract(name):
    check_component("tagger", name, **FAST_SETTINGS, **SMALL_NETWORK_SETTINGS[name])


@pytest.mark.parametrize("name", ["attention", "cnn", "probe"])
def test_tagger_learns_demo_dataset(name, demo_dataset):
    corpus, directory = demo_dataset
    options = {"features": "logmel", "cache_dir": directory / "cache", "protocol": mirtag.Protocol(n_folds=2)}
    tagger = mirtag.core.registry.create_component("tagger", name, max_epochs=60)
    assert mirtag.cross_validate(corpus, tagger=tagger, n_jobs=2, **options).metrics["tag_roc_auc"] > 0.75


def test_attention_concentrates_on_frames_that_contain_tag():
    rng = np.random.default_rng(0)
    presence = rng.random((150, 2)) < 0.5
    starts = rng.integers(35, size=(150, 2))
    songs = [rng.normal(size=(40 + song % 9, 6)) for song in range(150)]
    for song, tag in np.argwhere(presence):
        songs[song][starts[song, tag] : starts[song, tag] + 4, tag] += 5
    tagger = mirtag.train(songs[:120], presence[:120], tagger=Attention(dropout=0.1, max_epochs=60)).tagger
    event_weights = [
        tagger.locate(Frames([songs[song]]))[starts[song, tag] : starts[song, tag] + 4, tag].sum()
        for song, tag in np.argwhere(presence)
        if song >= 120
    ]
    assert np.mean(event_weights) > 0.8  # an event covers a tenth of the frames


def test_probe_selects_informative_layer():
    rng = np.random.default_rng(0)
    layers = rng.normal(size=(300, 5, 8))
    model = mirtag.train(Columns.from_table(layers), layers[:, 3, :2] > 0, tagger=Probe(width=32))
    assert model.tagger.layer_weights_[3] > 0.8
    X_test = rng.normal(size=(200, 5, 8))
    assert ((model.predict(vectors=X_test) > 0.5) == (X_test[:, 3, :2] > 0)).mean() > 0.85


def test_unknown_labels_are_not_treated_as_negatives():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    y = np.where((X[:, :2] > 0) & (rng.random((400, 2)) < 0.7), np.nan, X[:, :2] > 0)
    scores = fit_tagger(Probe(width=32), X, Labels.from_array(y)).predict_proba(np.array([[1.5, 1.5, 0, 0]]))
    assert (scores > 0.8).all()  # 0.3 if they were negatives


def test_ratings_are_predicted_on_original_scale():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = mirtag.train(X, 100 + 20 * X[:, 0], tagger=Probe(width=32, dropout=0.0), task="ratings")
    np.testing.assert_allclose(model.predict(vectors=[[1, 0, 0], [-1, 0, 0]])[:, 0], [120, 80], atol=4)


def test_early_stopping_restores_best_epoch():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 30))
    y = Labels.from_array(rng.random((120, 3)) < 0.5)
    context = FitContext(valid=(X[80:], y[np.arange(80, 120)]))
    rng_state = torch.get_rng_state()
    probe = fit_tagger(Probe(patience=4), X[:80], y[np.arange(80)], context)
    curve = context.curves["valid_loss"]
    scores = probe.predict_proba(X[80:])
    assert len(curve) == np.argmin(curve) + 5
    assert -np.log(np.where(y.presence[80:], scores, 1 - scores)).mean() == pytest.approx(min(curve), abs=1e-5)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_unavailable_device_is_rejected():
    with pytest.raises(mirtag.MirtagError, match=r"tagger\.device=cuda:99"):
        fit_tagger(Probe(device="cuda:99"), np.eye(10), Labels.from_array(np.eye(10)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["attention", "cnn", "probe"])
def test_tagger_satisfies_contract_on_gpu(name):
    check_component("tagger", name, device="cuda", **FAST_SETTINGS)


def test_saved_model_locates_and_plots_attention_weights(demo_dataset, tmp_path):
    corpus, directory = demo_dataset
    model = mirtag.train(corpus, tagger=Attention(max_epochs=2), features="logmel", cache_dir=directory / "cache")
    model.save("attention.mirtag")
    song = corpus.songs[0].path
    edges, weights = mirtag.load("attention.mirtag").locate(song)
    np.testing.assert_allclose(weights.sum(axis=0), 1, atol=1e-4)
    assert len(edges) == len(weights) + 1
    assert edges[1] == pytest.approx(552 / 22050)
    assert main(["tag", str(song), "--model", "attention.mirtag", "--plot", "song.svg"]) == 0
    assert "where the tagger listens" in (tmp_path / "song.svg").read_text()
