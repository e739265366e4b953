"""Find the runs that were deleted in MLflow, or purged by `mlflow gc`, although their directories remain.

A run that a store does not have may belong to another store, so it counts as purged only with evidence that it was
there. `mirtag tag` calls this module, so SQLite and HTTP stores are read without MLflow, which takes seconds to import.
"""

import base64
import json
import logging
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from mirtag.core.text import write_text
from mirtag.errors import TrackingError
from mirtag.tracking.database import ARTIFACT_DIRECTORY
from mirtag.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

# Holds the creation time of the store's default experiment. Unlike a URI, that differs after a server is reset.
_STORE_ID_FILE = ".mlflow_store"
_DEFAULT_EXPERIMENT_ID = "0"
_HTTP_TIMEOUT_SECONDS = 5
_NOT_FOUND = "RESOURCE_DOES_NOT_EXIST"


def record_store_id(store: Store, client: "MlflowClient", run_directory: Path) -> None:
    """Record the identity of `store`, read with `client`, in `run_directory` if the store is not a SQLite file."""
    from mlflow.exceptions import MlflowException

    (run_directory / _STORE_ID_FILE).unlink(missing_ok=True)  # left by an unfinished run
    if store.database:
        return
    with suppress(MlflowException):  # a managed service may have no default experiment
        store_id = client.get_experiment(_DEFAULT_EXPERIMENT_ID).creation_time
        if store_id:
            write_text(run_directory / _STORE_ID_FILE, str(store_id))


def find_deleted_runs(store: Store, run_directories: Mapping[str, Path]) -> set[str]:
    """Return the ids, among the keys of `run_directories`, of the runs that were deleted or purged in `store`."""
    run_directories = {run_id: directory for run_id, directory in run_directories.items() if run_id}
    if store.database:
        return _find_in_database(store.database, set(run_directories))
    try:
        with store.translate_errors():
            return {run_id for run_id, directory in run_directories.items() if _is_deleted(store, run_id, directory)}
    except TrackingError as error:
        log.warning("cannot check for deleted runs: %s", error)
        return set()


def _find_in_database(database: Path, run_ids: set[str]) -> set[str]:
    """Return the `run_ids` that are marked deleted or were purged by `mlflow gc`; none if `database` is unreadable."""
    if not database.exists():
        return set()
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            stages = dict(connection.execute("SELECT run_uuid, lifecycle_stage FROM runs"))
    except sqlite3.Error:
        return set()
    deleted_ids = {run_id for run_id in run_ids if stages.get(run_id) == "deleted"}
    for run_id in run_ids - stages.keys():
        # `mlflow gc` removes a run's `artifacts` directory and leaves its parent.
        directory = database.parent / ARTIFACT_DIRECTORY / run_id
        if directory.is_dir() and not (directory / "artifacts").exists():
            deleted_ids.add(run_id)
    return deleted_ids


def _is_deleted(store: Store, run_id: str, run_directory: Path) -> bool:
    """Return whether the run is marked deleted, or is missing from the store that `run_directory` was logged to."""
    run = _fetch_entity(store, "run", run_id)
    if run:
        return run["info"]["lifecycle_stage"] == "deleted"
    id_file = run_directory / _STORE_ID_FILE
    if not id_file.is_file():
        return False
    default_experiment = _fetch_entity(store, "experiment", _DEFAULT_EXPERIMENT_ID)
    return id_file.read_text() == str(default_experiment.get("creation_time"))


def _fetch_entity(store: Store, entity_type: str, entity_id: str) -> dict[str, Any]:
    """Return a `run` or an `experiment` as MLflow's REST API represents it; empty if the store does not have it."""
    if store.uri.startswith("http"):
        entity = _fetch_over_http(store.uri, entity_type, entity_id)
        if entity is not None:
            return entity
    from google.protobuf.json_format import MessageToDict
    from mlflow.exceptions import MlflowException

    client = store.create_client()
    get_entity = {"run": client.get_run, "experiment": client.get_experiment}[entity_type]
    try:
        return MessageToDict(get_entity(entity_id).to_proto(), preserving_proto_field_name=True)
    except MlflowException as error:
        if error.error_code == _NOT_FOUND:
            return {}
        raise


def _fetch_over_http(uri: str, entity_type: str, entity_id: str) -> dict[str, Any] | None:
    """Fetch an entity without MLflow; None if the server needs MLflow's client, as for certificates or a login.

    Return {} if the entity does not exist; raise `URLError` if the server is unreachable.
    """
    from ssl import SSLError
    from urllib.error import HTTPError, URLError
    from urllib.request import Request, urlopen

    query = urlencode({f"{entity_type}_id": entity_id})
    request = Request(f"{uri.rstrip('/')}/api/2.0/mlflow/{entity_type}s/get?{query}")
    password = os.environ.get("MLFLOW_TRACKING_PASSWORD")
    token = os.environ.get("MLFLOW_TRACKING_TOKEN")
    if password:
        credentials = f"{os.environ.get('MLFLOW_TRACKING_USERNAME', '')}:{password}"
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(credentials.encode()).decode()}")
    elif token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=_HTTP_TIMEOUT_SECONDS) as response:
            return json.load(response)[entity_type]
    except HTTPError as error:
        with error, suppress(ValueError, KeyError):
            if json.load(error)["error_code"] == _NOT_FOUND:
                return {}
        return None
    except (SSLError, ValueError):
        return None
    except URLError as error:
        if isinstance(error.reason, SSLError):
            return None
        raise
