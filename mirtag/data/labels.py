"""`Labels`: the label matrices on which taggers are trained and scored."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from mirtag.errors import DataError
from mirtag.tasks import TAGS, Task, infer_classification_task


@dataclass(frozen=True)
class Labels:
    """The labels of a set of songs. Each matrix is (songs, tags), and is 0 where `known` is false.

    Attributes
    ----------
    counts
        Vote counts, or the ratings.
    presence
        Whether each song has each tag.
    shares
        The fraction of listeners who voted for the tag if their number is known, and otherwise `presence`.
    known
        Whether each cell was annotated.
    groups
        (songs,) group ids. The songs of a group, such as an artist or a recording, stay on one side of any split.
    train_only
        (songs,) booleans, true for the songs that no split may use for testing or validation.
    task
        The meaning of the labels.

    Examples
    --------
    >>> labels = Labels.from_array([[3, 0], [1, np.nan]])
    >>> labels.task.name, labels.y_true.tolist()
    ('tags', [[1.0, 0.0], [1.0, nan]])
    """

    counts: np.ndarray
    presence: np.ndarray
    shares: np.ndarray
    known: np.ndarray
    groups: np.ndarray
    train_only: np.ndarray
    task: Task = TAGS

    @classmethod
    def from_array(cls, values: "ArrayLike | Labels", task: Task | None = None) -> "Labels":
        """Create labels from (songs, tags) `values`, with NaN where unknown. A `Labels` is returned unchanged.

        The values are vote counts, unless `task` is ratings. By default `task` is inferred, as tags or classes.
        """
        if isinstance(values, Labels):
            return values
        matrix = np.asarray(values, dtype=np.float64)
        if matrix.ndim != 2:
            raise DataError(f"labels must be a songs × tags matrix, got shape {matrix.shape}")
        is_invalid = np.isinf(matrix) | ((matrix < 0) & (task is None or task.is_classification))
        if is_invalid.any():
            raise DataError(f"labels must be finite, and counts must not be negative, got {matrix[is_invalid][0]}")
        counts = np.nan_to_num(matrix)
        fractions = counts if counts.max(initial=0) <= 1 else (counts > 0) * 1.0
        groups = np.arange(len(counts))
        labels = cls(counts, counts > 0, fractions, ~np.isnan(matrix), groups, np.zeros(len(counts), bool))
        return replace(labels, task=task or infer_classification_task(labels.y_true))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        matrices = self.counts[rows], self.presence[rows], self.shares[rows], self.known[rows]
        return Labels(*matrices, self.groups[rows], self.train_only[rows], self.task)

    def select_tags(self, columns: np.ndarray) -> "Labels":
        """Return the labels of only the tags at `columns`."""
        matrices = self.counts[:, columns], self.presence[:, columns], self.shares[:, columns], self.known[:, columns]
        return Labels(*matrices, self.groups, self.train_only, self.task)

    @property
    def n_tags(self) -> int:
        """Return the number of tags."""
        return self.counts.shape[1]

    @property
    def y_true(self) -> np.ndarray:
        """Return the (songs, tags) ground truth: presence as 1 or 0, or the ratings, with NaN where unknown."""
        return np.where(self.known, self.presence if self.task.is_classification else self.counts, np.nan)
