"""SQLite as a cache: a corrupt file is emptied, and an unavailable one is replaced by memory.

Never use this class for data that cannot be recomputed.
"""

import functools
import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from mirtag.errors import FileError

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Statement = tuple[str, tuple[object, ...]]

LOCK_TIMEOUT_SECONDS = 5.0
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT)
# sqlite3 raises UnicodeDecodeError when its error message quotes a corrupt schema.
_DATABASE_ERRORS = (sqlite3.DatabaseError, OSError, UnicodeDecodeError)

# Files that failed since this process last wrote to them. They are still tried, but with no wait and no new warning.
_unavailable_files: set[Path] = set()


class Database:
    """A fault-tolerant SQLite cache, which is opened on first use.

    Parameters
    ----------
    file
        The database file, or None for an in-memory database.
    schema
        An idempotent SQL script that creates the tables. It runs on each connection.
    """

    def __init__(self, file: Path | None, schema: str) -> None:
        self.file = file
        self.schema = schema
        self._connection: sqlite3.Connection | None = None

    def read_rows(self, statement: str, *values: object, types: Sequence[type] = ()) -> list[tuple]:
        """Return the rows of the query `statement` with parameters `values`, if their first columns have `types`."""
        rows = self._execute(lambda connection: connection.execute(statement, values).fetchall())
        # SQLite has no page checksums, and returns zeroed cells as rows of NULLs.
        for index, expected_type in enumerate(types):
            rows = [row for row in rows if isinstance(row[index], expected_type)]
        return rows

    def execute_transaction(self, statements: Iterable[Statement]) -> None:
        """Execute `statements`, each a pair of SQL and parameter values, in one transaction."""
        self._execute(functools.partial(_commit_statements, list(statements)), is_write=True)

    def delete_and_vacuum(self, deletions: Sequence[Statement]) -> None:
        """Execute `deletions` and return the freed pages to the file system, even if the disk is full."""
        if self.file is None:
            self.execute_transaction(deletions)
            return
        try:
            try:
                self._vacuum_with_pragmas(deletions, "")
            except sqlite3.OperationalError as error:
                if _get_error_code(error) == sqlite3.SQLITE_BUSY:
                    raise
                # The journal and VACUUM's temporary copy need free space. A cache can accept the risk.
                self._vacuum_with_pragmas(deletions, "PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY;")
        except _DATABASE_ERRORS as error:
            if not _is_corruption(error):
                raise FileError(self.file, f"cannot be pruned: {error}") from error
            self._discard_corrupt_file(error)

    def clear(self) -> None:
        """Delete all content. Truncation needs no lock and no free space, and an empty file is a valid database."""
        self._disconnect()
        if self.file is None:
            vars(self).pop("_memory_connection", None)
            return
        with suppress(FileNotFoundError):
            os.truncate(self.file, 0)

    def _execute(self, action: Callable[[sqlite3.Connection], Result], *, is_write: bool = False) -> Result:
        """Run `action` on the file or, if there is none or it fails, on an in-memory database. Warn once of a failure.

        A successful `is_write` action marks the file as available again.
        """
        if self.file is None:
            return action(self._memory_connection)
        try:
            result = self._execute_on_file(action)
        except _DATABASE_ERRORS as error:
            self._disconnect()
            if self.file not in _unavailable_files:
                log.warning("cannot keep results in %s (%s); songs may be analysed again", self.file, error)
            _unavailable_files.add(self.file)
            return action(self._memory_connection)
        if is_write and self.file in _unavailable_files:
            _unavailable_files.remove(self.file)
            self._disconnect()  # restores the lock timeout
        return result

    def _execute_on_file(self, action: Callable[[sqlite3.Connection], Result]) -> Result:
        """Run `action`, retrying once on a new connection unless the file is locked. Empty a corrupt file first."""
        try:
            return action(self._connect())
        except _DATABASE_ERRORS as error:
            if _get_error_code(error) == sqlite3.SQLITE_BUSY:
                raise
            if _is_corruption(error):
                self._discard_corrupt_file(error)
        self._disconnect()  # another process may have cleared or removed the file
        return action(self._connect())

    def _connect(self) -> sqlite3.Connection:
        """Return the cached connection, creating the file and schema if needed. The timeout is 0 after a failure."""
        assert self.file
        if self._connection is None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            timeout = LOCK_TIMEOUT_SECONDS
            if self.file in _unavailable_files:
                timeout = 0
            self._connection = sqlite3.connect(self.file, timeout, isolation_level="IMMEDIATE", check_same_thread=False)
            self._connection.executescript(f"PRAGMA synchronous = OFF; PRAGMA cell_size_check = ON; {self.schema}")
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    @functools.cached_property
    def _memory_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        connection.executescript(self.schema)
        return connection

    def _discard_corrupt_file(self, error: Exception) -> None:
        """Empty the database, and log a warning that names `error`."""
        self.clear()
        log.warning("%s was corrupt (%s) and has been emptied; songs will be analysed again", self.file, error)

    def _vacuum_with_pragmas(self, deletions: Sequence[Statement], pragmas: str) -> None:
        """Execute `deletions` and VACUUM on a new connection, which the script `pragmas` configures."""
        assert self.file
        with closing(sqlite3.connect(self.file, LOCK_TIMEOUT_SECONDS)) as connection:
            connection.executescript(pragmas)
            connection.execute("REINDEX")  # a corrupt index would hide rows from the deletions
            _commit_statements(deletions, connection)
            connection.execute("VACUUM")


def _commit_statements(statements: Sequence[Statement], connection: sqlite3.Connection) -> None:
    """Execute `statements` in one transaction, which is rolled back on an error."""
    with connection:
        for statement, values in statements:
            connection.execute(statement, values)


def _get_error_code(error: Exception) -> int:
    """Return SQLite's primary result code, or 0 if Python raised the error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_corruption(error: Exception) -> bool:
    """Return whether `error` indicates a corrupt file: a corruption result code, or stored text that is not UTF-8."""
    if isinstance(error, OSError | sqlite3.ProgrammingError | sqlite3.DataError):
        return False
    # An error with no code is caused by stored text that is not UTF-8.
    return _get_error_code(error) in (0, *_CORRUPTION_CODES)
