"""The journal of writes: a second copy of each file's record, for when another program has removed the first.

It is user data, not a cache: nothing in it is ever deleted, and a corrupt file is never replaced.
"""

import functools
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mirtag.core.data_directory import get_data_directory
from mirtag.errors import MirtagError

log = logging.getLogger(__name__)

VERSION = 1
_LOCK_TIMEOUT_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (id INTEGER PRIMARY KEY, path BLOB, audio TEXT, album TEXT, time REAL, record TEXT);
CREATE INDEX IF NOT EXISTS records_by_path ON records (path);
CREATE INDEX IF NOT EXISTS records_by_audio ON records (audio);
CREATE TABLE IF NOT EXISTS playlists (path BLOB PRIMARY KEY, checksum TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_SELECT_ENTRIES = """
SELECT path, audio, album, record, time,
    (SELECT min(time) FROM records AS later WHERE later.path = records.path AND later.id > records.id AND record = '')
FROM records
"""


class JournalEntry(NamedTuple):
    """The record that one file had at one time.

    Attributes
    ----------
    audio_hash
        Empty if `record` is.
    record
        JSON, or an empty string for a file without writes to undo.
    undone_at
        The time of the file's next undo, if any.
    """

    path: Path
    audio_hash: str
    album: str
    record: str
    written_at: float
    undone_at: float | None


def get_latest_entry(path: Path) -> JournalEntry | None:
    """Return the newest entry of the file at `path`."""
    rows = _fetch_rows(f"{_SELECT_ENTRIES} WHERE path = ? ORDER BY id DESC LIMIT 1", os.fsencode(path))
    return next(map(_parse_entry, rows), None)


def find_entries(audio_hash: str) -> list[JournalEntry]:
    """Return the entries of all files with `audio_hash`, newest first."""
    rows = _fetch_rows(f"{_SELECT_ENTRIES} WHERE audio = ? ORDER BY id DESC", audio_hash)
    return [_parse_entry(row) for row in rows]


def get_first_write_time() -> float | None:
    """Return the time of the oldest write, or None if there was none."""
    return _fetch_value("SELECT min(time) FROM (SELECT time FROM records WHERE audio > '' ORDER BY id LIMIT 1)")


def add_entry(path: Path, audio_hash: str, album: str, record: str) -> None:
    """Append the JSON `record` of the file at `path`, with the `audio_hash` and `album` that identify the file."""
    row = (os.fsencode(path), audio_hash, album, time.time(), record)
    _execute_statement("INSERT INTO records (path, audio, album, time, record) VALUES (?, ?, ?, ?, ?)", *row)


def move_entries(old_path: Path, new_path: Path, audio_hash: str) -> None:
    """Reassign the entries of a moved file with `audio_hash` from `old_path` to `new_path`."""
    statement = "UPDATE records SET path = ? WHERE path = ? AND audio IN (?, '')"
    _execute_statement(statement, os.fsencode(new_path), os.fsencode(old_path), audio_hash)


def get_playlist_checksum(path: Path) -> str | None:
    """Return the checksum of the playlist that mirtag last wrote to `path`."""
    return _fetch_value("SELECT checksum FROM playlists WHERE path = ?", os.fsencode(path))


def set_playlist_checksum(path: Path, checksum: str) -> None:
    """Store the `checksum` of a playlist that mirtag has written to `path`."""
    _execute_statement("INSERT OR REPLACE INTO playlists VALUES (?, ?)", os.fsencode(path), checksum)


def get_journal_path() -> Path:
    """Return the path of the journal's SQLite database."""
    return get_data_directory() / "journal.sqlite"


def _parse_entry(row: tuple) -> JournalEntry:
    path, *columns = row
    return JournalEntry(Path(os.fsdecode(path)), *columns)


def _fetch_value(statement: str, *parameters: object) -> Any:
    """Return the first column of the first selected row, or None if there is no row."""
    rows = _fetch_rows(statement, *parameters)
    return rows[0][0] if rows else None


def _fetch_rows(statement: str, *parameters: object) -> list[tuple]:
    """Return the selected rows, or none if the journal does not exist.

    Raise `MirtagError` if it is unreadable, because predictions could be mistaken for labels.
    """
    path = get_journal_path()
    if not os.path.exists(path):
        return []
    try:
        with _open_connection(path) as connection:
            return connection.execute(statement, parameters).fetchall()
    except sqlite3.Error as error:
        remedy = "restore it from a backup, or move it away to rely on the records in the files alone"
        raise MirtagError(f"{path}: the journal of writes cannot be read ({error}); {remedy}") from error


def _execute_statement(statement: str, *parameters: object) -> None:
    """Execute `statement`. A failure only logs a warning, because the record in the file is complete."""
    path = get_journal_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _open_connection(path) as connection:
            connection.execute(statement, parameters)
    except (sqlite3.Error, OSError) as error:
        _warn_once(f"{path}: the journal cannot be written ({error}), so undo depends on the records in the files")


@contextmanager
def _open_connection(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield an autocommit connection, creating the schema if needed. Raise `MirtagError` for a newer journal."""
    with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as connection:
        [version] = connection.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise MirtagError(f"{path}: journal version {version} is from a newer mirtag; upgrade mirtag")
        if version == 0:
            connection.executescript(_SCHEMA)
        yield connection


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
