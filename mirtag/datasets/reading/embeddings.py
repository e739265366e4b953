"""Join precomputed embeddings to a dataset's songs, by id or by row order. They replace the songs' audio."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mirtag.core.progress import track_progress
from mirtag.corpus import Song
from mirtag.data.frames import ArrayLayout, count_layers
from mirtag.datasets.reading.feature_table import KEY_COLUMNS, find_leaking_columns, is_feature_name
from mirtag.datasets.reading.song_matching import MIN_MATCH_RATIO, match_songs
from mirtag.errors import DataError, FileError, format_truncated_list
from mirtag.io import array_files
from mirtag.io.array_files import ARRAY_SUFFIXES, ArrayFile
from mirtag.io.discovery import find_songs
from mirtag.io.sheets import normalize_column_name, normalize_integer

log = logging.getLogger(__name__)

_ID_KEYS = [f"{name}{plural}" for name in (*KEY_COLUMNS, "name") for plural in ("", "s")]
_ID_SUFFIX = re.compile(r"(id|key)s?$")


class JoinResult(NamedTuple):
    """The column names of the joined vectors (empty if the songs have frames), and the excluded columns."""

    vector_names: Sequence[str] = ()
    left_out: Sequence[tuple[str, str]] = ()


class _IdArray(NamedTuple):
    """An array with one id per row."""

    name: str
    ids: list[str]
    matches: dict[str, str]
    """Maps a song id to its entry in `ids`."""


class _IdConfidence(IntEnum):
    """The reasons to treat an array as ids, weakest first. Integers rank below text, since they match by chance."""

    DISTINCT_INTEGERS = 1
    INDEX = 2
    ID_SUFFIX = 3
    TEXT_OR_ID_NAME = 4


def is_embedding_path(path: Path) -> bool:
    """Return whether `path` is a directory or an array file, rather than a feature table in text or xlsx."""
    return path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES


def join_embeddings(songs: list[Song], path: Path, layout: ArrayLayout, row_ids: Sequence[str]) -> JoinResult:
    """Set the `vector` of each song, or its `path` for frames, from precomputed embeddings.

    Parameters
    ----------
    songs
        The songs, which are modified in place.
    path
        A directory with one file per song, a file with one array per song, or a file with one row per song.
    layout
        Selects the array and the layer.
    row_ids
        The song ids in the order of the label table. Rows without ids are assumed to have this order.
    """
    path = path.absolute()
    if path.is_dir():
        files = {relative_path.as_posix(): file for file, relative_path in find_songs([path], ARRAY_SUFFIXES)}
        if songs and not files:
            raise FileError(path, "has an embedding for none of the songs: it holds no arrays")
        matches = match_songs(songs, list(files))
        if songs and not matches:
            examples = f"its names are like {next(iter(files))!r}, and theirs like {songs[0].id!r}"
            raise FileError(path, f"has an embedding for none of the songs: {examples}")
        return _join_song_arrays(songs, {song_id: files[name] for song_id, name in matches.items()}, layout)
    with array_files.open_array_file(path) as arrays:
        names = arrays.list_names()
        is_parquet = path.suffix.lower() == ".parquet"
        matches = {}
        if not is_parquet and not layout.array and not any(map(_is_id_name, names)):
            matches = match_songs(songs, names)
        is_accidental = len(matches) == 1 < min(len(songs), len(names))  # a table's `X` matches a song `x.mp3`
        if not matches or is_accidental:
            return _join_table(songs, arrays, layout, row_ids, is_parquet=is_parquet)
    files = {song_id: array_files.make_member_path(path, name) for song_id, name in matches.items()}
    return _join_song_arrays(songs, files, layout)


def _join_song_arrays(songs: list[Song], files: dict[str, Path], layout: ArrayLayout) -> JoinResult:
    """Join `files` by song id. Arrays with a time axis stay on disk as frames; the others are read as vectors.

    Skip, with a warning, a vector that is unreadable or not of the most common length.
    """
    for song in songs:
        song.path = song.vector = None
    if _has_time_axis(files.values(), layout):
        for song in songs:
            song.path = files.get(song.id)
        return JoinResult()
    vectors = []
    for song in track_progress([song for song in songs if song.id in files], "Reading embeddings"):
        try:
            frames, names = array_files.read_named_frames(files[song.id], layout)
            if len(frames) > 1:
                raise FileError(files[song.id], f"has {len(frames)} frames, where other songs have one vector")
            vectors.append((song, frames[0], names))
        except FileError as error:
            log.warning("skipped %s", error)
    length_counts = Counter(len(vector) for _, vector, _ in vectors)
    expected_length = max(length_counts, key=length_counts.__getitem__, default=0)
    vector_names: Sequence[str] = ()
    for song, vector, names in vectors:
        if len(vector) == expected_length:
            song.vector = vector
            vector_names = names
        else:
            log.warning(
                "skipped %s: %d values, where other songs have %d", files[song.id], len(vector), expected_length
            )
    return JoinResult(vector_names)


def _has_time_axis(files: Iterable[Path], layout: ArrayLayout) -> bool:
    """Return whether the first readable file has a time axis; True if none is, so that reading frames reports it."""
    vector_ndim = 1 if layout.layer_axis is None else 2
    for file in files:
        try:
            return array_files.read_song_array(file, layout)[0].ndim > vector_ndim
        except FileError:
            continue
    return True


def _join_table(
    songs: list[Song], arrays: ArrayFile, layout: ArrayLayout, row_ids: Sequence[str], *, is_parquet: bool
) -> JoinResult:
    """Set the vectors of `songs` from one matrix, or from the numeric columns of a Parquet table; clear their paths.

    Infinite values become NaN. A song whose row is missing or all NaN gets no vector.
    """
    names = arrays.list_names()
    matrix_names = [layout.array] if layout.array else [name for name in names if _is_matrix(arrays, name)]
    if matrix_names or not is_parquet:
        values, vector_names = _read_matrix(arrays, matrix_names, layout)
        result = JoinResult(vector_names)
        id_name, song_rows = _find_rows(songs, arrays, len(values), row_ids)
    elif layout.layer is not None:
        raise DataError(f"has no layer axis, so dataset.layer must be null, got {layout.layer}")
    else:
        id_name, song_rows = _find_rows(songs, arrays, arrays.get_shape(names[0])[0], row_ids)
        column_names = [name for name in names if name != id_name and name not in arrays.index_names]
        values, result = _read_feature_columns(arrays, column_names, song_rows)
    values = np.array(values, np.float32)
    values[np.isinf(values)] = np.nan
    for song in songs:
        song.path = song.vector = None
    for song, row in song_rows:
        if not np.isnan(values[row]).all():
            song.vector = values[row]
    layer_count = count_layers(result.vector_names)
    shape = f"{len(result.vector_names) // layer_count} columns"
    if layer_count > 1:
        shape = f"{layer_count} layers of {shape}"
    log.info("Embeddings: %s, joined %s", shape, f"by {id_name}" if id_name else "in the labels' order")
    return result


def _is_matrix(arrays: ArrayFile, name: str) -> bool:
    """Return whether the array `name` has two or more axes, holds no text or objects, and has no id name."""
    return len(arrays.get_shape(name)) > 1 and arrays.get_dtype(name).kind not in "USO" and not _is_id_name(name)


def _read_matrix(arrays: ArrayFile, names: list[str], layout: ArrayLayout) -> tuple[np.ndarray, list[str]]:
    """Read the only array in `names`, (songs, D) or (songs, layers, D), as (songs, columns) with its column names."""
    if len(names) > 1:
        raise DataError(f"holds {format_truncated_list(names, 8)}; choose one with dataset.array")
    if not names:
        contents = format_truncated_list(arrays.list_names(), 8) or "one axis"
        raise DataError(f"holds {contents}; expected songs × columns")
    values = array_files.check_numeric(arrays.read_array(names[0]))
    if values.ndim == 3 and layout.layer_axis in (None, 0):
        return layout.flatten_layers(values)
    if values.ndim != 2:
        raise DataError(f"expected songs × columns or songs × layers × columns, and found shape {values.shape}")
    return layout.convert_to_frames(values)


def _read_feature_columns(
    arrays: ArrayFile, names: list[str], song_rows: list[tuple[Song, int]]
) -> tuple[np.ndarray, JoinResult]:
    """Stack the numeric Parquet columns in `names`, except those that leak the labels.

    Also return the names of the used and the excluded columns. Raise `DataError` if no column remains.
    """
    columns = {name: arrays.read_array(name) for name in names if is_feature_name(name)}
    numeric_columns = {name: column for name, column in columns.items() if column.dtype.kind in "fiub"}
    reasons = {name: "not numbers, or uneven lists" for name in columns if name not in numeric_columns}
    reasons |= dict.fromkeys(find_leaking_columns(numeric_columns, song_rows), "holds the labels")
    features = {name: column for name, column in numeric_columns.items() if name not in reasons}
    if not features:
        raise DataError("no column of numbers, or of equally long lists of them; save frames as one file per song")
    left_out = [(f"column {name}", reason) for name, reason in reasons.items()]
    return np.column_stack(list(features.values())), JoinResult(list(features), left_out)


def _find_rows(
    songs: list[Song], arrays: ArrayFile, row_count: int, row_ids: Sequence[str]
) -> tuple[str | None, list[tuple[Song, int]]]:
    """Return the name of the id array, or None if rows follow `row_ids`, and each matched song with its row.

    Raise `DataError` if the number of ids is not `row_count`.
    """
    id_array = _find_id_array(songs, arrays, row_count)
    if id_array is None:
        if not row_ids:
            raise DataError("has no `id` array, and no array named after a song; add the songs' ids or paths")
        if row_count != len(row_ids):
            raise DataError(f"has {row_count} rows for {len(row_ids)} songs, and no ids to join them by")
        rows = {song_id: row for row, song_id in enumerate(row_ids)}
        return None, [(song, rows[song.id]) for song in songs if song.id in rows]
    name, ids, matches = id_array
    if row_count != len(ids):
        raise DataError(f"has {row_count} rows for {len(ids)} ids in {name!r}")
    rows = {row_id: row for row, row_id in enumerate(ids)}
    return name, [(song, rows[matches[song.id]]) for song in songs if song.id in matches]


def _find_id_array(songs: Sequence[Song], arrays: ArrayFile, row_count: int) -> _IdArray | None:
    """Return the array that best matches `songs`, or None if the table has no ids.

    Raises
    ------
    DataError
        If an id is repeated, or if there are ids and they match no song: the row order is then unreliable too.
    """
    max_match_count = max(1, min(len(songs), row_count))
    ranked: list[tuple[tuple[bool, int, float], _IdArray]] = []
    unmatched: list[_IdArray] = []
    pickled_names = []
    for name in sorted(arrays.list_names(), key=_get_name_priority):
        if not _is_id_name(name) and arrays.get_shape(name) not in ((row_count,), (row_count, 1)):
            continue
        if arrays.is_pickled(name):
            pickled_names.append(name)
            continue
        confidence = _get_id_confidence(arrays, name)
        if confidence is None:
            continue
        ids = [_format_id(value) for value in arrays.read_array(name).ravel().tolist()]
        matches = match_songs(songs, ids)
        match_ratio = len(matches) / max_match_count
        has_mostly_distinct_values = 2 * len(set(ids)) > len(ids)  # unlike a column of labels
        if matches and match_ratio >= _get_min_match_ratio(name, confidence, ids):
            ranked.append(((match_ratio > 0.5, confidence, match_ratio), _IdArray(name, ids, matches)))
            if match_ratio == 1 and confidence == _IdConfidence.TEXT_OR_ID_NAME:
                break
        elif _is_id_name(name) or (confidence > _IdConfidence.DISTINCT_INTEGERS and has_mostly_distinct_values):
            unmatched.append(_IdArray(name, ids, {}))
    if ranked:
        best = max(ranked, key=lambda pair: pair[0])[1]
    elif pickled_names:
        raise array_files.make_pickled_array_error(pickled_names[0])
    elif unmatched:
        best = unmatched[0]
    else:
        return None
    _check_ids(best, songs)
    return best


def _check_ids(id_array: _IdArray, songs: Sequence[Song]) -> None:
    """Raise `DataError` if `id_array` repeats an id or matches none of `songs`."""
    name, ids, matches = id_array
    for row_id, count in Counter(ids).items():
        if count > 1:
            raise DataError(f"the id {row_id!r} has two rows in {name!r}")
    if songs and ids and not matches:
        raise DataError(
            f"has an embedding for none of the songs: its ids in {name!r} are like {ids[0]!r}, and theirs like "
            f"{songs[0].id!r}. Save the songs' ids or paths in an array `id`, or remove {name!r} to join by row order"
        )


def _is_id_name(name: str) -> bool:
    """Return whether `name` is a conventional name for an array of ids."""
    return normalize_column_name(name.rpartition("/")[2]) in _ID_KEYS


def _get_min_match_ratio(name: str, confidence: _IdConfidence, ids: list[str]) -> float:
    """Return the minimum fraction of songs that `ids` must match for the array `name` to count as ids.

    It is 0 for an id name, 1 for integers that may match by chance, and otherwise `MIN_MATCH_RATIO`.
    """
    if _is_id_name(name):
        return 0
    may_be_row_numbers = confidence == _IdConfidence.INDEX and set(ids) == set(map(str, range(len(ids))))
    if may_be_row_numbers or confidence == _IdConfidence.DISTINCT_INTEGERS:  # 0 to n - 1 matches nearly all of 1 to n
        return 1
    return MIN_MATCH_RATIO


def _get_name_priority(name: str) -> int:
    """Return the sort key of `name`: its index in `_ID_KEYS`, with all other names last."""
    if normalize_column_name(name) in _ID_KEYS:
        return _ID_KEYS.index(normalize_column_name(name))
    return len(_ID_KEYS)


def _get_id_confidence(arrays: ArrayFile, name: str) -> _IdConfidence | None:
    """Return the strongest reason to treat the array `name` as ids, or None if it cannot hold ids."""
    values = arrays.read_array(name).ravel()
    if _is_id_name(name) or values.dtype.kind in "USO":
        return _IdConfidence.TEXT_OR_ID_NAME
    if values.dtype.kind not in "iu" or len(set(values.tolist())) < len(values):
        return None
    if _ID_SUFFIX.search(normalize_column_name(name)):
        return _IdConfidence.ID_SUFFIX
    if name in arrays.index_names:
        return _IdConfidence.INDEX
    return _IdConfidence.DISTINCT_INTEGERS


def _format_id(value: object) -> str:
    """Convert `value` to text, decoding bytes and normalizing integers."""
    if isinstance(value, bytes):
        value = os.fsdecode(value)
    return normalize_integer(str(value))
