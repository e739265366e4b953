"""Create a project's MLflow database, and keep its artifact locations valid when the directory moves.

MLflow stores absolute `file:` URIs, and reads some characters of a path as URL syntax.
"""

import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path, PurePath
from urllib.parse import urlsplit

import xxhash

from mirtag.core.data_directory import get_data_directory
from mirtag.core.files import write_atomically
from mirtag.errors import TrackingError

SQLITE_PREFIX = "sqlite:///"
ARTIFACT_DIRECTORY = "mlruns"

_UNSAFE_CHARACTER = re.compile(r"[%?#;\x00-\x1f\ud800-\udfff]")
# The columns that hold artifact URIs, by table.
_URI_COLUMNS = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}


def create_database(database: Path) -> None:
    """Create an empty MLflow database at `database`, atomically, so that an interrupt leaves no partial schema.

    MLflow takes seconds to build its schema, so a template is cached in the data directory for other projects.
    """
    import mlflow

    template = get_data_directory() / f"empty-mlflow-{mlflow.__version__}.db"
    with write_atomically(database) as temporary_path:
        try:
            shutil.copyfile(template, temporary_path)
            _set_artifact_location(temporary_path, get_artifact_uri(database))
        except (OSError, sqlite3.Error):
            _create_schema(temporary_path)
            _set_artifact_location(temporary_path, get_artifact_uri(database))
            with suppress(OSError), write_atomically(template) as temporary_template:
                shutil.copyfile(temporary_path, temporary_template)


def get_artifact_uri(database: Path) -> str:
    """Return the URI of the artifact directory beside `database`."""
    return format_file_uri(database.parent / ARTIFACT_DIRECTORY)


def format_file_uri(path: PurePath) -> str:
    """Return the URI of the absolute `path`, with no host: MLflow rejects a UNC path's `file://server/share`."""
    uri = path.as_uri()
    if urlsplit(uri).netloc:
        # Decodes to two backslashes. Python before 3.12.5 would rewrite `file:////server` to have a host again.
        return "file:///%5C" + uri.removeprefix("file://")
    return uri


def get_local_path(artifact_uri: str) -> Path | None:
    """Return the path that `artifact_uri` names, or None if it is not on a file system."""
    if artifact_uri.startswith("file:"):
        from urllib.request import url2pathname  # slow to import, and `mirtag tag` imports this module

        parts = urlsplit(artifact_uri)
        if parts.netloc in ("", "localhost"):
            return Path(url2pathname(parts.path))
        return Path(url2pathname(f"////{parts.netloc}{parts.path}"))
    if os.path.isabs(artifact_uri):
        return Path(artifact_uri)
    return None


def make_safe_path(directory: Path) -> Path:
    """Return `directory`, or a symbolic link to it if its path has characters that MLflow would misread."""
    if not _UNSAFE_CHARACTER.search(str(directory)):
        return directory
    link_name = xxhash.xxh3_128_hexdigest(os.fsencode(directory))
    for link_directory in (get_data_directory() / "links", Path(tempfile.gettempdir(), "mirtag-links")):
        link = link_directory / link_name
        if not _UNSAFE_CHARACTER.search(str(link)):
            link_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(OSError):  # it exists, or Windows does not let this user create links
                link.symlink_to(directory, target_is_directory=True)
            if link.resolve() == directory.resolve():  # on Windows, `readlink` would add a `\\?\` prefix
                return link
    raise TrackingError(f"tracking.uri must be in a directory whose path has no %, ?, # or ;, got {directory}")


def update_locations(database: Path) -> None:
    """Point the artifact URIs in `database` at the `mlruns` beside it, if that was moved or copied with it."""
    new_uri = get_artifact_uri(database)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if "experiments" not in tables:
            return
        for (old_uri,) in connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if not old_uri or old_uri == new_uri or not _has_moved_with_database(old_uri, database):
                continue
            for table in tables & _URI_COLUMNS.keys():
                for column in _URI_COLUMNS[table]:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old_uri, "new": new_uri},
                    )


def _create_schema(database: Path) -> None:
    """Write an empty MLflow database to `database`, as a copy, since MLflow keeps the file that it creates open."""
    import mlflow

    with tempfile.TemporaryDirectory(dir=database.parent, ignore_cleanup_errors=True) as temporary_directory:
        empty_database = Path(temporary_directory, "empty.db")
        mlflow.MlflowClient(SQLITE_PREFIX + empty_database.as_posix()).search_experiments()
        shutil.copyfile(empty_database, database)


def _set_artifact_location(database: Path, artifact_uri: str) -> None:
    """Set the artifact location of every experiment in `database` to `artifact_uri`."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = ?", [artifact_uri])


def _has_moved_with_database(artifact_uri: str, database: Path) -> bool:
    """Return whether `artifact_uri` is the former location of the `mlruns` beside `database`.

    mirtag's experiments share one `mlruns`. If only the database moved, the old URI is still valid.
    """
    old_directory = get_local_path(artifact_uri)
    if not (old_directory and artifact_uri.startswith("file:") and artifact_uri.endswith(f"/{ARTIFACT_DIRECTORY}")):
        return False
    run_ids = [path.name for path in old_directory.glob("*") if path.name != "models"]
    return not run_ids or any((database.parent / ARTIFACT_DIRECTORY / run_id).exists() for run_id in run_ids)
