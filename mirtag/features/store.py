"""The feature store, which maps a file to its audio hash, and (audio hash, analyzer, version) to an array.

Results are keyed by the encoded audio, so they survive retagging, moving and renaming. Summaries are in the song store
under MIRTAG_HOME, which all projects share. Results of one project's extractors and models are in a store in its cache.
A store is a SQLite database, so it is safe against killed and concurrent processes. Any fault only causes cache misses.
"""

import functools
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mirtag.core.cache import Cache
from mirtag.core.data_directory import get_data_directory
from mirtag.core.database import Database, Statement
from mirtag.core.files import PathLike, get_file_signature
from mirtag.core.progress import track_progress
from mirtag.core.workers import CRASH_MESSAGE, Workers
from mirtag.errors import DataError, FileError, Silent
from mirtag.features.analyzer import LANDMARKS, Analyzer, SongFile, StoreKey
from mirtag.features.store_migration import migrate_song_store
from mirtag.io.audio.excerpts import SongAudio

_SCHEMA = """
PRAGMA page_size = 32768;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, audio TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS parts (
    audio TEXT, part TEXT, version TEXT, stored REAL, checksum INTEGER, numbers BLOB, UNIQUE (part, audio)
);
"""
_SQL_BATCH_SIZE = 900
_WORKER_BATCH_SIZE = 4
_ROW_OVERHEAD_BYTES = 200
# The part whose `stored` column is a song's time of last use. Updating the data rows would rewrite the entire file.
_LAST_USE = "last_use"


@dataclass(frozen=True)
class SongFeatures:
    """The results of a set of analyzers for one file.

    Attributes
    ----------
    signature, audio_hash
        Those of the file when it was read; see `SongFile`.
    arrays
        The results by analyzer name. The arrays are empty for silence.
    new_names
        The names of the analyzers whose results were not in the store.
    was_decoded
        Whether the file had to be decoded to compute those results.
    """

    signature: str
    audio_hash: str
    arrays: dict[str, np.ndarray]
    new_names: tuple[str, ...] = ()
    was_decoded: bool = False

    @property
    def is_silent(self) -> bool:
        """Return whether the audio is silent. Only the landmarks can be empty for audible audio."""
        return any(not len(array) for name, array in self.arrays.items() if name != LANDMARKS)

    def join_rows(self, names: Iterable[str]) -> np.ndarray:
        """Concatenate the arrays of the analyzers with these `names`."""
        return np.concatenate([self.arrays[name] for name in names], dtype=np.float32)


class _KeyedAnalyzer(NamedTuple):
    """An analyzer and its key, computed once: a class without a source file gets a different key in each process."""

    key: StoreKey
    analyzer: Analyzer


_KeyedAnalyzers = Mapping[str, _KeyedAnalyzer]


