"""Log runs to MLflow: their parameters, metrics and artifacts, and the parent run that groups a sweep's jobs."""

import json
import math
import os
import re
import socket
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mirtag.core.credentials import redact_credentials
from mirtag.core.text import escape_surrogates, write_text
from mirtag.core.version import VERSION
from mirtag.errors import TrackingError, UsageError
from mirtag.evaluation.provenance import CodeProvenance, get_git_commit
from mirtag.evaluation.record import CONFIG_FILE
from mirtag.evaluation.result import Result
from mirtag.evaluation.scored import Row, Scored
from mirtag.model import MODEL_FILE
from mirtag.tracking import pyfunc
from mirtag.tracking.deletions import record_store_id
from mirtag.tracking.store import Store, TagKey, iter_results

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow rejects longer strings.
_MAX_KEY_LENGTH = 250
_MAX_TAG_LENGTH = 5000
_MAX_PARAM_LENGTH = 6000
_PARENT_ID_FILE = ".mlflow_run"


@dataclass
class Recorder:
    """An MLflow run in progress, as `start_run` yields it."""

    store: Store
    client: "MlflowClient"
    experiment_id: str
    run_id: str

    def finish(self, result: Scored, name: str, files: list[Path], code: CodeProvenance, *, log_model: bool) -> None:
        """Log `result`, `files` and any trained model, and end the run as finished, under `name`.

        With `log_model`, the model is also logged as a pyfunc model that bundles `code`.
        """
        try:
            with self.store.translate_errors():
                self.client.update_run(self.run_id, name=escape_surrogates(name))
                self._log_inputs(result)
                self._log_metrics(result)
                self._log_files(files)
                if isinstance(result, Result) and result.folder:
                    model_file = result.folder / MODEL_FILE
                    self._log_table("trials.json", result.trial_table)
                    self._log_files([model_file])
                    if log_model:
                        pyfunc.log_model(self.client, result.model, model_file, code, self.run_id, self.experiment_id)
                self.client.set_terminated(self.run_id)
        except TrackingError as error:
            self.record_failure(error, {})
            raise

    def record_failure(self, error: BaseException, params: Mapping[str, object]) -> None:
        """Log `error` and `params`, and end the run as failed or killed. After a `UsageError`, delete the run."""
        with suppress(Exception):  # the store itself may have failed
            self._log_params(params)
        with suppress(Exception):
            reason = redact_credentials(f"{type(error).__name__}: {error}")
            self.client.set_tag(self.run_id, TagKey.ERROR, _format_tag_value(reason))
        with suppress(Exception):
            self.client.set_terminated(self.run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            if isinstance(error, UsageError):  # an invalid setting that only fitting could detect
                self.client.delete_run(self.run_id)

    def _log_inputs(self, result: Scored) -> None:
        """Log the parameters and the dataset of `result`."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        corpus = result.corpus
        fingerprint = corpus.fingerprint()
        data_params = {"data.fingerprint": fingerprint, "data.songs": len(corpus), "data.tags": len(corpus.tags)}
        data_params |= {"data.synthetic": corpus.synthetic, "data.folds": result.out_of_fold.hash_folds()}
        self._log_params(result.params | data_params)
        source = json.dumps({"uri": escape_surrogates(result.params.get("dataset.path") or corpus.name)})
        profile = json.dumps({"num_rows": len(corpus), "num_tags": len(corpus.tags)})
        dataset = Dataset(escape_surrogates(corpus.name)[:500], fingerprint[:8], "local", source, profile=profile)
        context = InputTag("mlflow.data.context", "training" if isinstance(result, Result) else "evaluation")
        self.client.log_inputs(self.run_id, [DatasetInput(dataset, [context])])

    def _log_metrics(self, result: Scored) -> None:
        """Log the finite metric and curve values of `result`, its main metrics' names, and its per-tag table."""
        from mlflow.entities import Metric, RunTag

        timestamp = int(time.time() * 1000)
        points = []
        for key, values in _collect_metric_series(result).items():
            points += [Metric(key, value, timestamp, step) for step, value in enumerate(values) if math.isfinite(value)]
        main_metrics = RunTag(TagKey.MAIN_METRICS, ",".join(metric.name for metric in result.reported_metrics))
        self.client.log_batch(self.run_id, metrics=points, tags=[main_metrics])
        self._log_table("per_tag.json", result.tag_table)

    def _log_files(self, files: list[Path]) -> None:
        for path in files:
            if path.is_dir():
                self.client.log_artifacts(self.run_id, str(path), path.name)
            else:
                self.client.log_artifact(self.run_id, str(path))

    def _log_table(self, file_name: str, rows: list[Row]) -> None:
        """Log `rows` as the MLflow table `file_name`, with the first row's keys as columns; skip an empty table."""
        if not rows:
            return
        columns = {}
        for key in rows[0]:
            columns[key] = [escape_surrogates(row[key]) if isinstance(row[key], str) else row[key] for row in rows]
        with warnings.catch_warnings(action="ignore"):  # pandas warns about MLflow's calls to it
            self.client.log_table(self.run_id, columns, file_name)

    def _log_params(self, params: Mapping[str, object]) -> None:
        """Log `params`, with keys and values escaped and truncated to MLflow's limits."""
        from mlflow.entities import Param

        batch = [Param(_escape_key(key), escape_surrogates(value)[:_MAX_PARAM_LENGTH]) for key, value in params.items()]
        self.client.log_batch(self.run_id, params=batch)


@contextmanager
def start_run(
    store: Store,
    *,
    experiment: str,
    name: str,
    command: str,
    output_directory: Path,
    sweep_directory: Path | None,
    params: Mapping[str, object],
) -> Iterator[Recorder]:
    """Start the run `name` in `experiment` of `store`, tagged with `command`, `output_directory` and `sweep_directory`.

    The block must call `finish`. If it raises, the run ends as failed or killed, with `params` logged.
    """
    client = store.create_client(create=True)
    with store.translate_errors():
        experiment_id = store.ensure_experiment(client, experiment)
        _terminate_orphaned_runs(client, experiment_id)
        source_name = " ".join(command.split()[:2])
        source_tags = {TagKey.SOURCE: source_name, TagKey.SOURCE_TYPE: "LOCAL", TagKey.VERSION: VERSION}
        commit = get_git_commit()
        if commit:
            source_tags[TagKey.COMMIT] = commit
        tags = source_tags | {TagKey.RUN_TYPE: "run", TagKey.COMMAND: _format_tag_value(command)}
        tags[TagKey.OUTPUT_DIRECTORY] = escape_surrogates(output_directory)
        tags[TagKey.PROCESS] = f"{socket.gethostname()}:{os.getpid()}"
        if sweep_directory:
            tags[TagKey.SWEEP] = escape_surrogates(sweep_directory.name)
            tags[TagKey.PARENT] = _ensure_parent_run(client, experiment_id, sweep_directory, source_tags)
        run_id = client.create_run(experiment_id, run_name=escape_surrogates(name), tags=tags).info.run_id
    recorder = Recorder(store, client, experiment_id, run_id)
    try:
        with store.translate_errors():
            client.log_text(run_id, "", CONFIG_FILE)  # detects a broken artifact store before training
            record_store_id(store, client, output_directory)
        yield recorder
    except BaseException as error:
        recorder.record_failure(error, params)
        raise


def read_parent_run_id(sweep_directory: Path) -> str | None:
    """Return the id of the MLflow run that groups the jobs in `sweep_directory`, or None if there is none."""
    id_file = sweep_directory / _PARENT_ID_FILE
    return id_file.read_text() if id_file.is_file() else None


def log_leaderboard(store: Store, sweep_directory: Path, command: str, markdown: str, files: list[Path]) -> None:
    """Log `command`, the description `markdown` and `files` to the parent run of `sweep_directory` in `store`."""
    run_id = read_parent_run_id(sweep_directory)
    if not run_id:
        return
    client = store.create_client()
    with store.translate_errors():
        client.set_tag(run_id, TagKey.COMMAND, _format_tag_value(command))
        client.set_tag(run_id, TagKey.DESCRIPTION, _format_tag_value(markdown).rpartition("\n")[0])
        for file in files:
            client.log_artifact(run_id, str(file))
        client.set_terminated(run_id)


def _ensure_parent_run(client: "MlflowClient", experiment_id: str, sweep_directory: Path, tags: dict[str, str]) -> str:
    """Return the id of the sweep's parent run. The first job creates it, and stores the id in `sweep_directory`."""
    from filelock import FileLock
    from mlflow.exceptions import MlflowException

    id_file = sweep_directory / _PARENT_ID_FILE
    with FileLock(f"{id_file}.lock"):
        with suppress(FileNotFoundError, MlflowException):
            info = client.get_run(id_file.read_text()).info
            if info.experiment_id == experiment_id and info.lifecycle_stage == "active":
                return info.run_id
        name = escape_surrogates(f"sweep {sweep_directory.name}")
        run_id = client.create_run(experiment_id, run_name=name, tags=tags | {TagKey.RUN_TYPE: "sweep"}).info.run_id
        client.set_terminated(run_id)
        write_text(id_file, run_id)
        return run_id


def _terminate_orphaned_runs(client: "MlflowClient", experiment_id: str) -> None:
    """Mark as killed the runs whose process on this host no longer exists, which would otherwise stay running."""
    from psutil import pid_exists

    for run in list(iter_results(client.search_runs, [experiment_id], "attributes.status = 'RUNNING'")):
        host, _, pid = run.data.tags.get(TagKey.PROCESS, "").rpartition(":")
        if host == socket.gethostname() and not pid_exists(int(pid)):
            client.set_terminated(run.info.run_id, "KILLED")


def _collect_metric_series(result: Scored) -> dict[str, list[float]]:
    """Return the value at each step of every metric and curve of `result`, by MLflow metric key."""
    series = {name: [value] for name, value in result.metrics.items()}
    series |= _collect_means("baseline", result.baseline)
    for name in result.fold_metrics[0]:
        series[f"fold/{name}"] = [metrics[name] for metrics in result.fold_metrics]
    if not isinstance(result, Result):
        return series
    series |= _collect_means("training", result.training_metrics)
    series |= {f"em/{component}_log_likelihood": curve for component, curve in result.em_curves.items()}
    for name, curves_by_fold in result.curves.items():
        for fold, curve in curves_by_fold.items():
            segments = ["curves", *filter(None, name.split("/")), fold if fold == "final" else f"fold_{fold}"]
            key = "/".join(_escape_key(segment).strip(".") or "_" for segment in segments)
            series[key[:_MAX_KEY_LENGTH]] = curve
    return series | {"tune/score": [trial.score for trial in result.final.trials]}


def _collect_means(prefix: str, metrics: dict[str, float]) -> dict[str, list[float]]:
    """Return `metrics`, except the `_std` ones, as one-step series keyed `prefix/name`."""
    return {f"{prefix}/{name}": [value] for name, value in metrics.items() if not name.endswith("_std")}


def _escape_key(key: str) -> str:
    """Replace each character that MLflow rejects, as in `dataset.synonyms.r&b`, with its code point.

    Truncate the result to `_MAX_KEY_LENGTH`.
    """
    return re.sub(r"[^\w. -]", lambda match: f"_{ord(match[0]):x}_", key)[:_MAX_KEY_LENGTH]


def _format_tag_value(text: str) -> str:
    """Escape the surrogates in `text`, and truncate it to `_MAX_TAG_LENGTH`."""
    return escape_surrogates(text)[:_MAX_TAG_LENGTH]
