"""References that select columns of inputs that already have one row per song."""

from typing import Any, ClassVar, Self

import numpy as np

from mirtag.data.frames import match_columns
from mirtag.data.views import Columns, Views
from mirtag.references.base import Reference, ReferencePlan


class ColumnValues(Reference):
    """Selected columns of a feature table, unchanged.

    Parameters
    ----------
    columns
        Shell patterns of the columns to use. By default all.
    """

    takes: ClassVar[tuple[str, ...]] = ("vectors",)

    columns: str | list[str] | None = None

    def plan(self, songs: Views) -> ReferencePlan:
        """Check that `columns` matches the table in `songs`, and return the plan."""
        match_columns(songs[self.takes[0]].names, self.columns or "*")
        return super().plan(songs)

    def fit(self, songs: Any, y: Any = None) -> Self:
        """Record the names of the columns of the table `songs` that match `columns`. `y` is ignored."""
        names = Columns.from_table(songs).names
        self.names_ = [names[column] for column in match_columns(names, self.columns or "*")]
        return self

    def transform(self, songs: Any) -> np.ndarray:
        """Return the selected columns of the table `songs`, as (songs, columns)."""
        self._check_fitted()
        return Columns.from_table(songs).select_values(self.names_)

    def output_names(self) -> list[str]:
        """Return the names of the selected columns."""
        return self.names_


class SummaryValues(ColumnValues):
    """Selected columns of the song summary, unchanged.

    Parameters
    ----------
    columns
        Shell patterns of the columns to use. By default all.
    """

    takes: ClassVar[tuple[str, ...]] = ("summary",)
