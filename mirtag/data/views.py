"""Row-aligned representations of songs: named columns, song vectors, and collections of several views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mirtag.data.frames import ArrayLayout, Frames, make_column_names
from mirtag.data.lyrics import count_stems
from mirtag.errors import DataError

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

INPUT_NAMES = {
    "frames": "audio or frames",
    "summary": "a summary of the audio",
    "vectors": "a feature table",
    "words": "lyrics",
}
"""The description of each input type in messages."""

Words = dict[str, int]
"""The count of each stem in one song's lyrics."""
Matrix: TypeAlias = "np.ndarray | csr_matrix"
"""A dense or sparse (songs, columns) matrix."""
Vectors: TypeAlias = "Matrix | Views | Frames"
"""The output of a reference: one matrix, several by name, or the frames themselves."""


class ViewSpec(NamedTuple):
    """The inputs and the output type of one matrix of song vectors."""

    inputs: tuple[str, ...]
    """The input types that it is computed from, as keys of `INPUT_NAMES`."""
    output_type: str
    """As `Reference.gives`."""
    tag_columns: Mapping[str, int] = MappingProxyType({})
    """If its columns are scores for tags, the column for each `make_tag_key`."""


@dataclass(frozen=True)
class Columns:
    """A feature table: (songs, columns) `values`, with NaN where one is missing, and the column `names`."""

    values: np.ndarray
    names: Sequence[str]

    @classmethod
    def from_table(cls, table: Any) -> "Columns":
        """Convert `table`, which is a DataFrame or an array of (songs, columns) or (songs, layers, columns).

        A DataFrame's non-numeric columns are dropped. A `Columns` is returned unchanged.
        """
        if isinstance(table, Columns):
            return table
        if hasattr(table, "iloc") and table.ndim == 2:
            table = table.loc[:, [column.dtype.kind in "fiub" or _is_numeric(column) for _, column in table.items()]]
        values = np.asarray(table, dtype=np.float64)
        if values.ndim == 3:
            return cls(*ArrayLayout().flatten_layers(values))
        if values.ndim != 2:
            raise DataError(f"a feature table must have one row of numbers for each song, got shape {values.shape}")
        if hasattr(table, "columns"):
            return cls(values, [str(name) for name in table.columns])
        return cls(values, make_column_names(values.shape[1]))

    def __len__(self) -> int:
        return len(self.values)

    def select_values(self, names: Sequence[str]) -> np.ndarray:
        """Return the values of the columns `names`, in that order. Contiguous columns are not copied."""
        indices = {name: column for column, name in enumerate(self.names)}
        missing = [name for name in names if name not in indices]
        if missing:
            examples = ", ".join(missing[:5])
            raise DataError(f"the feature table lacks {len(missing)} needed columns of numbers: {examples}")
        columns = [indices[name] for name in names]
        if columns and columns == list(range(columns[0], columns[0] + len(columns))):
            return self.values[:, columns[0] : columns[-1] + 1]
        return self.values[:, columns]


