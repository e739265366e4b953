"""Sweeps, their leaderboards and their records in MLflow."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from mlflow.entities import ViewType

import mirtag
from mirtag.cli import main
from mirtag.errors import MirtagError, UsageError
from mirtag.experiments.run_directories import reserve_directory
from mirtag.reports.leaderboard import format_leaderboards
from mirtag.tracking.database import create_database
from mirtag.tracking.store import Store
from mirtag.tracking.ui import prepare_run_table

TABLE_OVERRIDES = "dataset=table", "dataset.path=y.csv", "dataset.features_path=x.csv", "n_jobs=1"


def write_tables(labels_path="y.csv", **columns):
    X = np.random.default_rng(0).normal(size=(90, 9))
    pandas.DataFrame(X).to_csv("x.csv", index_label="id")
    genres = np.array(["a", "b", "c"])[(X[:, :3] + X[::-1, 3:6] / 2).argmax(axis=1)]
    pandas.DataFrame({"genre": genres} | columns).to_csv(labels_path, index_label="id")


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def sweep_table(tmp_path_factory):
    """The results of three taggers with three seeds each, swept into the directory `s` of a new project."""
    with contextlib.chdir(tmp_path_factory.mktemp("sweep")):
        write_tables()
        grid = "tagger=logistic,qda,kernel_ridge", "seed=0,1,2", "protocol.n_folds=2"
        return mirtag.sweep(*TABLE_OVERRIDES, *grid, "hydra.sweep.dir=s")


@pytest.fixture
def project(sweep_table, tmp_path, monkeypatch):
    """Make a copy of the sweep's project the working directory."""
    monkeypatch.chdir(shutil.copytree(Path(sweep_table["folder"][0]).parents[1], tmp_path / "project"))


@pytest.fixture
def client(project):
    return Store().create_client()


def test_sweep_returns_one_row_per_job(sweep_table):
    assert list(sweep_table.columns[:4]) == ["tagger", "seed", "name", "accuracy"]
    assert len(sweep_table) == 9


def test_leaderboard_aggregates_seeds_by_mean_and_standard_deviation(sweep_table, project):
    [board] = mirtag.compare("s", "mirtag")  # each run is found twice
    expected = sweep_table.groupby("name")["accuracy"].agg(["mean", "std"])
    np.testing.assert_allclose(board.table.loc[expected.index, ["value", "sd_over_seeds"]], expected)
    assert (board.table["seeds"] == 3).all()


def test_leaderboards_render_as_html_in_notebooks(project):
    assert "<table" in mirtag.compare("s")._repr_html_()


def test_latex_table_combines_metrics_and_datasets_and_compiles(project, capsys):
    labels_path = "50%_[a]&$b#^~{.csv"
    write_tables(labels_path, split=["train", "test"] * 45)
    mirtag.run(*TABLE_OVERRIDES, f"dataset.path={labels_path}", "tagger=logistic", "hydra.run.dir=other")
    assert main(["compare", "s", "other", "--metric=accuracy", "--metric=macro_f1", "--format=latex"]) == 0
    latex = capsys.readouterr().out
    rows = latex.partition("\\midrule\n")[2].partition("\\bottomrule")[0].splitlines()
    assert latex.count("\\begin{tabular}") == 1
    assert [row.count("\\pm") for row in rows] == [2, 2, 2]
    assert sorted(row.count("& --") for row in rows) == [0, 2, 2]
    assert "3 seeds $\\pm$ their standard" in latex
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex to compile the table")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex}\end{{document}}"
    Path("t.tex").write_text(document)
    process = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, stdin=subprocess.DEVNULL)
    assert process.returncode == 0, process.stdout


def test_single_split_reports_no_standard_deviation(project, capsys):
    write_tables(split=["train", "test"] * 45)
    assert main(["run", *TABLE_OVERRIDES, "tagger=logistic", "hydra.run.dir=r"]) == 0
    assert main(["compare", "r"]) == 0
    assert "±" not in capsys.readouterr().out
    assert "±" not in Path("r/report.html").read_text()
    assert "_std" not in Path("r/metrics.json").read_text()


def test_runs_with_different_training_songs_share_a_leaderboard(project):
    write_tables(split=["train", "train", "test"] * 30)
    pandas.read_csv("y.csv").drop(index=range(0, 90, 3))[::-1].to_csv("fewer.csv", index=False)
    for name in ("y.csv", "fewer.csv"):
        mirtag.run(*TABLE_OVERRIDES, f"dataset.path={name}", "tagger=logistic", f"hydra.run.dir=other/{name}")
    [board] = mirtag.compare("other")
    label_suffixes = {standing.label.split()[-1] for standing in board.standings}
    assert label_suffixes == {"dataset.path=y.csv", "dataset.path=fewer.csv"}