class FeatureStore:
    """A feature store in the SQLite file at `path`, or in memory if `path` is None."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.database = Database(path, _SCHEMA)

    def iter_features(
        self,
        paths: Sequence[str],
        analyzers: Mapping[str, Analyzer],
        workers: Workers,
        *,
        optional_names: Collection[str] = (),
        remember_paths: bool = True,
        label: str = "Analysing",
    ) -> Iterator[SongFeatures | FileError]:
        """Yield each file's features or its error, in order. One decode feeds all analyzers whose results are missing.

        Parameters
        ----------
        paths
            The files.
        analyzers
            The analyzers, by name.
        workers
            The processes that compute missing results.
        optional_names
            The analyzers whose results are not required, and are stored only if a file is decoded anyway.
        remember_paths
            Whether to record the files for `list_paths`.
        label
            The title of the progress bar.
        """
        all_analyzers = assign_keys(analyzers)
        required = {name: keyed for name, keyed in all_analyzers.items() if name not in optional_names}
        absolute_paths = list(map(os.path.abspath, paths))
        stored_songs = self._load_unchanged_files(absolute_paths, required)
        complete_songs = {path: song for path, song in stored_songs.items() if len(song.arrays) == len(required)}
        self._mark_used(song.audio_hash for song in complete_songs.values())
        jobs = [
            (workers.resolve_path(path), stored_songs.get(absolute_path))
            for path, absolute_path in zip(paths, absolute_paths, strict=True)
            if absolute_path not in complete_songs
        ]
        results = iter(track_progress(self._run_jobs(jobs, all_analyzers, required.keys(), workers), label, len(jobs)))
        for path in absolute_paths:
            song = complete_songs.get(path) or next(results)
            if path not in complete_songs and isinstance(song, SongFeatures):
                self.save_song(path if remember_paths else None, song, all_analyzers)
            yield song
        next(results, None)  # closes the progress bar

    def save_song(self, path: str | None, song: SongFeatures, analyzers: _KeyedAnalyzers) -> None:
        """Store the new arrays of `song`, made by `analyzers`, and its audio hash for the absolute `path`."""
        statements = _get_usage_statements([song.audio_hash])
        for name in song.new_names:
            key, analyzer = analyzers[name]
            data = song.arrays[name].astype(analyzer.dtype).tobytes()
            row = (song.audio_hash, key.name, key.version, time.time(), _compute_checksum(song.audio_hash, data), data)
            statements.append(("INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?, ?, ?)", row))
        if path is not None:
            file_row = (os.fsencode(path), song.signature, song.audio_hash)
            statements.append(("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", file_row))
        self.database.execute_transaction(statements)

    def list_paths(self, key: StoreKey | None = None) -> list[str]:
        """Return the absolute paths of the analysed files; with a `key`, only of those that have its results."""
        if key is None:
            rows = self.database.read_rows("SELECT path FROM files ORDER BY path", types=(bytes,))
        else:
            query = "SELECT path FROM files WHERE audio IN (SELECT audio FROM parts WHERE part = ?) ORDER BY path"
            rows = self.database.read_rows(query, key.name, types=(bytes,))
        return [os.fsdecode(path) for (path,) in rows]

    def count_songs(self) -> int:
        """Return the number of recordings that have any stored result."""
        return self.database.read_rows("SELECT count(DISTINCT audio) FROM parts WHERE checksum IS NOT NULL")[0][0]

    def get_size(self) -> int:
        """Return the size of the store's file in bytes."""
        if self.path is None or not self.path.exists():
            return 0
        return self.path.stat().st_size

    def prune(self, *, max_bytes: float, max_days: float) -> None:
        """Delete the least recently used songs until the rest fit in `max_bytes` and were used within `max_days`."""
        if max_bytes == 0:
            self.database.clear()
            return
        query = "SELECT audio, max(stored), sum(length(numbers) + ?) FROM parts GROUP BY audio ORDER BY 2 DESC"
        cutoff_time = time.time() - max_days * 86400
        total_bytes = 0
        expired_hashes = []
        for audio_hash, last_use, size in self.database.read_rows(query, _ROW_OVERHEAD_BYTES, types=(str, float, int)):
            total_bytes += size
            if total_bytes > max_bytes or last_use < cutoff_time:
                expired_hashes.append(audio_hash)
        if expired_hashes:
            deletions: list[Statement] = [
                (f"DELETE FROM parts WHERE audio IN ({_format_placeholders(batch)})", tuple(batch))
                for batch in _iter_batches(expired_hashes)
            ]
            deletions.append(("DELETE FROM files WHERE audio NOT IN (SELECT audio FROM parts)", ()))
            self.database.delete_and_vacuum(deletions)

    def load_arrays(self, audio_hashes: Iterable[str], analyzers: _KeyedAnalyzers) -> dict[str, dict[str, np.ndarray]]:
        """Return for each of `audio_hashes` the results of `analyzers` that are stored, intact and current."""
        arrays: dict[str, dict[str, np.ndarray]] = {audio_hash: {} for audio_hash in audio_hashes}
        query = "SELECT audio, checksum, numbers FROM parts WHERE part = ? AND version = ? AND audio"
        for name, (key, analyzer) in analyzers.items():
            for audio_hash, checksum, data in self._select_rows(query, list(arrays), *key, types=(str, int, bytes)):
                if audio_hash not in arrays or checksum != _compute_checksum(audio_hash, data):
                    continue
                values = analyzer.parse_stored_values(data)
                if analyzer.is_complete(audio_hash, values):
                    arrays[audio_hash][name] = values
        return arrays

    def _load_unchanged_files(self, paths: list[str], analyzers: _KeyedAnalyzers) -> dict[str, SongFeatures]:
        """Return the stored results for each of the absolute `paths` whose file signature is unchanged."""
        query = "SELECT path, stamp, audio FROM files WHERE path"
        rows = self._select_rows(query, list(map(os.fsencode, paths)), types=(bytes, str, str))
        unchanged_files = []
        for path, signature, audio_hash in rows:
            with suppress(FileError):
                if get_file_signature(os.fsdecode(path)) == signature:
                    unchanged_files.append((os.fsdecode(path), signature, audio_hash))
        arrays = self.load_arrays((audio_hash for _, _, audio_hash in unchanged_files), analyzers)
        return {
            path: SongFeatures(signature, audio_hash, arrays[audio_hash])
            for path, signature, audio_hash in unchanged_files
        }

    def _run_jobs(
        self,
        jobs: list[tuple[str, SongFeatures | None]],
        analyzers: _KeyedAnalyzers,
        required_names: Collection[str],
        workers: Workers,
    ) -> Iterator[SongFeatures | FileError]:
        """Prepare the required analyzers that have work, and yield each job's features or `FileError`.

        Run in this process, unless `workers` is a cluster or one of those analyzers asks for workers.
        """
        existing_jobs = [(path, song) for path, song in jobs if os.path.isfile(path)]
        use_workers = bool(workers.address)
        for name, (_, analyzer) in analyzers.items():
            paths = [path for path, song in existing_jobs if song is None or name not in song.arrays]
            if paths and name in required_names:
                analyzer.prepare()
                use_workers = use_workers or analyzer.should_use_workers(paths)
        if not use_workers:
            workers = Workers(1)
        store_path = None if workers.address else self.path  # cluster workers may not have access to the file
        analyze = functools.partial(_analyze_file, analyzers, set(required_names), store_path)
        return workers.map(analyze, jobs, on_crash=create_crash_error, batch_size=_WORKER_BATCH_SIZE)

    def _mark_used(self, audio_hashes: Iterable[str]) -> None:
        """Record the current time as the last use of the songs with `audio_hashes`."""
        statements = _get_usage_statements(sorted(audio_hashes))
        if statements:
            self.database.execute_transaction(statements)

    def _select_rows(
        self, query: str, keys: Sequence[object], *parameters: object, types: Sequence[type]
    ) -> Iterator[tuple]:
        """Yield the rows of `query` with `IN (keys)` appended, in batches. `parameters` are bound before `keys`."""
        for batch in _iter_batches(keys):
            batch_query = f"{query} IN ({_format_placeholders(batch)})"
            yield from self.database.read_rows(batch_query, *parameters, *batch, types=types)


