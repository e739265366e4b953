"""Songs as sequences of feature frames with named columns.

An embedding's layer axis is flattened into columns with names such as `layer3_x0`.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import ArrayLike

from mirtag.errors import DataError, UsageError

FrameSource = np.ndarray | Callable[[], np.ndarray] | None
Patterns = str | Sequence[str]
"""Glob patterns for column names, such as `mfcc_*`. A pattern that starts with `!` excludes columns."""

_LAYER_PATTERN = re.compile(r"layer(\d+)_")


@dataclass(frozen=True)
class Frames:
    """A lazy sequence of songs as (T, D) float32 arrays. Each is loaded on access, and is not cached.

    Parameters
    ----------
    sources
        For each song, its array, a function that loads the array, or None if the song has no frames.
    names
        The names of the D columns; by default `x0`, `x1` and so on.
    keep
        The indices of the sources' columns to return; by default all.
    rate
        The number of frames per second, if known.

    Examples
    --------
    >>> songs = Frames([np.ones((3, 2)), np.ones((5, 2))], names=["left", "right"], rate=40)
    >>> batch, is_real = songs.padded([0, 1])
    >>> songs[0].shape, batch.shape, is_real.sum(axis=1)
    ((3, 2), (2, 5, 2), array([3, 5]))
    """

    sources: Sequence[FrameSource]
    names: Sequence[str] | None = None
    keep: Sequence[int] | None = None
    rate: float | None = None

    @classmethod
    def from_arrays(cls, songs: "Frames | Iterable[ArrayLike]") -> "Frames":
        """Validate in-memory arrays and wrap them.

        Parameters
        ----------
        songs
            A finite, non-empty (T, D) array for each song, all with the same D. A `Frames` is returned unchanged.
        """
        if isinstance(songs, Frames):
            return songs
        arrays = [np.asarray(song) for song in songs]
        for index, song in enumerate(arrays):
            if song.ndim != 2 or not song.size or song.shape[1] != arrays[0].shape[1]:
                raise DataError(f"song {index} must be (frames, features), as wide as song 0, got shape {song.shape}")
            if not np.isfinite(song).all():
                raise DataError(f"song {index} has frames that are not finite")
        return cls(arrays)

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, row: int) -> np.ndarray:
        source = self.sources[row]
        if callable(source):
            source = source()
        frames = np.asarray(source, dtype=np.float32)
        return frames if self.keep is None else frames[:, self.keep]

    def padded(
        self, rows: Iterable[int], max_frames: int | None = None, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Stack songs into one zero-padded batch.

        Parameters
        ----------
        rows
            The indices of the songs.
        max_frames
            The length to which longer songs are cropped. By default none is cropped.
        rng
            Draws the offset of each crop. By default the crop is centred.

        Returns
        -------
        batch
            (songs, T, D), with zeros after each song's last frame.
        is_real
            (songs, T) booleans, which are false for padding.
        """
        songs = []
        for row in rows:
            frames = self[int(row)]
            if max_frames and len(frames) > max_frames:
                excess = len(frames) - max_frames
                start = rng.integers(excess + 1) if rng else excess // 2
                frames = frames[start : start + max_frames].copy()  # a view would keep the full array in memory
            songs.append(frames)
        lengths = np.array(list(map(len, songs)))
        batch = np.zeros((len(songs), lengths.max(), songs[0].shape[1]), np.float32)
        for index, frames in enumerate(songs):
            batch[index, : len(frames)] = frames
        return batch, np.arange(lengths.max()) < lengths[:, None]

    def pooled(self) -> np.ndarray:
        """Return a (songs, 2 D) array of each column's mean over time, followed by the standard deviations."""
        return np.array([np.concatenate([frames.mean(axis=0), frames.std(axis=0)]) for frames in self])

    def get_column_names(self) -> list[str]:
        """Return `names`, or default names for the columns of the first song."""
        return list(self.names or make_column_names(self[0].shape[1]))

    def select(self, patterns: Patterns | None) -> "Frames":
        """Return the same songs with only the columns whose names match.

        Parameters
        ----------
        patterns
            Glob patterns, such as `mfcc_*`. A pattern that starts with `!` excludes columns. None selects all.
        """
        if patterns is None:
            return self
        names = self.get_column_names()
        columns = match_columns(names, patterns)
        selected_names = [names[column] for column in columns]
        if self.keep:
            columns = [self.keep[column] for column in columns]
        return replace(self, names=selected_names, keep=columns)


