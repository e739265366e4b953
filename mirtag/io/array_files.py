"""Read precomputed features from NumPy, HDF5 and Parquet files, CAL500's deltas and the Million Song Dataset.

A member path, `file.h5::name`, addresses one array in a file.
"""

import functools
import io
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mirtag.core.files import PathLike, check_regular_file, get_file_signature
from mirtag.core.text import read_text
from mirtag.data.frames import ArrayLayout
from mirtag.errors import DataError, FileError, format_truncated_list

ARRAY_SUFFIXES = frozenset({".npy", ".npz", ".h5", ".hdf5", ".parquet"})
MAX_VALUES = 1 << 30
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_MEMBER_PATH = re.compile(r"(.*\.(?:npz|h5|hdf5))::(.+)", re.IGNORECASE | re.DOTALL)

FRAME_SUFFIXES = ARRAY_SUFFIXES | {".delta"}
SEGMENT_LOUDNESS = "loudness_max"
SEGMENT_NAMES = [*(f"timbre{number}" for number in range(1, 13)), SEGMENT_LOUDNESS]
MAX_FRAME_VALUES = 1 << 28
_SEGMENT_ARRAYS = ("analysis/segments_timbre", "analysis/segments_loudness_max")
_TIME_ARRAYS = {"time", "times", "timestamp", "timestamps", "frame", "index"}


def make_member_path(file: Path, name: str) -> Path:
    """Return the path that addresses the array `name` in `file`."""
    return Path(f"{file}::{name}")


def split_member_path(path: PathLike) -> tuple[Path, str | None]:
    """Split `path` into the file and the array name, which is None for an ordinary path."""
    match = _MEMBER_PATH.fullmatch(os.fspath(path))
    if match is None:
        return Path(path), None
    return Path(match[1]), match[2].replace(os.sep, "/")


