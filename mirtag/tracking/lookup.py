"""Find finished runs and their models: by name, by path, or by an MLflow experiment, sweep, id or URI."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mirtag.core.data_directory import PRETRAINED_MODEL_NAME, get_named_model_path, is_model_name, list_named_models
from mirtag.core.files import PathLike, make_relative_path
from mirtag.core.text import write_text
from mirtag.errors import FileError, make_unknown_name_error
from mirtag.model import MODEL_FILE, Model
from mirtag.model.pretrained import create_pretrained_model, find_plugin_model
from mirtag.tracking.database import ARTIFACT_DIRECTORY, get_local_path
from mirtag.tracking.deletions import find_deleted_runs
from mirtag.tracking.store import DEFAULT_EXPERIMENT, Store, TagKey, find_experiment, iter_results, preserve_environment

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

FINISHED_FILTER = f"attributes.status = 'FINISHED' and tags.`{TagKey.RUN_TYPE}` = 'run'"

# These let `mirtag tag` find the default model without importing MLflow, which takes seconds.
_LATEST_PATH_FILE = Path("outputs/.newest")
_LATEST_ID_FILE = Path("outputs/.newest_id")
_RUN_ID_PATTERN = r"[0-9a-f]{32}"


def load(model: PathLike | None = None, *, tracking_uri: str | None = None) -> Model:
    """Load a model by name, by path or from MLflow.

    Parameters
    ----------
    model
        `musicnn`, a named model, a plugin's pretrained tagger, a model file, a run directory, or in MLflow a run id,
        `runs:/...` or `models:/...`. By default the newest unnamed run in the working directory that learned
        something from real songs, or else `musicnn`.
    tracking_uri
        The MLflow store. By default `MLFLOW_TRACKING_URI`, or else `outputs/mlflow.db`.

    Returns
    -------
    Model
        The model, ready to tag songs.

    Examples
    --------
    >>> mirtag.load("musicnn").groups["jazz"]
    'genre'
    """
    with preserve_environment():
        if model:
            return _load_model(os.fspath(model), tracking_uri)
        for name in _iter_unnamed_runs(tracking_uri):
            candidate = _load_model(name, tracking_uri)
            if candidate.has_learned:
                log.info("Using the newest run: %s", name)
                return candidate
        log.info("Using the pretrained model, %s", PRETRAINED_MODEL_NAME)
        return create_pretrained_model()


def find_run_directories(target: str, file_names: Sequence[str], store: Store, download_directory: Path) -> list[Path]:
    """Return the directory of each finished run under the directory `target`, or that `target` names in `store`.

    The first of `file_names` marks a run's directory. A remote run's `file_names` go into `download_directory`.
    """
    if os.path.isdir(target) and target != DEFAULT_EXPERIMENT:  # a directory of that name is `./mirtag`
        marker_files = sorted(Path(target).rglob(file_names[0]))
        return [path.parent for path in marker_files if ARTIFACT_DIRECTORY not in path.relative_to(target).parts]
    client = store.create_client()
    with store.translate_errors():
        return [_fetch_artifacts(client, run, file_names, download_directory) for run in find_runs(client, target)]


def find_runs(client: "MlflowClient", target: str) -> list["Run"]:
    """Return the finished runs in `client` of the experiment, sweep or run whose name or id is `target`."""
    _, experiment = find_experiment(client, target)
    if experiment:
        return list(iter_finished_runs(client, [experiment.experiment_id]))
    runs = [run for run in iter_finished_runs(client) if target in _get_identifiers(run)]
    if not runs:
        names = [experiment.name for experiment in iter_results(client.search_experiments)]
        raise make_unknown_name_error("folder, experiment, sweep or run id", target, names)
    return runs


def iter_finished_runs(client: "MlflowClient", experiment_ids: list[str] | None = None) -> Iterator["Run"]:
    """Iterate over the finished runs in `client`, newest first, of `experiment_ids` or else of all experiments."""
    ids = experiment_ids or [experiment.experiment_id for experiment in iter_results(client.search_experiments)]
    return iter_results(client.search_runs, ids, FINISHED_FILTER, order_by=["attributes.end_time DESC"])


def record_latest_run(run_directory: Path, run_id: str) -> None:
    """Record the run `run_id` in `run_directory` as the one whose model `load` returns by default."""
    if _LATEST_PATH_FILE.parent.is_dir():
        write_text(_LATEST_PATH_FILE, str(make_relative_path(run_directory)))  # stays valid if the project moves
        write_text(_LATEST_ID_FILE, run_id)


def initialize_latest_run(store: Store) -> None:
    """Record that there is no default model yet, if `store` is the default database and does not exist."""
    if store.is_default and store.database and not store.database.exists() and not _LATEST_PATH_FILE.exists():
        write_text(_LATEST_PATH_FILE, "")


def _get_identifiers(run: "Run") -> tuple[str, ...]:
    """Return the id of `run`, and the name and id of its sweep."""
    return run.info.run_id, run.data.tags.get(TagKey.SWEEP), run.data.tags.get(TagKey.PARENT)


def _fetch_artifacts(client: "MlflowClient", run: "Run", file_names: Sequence[str], download_directory: Path) -> Path:
    """Return a local directory with the artifacts of `run`, after downloading `file_names` if they are remote.

    Failed downloads are ignored, so a file may be missing.
    """
    from mlflow.exceptions import MlflowException

    local_directory = get_local_path(run.info.artifact_uri)
    if local_directory:
        return local_directory
    run_directory = download_directory / run.info.run_id
    run_directory.mkdir(exist_ok=True)
    for file_name in file_names:
        with suppress(MlflowException, OSError):  # the directory's reader reports a missing file
            client.download_artifacts(run.info.run_id, file_name, str(run_directory))
    return run_directory


def _load_model(name: str, tracking_uri: str | None) -> Model:
    """Load `name` as the pretrained model, an MLflow run id or URI, a path, or a named or plugin model.

    An existing model file takes precedence over an id or a model name. Raise `UsageError` for an unknown name.
    """
    if name == PRETRAINED_MODEL_NAME:
        return create_pretrained_model()
    if not os.path.exists(name) and re.match(f"{_RUN_ID_PATTERN}$|runs:/|models:/", name):
        return _download_model(name, Store(tracking_uri))
    path = Path(name)
    if os.path.isdir(path):
        path /= MODEL_FILE
    if not is_model_name(name) or re.fullmatch(_RUN_ID_PATTERN, name) or path.is_file():
        return Model.load(path)
    path = get_named_model_path(name)
    model = Model.load(path) if path.exists() else find_plugin_model(name)
    if model is None:
        raise make_unknown_name_error("model", name, [PRETRAINED_MODEL_NAME, *list_named_models()])
    model.alias = name
    return model


def _download_model(uri: str, store: Store) -> Model:
    """Load the model that `uri` (a run id, `runs:/...` or `models:/...`) identifies in `store`.

    Raise `FileError` if its artifacts contain no mirtag model.
    """
    client = store.create_client()
    run_id_match = re.match(f"(?:runs:/+)?({_RUN_ID_PATTERN})", uri)
    with tempfile.TemporaryDirectory() as download_directory:
        with store.translate_errors():
            if run_id_match:
                client.download_artifacts(run_id_match[1], MODEL_FILE, download_directory)
            else:
                from mlflow.artifacts import download_artifacts

                download_artifacts(_resolve_model_uri(client, uri), dst_path=download_directory, tracking_uri=store.uri)
        for path in Path(download_directory).rglob(MODEL_FILE):
            return Model.load(path)
    raise FileError(uri, "not a mirtag model")


def _resolve_model_uri(client: "MlflowClient", uri: str) -> str:
    """Return the artifact location of `models:/...`. MLflow would resolve it in its global store, not in `client`."""
    name, _, version = uri.removeprefix("models:/").strip("/").partition("/")
    if not version and "@" not in name:
        return client.get_logged_model(name).artifact_location
    if "@" in name:
        name, alias = name.rsplit("@", 1)
        version = client.get_model_version_by_alias(name, alias).version
    elif not version.isdecimal():  # `latest`, or a stage
        entries = client.get_registered_model(name).latest_versions
        matches = [entry for entry in entries if version.lower() in ("latest", entry.current_stage.lower())]
        version = str(max((int(entry.version) for entry in matches), default=version))
    source = client.get_model_version_download_uri(name, version)
    if source.startswith("models:/"):
        return _resolve_model_uri(client, source)
    return source


def _is_latest_run_deleted(store: Store, run_directory: Path) -> bool:
    """Return whether the run recorded as the latest was deleted from `store`; False if no id is recorded."""
    return _LATEST_ID_FILE.exists() and bool(find_deleted_runs(store, {_LATEST_ID_FILE.read_text(): run_directory}))


def _iter_unnamed_runs(tracking_uri: str | None) -> Iterator[str]:
    """Yield the directory or id of each run that trained on real songs and has no name, newest first."""
    store = Store(tracking_uri)
    if _LATEST_PATH_FILE.exists() and not tracking_uri:
        directory = os.fsdecode(_LATEST_PATH_FILE.read_bytes())
        if not directory and store.is_default:
            return
        if directory and Path(directory, MODEL_FILE).exists() and not _is_latest_run_deleted(store, Path(directory)):
            yield directory
    if store.database and not store.database.exists() and not tracking_uri:
        return
    client = store.create_client()
    with store.translate_errors():
        for run in iter_finished_runs(client):
            params = run.data.params
            if params.get("data.synthetic") != "True" and params.keys().isdisjoint(["name", "evaluated"]):
                yield run.info.run_id
