"""Real servers on 127.0.0.1: MLflow's tracking, UI and model serving, and a Dask cluster."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import chdir, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import psutil
import pytest

import mirtag
from mirtag.core.credentials import redact_credentials
from mirtag.core.workers import Workers
from mirtag.tracking import deletions
from mirtag.tracking.store import Store

DASK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_listening(process, port):
    for _ in range(600):
        with socket.socket() as probe:
            if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)


def wait_until_extracting(directory, process):
    while not list(directory.glob("outputs/cache/features/*/*.entry")) and process.poll() is None:
        time.sleep(0.005)


@contextmanager
def start_server(*arguments, port=None, **variables):
    """Run `python -m` with `arguments` and the environment `variables`, and wait for `port` if there is one."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | variables
    process = psutil.Popen([sys.executable, "-m", *map(str, arguments)], env=env, stdout=subprocess.PIPE, text=True)
    try:
        if port:
            wait_until_listening(process, port)
        yield process
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                member.kill()
        process.wait()


def start_dask_scheduler(port, **variables):
    return start_server("dask", "scheduler", "--port", port, *DASK_OPTIONS, port=port, **variables)


def start_dask_worker(address, **variables):
    return start_server("dask", "worker", address, "--nthreads", 1, "--no-nanny", *DASK_OPTIONS, **variables)


