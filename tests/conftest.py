import contextlib
import csv
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
_mirtag_home = tempfile.TemporaryDirectory()
os.environ["MIRTAG_HOME"] = _mirtag_home.name
for variable in ("MLFLOW_TRACKING_URI", "MIRTAG_PLUGIN_DIR"):
    os.environ.pop(variable, None)

# A shell's background job ignores SIGINT, as would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def empty_journal():
    """Tests write to copies of the same few songs, which the journal would relate to each other."""
    yield
    Path(_mirtag_home.name, "journal.sqlite").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def data():
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MIRTAG_TEST_DATA"):
        pytest.skip("needs third-party datasets; point MIRTAG_TEST_DATA at them")
    return Path(os.environ["MIRTAG_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs `mirtag` in a subprocess, and checks the exit status and that no traceback is shown."""

    def run_command(*arguments, cwd, status=0, **options):
        command = [sys.executable, "-m", "mirtag", *map(str, arguments)]
        process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, **options)
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr, process.stderr
        return process

    return run_command


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """Thirty of the demo's songs, with a table of their votes."""
    from mirtag.datasets import Demo

    directory = tmp_path_factory.mktemp("band") / "Björk (live), take=2 [x]"
    corpus = Demo(path=str(directory), n_songs=30).load()
    rows = [[song.id, song.artist, 8, *(song.tags.get(tag, 0) for tag in corpus.tags)] for song in corpus.songs]
    with (directory / "votes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "artist", "listeners", *corpus.tags], *rows])
    return directory


@pytest.fixture(scope="session")
def fast_overrides(demo_directory):
    """Overrides for a run of a second or two."""
    return ["dataset=table", f"dataset.path={demo_directory / 'votes.csv'}", "protocol.n_folds=3", "n_jobs=1"]


@pytest.fixture(scope="session")
def trained_result(fast_overrides, tmp_path_factory):
    """The result of one run, made in a working directory of its own."""
    import mirtag

    with contextlib.chdir(tmp_path_factory.mktemp("trained")):
        return mirtag.run(*fast_overrides, "reference.n_components=16")


@pytest.fixture
def working_directory(tmp_path, monkeypatch, trained_result):
    """An empty working directory. Runs share one MLflow database, since creating its schema takes seconds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{trained_result.folder.parents[1]}/mlflow.db")
    monkeypatch.setenv("MIRTAG_PLUGIN_DIR", "")
    return tmp_path


@pytest.fixture
def captured_log(caplog, monkeypatch):
    """The `caplog` fixture, receiving mirtag's records from level INFO."""
    monkeypatch.setattr(logging.getLogger("mirtag"), "propagate", True)
    caplog.set_level(logging.INFO, "mirtag")
    return caplog


@pytest.fixture(scope="session")
def weights():
    """musicnn's weights in the tests' own MIRTAG_HOME, fetched as a user's first command would."""
    from mirtag.errors import MirtagError
    from mirtag.features.musicnn.weights import load_weights

    try:
        load_weights("msd")
    except MirtagError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    return Path(_mirtag_home.name, "weights")


@pytest.fixture
def mirtag_home(tmp_path, monkeypatch, weights):
    """A MIRTAG_HOME with the weights and an empty song store."""
    shutil.copytree(weights, tmp_path / "home/weights")
    monkeypatch.setenv("MIRTAG_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