def test_plot_uses_swept_setting_as_x_axis(project):
    write_tables(split=["train", "train", "test"] * 30)
    mirtag.sweep(*TABLE_OVERRIDES, "tagger=logistic", "protocol.songs_per_tag=3,9", "seed=0,1", "hydra.sweep.dir=curve")
    assert main(["compare", "curve", "--plot", "plot.svg"]) == 0
    assert "protocol.songs_per_tag" in Path("plot.svg").read_text()


def test_plot_without_swept_setting_lists_systems(project):
    assert main(["compare", "s", "--plot", "plot.svg"]) == 0
    assert "qda on columns" in Path("plot.svg").read_text()


def test_row_labels_include_nested_settings(project):
    grid = "tagger=ensemble", "tagger.members.svm.C=1,2", "protocol.n_folds=2"
    mirtag.sweep(*TABLE_OVERRIDES, *grid, "hydra.sweep.dir=e")
    assert "on combined tagger.members.svm.C=2 " in format_leaderboards(mirtag.compare("e"))


def test_compare_warns_about_corrupt_runs_and_empty_targets(project, captured_log):
    Path("s/0/out_of_fold.npz").write_bytes(b"cut")
    Path("s/3/run.json").write_text("[]")
    Path("empty").mkdir()
    [board] = mirtag.compare("s", "empty")
    assert sorted(board.table["seeds"]) == [2, 2, 3]
    for expected in ("0/out_of_fold.npz", "3/run.json", "no finished run in empty"):
        assert expected in captured_log.text


@pytest.mark.parametrize(
    "override",
    [
        "tagger.CC=1",
        "dataset.path=nowhere.csv",
        "tagger=lmsa",
        "protocol.n_repeats=3",
        "reference.n_components=8",
        "tune.n_trials=3",
        "features=librosa",
        "hydra.job.chdir=true",
    ],
)
def test_invalid_or_unused_override_creates_no_mlflow_run(client, override):
    write_tables(fold=list("123") * 30)
    with pytest.raises(MirtagError):
        mirtag.run(*TABLE_OVERRIDES, "tagger=logistic", override)
    assert len(client.search_runs(["1"], run_view_type=ViewType.ALL)) == 10


