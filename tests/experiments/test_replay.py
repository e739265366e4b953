"""Replaying runs, and the provenance that they record."""

import json
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml

import mirtag
from mirtag.core.version import compute_code_hash

PLUGIN = """
import numpy as np
from mirtag.taggers import Tagger
from scaling import scale_columns

class Nearest(Tagger):
    sharpness: float = 1.0

    def fit(self, X, y):
        self.scale_ = X.std(axis=0) + 1e-9
        self.centres_ = y.T @ scale_columns(X, self.scale_) / np.maximum(y.sum(axis=0), 1)[:, None]

    def predict_proba(self, X):
        differences = scale_columns(X, self.scale_)[:, None] - self.centres_
        return np.exp(-self.sharpness * np.square(differences).mean(axis=2))
"""


def read_predictions(run_directory):
    return Path(run_directory, "predictions.csv").read_bytes()


def test_replay_reproduces_moved_data_and_reports_edited_data(
    trained_result, demo_directory, working_directory, captured_log
):
    votes_path = shutil.copytree(demo_directory, working_directory / "moved") / "votes.csv"
    overrides = f"dataset.path={votes_path}", "n_jobs=1"
    replayed = mirtag.run(*overrides, replay=trained_result.run_id)
    assert read_predictions(replayed.folder) == read_predictions(trained_result.folder)
    assert "30 files extracted" in captured_log.text  # the cache was empty
    assert "are as they were" in captured_log.text
    assert "byte for byte" in replayed.notices[-1]

    shutil.copy(demo_directory / "song001.flac", votes_path.with_name("song000.flac"))
    lines = votes_path.read_text().splitlines()
    votes_path.write_text("\n".join([*lines[:3], lines[3].replace(",8,", ",9,", 1), *lines[4:-1]]))
    edited = mirtag.run(*overrides, "tagger.smoothing=0.5", replay=trained_result.folder)
    for expected in ("missing (1): song029", "features or lyrics (1): song000", "artists or folds (1): song002"):
        assert expected in captured_log.text
    assert "differ" in edited.notices[-1]
    assert edited.name == "postLMSA K=16"
    assert edited.model.tagger.smoothing == 0.5


@pytest.mark.slow
def test_replay_uses_recorded_copy_of_edited_local_plugin(run_cli, fast_overrides, working_directory):
    Path("ideas/tagger").mkdir(parents=True)
    Path("ideas/tagger/nearest.yaml").write_text("# Nearest.\n_target_: nearest.Nearest\n")
    Path("ideas/nearest.py").write_text(PLUGIN)
    Path("ideas/scaling.py").write_text("import joblib\ndef scale_columns(X, scale):\n    return X / scale\n")
    Path("ideas/private.py").write_text("PASSWORD = 1")
    overrides = "plugin_dir=ideas", "tagger=nearest", "reference=moments", "hydra.run.dir=first"
    run_cli("run", *fast_overrides, *overrides, cwd=working_directory)
    assert yaml.safe_load(Path("first/config.yaml").read_text())["tagger"]["sharpness"] == 1.0
    assert {file.name for file in Path("first/code").rglob("*.*")} == {"nearest.yaml", "nearest.py", "scaling.py"}
    provenance = json.loads(Path("first/run.json").read_text())["provenance"]
    assert provenance["versions"]["numpy"] == metadata.version("numpy")
    assert "tagger=nearest" in provenance["command"]

    Path("ideas/nearest.py").write_text(PLUGIN.replace("= 1.0", "= 2.0").replace(".mean(axis=2)", ".max(axis=2)"))
    replay_arguments = "run", "--from", "first", "n_jobs=1"
    process = run_cli(*replay_arguments, "hydra.run.dir=again", cwd=working_directory)
    assert "nearest.py has changed" in process.stderr
    assert read_predictions("again") == read_predictions("first")

    process = run_cli(*replay_arguments, "plugin_dir=ideas", "hydra.run.dir=edited", cwd=working_directory)
    assert "Other source of local plugins: ideas/nearest.py" in process.stderr
    assert "predictions differ" in process.stdout
    assert len(mirtag.compare("first", "again", "edited")[0].standings) == 2


def test_replay_sweeps_and_reports_changed_library_versions(trained_result, working_directory, captured_log):
    record_path = shutil.copytree(trained_result.folder, Path("old")) / "run.json"
    record = json.loads(record_path.read_text())
    record["provenance"]["versions"]["numpy"] = "1.0"
    record_path.write_text(json.dumps(record))
    table = mirtag.sweep("seed=0,1", "n_jobs=1", replay="old")
    assert table["tag_roc_auc"][0] == trained_result.metrics["tag_roc_auc"]
    assert table["tag_roc_auc"][1] != trained_result.metrics["tag_roc_auc"]
    assert "numpy was 1.0 and is" in captured_log.text


def test_run_records_plain_version_with_code_hash(trained_result):
    assert mirtag.__version__ == "0.3.0"
    assert trained_result.params["code.mirtag"] == f"0.3.0+h{compute_code_hash()}"


def test_code_hash_changes_with_source(tmp_path):
    root = Path(mirtag.__file__).parents[1]
    for directory in ("mirtag", "conf"):
        if (root / directory).exists():
            shutil.copytree(root / directory, tmp_path / directory, ignore=shutil.ignore_patterns("__pycache__"))
    command = [sys.executable, "-c", "from mirtag.core import version; print(version.compute_code_hash())"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == compute_code_hash()
    with (tmp_path / "mirtag/taggers/lmsa.py").open("a") as file:
        file.write("CHANGED = 1\n")
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() != compute_code_hash()