def match_columns(names: Sequence[str], patterns: Patterns) -> list[int]:
    """Return the indices of the `names` that the glob `patterns` select.

    Raise `ColumnNotFoundError` if none is selected, or if an inclusive pattern matches nothing and so may be a typo.
    """
    if isinstance(patterns, str):
        patterns = [patterns]
    includes = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    excludes = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    columns = [
        column
        for column, name in enumerate(names)
        if any(fnmatchcase(name, pattern) for pattern in includes)
        and not any(fnmatchcase(name, pattern) for pattern in excludes)
    ]
    unmatched = [pattern for pattern in includes if not any(fnmatchcase(name, pattern) for name in names)]
    if unmatched or not columns:
        raise ColumnNotFoundError(unmatched or list(patterns), names)
    return columns


class ColumnNotFoundError(UsageError):
    """None of the column `names` matches the `patterns`."""

    def __init__(self, patterns: list[str], names: Sequence[str]) -> None:
        self.patterns = patterns
        self.names = list(names[:8])
        super().__init__(self.patterns, self.names)

    def __str__(self) -> str:
        return f"no column matches {', '.join(self.patterns)}; the columns are {', '.join(self.names)}, ..."


@dataclass(frozen=True)
class ArrayLayout:
    """How to read precomputed arrays. The fields are the settings of `Dataset` with the same names."""

    layer: int | None = None
    layer_axis: int | None = None
    array: str | None = None
    frame_rate: float | None = None

    def convert_to_frames(self, song: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return the array `song` as (T, columns) frames, with the column names.

        `song` has shape (D,), (T, D) or (layers, T, D), unless `layer_axis` specifies where its layers are.
        """
        axis = self.layer_axis
        if axis is None and song.ndim == 3:
            axis = 0
        if not 1 <= song.ndim <= 3 or not song.size:
            raise DataError(f"expected a non-empty array of frames × features, got shape {song.shape}")
        if axis is None and self.layer is not None:
            raise DataError(f"shape {song.shape} has no layer axis; if its rows are layers, set dataset.layer_axis=0")
        if axis is None:
            return np.atleast_2d(song), make_column_names(song.shape[-1])
        if not 0 <= axis < song.ndim - 1:
            raise DataError(f"dataset.layer_axis must be an axis before the last of shape {song.shape}, got {axis}")
        return self.flatten_layers(np.moveaxis(song, axis, -2).reshape(-1, song.shape[axis], song.shape[-1]))

    def flatten_layers(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Reduce `rows` from (rows, layers, D) to (rows, columns), with names, by selecting `layer` or joining all."""
        _, n_layers, width = rows.shape
        if self.layer is None:
            return rows.reshape(len(rows), -1), make_column_names(width, n_layers)
        if not -n_layers <= self.layer < n_layers:
            raise DataError(f"dataset.layer must be one of the layers 0 to {n_layers - 1}, got {self.layer}")
        return rows[:, self.layer], make_column_names(width)


def make_column_names(width: int, n_layers: int = 1) -> list[str]:
    """Return the default names `x0`, `x1`, ... of `width` columns, with layer prefixes unless `n_layers` is 1."""
    names = [f"x{column}" for column in range(width)]
    if n_layers == 1:
        return names
    return add_layer_prefixes(names, n_layers)


def add_layer_prefixes(names: Sequence[str], n_layers: int) -> list[str]:
    """Repeat `names` for each of `n_layers` layers, with the prefixes `layer0_`, `layer1_` and so on."""
    return [f"layer{layer}_{name}" for layer in range(n_layers) for name in names]


def count_layers(names: Sequence[str]) -> int:
    """Count the layers in the column `names`. Return 1 unless they are contiguous layers of equal width.

    Examples
    --------
    >>> count_layers(make_column_names(768, 13)), count_layers(["rms", "zcr"])
    (13, 1)
    """
    column_layers = [match[1] for match in map(_LAYER_PATTERN.search, names) if match]
    layers = list(dict.fromkeys(column_layers))
    if not layers or len(column_layers) != len(names):
        return 1
    expected_layers = [layer for layer in layers for _ in range(len(names) // len(layers))]
    return len(layers) if column_layers == expected_layers else 1
