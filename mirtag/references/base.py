"""The base classes of references, and the plan that a reference makes before it is fitted."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mirtag.core.component import Estimator
from mirtag.core.threads import map_blocks
from mirtag.data.frames import Frames
from mirtag.data.views import Vectors, Views, ViewSpec
from mirtag.errors import DataError


class ReferencePlan(NamedTuple):
    """A reference resolved for one dataset, and the views that it will output."""

    reference: "Reference"
    """The reference to fit in every fold and for the final model."""
    views: dict[str, ViewSpec]
    """The specification of each output matrix, by name. A single matrix is named `all`."""
    choices: list[str]
    """One log line for each automatic decision."""
    absent_views: tuple[str, ...] = ()
    """The names of configured views that are not output."""


class Reference(Estimator):
    """Base class of transformers that map each song to one vector.

    Subclasses implement `fit(songs)` and `transform(songs)`, which returns (songs, columns).

    Examples
    --------
    >>> class Loudest(Reference):
    ...     def fit(self, songs, y=None):
    ...         return self
    ...
    ...     def transform(self, songs):
    ...         return np.array([frames.max(axis=0) for frames in songs])
    >>> Loudest().fit_transform([np.eye(2), np.zeros((5, 2))]).shape
    (2, 2)
    """

    takes: ClassVar[tuple[str, ...]] = ("frames",)
    """Input types, of `frames`, `summary`, `vectors` and `words`. With one, `songs` is that view; else a `Views`."""
    gives: ClassVar[str] = "vectors"
    """Output type: `distributions` (rows sum to 1), `counts` (non-negative), any `vectors`, or unpooled `frames`."""
    supervised: ClassVar[bool] = False
    """Whether `fit` also reads the tag counts, as `y`."""

    def fit(self, songs: Any, y: Any = None) -> Self:
        """Fit the reference and return it.

        Parameters
        ----------
        songs
            The training songs, in the form that `takes` declares.
        y
            (songs, tags) of tag counts. Only a `supervised` reference reads them.
        """
        raise NotImplementedError

    def transform(self, songs: Any) -> Any:
        """Return the (songs, columns) vectors of `songs`, which have the same form as in `fit`."""
        raise NotImplementedError

    def fit_transform(self, songs: Any, y: Any = None) -> Any:
        """Fit the reference on `songs` and the tag counts `y`, and return the vectors of `songs`."""
        return self.fit(songs, y).transform(songs)

    def output_names(self) -> list[str] | None:
        """Return the names of the columns that `transform` outputs, or None if they are unnamed."""
        return None

    def reads(self, songs: Views) -> tuple[str, ...]:
        """Return the input types of `songs` that the reference would use; empty if it supports none."""
        return tuple(input_type for input_type in self.takes if input_type in songs)

    def plan(self, songs: Views) -> ReferencePlan:
        """Resolve the settings and the output views, before any song is read.

        Parameters
        ----------
        songs
            The dataset's inputs.

        Raises
        ------
        UsageError
            If the settings are invalid for these inputs.
        """
        return ReferencePlan(self, {"all": ViewSpec(self.reads(songs), self.gives)}, [])

    def from_inputs(self, vectors: Vectors, kinds: tuple[str, ...]) -> "Vectors | None":
        """Return the vectors that the same songs would have with only some input types, or None if all are required.

        Parameters
        ----------
        vectors
            An output of `transform`.
        kinds
            The input types to keep.
        """
        return None

    def comparisons(self) -> dict[str, "Reference"]:
        """Return simpler variants of the reference, by title, which `diagnostics.pca` plots beside it."""
        return {}


class FrameReference(Reference):
    """Base class of references that read frames.

    Subclasses implement `_describe`, which computes one song's vector, and `_learn` if they have parameters to fit.

    Parameters
    ----------
    columns
        Shell patterns, such as `mfcc_*`, of the frame columns to use. By default all.

    Attributes
    ----------
    input_names_, names_
        The names of all columns of the training frames, and of the selected ones.
    """

    columns: str | list[str] | None = None

    def _learn(self, songs: Frames, y: Any) -> None:
        """Fit the subclass's parameters on the selected columns of `songs`, and on the tag counts `y`."""

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        """Compute one song's vector from its (T, D) `frames`."""
        raise NotImplementedError

    def fit(self, songs: Any, y: Any = None) -> Self:
        """Fit on `songs`, a sequence of (T, D) frames, and if `supervised` on the tag counts `y`."""
        songs = Frames.from_arrays(songs)
        if not len(songs):
            raise DataError(f"{type(self).__name__}.fit requires at least 1 song, got 0")
        self.input_names_ = songs.get_column_names()
        selected = songs.select(self.columns)
        self.names_ = selected.get_column_names()
        self._learn(selected, y)
        return self

    def transform(self, songs: Any) -> Any:
        """Return the (songs, columns) vectors of `songs`, a sequence of (T, D) frames."""
        selected = self._select_columns(songs)
        return np.array(list(map_blocks(lambda row: self._describe(selected[row]), range(len(selected)))))

    def plan(self, songs: Views) -> ReferencePlan:
        """Check that `columns` matches the frames of `songs`, and return the plan."""
        songs["frames"].select(self.columns)
        return super().plan(songs)

    def _select_columns(self, songs: Any) -> Frames:
        """Return the `columns` of `songs`, under their training names. Raise `DataError` if the frame width differs."""
        self._check_fitted()
        songs = Frames.from_arrays(songs)
        width = len(songs.get_column_names())
        if width != len(self.input_names_):
            raise DataError(f"the frames have {width} features, and the model was fitted on {len(self.input_names_)}")
        return replace(songs, names=self.input_names_).select(self.columns)


def select_reference_input(reference: Reference, songs: Views) -> Any:
    """Return the views of `songs` in the form that the `fit` and `transform` of `reference` take."""
    if len(reference.takes) == 1:
        return songs[reference.takes[0]]
    return songs.select_views(reference.takes)
