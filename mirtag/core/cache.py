"""A directory of checksummed cache entries. A missing or corrupt entry reads as None, so the caller recomputes it."""

import functools
import io
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mirtag.core.files import PARTIAL_SUFFIX, PathLike, write_atomically

SECTIONS = ("features", "landmarks", "files", "references", "library")
_CHECKSUM_BYTES = 8
_NPY_HEADER_BYTES = 128


@dataclass(frozen=True, init=False)
class Cache:
    """An on-disk cache in the directory `root`. An entry is addressed by one of `SECTIONS` and a key."""

    root: Path

    def __init__(self, root: PathLike) -> None:
        object.__setattr__(self, "root", Path(root).expanduser().absolute())

    def get_entry_path(self, section: str, key: str) -> Path:
        """Return the path of the entry `key` in `section`, whether or not it exists."""
        return self.root / f"{section}/{key[:2]}/{key}.entry"

    def read_bytes(self, section: str, key: str) -> memoryview | None:
        """Return the payload of the entry `key` in `section`, or None if it is missing or corrupt."""
        path = self.get_entry_path(section, key)
        try:
            data = memoryview(path.read_bytes())
        except OSError:
            return None
        mark_used(path)
        payload = data[:-_CHECKSUM_BYTES]
        return payload if _compute_checksum(key, payload) == data[-_CHECKSUM_BYTES:] else None

    def write_bytes(self, section: str, key: str, payload: bytes | memoryview) -> None:
        """Write `payload` and its checksum atomically, as the entry `key` in `section`."""
        path = self.get_entry_path(section, key)
        with write_atomically(path, durable=False) as temporary_path, temporary_path.open("wb") as file:
            file.write(payload)
            file.write(_compute_checksum(key, payload))

    def read_text(self, section: str, key: str) -> str | None:
        """Return the entry `key` in `section` as UTF-8 text, or None if it is missing or corrupt."""
        payload = self.read_bytes(section, key)
        return None if payload is None else str(payload, "utf-8")

    def read_array(self, section: str, key: str) -> np.ndarray | None:
        """Return the entry `key` in `section` as a read-only array with no copy, or None if missing or corrupt."""
        payload = self.read_bytes(section, key)
        if payload is None:
            return None
        shape, dtype, offset = _parse_npy_header(bytes(payload[:_NPY_HEADER_BYTES]))
        return np.frombuffer(payload, dtype, offset=offset).reshape(shape)

    def write_array(self, section: str, key: str, array: np.ndarray) -> None:
        """Write `array` in the `.npy` format, as the entry `key` in `section`."""
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
        self.write_bytes(section, key, buffer.getbuffer())

    def load_or_compute_array(self, section: str, key: str, compute_array: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the array under `section` and `key`; if it is missing, call `compute_array` and store the result."""
        with self.lock_entry(section, key):
            array = self.read_array(section, key)
            if array is None:
                array = compute_array()
                self.write_array(section, key, array)
        return array

    def lock_entry(self, section: str, key: str) -> AbstractContextManager[Any]:
        """Return an inter-process lock on the entry `key` in `section`, so that concurrent jobs compute it once.

        The operating system releases the lock if its process dies.
        """
        from filelock import FileLock

        return FileLock(self.get_entry_path(section, key).with_suffix(".lock"))

    def iter_entries(self, section: str) -> Iterator[tuple[Path, os.stat_result]]:
        """Yield the path and status of each cache file in `section`. Unrelated files are skipped, so never pruned."""
        for pattern in ("??/*.entry", "??/*.lock", f"??/.*{PARTIAL_SUFFIX}", "??/*.index"):
            for path in (self.root / section).glob(pattern):
                with suppress(FileNotFoundError):
                    yield path, path.stat()

    def prune_entries(self, *, max_bytes: float = float("inf"), max_days: float = float("inf")) -> int:
        """Delete the least recently used entries, and return the number of bytes freed.

        The remaining entries total at most `max_bytes`, and were all used in the last `max_days` days.
        """
        entries = [
            (max(status.st_atime, status.st_mtime), status.st_size, path)
            for section in SECTIONS
            for path, status in self.iter_entries(section)
        ]
        total_bytes = sum(size for _, size, _ in entries)
        freed_bytes = 0
        cutoff_time = time.time() - max_days * 86400
        for last_use_time, size, path in sorted(entries):
            if total_bytes - freed_bytes > max_bytes or last_use_time < cutoff_time or not max_bytes:
                path.unlink(missing_ok=True)
                freed_bytes += size
        return freed_bytes


def mark_used(path: Path) -> None:
    """Update the timestamps of `path` for `Cache.prune_entries`. Most file systems rarely update the access time."""
    with suppress(OSError):  # a read-only cache is still usable
        os.utime(path)


@functools.lru_cache(maxsize=4096)  # parsing takes as long as reading a short clip's frames
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], np.dtype, int]:
    """Return the array's shape and dtype, and the offset of its data."""
    file = io.BytesIO(header)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape, dtype, file.tell()


def _compute_checksum(key: str, payload: bytes | memoryview) -> bytes:
    return xxhash.xxh3_64_digest(payload, seed=xxhash.xxh3_64_intdigest(key.encode()))
