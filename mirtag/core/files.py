"""Atomic file writes, path conversions, and checks of a file's type and identity."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mirtag.errors import FileError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".mirtag-part"


@contextmanager
def write_atomically(path: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds. A crash leaves the old or the new file.

    Missing parent directories are created. With `durable`, the data is flushed to disk before the rename.
    """
    target = Path(path)
    temporary_path = target.parent / f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(target)) from error
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()


def expand_user_path(path: PathLike) -> Path:
    """Expand a leading `~` in `path`. Unlike `Path.expanduser`, accept a name such as `~labels.csv`."""
    return Path(os.path.expanduser(path))


def make_relative_path(path: Path) -> Path:
    """Return `path` relative to the working directory if it is inside it, and otherwise unchanged."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def check_regular_file(path: PathLike) -> os.stat_result:
    """Return the status of `path`, or raise `FileError` unless it is a readable, non-empty regular file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise FileError(path, error) from error
    if not os.access(path, os.R_OK):
        raise FileError(path, "Permission denied")
    if stat.S_ISDIR(status.st_mode):
        raise FileError(path, "is a folder, not a file")
    if not stat.S_ISREG(status.st_mode):  # reading a pipe could block indefinitely
        raise FileError(path, "not a regular file")
    if not status.st_size:
        raise FileError(path, "the file is empty")
    return status


def get_file_signature(path: PathLike) -> str:
    """Return a string that changes whenever the file at `path` does, even if its modification time is restored."""
    status = check_regular_file(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
