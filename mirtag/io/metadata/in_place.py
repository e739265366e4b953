"""Overwriting a file that cannot be replaced atomically, and repairing it if that was interrupted.

Two files exist for the duration of the write. The rescue copy is the complete new content. The backup is a sparse
file with the old content of the blocks that change; it distinguishes an interrupted write from a later change by
another program.
"""

import logging
import os
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from mirtag.core.data_directory import get_data_directory
from mirtag.core.files import PARTIAL_SUFFIX
from mirtag.errors import FileError
from mirtag.io.audio.decoding import compute_audio_hash

log = logging.getLogger(__name__)

_BLOCK_SIZE = 1 << 16
_RESCUE_SUFFIX = ".mirtag-rescue"
_BACKUP_SUFFIX = ".mirtag-backup"


def choose_rescue_path(path: Path) -> Path:
    """Return the path for the rescue copy of `path`: beside it, or else in the first writable fallback directory."""
    sibling_path, data_directory_path, temporary_path, _ = _list_rescue_paths(path)
    if os.access(path.parent, os.W_OK):
        return sibling_path
    with suppress(OSError):
        data_directory_path.parent.mkdir(parents=True, exist_ok=True)
    if os.access(data_directory_path.parent, os.W_OK):
        return data_directory_path
    return temporary_path


def get_partial_path(rescue: Path) -> Path:
    """Return the path at which the new content is written and verified before it is renamed to `rescue`."""
    return rescue.with_name(f".{rescue.stem}{PARTIAL_SUFFIX}")


def find_rescue_copy(path: Path) -> Path | None:
    """Return the rescue copy that an interrupted write of `path` has left, if any."""
    for rescue in _list_rescue_paths(path):
        if os.path.isfile(rescue) and _is_trusted(rescue):
            return rescue
    return None


def remove_partial_files(path: Path) -> None:
    """Delete the files of a write that was interrupted while `path` was intact. It must have no rescue copy."""
    for rescue in _list_rescue_paths(path):
        for leftover in (get_partial_path(rescue), rescue.with_suffix(_BACKUP_SUFFIX)):
            with suppress(OSError):
                leftover.unlink()


def overwrite_file(path: Path, copy: Path, rescue: Path) -> None:
    """Give `path` the content of `copy`, writing only the bytes that differ. `copy` is moved to `rescue` meanwhile."""
    backup = rescue.with_suffix(_BACKUP_SUFFIX)
    old_size = path.stat().st_size
    with path.open("rb+", buffering=0) as target, _defer_keyboard_interrupt():
        try:
            _write_backup(target, copy, backup)
            copy.replace(rescue)
            _sync_directory(rescue.parent)
            _append_growth(target, rescue, old_size)
        except OSError:  # a full disk fails here, while the old content is intact
            target.truncate(old_size)
            rescue.unlink(missing_ok=True)
            backup.unlink(missing_ok=True)
            raise
        _write_differences(target, rescue)
        rescue.unlink()
        backup.unlink()


def repair_file(path: Path, rescue: Path) -> None:
    """Complete an interrupted write of `path` from `rescue`, unless another program has changed the file since."""
    if _is_partly_overwritten(path, rescue):
        with path.open("rb+", buffering=0) as target, _defer_keyboard_interrupt():
            _write_differences(target, rescue)
        log.warning("%s: a write was interrupted; repaired the file from its rescue copy", path)
    elif compute_audio_hash(path) == compute_audio_hash(rescue):
        log.warning("%s: a write was interrupted, but the audio is intact; removed its rescue copy", path)
    else:
        reason = f"a write was interrupted and the file has changed since; its rescue copy is {rescue}"
        raise FileError(path, f"{reason}. Copy that over the file if the file is corrupt, then delete it")
    rescue.unlink()


def _list_rescue_paths(path: Path) -> list[Path]:
    """Return the candidate paths of the rescue copy of `path`. The first, keyed by file name, survives a move."""
    by_name = xxhash.xxh3_64_hexdigest(os.fsencode(path.name)) + _RESCUE_SUFFIX
    by_path = xxhash.xxh3_64_hexdigest(os.fsencode(path)) + _RESCUE_SUFFIX
    return [
        path.parent / by_name,
        get_data_directory() / "rescue" / by_path,
        Path(tempfile.gettempdir(), by_path),
        path.parent / by_path,  # where version 0.2 put it
    ]