def start_tracking_server(port):
    storage = "--backend-store-uri", "sqlite:///remote.db", "--artifacts-destination", "remote"
    return start_server("mlflow", "server", *storage, "--host", "127.0.0.1", "--port", port, "--workers", 1, port=port)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss/w@host/x", "https://host/x"),
        ("postgresql://token@host/db?sslmode=on&password=abc", "postgresql://host/db?sslmode=on&password=***"),
        ("tagger.hf_token=abc seed=1", "tagger.hf_token=*** seed=1"),
        ("tagger:\n  api_key: abc\n  max_tokens: 5", "tagger:\n  api_key: ***\n  max_tokens: 5"),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_credentials_are_redacted(text, expected):
    assert redact_credentials(text) == expected


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda uri: mirtag.run(f"tracking.uri={uri}"), id="run"),
        pytest.param(lambda uri: mirtag.compare(tracking_uri=uri), id="compare"),
        pytest.param(lambda uri: mirtag.load(tracking_uri=uri), id="load"),
    ],
)
def test_credentials_do_not_remain_in_environment(working_directory, monkeypatch, call):
    def raise_with_password(*_, **__):
        raise mirtag.MirtagError(f"as {os.environ['MLFLOW_TRACKING_PASSWORD']}")

    def get_tracking_variables():
        return {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_TRACKING")}

    monkeypatch.setattr(Store, "create_client", raise_with_password)
    variables_before = get_tracking_variables()
    with pytest.raises(mirtag.MirtagError, match="as hush"):
        call("http://me:hush@127.0.0.1")
    assert get_tracking_variables() == variables_before


@pytest.fixture
def client(working_directory):
    return Store().create_client()


def test_run_logs_status_name_and_parameters(client, trained_result):
    run = client.get_run(trained_result.run_id)
    assert run.info.status == "FINISHED"
    assert run.info.run_name == "postLMSA K=16"
    assert run.data.params["reference.n_components"] == "16"
    assert len(run.data.params["data.fingerprint"]) == 16


def test_run_logs_metrics_and_their_histories(client, trained_result):
    run_id = trained_result.run_id
    assert trained_result.metrics.items() <= client.get_run(run_id).data.metrics.items()
    assert len(client.get_metric_history(run_id, "fold/tag_roc_auc")) == 3
    assert len(client.get_metric_history(run_id, "em/tagger_log_likelihood")) == trained_result.model.tagger.n_iter_


def test_run_logs_artifacts(client, trained_result):
    paths = {artifact.path for artifact in client.list_artifacts(trained_result.run_id)}
    assert paths >= {"clusters.json", "config.yaml", "model.mirtag", "per_tag.json", "plots", "report.html"}


def test_model_loads_by_run_id_and_mlflow_uris(client, trained_result, demo_directory):
    run_id = trained_result.run_id
    song = demo_directory / "song000.flac"
    expected = trained_result.model.tag(song)
    logged_uri = f"models:/{client.get_run(run_id).outputs.model_outputs[0].model_id}"
    client.create_registered_model("demo")
    client.set_registered_model_alias("demo", "best", client.create_model_version("demo", logged_uri).version)
    registry_uris = "models:/demo/1", "models:/demo/latest", "models:/demo@best"
    for name in (run_id, f"runs:/{run_id}/model", logged_uri, *registry_uris):
        assert mirtag.load(name).tag(song) == expected


def test_logged_model_is_served(working_directory, trained_result, demo_directory):
    port = find_free_port()
    song = str(demo_directory / "song000.flac")
    command = "mlflow", "models", "serve", "-m", f"runs:/{trained_result.run_id}/model", "--env-manager", "local"
    body = json.dumps({"dataframe_records": [{"path": song}, {"path": "gone.mp3"}], "params": {"top": 2}})
    request = Request(f"http://127.0.0.1:{port}/invocations", body.encode(), {"Content-Type": "application/json"})
    with start_server(*command, "--host", "127.0.0.1", "--port", port, port=port):
        tagged, missing = json.load(urlopen(request, timeout=60))["predictions"]
    assert tagged["tags"] == trained_result.model.tag(song, top=2).tags
    assert "No such file" in missing["error"]


@pytest.mark.slow
def test_ui_serves_runs_and_terminates_its_children(working_directory, trained_result):
    port = find_free_port()
    with start_server("mirtag", "ui", "--port", port, port=port) as process:
        assert process.stdout.readline().startswith(f"http://127.0.0.1:{port}/#/experiments/1/runs")
        response = urlopen(f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={trained_result.run_id}")
        assert b"postLMSA K=16" in response.read()
        children = process.children(recursive=True)
        process.terminate()
        assert process.wait(30) == 0
        psutil.wait_procs(children, 10)
        assert all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children)


@pytest.mark.slow
def test_remote_server_is_used_without_leaking_password(run_cli, working_directory, fast_overrides, demo_directory):
    port = find_free_port()
    uri = f"http://me:hunter2@127.0.0.1:{port}"
    overrides = *fast_overrides, "reference.n_components=4,8", f"tracking.uri={uri}"
    with start_tracking_server(port):
        sweep_process = run_cli("run", "-m", *overrides, cwd=working_directory)
        compare_process = run_cli("compare", "--tracking-uri", uri, cwd=working_directory)
        tag_process = run_cli("tag", demo_directory / "song000.flac", "--tracking-uri", uri, cwd=working_directory)
    assert compare_process.stdout.count("postLMSA") == 2
    assert len(list(working_directory.glob("remote/**/report.html"))) == 2
    for process in (sweep_process, compare_process, tag_process):
        assert "hunter2" not in process.stdout + process.stderr
    assert not [file for file in working_directory.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


FRAME_TAGGER_PLUGIN = """
import numpy as np
from mirtag.taggers import Tagger

class Pooling(Tagger):
    takes = ("frames",)

    def fit(self, X, y, valid, log):
        self.weights_ = np.linalg.lstsq(X.pooled(), y)[0]
        log("error", np.abs(self.predict_proba(valid.X) - valid.y).mean())

    def predict_proba(self, X):
        return (X.pooled() @ self.weights_).clip(0, 1)
"""


@pytest.mark.slow
def test_dask_results_equal_local_results_despite_killed_worker(
    working_directory, fast_overrides, trained_result, demo_directory
):
    distributed = pytest.importorskip("distributed")
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with start_dask_scheduler(port), start_dask_worker(address) as worker, start_dask_worker(address):
        with distributed.Client(address) as dask_client:
            dask_client.wait_for_workers(2, 60)

        def kill_worker_during_extraction():
            wait_until_extracting(working_directory, worker)
            worker.kill()

        threading.Thread(target=kill_worker_during_extraction, daemon=True).start()
        result = mirtag.run(*fast_overrides, "reference.n_components=16", f"dask={address}")
        assert worker.wait(5) == -9

        (working_directory / "ideas/tagger").mkdir(parents=True)
        (working_directory / "ideas/tagger/pooling.yaml").write_text("# Pools.\n_target_: pooling.Pooling\n")
        (working_directory / "ideas/pooling.py").write_text(FRAME_TAGGER_PLUGIN)
        plugin_overrides = *fast_overrides, "plugin_dir=ideas", "tagger=pooling"
        remote_result = mirtag.run(*plugin_overrides, f"dask={address}")
        local_result = mirtag.run(*plugin_overrides, "dask=null")

        for model in (trained_result.model, mirtag.train(trained_result.corpus, features="sound_summary")):
            with chdir(demo_directory):  # differs from the workers' working directory
                remote_scores = mirtag.Library(model, cache_dir=None, n_jobs=1, dask=address).scores(".")
                local_scores = mirtag.Library(model, cache_dir=None, n_jobs=1, dask=None).scores(".")
            assert len(remote_scores) == 30
            assert remote_scores.index.equals(local_scores.index)
            np.testing.assert_allclose(remote_scores, local_scores, atol=1e-5)
    assert remote_result.predictions.equals(local_result.predictions)
    assert remote_result.curves == local_result.curves != {}
    assert (result.folder / "predictions.csv").read_bytes() == (trained_result.folder / "predictions.csv").read_bytes()


@pytest.mark.slow
def test_sweep_runs_with_local_submitit_launcher(run_cli, working_directory, fast_overrides):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    overrides = "reference.n_components=4,8", "hydra/launcher=submitit_local", "hydra.sweep.dir=s"
    run_cli("run", "-m", *fast_overrides, *overrides, cwd=working_directory)
    assert len(mirtag.compare("s")[0].standings) == 2


def test_lost_dask_scheduler_is_reported_without_traceback(working_directory, fast_overrides):
    pytest.importorskip("distributed")
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with start_dask_scheduler(port) as scheduler, start_dask_worker(address):
        command = [sys.executable, "-m", "mirtag", "run", *fast_overrides, f"dask={address}"]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        wait_until_extracting(working_directory, process)
        scheduler.kill()
        _, stderr = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "lost the Dask scheduler" in stderr
    assert "Traceback" not in stderr


@contextmanager
def start_dask_cluster(directory, *, without_mirtag):
    """Yield the address of a cluster whose `scheduler` or `worker` cannot import mirtag."""
    pytest.importorskip("distributed")
    (directory / "sitecustomize.py").write_text("import sys; sys.modules['mirtag'] = None")
    variables = {"scheduler": {}, "worker": {}, without_mirtag: {"PYTHONPATH": str(directory)}}
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with start_dask_scheduler(port, **variables["scheduler"]), start_dask_worker(address, **variables["worker"]):
        yield address


def test_dask_scheduler_does_not_need_mirtag(tmp_path):
    with start_dask_cluster(tmp_path, without_mirtag="scheduler") as address, Workers(address=address) as workers:
        assert list(workers.map(redact_credentials, ["token=a", "b"])) == ["token=***", "b"]


def test_dask_worker_without_mirtag_is_reported(tmp_path):
    with (
        start_dask_cluster(tmp_path, without_mirtag="worker") as address,
        Workers(address=address) as workers,
        pytest.raises(mirtag.MirtagError, match=r"a worker .* cannot import mirtag"),
    ):
        list(workers.map(redact_credentials, ["a"]))


@pytest.mark.slow
def test_runs_deleted_or_purged_on_a_server_stay_deleted(
    working_directory, fast_overrides, trained_result, monkeypatch, captured_log
):
    port = find_free_port()
    uri = f"http://127.0.0.1:{port}"
    with start_tracking_server(port):
        overrides = "reference=moments", "tagger=logistic", "tracking.log_model=false", f"tracking.uri={uri}"
        runs = mirtag.sweep(*fast_overrides, *overrides, "seed=1,2,3", "hydra.sweep.dir=s")
        purged_id, deleted_id, active_id = runs["run_id"]
        client = Store(uri).create_client()
        client.delete_run(purged_id)
        gc_options = "--backend-store-uri", "sqlite:///remote.db", "--tracking-uri", uri
        subprocess.run([sys.executable, "-m", "mlflow", "gc", *gc_options], check=True)
        client.delete_run(deleted_id)

        def get_compared_ids():
            boards = mirtag.compare("s", trained_result.folder, tracking_uri=uri, draws=20)
            return {run.run_id for board in boards for standing in board.standings for run in standing.runs}

        assert get_compared_ids() == {active_id, trained_result.run_id}  # the latter is in another store
        monkeypatch.setattr(deletions, "_fetch_over_http", lambda *_: None)  # as for a server with its own login
        assert get_compared_ids() == {active_id, trained_result.run_id}
        client.restore_run(deleted_id)
        client.delete_run(active_id)  # the newest
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        captured_log.clear()
        mirtag.load()
        assert f"the newest run: {deleted_id}" in captured_log.text


def test_unreachable_server_hides_no_run(trained_result, captured_log):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        [board] = mirtag.compare(trained_result.folder, tracking_uri=uri, draws=20)
    assert len(board.standings) == 1
    assert "cannot check for deleted runs" in captured_log.text
