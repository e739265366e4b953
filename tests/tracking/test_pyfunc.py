"""Logged pyfunc models."""

import warnings
import zipfile
from importlib import metadata

import mlflow
import pandas
import pytest

import mirtag
from mirtag.features import Summariser
from mirtag.tracking.database import get_local_path
from mirtag.tracking.store import Store


def test_logged_model_bundles_code_and_weights(
    fast_overrides, working_directory, mirtag_home, demo_directory, monkeypatch
):
    pytest.importorskip("mirtag_knn", reason="pip install ./plugins/mirtag-knn")
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        result = mirtag.run(*fast_overrides, "experiment=best", "tagger=knn")
    assert not [warning for warning in caught_warnings if "input example" in str(warning.message)]
    client = Store().create_client()
    model_id = client.get_run(result.run_id).outputs.model_outputs[0].model_id
    directory = get_local_path(client.get_logged_model(model_id).artifact_location)
    mirtag_wheel, plugin_wheel, *pins = (directory / "requirements.txt").read_text().split()
    assert "mirtag/conf/config.yaml" in zipfile.ZipFile(directory / mirtag_wheel).namelist()
    assert "mirtag_knn/conf/tagger/knn.yaml" in zipfile.ZipFile(directory / plugin_wheel).namelist()
    assert f"numpy=={metadata.version('numpy')}" in pins
    assert all("==" in pin for pin in pins)
    assert not any("mirtag" in pin for pin in pins)

    monkeypatch.setenv("MIRTAG_HOME", str(working_directory / "empty"))
    monkeypatch.setenv("MIRTAG_MUSICNN", "nowhere")  # so that a download would fail
    monkeypatch.setattr("mirtag.features.musicnn.weights._bundled_weight_directories", [])
    pyfunc_model = mlflow.pyfunc.load_model(str(directory))
    Summariser().prepare()
    song = demo_directory / "song000.flac"
    assert pyfunc_model.predict(pandas.DataFrame({"path": [str(song)]}))["tags"][0] == result.model.tag(song).tags