def _is_trusted(rescue: Path) -> bool:
    """Return False for another user's file in a sticky directory such as /tmp, which could have been planted."""
    is_sticky = rescue.parent.stat().st_mode & stat.S_ISVTX
    return not is_sticky or rescue.lstat().st_uid == os.geteuid()


def _is_partly_overwritten(path: Path, rescue: Path) -> bool:
    """Return True if every byte of `path` is either its old or its new value.

    Without a backup, return True if `path` is at least as large as `rescue` and their audio differs.
    """
    backup = rescue.with_suffix(_BACKUP_SUFFIX)
    size = path.stat().st_size
    new_size = rescue.stat().st_size
    if not backup.exists():  # version 0.2 made none
        return size >= new_size and compute_audio_hash(path) != compute_audio_hash(rescue)
    old_size = backup.stat().st_size
    if not min(old_size, new_size) <= size <= max(old_size, new_size):
        return False
    with path.open("rb") as current_file, backup.open("rb") as old_file, rescue.open("rb") as new_file:
        for offset in range(0, size, _BLOCK_SIZE):
            current, old, new = (_read_block(file, offset) for file in (current_file, old_file, new_file))
            if not ((current == old) | (current == new))[: size - offset].all():
                return False
    return True


def _read_block(file: BinaryIO, offset: int) -> np.ndarray:
    """Read `_BLOCK_SIZE` bytes at `offset` as a uint8 array, zero-padded past the end of `file`."""
    file.seek(offset)
    return np.frombuffer(file.read(_BLOCK_SIZE).ljust(_BLOCK_SIZE, b"\0"), np.uint8)


def _iter_differences(old_file: BinaryIO, new_path: Path) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the offset, old bytes and new bytes of each block's span from its first to its last differing byte.

    A block whose length differs between the files is yielded whole.
    """
    with new_path.open("rb") as new_file:
        for offset in count(0, _BLOCK_SIZE):
            old_file.seek(offset)
            old = old_file.read(_BLOCK_SIZE)
            new = new_file.read(_BLOCK_SIZE)
            if not old and not new:
                return
            if len(old) != len(new):
                yield offset, old, new
            elif old != new:
                indices = np.flatnonzero(np.frombuffer(old, np.uint8) != np.frombuffer(new, np.uint8))
                span = slice(indices[0], indices[-1] + 1)
                yield offset + int(span.start), old[span], new[span]


def _write_backup(target: BinaryIO, copy: Path, backup: Path) -> None:
    """Create `backup`, a sparse file as large as `target` with only its spans that differ from `copy`, and sync it."""
    backup.touch(mode=0o600, exist_ok=False)
    with backup.open("rb+", buffering=0) as backup_file:
        for offset, old, _ in _iter_differences(target, copy):
            _write_bytes(backup_file, offset, old)
        backup_file.truncate(os.fstat(target.fileno()).st_size)
        os.fsync(backup_file.fileno())


def _append_growth(target: BinaryIO, rescue: Path, old_size: int) -> None:
    """Append the bytes of `rescue` beyond `old_size` to `target`, and sync it."""
    with rescue.open("rb") as source:
        source.seek(old_size)
        _write_bytes(target, old_size, source.read())
    os.fsync(target.fileno())


def _write_differences(target: BinaryIO, rescue: Path) -> None:
    """Make `target` equal to `rescue` by overwriting only the differing spans, then truncate and sync it."""
    for offset, _, new in _iter_differences(target, rescue):
        _write_bytes(target, offset, new)
    target.truncate(rescue.stat().st_size)
    os.fsync(target.fileno())


def _write_bytes(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    while data:  # an unbuffered write may be partial
        data = data[file.write(data) :]


def _sync_directory(directory: Path) -> None:
    """Sync `directory` to make a rename durable. Ignore failure, as on Windows and some network file systems."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _defer_keyboard_interrupt() -> Iterator[None]:
    """Deliver Ctrl-C after the block. A signal mask would not do: the signal then reaches one of BLAS's threads."""
    if threading.current_thread() is not threading.main_thread():  # only the main thread is interrupted
        yield
        return
    received_signals: list[int] = []
    previous_handler = signal.signal(signal.SIGINT, lambda number, _: received_signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)
