"""Project directories that were copied or created by earlier releases, and failures of their tracking stores."""

import os
import shutil
import sys
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pandas
import pytest

import mirtag
from mirtag.cli import main
from mirtag.errors import TrackingError
from mirtag.tracking.store import Store
from mirtag.training.fitting import Fitter

TABLE_OVERRIDES = "dataset=table", "dataset.path=labels.csv", "dataset.features_path=features.csv", "n_jobs=1"


def get_file_signatures(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in directory.rglob("*")}


@pytest.fixture
def project_v1(data, tmp_path, monkeypatch):
    """A project of mirtag 0.1.0 with one run of kernel_ridge, extracted to a different path than it was created at."""
    with tarfile.open(data / "project_v1.tar.xz") as archive:
        archive.extractall(tmp_path / "project", filter="data")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def forbid_training(monkeypatch):
    monkeypatch.setattr(Fitter, "run", lambda *_, **__: pytest.fail("training started"))


def test_v1_run_matches_new_run_in_predictions_and_leaderboard(project_v1):
    table = pandas.read_csv("features.csv")
    expected = mirtag.load().predict(vectors=table)
    result = mirtag.run(*TABLE_OVERRIDES, "tagger=kernel_ridge", "tagger.gamma=1.0")
    np.testing.assert_allclose(result.model.predict(vectors=table), expected, atol=1e-3)
    for target in ("mirtag", "outputs"):
        [board] = mirtag.compare(target, draws=20)
        assert len(board.standings) == 2
        assert board.standings[1].behind < 1e-3


def test_v1_run_is_replayed_without_provenance(project_v1, captured_log):
    [run] = Store().create_client().search_runs(["1"])
    assert mirtag.run("n_jobs=1", replay=run.info.run_id).name == "kernel_ridge on columns"
    assert "did not record" in captured_log.text


@pytest.mark.parametrize("name", ["a copy", "50%20off? #1", "${x}", os.fsdecode(b"caf\xe9")])
def test_copied_project_works_under_any_name_without_modifying_original(project_v1, demo_directory, name, monkeypatch):
    overrides = ["dataset=table", f"dataset.path={demo_directory / 'votes.csv'}", "reference=moments"]
    overrides += ["protocol.n_folds=2", "n_jobs=1"]
    result = mirtag.run(*overrides, "tagger=kernel_ridge")
    monkeypatch.chdir(shutil.copytree(project_v1, project_v1.with_name(name)))
    shutil.rmtree(project_v1 / "outputs/mlruns")
    shutil.rmtree(result.folder)
    signatures_before = get_file_signatures(project_v1)

    assert main(["tag", str(demo_directory / "song000.flac")]) == 0
    shutil.copytree(demo_directory, "music")
    assert main(["run", "-m", *overrides, "tagger=logistic", "dataset.path=music/votes.csv"]) == 0
    assert sorted(len(board.standings) for board in mirtag.compare(draws=20)) == [1, 2]
    model_id = Store().create_client().get_run(result.run_id).outputs.model_outputs[0].model_id
    assert mirtag.load(result.run_id).tags == result.model.tags
    assert mirtag.load(f"models:/{model_id}").tags == result.model.tags
    assert get_file_signatures(project_v1) == signatures_before
    assert sorted(os.listdir(project_v1.parent)) == sorted(["project", name])


def test_corrupt_database_is_detected_before_training(project_v1, forbid_training):
    Path("outputs/mlflow.db").write_bytes(b"junk" * 999)
    with pytest.raises(TrackingError, match=r"mlflow\.db: file is not a database"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=logistic")


def test_missing_artifact_store_library_is_detected_before_training(project_v1, forbid_training, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    Store().create_client().create_experiment("remote", "s3://bucket/runs")
    with pytest.raises(TrackingError, match=r"needs a library .*boto3"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=logistic", "tracking.experiment=remote")


def test_model_is_saved_if_disk_fills_during_logging(project_v1, monkeypatch, capsys):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", raise_disk_full)
    assert main(["run", *TABLE_OVERRIDES, "tagger=logistic"]) == 1
    output = capsys.readouterr()
    assert "No space left" in output.err
    assert "tag_roc_auc" in output.out
    assert mirtag.load().name == "logistic on columns"


@pytest.fixture
def project_v2(data, working_directory):
    """A sweep of two taggers and an `experiment=best` run, made by mirtag 0.2.0."""
    with tarfile.open(data / "project_v2.tar.xz") as archive:
        archive.extractall(working_directory, filter="data")


@pytest.mark.usefixtures("project_v2")
def test_v2_sweep_keeps_its_leaderboard():
    [board] = mirtag.compare("sweep", draws=20)
    values = {standing.label: standing.value for standing in board.standings}
    assert values == pytest.approx({"kernel_ridge on columns": 0.969082, "logistic on columns": 0.961555}, abs=1e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("project_v2", "weights")
def test_v2_summary_run_is_replayed(demo_directory):
    result = mirtag.run(f"dataset.path={demo_directory / 'votes.csv'}", replay="best")
    assert result.name == "kernel_ridge on summary"
