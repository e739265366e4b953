"""Serve MLflow's web UI on localhost, with a saved view of the runs' differing settings and main metrics."""

import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from mirtag.errors import MirtagError
from mirtag.evaluation.comparison import is_setting_varied
from mirtag.tasks import METRICS
from mirtag.tracking.lookup import FINISHED_FILTER, find_runs, iter_finished_runs
from mirtag.tracking.recording import read_parent_run_id
from mirtag.tracking.store import DEFAULT_EXPERIMENT, Store, TagKey, find_experiment

if TYPE_CHECKING:
    from mlflow.entities import Run

_HOST = "127.0.0.1"
DEFAULT_PORT = 5000

_MAX_SETTING_COLUMNS = 8
_MAX_METRICS_PER_TASK = 3
_CHOICE_KEYS = ("features", "reference", "tagger", "protocol", "tune", "seed")
_VIEW_TAG_PREFIX = "mlflow.sharedViewState."  # where the UI's "share" button stores a view


@contextmanager
def serve_ui(store: Store, target: str, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """Serve `store` on `port`, and yield the URL of the run table of the experiment or sweep `target`, and the server.

    An HTTP store serves its own UI, so no server is started and None is yielded for it.
    """
    url_path = prepare_run_table(store, target)
    if store.uri.startswith("http"):
        yield str(store).rstrip("/") + url_path, None
        return
    port = select_port(port)
    # Other users could read the URI's password on a command line. Background jobs would outlive this process.
    variables = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-m", "mlflow", "ui", "--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    server = subprocess.Popen(command, env=os.environ | variables, stdout=sys.stderr)
    try:
        while not _is_listening(port):
            if server.poll() is not None:
                raise MirtagError(f"MLflow's server did not start on port {port}; exit status {server.returncode}")
            time.sleep(0.2)
        yield f"http://{_HOST}:{port}{url_path}", server
    finally:
        _stop_server(server)


def prepare_run_table(store: Store, target: str) -> str:
    """Save a view of the runs of the experiment or sweep `target` in `store`, and return its URL path."""
    client = store.create_client()
    with store.translate_errors():
        _, experiment = find_experiment(client, target)
        if not experiment and target == DEFAULT_EXPERIMENT:
            experiment = client.search_experiments(max_results=1, order_by=["last_update_time DESC"])[0]
        if experiment:
            experiment_id = experiment.experiment_id
            runs = list(iter_finished_runs(client, [experiment_id]))
            parent_id = ""
        else:
            runs = find_runs(client, read_parent_run_id(Path(target)) or Path(target).name)
            experiment_id = runs[0].info.experiment_id
            parent_id = runs[0].data.tags.get(TagKey.PARENT, "")
        url_path = f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
        if not runs:
            return url_path
        view_key = f"mirtag-{xxhash.xxh32_hexdigest(parent_id.encode())}"
        client.set_experiment_tag(experiment_id, _VIEW_TAG_PREFIX + view_key, json.dumps(_create_view(runs, parent_id)))
        return f"{url_path}&viewStateShareKey={view_key}"


def select_port(requested_port: int | None) -> int:
    """Return `requested_port` if it is free; with None, `DEFAULT_PORT` or else any free port."""
    port = requested_port or DEFAULT_PORT
    # Binding alone is not enough: macOS allows it beside a server on all interfaces, such as AirPlay's on 5000.
    if not _is_listening(port):
        with suppress(OSError), socket.create_server((_HOST, port)):
            return port
    if requested_port:
        raise MirtagError(f"port {port} is in use or reserved; choose another with --port")
    with socket.create_server((_HOST, 0)) as probe:
        return probe.getsockname()[1]


def _create_view(runs: Sequence["Run"], parent_id: str) -> dict[str, object]:
    """Return the UI state for a table of `runs`, filtered to the jobs of the sweep `parent_id` unless that is empty."""
    metrics = _select_metrics(runs)
    settings = _find_varied_settings(runs)[:_MAX_SETTING_COLUMNS] or ["tagger", "reference"]
    metric_columns = [f"metrics.`{name}`" for name in metrics]
    widths = dict.fromkeys(metric_columns[:1], 125)
    widths |= {f"params.`{key}`": max(95, 45 + 7 * len(key)) for key in settings}
    widths |= {"attributes.`Dataset`": 190} | dict.fromkeys(metric_columns[1:], 125)
    view: dict[str, object] = {
        "searchFilter": f"tags.`{TagKey.PARENT}` = '{parent_id}'" if parent_id else FINISHED_FILTER,
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths,
    }
    if metrics:
        view |= {"orderByKey": metric_columns[0], "orderByAsc": METRICS[metrics[0]].lower_is_better}
    return view


def _select_metrics(runs: Sequence["Run"]) -> list[str]:
    """Return the metrics to show, starting with the one that ranks most of `runs`."""
    metrics = []
    for names, _ in Counter(map(_get_main_metrics, runs)).most_common():
        metrics += [name for name in names.split(",")[:_MAX_METRICS_PER_TASK] if name in METRICS]
    return list(dict.fromkeys(metrics))[: _MAX_METRICS_PER_TASK + 1]


def _get_main_metrics(run: "Run") -> str:
    """Return the comma-separated main metrics of `run`; for an untagged 0.1.0 run, `accuracy` or else `tag_roc_auc`."""
    fallback = "accuracy" if "accuracy" in run.data.metrics else "tag_roc_auc"
    return run.data.tags.get(TagKey.MAIN_METRICS) or fallback


def _find_varied_settings(runs: Sequence["Run"]) -> list[str]:
    """Return the choices that differ among `runs`, then the settings that differ among runs with the same choice."""
    all_params = [run.data.params for run in runs]
    choices = [key for key in _CHOICE_KEYS if len({params[key] for params in all_params if key in params}) > 1]
    prefixes = tuple(f"{group}." for group in (*_CHOICE_KEYS, "dataset"))
    keys = sorted(set().union(*all_params) - {"dataset.path"})
    return choices + [key for key in keys if key.startswith(prefixes) and is_setting_varied(key, all_params)]


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _stop_server(server: subprocess.Popen[bytes]) -> None:
    """Terminate `server` and its descendants, and wait for it to exit."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(server.pid)
        for process in [*parent.children(recursive=True), parent]:
            process.terminate()
    server.wait()