class Views(dict[str, Any]):
    """Several row-aligned representations of the same songs, by name.

    The inputs of a reference are `frames` (`Frames`), `summary` and `vectors` (`Columns`), and `words` (a dict for each
    song). The output of a combined reference has one matrix for each part.
    """

    @classmethod
    def from_vectors(cls, vectors: Vectors) -> "Views":
        """Wrap `vectors`, the output of a reference. A single matrix or `Frames` becomes the view `all`."""
        if isinstance(vectors, Views):
            return vectors
        if is_sparse(vectors) or isinstance(vectors, Frames):
            return cls(all=vectors)
        return cls(all=np.asarray(vectors))

    @classmethod
    def from_inputs(cls, songs: Any) -> "Views":
        """Wrap `songs`, the input of a reference. A table becomes `vectors`, and a sequence of 2-D arrays `frames`."""
        if isinstance(songs, Views):
            return songs
        if isinstance(songs, Frames):
            return cls(frames=songs)
        if isinstance(songs, Columns) or hasattr(songs, "iloc") or (len(songs) and np.ndim(songs[0]) == 1):
            return cls(vectors=Columns.from_table(songs))
        return cls(frames=Frames.from_arrays(songs))

    @classmethod
    def from_arguments(
        cls,
        frames: Sequence[ArrayLike] | None,
        vectors: ArrayLike | None,
        words: Sequence[str | Words | None] | None,
    ) -> "Views":
        """Validate a caller's (T, D) arrays `frames`, table `vectors`, and lyrics `words` as text or stem counts."""
        songs = cls()
        if frames is not None:
            songs["frames"] = Frames.from_arrays(frames)
        if vectors is not None:
            songs["vectors"] = Columns.from_table(vectors)
        if words is not None:
            songs["words"] = [count_stems(text) if isinstance(text, str) else text for text in words]
        song_counts = [len(view) for view in songs.values()]
        if len(set(song_counts)) > 1:
            raise DataError(f"{' and '.join(songs)} must have the same number of songs, got {song_counts}")
        return songs

    @property
    def n_songs(self) -> int:
        """Return the number of songs, which is the same in every view."""
        view = next(iter(self.values()))
        return view.shape[0] if hasattr(view, "shape") else len(view)

    def get_presence_mask(self, *names: str) -> np.ndarray:
        """Return (songs,) booleans, true for each song that has data in at least one of the views `names`."""
        is_present = np.zeros(self.n_songs, dtype=bool)
        for view in self.select_views(names).values():
            is_present |= _get_nonempty_mask(view)
        return is_present

    def select_views(self, names: Sequence[str]) -> Self:
        """Return only the views `names`, skipping any that are absent."""
        return type(self)({name: self[name] for name in names if name in self})


def select_rows(songs: Any, rows: np.ndarray) -> Any:
    """Return the `rows` of `songs`, which is a `Views`, `Frames`, `Columns`, list or matrix, as the same type."""
    if isinstance(songs, Views):
        return Views({name: select_rows(view, rows) for name, view in songs.items()})
    if isinstance(songs, Frames):
        return replace(songs, sources=[songs.sources[row] for row in rows])
    if isinstance(songs, Columns):
        return replace(songs, values=songs.values[rows])
    if isinstance(songs, list):
        return [songs[row] for row in rows]
    return songs[rows]


def convert_to_matrix(vectors: Vectors) -> Matrix:
    """Convert `vectors` to one matrix. Frames are pooled; views are concatenated, and are sparse if any of them is."""
    if isinstance(vectors, Frames):
        return vectors.pooled()
    if not isinstance(vectors, Views):
        return vectors if is_sparse(vectors) else np.asarray(vectors)
    matrices = list(vectors.values())
    if any(map(is_sparse, matrices)):
        from scipy.sparse import csr_matrix, hstack

        return hstack([csr_matrix(matrix) for matrix in matrices], format="csr")
    return np.hstack(matrices)


def convert_to_matrices(vectors: Vectors) -> Views:
    """Apply `convert_to_matrix` to each view of `vectors` separately."""
    return Views({name: convert_to_matrix(view) for name, view in Views.from_vectors(vectors).items()})


def is_sparse(matrix: object) -> bool:
    """Return whether `matrix` is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(matrix, "toarray")


def convert_to_dense(matrix: Matrix) -> np.ndarray:
    """Return the dense or sparse `matrix` as a NumPy array."""
    if hasattr(matrix, "toarray"):
        return matrix.toarray()
    return np.asarray(matrix)


def _is_numeric(column: Any) -> bool:
    """Return whether `column` converts to float64, which numeric strings and None also do."""
    try:
        np.asarray(column, dtype=np.float64)
    except (ValueError, TypeError):
        return False
    return True


def _get_nonempty_mask(view: Any) -> np.ndarray:
    """Return a mask of the songs that have data in `view`: frames, words, stored sparse entries or a non-NaN value."""
    if isinstance(view, Frames):
        return np.array([source is not None for source in view.sources], dtype=bool)
    if isinstance(view, list):
        return np.array([bool(words) for words in view], dtype=bool)
    if is_sparse(view):
        return np.diff(view.tocsr().indptr) > 0
    if isinstance(view, Columns):
        view = view.values
    return ~np.isnan(view).all(axis=1)
