"""The MLflow tracking store: its location, its tag keys, and clients that concurrent runs can open safely."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from mirtag.core.credentials import redact_credentials
from mirtag.errors import MirtagError, TrackingError
from mirtag.tracking.database import SQLITE_PREFIX, create_database, get_artifact_uri, make_safe_path, update_locations

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

log = logging.getLogger(__name__)

DEFAULT_EXPERIMENT = "mirtag"
_URI_VARIABLE = "MLFLOW_TRACKING_URI"
_USER_VARIABLE = "MLFLOW_TRACKING_USERNAME"
_PASSWORD_VARIABLE = "MLFLOW_TRACKING_PASSWORD"


class TagKey:
    """The keys of the tags on MLflow runs. They are stored in users' databases, and are not module paths."""

    RUN_TYPE = "mirtag.kind"
    SWEEP = "mirtag.sweep"
    OUTPUT_DIRECTORY = "mirtag.folder"
    PROCESS = "mirtag.process"
    COMMAND = "mirtag.command"
    ERROR = "mirtag.error"
    VERSION = "mirtag.version"
    MAIN_METRICS = "mirtag.metrics"

    PARENT = "mlflow.parentRunId"
    DESCRIPTION = "mlflow.note.content"
    SOURCE = "mlflow.source.name"
    SOURCE_TYPE = "mlflow.source.type"
    COMMIT = "mlflow.source.git.commit"


@contextmanager
def preserve_environment() -> Iterator[None]:
    """Restore MLflow's URI and credential variables after the block, so that they do not reach another server."""
    saved_values = {name: os.environ.get(name) for name in (_URI_VARIABLE, _USER_VARIABLE, _PASSWORD_VARIABLE)}
    try:
        yield
    finally:
        for name, value in saved_values.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


class Store:
    """The MLflow tracking store at `uri`, or else at `MLFLOW_TRACKING_URI`, or else in `outputs/mlflow.db`.

    Attributes
    ----------
    is_default
        Whether neither `uri` nor the environment selected the store.
    database
        The absolute path of a SQLite store; None for any other store.
    """

    def __init__(self, uri: str | None = None) -> None:
        uri = uri or os.environ.get(_URI_VARIABLE)
        self.is_default = not uri
        uri = uri or "outputs/mlflow.db"
        self.database = None
        if uri.startswith(SQLITE_PREFIX) or ("://" not in uri and uri.endswith((".db", ".sqlite"))):
            self.database = Path(uri.removeprefix(SQLITE_PREFIX)).expanduser().absolute()
        elif uri.startswith("http") and urlsplit(uri).password is not None:
            # Moves the credentials out of the URI, which MLflow's messages and records may contain.
            os.environ[_USER_VARIABLE] = unquote(urlsplit(uri).username or "")
            os.environ[_PASSWORD_VARIABLE] = unquote(urlsplit(uri).password or "")
            uri = redact_credentials(uri)
        self._configured_uri = uri

    def __str__(self) -> str:
        return str(self.database or redact_credentials(self._configured_uri))

    @property
    def uri(self) -> str:
        """Return the tracking URI to pass to MLflow."""
        if self.database:
            return SQLITE_PREFIX + self._get_safe_database_path().as_posix()
        return self._configured_uri

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert any error from MLflow, its database or its artifact store into a one-line `TrackingError`."""
        try:
            yield
        except MirtagError:
            raise
        except ImportError as error:
            raise TrackingError(f"MLflow at {self} needs a library that is not installed: {error}") from None
        except Exception as error:
            reason = next(iter(str(error).splitlines()), type(error).__name__)
            raise TrackingError(redact_credentials(f"MLflow at {self}: {reason}")) from None

    def create_client(self, *, create: bool = False) -> "MlflowClient":
        """Return a new MLflow client. A missing SQLite database is an error unless `create` is true."""
        if self.database and not self.database.exists() and not create:
            raise MirtagError(
                f"no runs yet: {self.database} does not exist. Start with `mirtag run`, or if you trained in another "
                "folder, go there or give the path of that run."
            )
        from mlflow import MlflowClient

        with self.translate_errors(), self._lock_database():
            if self.database and self.database.exists():
                update_locations(self._get_safe_database_path())
            elif self.database:
                create_database(self._get_safe_database_path())
            return MlflowClient(self.uri, os.environ.get("MLFLOW_REGISTRY_URI") or self.uri)

    def ensure_experiment(self, client: "MlflowClient", requested_name: str) -> str:
        """Return the id of the experiment `requested_name`, which is created with `client` if it does not exist."""
        from mlflow.exceptions import MlflowException

        with self._lock_database():
            name, experiment = find_experiment(client, requested_name)
            if experiment:
                return experiment.experiment_id
            if name != requested_name:
                log.warning("the experiment %s was deleted in MLflow, so runs go to %s", requested_name, name)
            location = get_artifact_uri(self._get_safe_database_path()) if self.database else None
            try:
                return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
            except MlflowException:  # another machine may have created it concurrently
                _, experiment = find_experiment(client, requested_name)
                if experiment:
                    return experiment.experiment_id
                raise

    def _get_safe_database_path(self) -> Path:
        """Return the database's path, through a symlink if MLflow would misread it; may raise `TrackingError`."""
        assert self.database
        return make_safe_path(self.database.parent) / self.database.name

    def _lock_database(self) -> AbstractContextManager[object]:
        """Return a lock on a SQLite store, which MLflow creates and migrates without locking; otherwise a no-op."""
        from filelock import FileLock

        return FileLock(f"{self.database}.lock") if self.database else nullcontext()


def find_experiment(client: "MlflowClient", requested_name: str) -> "tuple[str, Experiment | None]":
    """Return the name in use for `requested_name`, and its experiment in `client`, or None if there is none yet.

    A deleted experiment keeps its name, so its successors are `NAME-2`, `NAME-3` and so on.
    """
    successors = (f"{requested_name}-{number}" for number in itertools.count(2))
    for name in itertools.chain([requested_name], successors):
        experiment = client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "deleted":
            break
    return name, experiment


def iter_results(search: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Yield the results on all pages of the paginated MLflow method `search`, called with `args` and `kwargs`."""
    page = search(*args, **kwargs)
    yield from page
    while page.token:
        page = search(*args, **kwargs, page_token=page.token)
        yield from page