def open_song_store() -> FeatureStore:
    """Open the store of summaries under MIRTAG_HOME, and migrate it if an earlier release filled it."""
    store = FeatureStore(get_data_directory() / "songs.sqlite")
    if store.get_size():
        migrate_song_store(store.database)
    return store


def open_project_store(cache: Cache | None) -> FeatureStore:
    """Open the store in a project's `cache`, or a store in memory if `cache` is None."""
    if cache is None:
        return FeatureStore(None)
    return FeatureStore(cache.root / "features.sqlite")


def extract_file(extractor: Any, path: PathLike) -> np.ndarray:
    """Return the (frames, features) array of `extractor` for the audio file at `path`, without using any store."""
    return extractor.describe_file(path)


def assign_keys(analyzers: Mapping[str, Analyzer]) -> _KeyedAnalyzers:
    """Pair each of `analyzers` with the key under which its results are stored."""
    return {name: _KeyedAnalyzer(analyzer.get_store_key(name), analyzer) for name, analyzer in analyzers.items()}


def create_crash_error(job: tuple[PathLike, object]) -> FileError:
    """Return the error for a worker that crashed on `job`, whose first element is the file's path."""
    return FileError(job[0], CRASH_MESSAGE)


def _analyze_file(
    analyzers: _KeyedAnalyzers, required_names: set[str], store_path: Path | None, job: tuple[str, SongFeatures | None]
) -> SongFeatures | FileError:
    """Compute the missing results of one file. A moved or retagged file is found in the store by its audio hash.

    Return a `FileError` instead of raising it. A silent file gets empty results.
    """
    path, song = job
    try:
        if song is None or song.signature != get_file_signature(path):
            file = SongFile.from_path(path)
            arrays = FeatureStore(store_path).load_arrays([file.audio_hash], analyzers)[file.audio_hash]
            song = SongFeatures(file.signature, file.audio_hash, arrays)
        missing_names = [name for name in analyzers if name not in song.arrays]
        if song.arrays:  # the optional results were stored by the first decode
            missing_names = [name for name in missing_names if name in required_names]
        missing_analyzers = {name: analyzers[name].analyzer for name in missing_names}
        file = SongFile(path, song.signature, song.audio_hash)
        audio = SongAudio(path, [analyzer.sample_rate for analyzer in missing_analyzers.values()])
        try:
            new_arrays = {name: analyzer.analyze_file(file, audio) for name, analyzer in missing_analyzers.items()}
        except Silent:
            new_arrays = {name: analyzer.parse_stored_values(b"") for name, analyzer in missing_analyzers.items()}
        file.check_unchanged()
    except DataError as error:
        return FileError(path, error)
    except FileError as error:
        return error
    return replace(song, arrays=song.arrays | new_arrays, new_names=tuple(new_arrays), was_decoded=audio.was_decoded)


def _get_usage_statements(audio_hashes: Sequence[str]) -> list[Statement]:
    """Return the statements that record the current time as these songs' last use."""
    statements: list[Statement] = []
    for batch in _iter_batches(audio_hashes):
        statement = (
            "INSERT INTO parts (part, stored, numbers, audio) SELECT ?, ?, x'', column1 "
            f"FROM (VALUES {', '.join(['(?)'] * len(batch))}) WHERE true "
            "ON CONFLICT (part, audio) DO UPDATE SET stored = excluded.stored"
        )
        statements.append((statement, (_LAST_USE, time.time(), *batch)))
    return statements


def _iter_batches(keys: Sequence[object]) -> Iterator[Sequence[object]]:
    for start in range(0, len(keys), _SQL_BATCH_SIZE):
        yield keys[start : start + _SQL_BATCH_SIZE]


def _format_placeholders(batch: Sequence[object]) -> str:
    return ", ".join("?" * len(batch))


def _compute_checksum(audio_hash: str, data: bytes) -> int:
    return xxhash.xxh32_intdigest(audio_hash.encode() + data)