def test_failed_run_is_logged_unless_its_settings_were_invalid(client):
    with pytest.raises(UsageError):
        mirtag.run(*TABLE_OVERRIDES, "tagger=kernel_ridge", "tagger.gamma=-1", "tracking.experiment=fails")
    with pytest.raises(MirtagError, match="cannot be fitted"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=logistic", "tagger.C=-1", "tracking.experiment=fails")
    [run] = client.search_runs(["2"])
    assert run.info.status == "FAILED"
    assert run.data.params["tagger.C"] == "-1"


def test_mlflow_runs_are_named_by_swept_settings(sweep_table, client):
    names = [client.get_run(run_id).info.run_name for run_id in sweep_table["run_id"]]
    assert names[4] == "tagger=qda seed=1"
    assert len(set(names)) == 9


def test_mlflow_run_records_dataset_source_and_version(sweep_table, client):
    run = client.get_run(sweep_table["run_id"][0])
    assert run.inputs.dataset_inputs[0].dataset.name == "y.csv"
    assert run.data.tags["mlflow.source.name"] == "mirtag run"
    assert run.data.params["code.mirtag"].startswith(f"{mirtag.__version__}+h")


def test_parent_run_holds_leaderboard(sweep_table, client):
    parent_id = client.get_run(sweep_table["run_id"][0]).data.tags["mlflow.parentRunId"]
    assert "| qda on columns" in client.get_run(parent_id).data.tags["mlflow.note.content"]
    assert {file.path for file in client.list_artifacts(parent_id)} >= {"leaderboard.csv", "leaderboard.png"}


def test_saved_view_shows_sweep_jobs_sorted_by_main_metric(client):
    view_key = prepare_run_table(Store(), "s").rpartition("=")[2]
    view = json.loads(client.get_experiment("1").tags[f"mlflow.sharedViewState.{view_key}"])
    assert view["selectedColumns"][:3] == ["metrics.`accuracy`", "params.`tagger`", "params.`seed`"]
    assert not view["orderByAsc"]
    assert len(client.search_runs(["1"], view["searchFilter"], order_by=[view["orderByKey"]])) == 9


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_commit_of_project_is_logged(client):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "start"]):
        subprocess.run([*git, *arguments], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    result = mirtag.run(*TABLE_OVERRIDES, "tagger=logistic")
    assert client.get_run(result.run_id).data.tags["mlflow.source.git.commit"] == commit


def test_deleted_runs_are_excluded_from_compare_and_load(sweep_table, client):
    client.delete_run(sweep_table["run_id"][8])
    for target in ("s", "mirtag"):
        assert sorted(mirtag.compare(target)[0].table["seeds"]) == [2, 3, 3]
    client.delete_run(mirtag.run(*TABLE_OVERRIDES, "tagger=svm").run_id)
    assert mirtag.load().name == "kernel_ridge on columns"


def test_deleted_experiment_is_replaced_and_not_restored(client):
    client.delete_experiment("1")
    for _ in range(2):
        mirtag.run(*TABLE_OVERRIDES, "tagger=forest", "tagger.n_estimators=5")
    assert client.get_experiment("1").lifecycle_stage == "deleted"
    assert len(client.search_runs(["2"])) == 2
    assert [standing.label for standing in mirtag.compare()[0].standings] == ["forest on columns"]


def test_searches_read_all_result_pages(client, monkeypatch):
    def limit_page_size(search):
        return lambda *args, **kwargs: search(*args, **kwargs, max_results=1)

    for name in ("search_runs", "search_experiments"):
        monkeypatch.setattr(type(client), name, limit_page_size(getattr(type(client), name)))
    client.create_experiment("newer")
    assert mirtag.compare(Path.cwd() / "s")[0].table.equals(mirtag.compare("mirtag")[0].table)
    Path("s").rename("moved")
    assert mirtag.compare("s")[0].table["seeds"].sum() == 9


def test_failed_job_has_error_instead_of_metrics(project):
    table = mirtag.sweep(*TABLE_OVERRIDES, "tagger=kernel_ridge", "tagger.gamma=-1,1")
    assert "gamma must be" in table["error"][0]
    assert table["accuracy"].isna().tolist() == [True, False]


def test_second_sweep_extends_directory_and_leaderboard(project):
    files_before = read_files("s/0")
    runs = mirtag.sweep(*TABLE_OVERRIDES, "tagger=lda", "protocol.n_folds=2", "hydra.sweep.dir=s")
    assert read_files("s/0") == files_before
    assert runs["folder"].tolist() == [str(Path.cwd() / "s/0-2")]
    assert Path("s/leaderboard.csv").read_text() == format_leaderboards(mirtag.compare("s"), "csv")
    assert len(pandas.read_csv("s/leaderboard.csv")) == 4


def test_single_run_rejects_directory_of_finished_run(project):
    with pytest.raises(UsageError, match="holds a finished run"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=lda", "hydra.run.dir=s/0")


def test_single_run_rejects_directory_of_active_run(project):
    with reserve_directory(Path("r")), pytest.raises(UsageError, match="in use by another run"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=lda", "hydra.run.dir=r")


def test_sweep_with_chdir_uses_project_database_and_relative_paths(project):
    overrides = "tagger=lda", "protocol.n_folds=2", "hydra.job.chdir=true", "hydra.sweep.dir=c"
    runs = mirtag.sweep(*TABLE_OVERRIDES, *overrides)
    assert list(Path().rglob("mlflow.db")) == [Path("outputs/mlflow.db")]
    assert Store().create_client().get_run(runs["run_id"][0]).info.status == "FINISHED"


@pytest.mark.slow
def test_run_purged_by_mlflow_gc_stays_deleted(sweep_table, client):
    client.delete_run(sweep_table["run_id"][8])
    uri = Store().uri
    command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri]
    subprocess.run(command, check=True)
    assert sorted(mirtag.compare("s")[0].table["seeds"]) == [2, 3, 3]


def test_runs_remain_comparable_after_database_is_replaced(project):
    create_database(Path("outputs/mlflow.db").absolute())
    assert mirtag.compare("s")[0].table["seeds"].sum() == 9


def test_model_is_run_artifact_if_server_lacks_logged_models(client, monkeypatch):
    import mlflow

    def raise_not_found(*_, **__):
        raise mlflow.exceptions.RestException({"error_code": "ENDPOINT_NOT_FOUND"})

    monkeypatch.setattr(mlflow.MlflowClient, "create_logged_model", raise_not_found)
    result = mirtag.run(*TABLE_OVERRIDES, "tagger=lda", "protocol.n_folds=2")
    assert result.tracking_error == ""
    directory = client.download_artifacts(result.run_id, "model")
    assert mlflow.pyfunc.load_model(directory).metadata.run_id == result.run_id