class ArrayFile:
    """The named arrays of an open file, read on demand. The arrays of a Parquet file are its columns."""

    def __init__(self, store: Any, index_names: Collection[str] = ()) -> None:
        self.store = store
        self.index_names = index_names  # the columns that hold a DataFrame's index

    def list_names(self) -> list[str]:
        """Return the names of all arrays."""
        return list(self.store)

    def get_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of the array `name` without reading its values."""
        return self.store[name].shape

    def get_dtype(self, name: str) -> np.dtype:
        """Return the dtype of the array `name` without reading its values."""
        return self.store[name].dtype

    def is_pickled(self, name: str) -> bool:
        """Return whether reading the array `name` would unpickle Python objects."""
        return False

    def read_array(self, name: str) -> np.ndarray:
        """Read the array `name`; raise `DataError` if it is missing, pickled or larger than `MAX_VALUES`."""
        if name not in self.store:
            raise DataError(f"no array is named {name!r}; there are {format_truncated_list(self.list_names(), 8)}")
        if self.is_pickled(name):
            raise make_pickled_array_error(name)
        _check_size(np.prod(self.get_shape(name), dtype=float), MAX_VALUES)
        return self._read_values(name)

    def _read_values(self, name: str) -> np.ndarray:
        return self.store[name][...]


@contextmanager
def open_array_file(file: Path) -> Iterator[ArrayFile]:
    """Open `file` by its suffix. Exceptions in the `with` block become a `FileError` that names the file."""
    check_regular_file(file)
    try:
        match file.suffix.lower():
            case ".npy":
                yield ArrayFile({"": np.lib.format.open_memmap(file, mode="r")})
            case ".npz":
                yield _NpzFile(_open_npz(file, get_file_signature(file), os.getpid()))
            case ".parquet":
                yield _read_parquet(file)
            case _:
                import h5py

                with h5py.File(file, "r") as store:
                    yield _Hdf5File(store)
    except (FileError, MemoryError):
        raise
    except DataError as error:
        raise FileError(file, error) from error
    except Exception as error:  # NumPy, zipfile, h5py and Arrow raise different exception types
        raise FileError(file, f"not a readable file of arrays ({error})") from error


def make_pickled_array_error(name: str) -> DataError:
    """Return the error for the array `name`, which holds Python objects."""
    return DataError(f"the array {name!r} is pickled and is not read; save ids as text, with astype(str)")


def check_numeric(array: np.ndarray) -> np.ndarray:
    """Return `array`; raise `DataError` unless its dtype is float, integer or boolean."""
    if array.dtype.kind not in "fiub":
        raise DataError(f"expected a numeric array, got dtype {array.dtype} with shape {array.shape}")
    return array


def is_precomputed(path: PathLike) -> bool:
    """Return whether `path` names precomputed features rather than audio, by its suffix."""
    return split_member_path(path)[0].suffix.lower() in FRAME_SUFFIXES


def read_frames(path: PathLike, layout: ArrayLayout | None = None) -> np.ndarray:
    """Read one song from `path` as finite float32 (frames, columns); `layout` selects the array and layer."""
    return read_named_frames(path, layout or ArrayLayout())[0]


def read_named_frames(path: PathLike, layout: ArrayLayout) -> tuple[np.ndarray, list[str]]:
    """Read the frames of `path` with `layout` as `read_frames` does, and return them with their column names."""
    try:
        array, stored_names = read_song_array(path, layout)
        _check_size(array.size, MAX_FRAME_VALUES)
        frames, default_names = layout.convert_to_frames(check_numeric(array))
    except DataError as error:
        raise FileError(path, error) from error
    frames = np.array(frames, dtype=np.float32)
    if not np.isfinite(frames).all():
        raise FileError(path, "some frames are NaN or infinite")
    if stored_names and len(stored_names) == len(default_names):
        return frames, stored_names
    return frames, default_names


def read_song_array(path: PathLike, layout: ArrayLayout) -> tuple[np.ndarray, list[str] | None]:
    """Read one song's array from `path` in its stored shape, with its column names if the file has any.

    `layout.array` selects the array, unless `path` is a member path.
    """
    file, member = split_member_path(path)
    if file.suffix.lower() == ".delta":
        try:
            return np.loadtxt(io.StringIO(read_text(file)), ndmin=2), None
        except ValueError as error:
            raise FileError(file, f"not a readable file of frames ({error})") from error
    with open_array_file(file) as arrays:
        array_name = member or layout.array
        if array_name:
            return arrays.read_array(array_name), None
        if _SEGMENT_ARRAYS[0] in arrays.store:
            return np.column_stack([arrays.read_array(name) for name in _SEGMENT_ARRAYS]), SEGMENT_NAMES
        return _read_default_array(arrays, is_table=file.suffix.lower() == ".parquet")


class _NpzFile(ArrayFile):
    def get_shape(self, name: str) -> tuple[int, ...]:
        """Read the shape of the array `name` from its header."""
        return self._read_header(name)[0]

    def get_dtype(self, name: str) -> np.dtype:
        """Read the dtype of the array `name` from its header."""
        return self._read_header(name)[2]

    def is_pickled(self, name: str) -> bool:
        """Return whether the array `name` has an object dtype."""
        return self.get_dtype(name).hasobject

    def _read_header(self, name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
        """Return the shape, Fortran-order flag and dtype of the array `name`, without reading its values."""
        with self.store.zip.open(f"{name}.npy") as member:
            if np.lib.format.read_magic(member) == (1, 0):
                return np.lib.format.read_array_header_1_0(member)
            return np.lib.format.read_array_header_2_0(member)


class _Hdf5File(ArrayFile):
    def list_names(self) -> list[str]:
        """Return the paths of the HDF5 datasets in all groups."""
        import h5py

        names: list[str] = []
        self.store.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        return names

    def _read_values(self, name: str) -> np.ndarray:
        """Read the dataset `name`, decoding byte strings and objects as UTF-8 text."""
        array = self.store[name]
        if array.dtype.kind in "OS":
            return np.array(array.asstr("utf-8", "surrogateescape")[...].tolist())
        return array[...]


def _check_size(value_count: float, limit: int) -> None:
    """Raise `DataError` if `value_count` exceeds `limit`."""
    if value_count > limit:
        raise DataError(f"{value_count:,.0f} values, which is more than the limit of {limit:,}")


@functools.lru_cache(maxsize=2)
def _open_npz(file: Path, signature: str, process_id: int) -> Mapping[str, np.ndarray]:
    """Open `file` once per `signature` and `process_id`: listing thousands of members costs more than reading one."""
    return np.load(file, allow_pickle=False)


def _read_parquet(file: Path) -> ArrayFile:
    """Read all columns of `file`, marking pandas' index columns. Raise `DataError` above `MAX_VALUES` values."""
    from pyarrow import parquet

    with parquet.ParquetFile(file) as source:
        groups = map(source.metadata.row_group, range(source.metadata.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        _check_size(sum(chunk.num_values for chunk in chunks), MAX_VALUES)
        table = source.read()
    columns = {name: _convert_column(name, table[name].combine_chunks()) for name in table.column_names}
    index_names = {name for name in columns if _UNNAMED_INDEX.fullmatch(name)}
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, str):
            index_names.add(index)
        elif index["name"] is not None:  # a RangeIndex is stored as metadata only
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == table.num_rows and str(index["name"]) not in columns:
                columns[str(index["name"])] = np.array(values)
                index_names.add(str(index["name"]))
    return ArrayFile(columns, index_names)


def _convert_column(name: str, column: Any) -> np.ndarray:
    """Convert an Arrow column to NumPy, with one more axis for each level of nested lists.

    If the lists are null or differ in length, return an object array that repeats an error message instead.
    """
    import pyarrow
    from pyarrow import compute

    shape = [len(column)]
    while isinstance(column.type, pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType):
        lengths = compute.list_value_length(column).unique().to_pylist()
        if len(lengths) != 1 or lengths[0] is None:
            return np.full(shape[0], f"lists of different lengths in {name}", object)
        shape.append(lengths[0])
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def _read_default_array(arrays: ArrayFile, *, is_table: bool) -> tuple[np.ndarray, list[str] | None]:
    """Return the only feature array, ignoring frame times and scalars; raise `DataError` if there are several or none.

    If `is_table` and all are 1-D, stack the numeric ones and return their names second; otherwise the names are None.
    """
    data_names = [name for name in arrays.list_names() if name not in arrays.index_names]
    names = [name for name in data_names if name.lower() not in _TIME_ARRAYS and np.prod(arrays.get_shape(name)) != 1]
    names = names or data_names
    if is_table and all(len(arrays.get_shape(name)) == 1 for name in names):
        names = [name for name in names if arrays.read_array(name).dtype.kind in "fiub"]
        return np.column_stack([arrays.read_array(name) for name in names]), names
    if is_table:
        names = [name for name in names if len(arrays.get_shape(name)) > 1]
    if len(names) != 1:
        raise DataError(f"holds {format_truncated_list(names, 8) or 'no array'}; choose one with dataset.array")
    array = arrays.read_array(names[0])
    if is_table and len(array) == 1:
        return array[0], None
    return array, None
