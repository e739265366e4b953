"""A union of references, each of which outputs one view of the song."""

import copy
import glob
import itertools
from dataclasses import field, replace
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Self

import numpy as np

from mirtag.data.frames import ColumnNotFoundError
from mirtag.data.views import Matrix, Vectors, Views, ViewSpec, is_sparse, select_rows
from mirtag.errors import UsageError, make_unknown_name_error, require
from mirtag.features.summary import EXTRA_COLUMN_PREFIX
from mirtag.references.base import Reference, ReferencePlan, select_reference_input
from mirtag.references.columns import SummaryValues
from mirtag.references.statistics import Moments


class Combined(Reference):
    """Several references applied in parallel. `transform` returns a `Views` with one matrix for each part.

    A part is used only if training songs have its input. A song that lacks a part's input gets NaN in that view, or an
    empty row of word counts. `plan` adds a part for each of `features.extra_analyzers`.

    Parameters
    ----------
    parts
        The references, by view name. A part that is None is omitted.
    without
        The name of a part to omit, for ablations, or `none`.
    may_lack
        Shell patterns of optional columns. A part that requires absent columns is omitted if they match one of these,
        and is otherwise an error.

    Attributes
    ----------
    parts_
        The fitted parts.
    shapes_
        For each fitted part, its number of output columns, and whether its output is sparse.
    """

    takes: ClassVar[tuple[str, ...]] = ("frames", "summary", "vectors", "words")

    parts: dict[str, Reference | None] = field(default_factory=lambda: {"frames": Moments()})
    without: str = "none"
    may_lack: list[str] = field(default_factory=list)

    @property
    def supervised(self) -> bool:  # type: ignore[override]
        """Return True if any part reads the tag counts."""
        return any(part.supervised for part in self.parts.values() if part)

    def reads(self, songs: Views) -> tuple[str, ...]:
        """Return the input types of `songs` that any part would use."""
        input_types = [part.reads(songs) for part in self.parts.values() if part]
        return tuple(dict.fromkeys(itertools.chain(*input_types)))

    def plan(self, songs: Views) -> ReferencePlan:
        """Plan each part for `songs`, and omit the parts whose input or optional columns are absent."""
        all_parts = self._add_analyzer_parts(songs)
        if self.without not in (*all_parts, "none"):
            raise make_unknown_name_error("reference.without", self.without, all_parts)
        parts: dict[str, Reference | None] = {}
        views = {}
        choices = []
        missing = {}
        for name, part in all_parts.items():
            if not part or name == self.without or not part.reads(songs):
                continue
            require(part.gives != "frames", f"reference.parts.{name} must output one vector per song, got frames")
            try:
                part_plan = part.plan(songs)
            except ColumnNotFoundError as error:
                if not all(map(self._is_optional_column, error.patterns)):
                    raise UsageError(f"reference.parts.{name}: {error}") from error
                missing[name] = error.patterns[0]
                continue
            parts[name] = part_plan.reference
            views[name] = part_plan.views.get("all", ViewSpec(part.reads(songs), part.gives))
            choices += [f"{name}: {choice}" for choice in part_plan.choices]
        require(parts, self._format_no_parts_error(songs))
        if missing:
            choices.append(f"left out: {', '.join(missing)}, as the features have no {', '.join(missing.values())}")
        absent_views = tuple(name for name in all_parts if name not in parts)
        planned = replace(self, parts=parts, without="none")
        return ReferencePlan(planned, views, [f"views: {', '.join(parts)}", *choices], absent_views)

    def from_inputs(self, vectors: Vectors, kinds: tuple[str, ...]) -> Views:
        """Return `vectors` with missing values in each view whose part reads none of the input types `kinds`."""
        views = Views.from_vectors(vectors)
        masked_names = [name for name in views if set(self.parts_[name].takes).isdisjoint(kinds)]
        return Views({**views, **{name: self._create_missing_view(name, views.n_songs) for name in masked_names}})

    def fit(self, songs: Any, y: Any = None) -> Self:
        """Fit a copy of each part on those `songs` that have its input, and on their rows of the tag counts `y`."""
        songs = Views.from_inputs(songs)
        planned_views = self.plan(songs).views
        self.parts_: dict[str, Reference] = {}
        self.shapes_: dict[str, tuple[int, bool]] = {}
        for name, part in self.parts.items():
            if not part or name not in planned_views:
                continue
            rows = np.flatnonzero(songs.get_presence_mask(*part.reads(songs)))
            if len(rows):
                part_input = select_reference_input(part, select_rows(songs, rows))
                self.parts_[name] = copy.deepcopy(part).fit(part_input, None if y is None else y[rows])
                first_row = self.parts_[name].transform(select_rows(part_input, np.arange(1)))
                self.shapes_[name] = (first_row.shape[1], is_sparse(first_row))
        require(self.parts_, self._format_no_parts_error(songs))
        return self

    def transform(self, songs: Any) -> Views:
        """Return each fitted part's (songs, columns) matrix for `songs`."""
        self._check_fitted()
        songs = Views.from_inputs(songs)
        return Views({name: self._transform_part(name, songs) for name in self.parts_})

    def output_names(self) -> list[str]:
        """Return `<part>.<column>` for all parts' columns. Unnamed columns are numbered."""
        names = []
        for name, part in self.parts_.items():
            names += [f"{name}.{column}" for column in part.output_names() or range(self.shapes_[name][0])]
        return names

    def _is_optional_column(self, column: str) -> bool:
        """Return whether `column` matches a glob pattern in `may_lack`."""
        return any(fnmatchcase(column, pattern) for pattern in self.may_lack)

    def _format_no_parts_error(self, songs: Views) -> str:
        return f"none of reference.parts ({', '.join(self.parts)}) can read the songs' inputs ({', '.join(songs)})"

    def _add_analyzer_parts(self, songs: Views) -> dict[str, Reference | None]:
        """Return `parts`, and a part for the columns of each extra analyzer in the summary of `songs`."""
        parts = dict(self.parts)
        column_names = songs["summary"].names if "summary" in songs else []
        extra_names = [name.split("/")[1] for name in column_names if name.startswith(EXTRA_COLUMN_PREFIX)]
        for name in dict.fromkeys(extra_names):
            pattern = f"{EXTRA_COLUMN_PREFIX}{glob.escape(name)}/*"
            part = parts.setdefault(name, SummaryValues(columns=pattern))
            is_analyzer_part = part is None or getattr(part, "columns", None) == pattern
            require(
                is_analyzer_part, f"the analyzer {name!r} has the name of one of reference.parts; rename the analyzer"
            )
        return parts

    def _transform_part(self, name: str, songs: Views) -> Matrix:
        """Transform `songs` by the part `name`. A song without its input gets NaN, or zeros if the view is sparse."""
        part = self.parts_[name]
        rows = np.flatnonzero(songs.get_presence_mask(*part.takes))
        if not len(rows):
            return self._create_missing_view(name, songs.n_songs)
        part_vectors = part.transform(select_reference_input(part, select_rows(songs, rows)))
        if len(rows) == songs.n_songs:
            return part_vectors
        if is_sparse(part_vectors):
            from scipy.sparse import identity

            return identity(songs.n_songs, format="csr")[:, rows] @ part_vectors
        vectors = self._create_missing_view(name, songs.n_songs)
        vectors[rows] = part_vectors
        return vectors

    def _create_missing_view(self, name: str, song_count: int) -> Matrix:
        """Return the view `name` for `song_count` songs that lack it: all NaN, or all zeros if it is sparse."""
        width, is_sparse_view = self.shapes_[name]
        if is_sparse_view:
            from scipy.sparse import csr_matrix

            return csr_matrix((song_count, width))
        return np.full((song_count, width), np.nan)
