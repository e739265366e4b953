"""The base class of tasks.

Throughout, `y_true` and `scores` are (songs, tags) floats. `y_true` is 1 or 0 for tags and classes, the value itself
for ratings, and NaN where it is unknown.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.tasks.metrics import Metric


class TagColumn(NamedTuple):
    """One column of the table of per-tag metrics."""

    name: str
    title: str
    chance: float | None = None
    """The chance level, if it is a constant."""
    is_pooled: bool = False
    """As `Metric.is_pooled`."""


@dataclass(frozen=True)
class Task:
    """A type of learning problem, with its metrics, its baseline and the strata of its folds."""

    name: ClassVar[str]
    description: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]
    """The first metric ranks runs, and is the default objective of tuning."""
    tag_columns: ClassVar[tuple[TagColumn, ...]]
    """The columns that `compute_tag_metrics` returns. The first is plotted."""
    baseline_name: ClassVar[str]
    exclusive: ClassVar[bool] = False
    """Whether the tags are mutually exclusive, so that a song's probabilities sum to 1."""
    is_classification: ClassVar[bool] = True
    """Whether scores come from `predict_proba`, from 0 to 1, rather than from `predict`, on the labels' scale."""
    base_task_name: ClassVar[str | None] = None
    """Another task whose taggers can also learn this one."""
    has_negative_labels: ClassVar[bool] = True
    """Whether a song without a tag is a known negative, rather than unlabelled."""
    min_z_score: ClassVar[float] = 2.6
    """The number of standard errors above chance that a model needs to count as having learned. Folds have training
    songs in common, so the one-sided 5% threshold of 1.65 would be exceeded by chance more often than that."""

    def is_supported_by(self, task_names: tuple[str, ...]) -> bool:
        """Return whether a tagger whose `tasks` are `task_names` can learn this task."""
        return self.name in task_names or self.base_task_name in task_names

    def compute_metrics(self, scores: np.ndarray, y_true: np.ndarray) -> dict[str, float]:
        """Compute each of the task's metrics for `scores` against `y_true`, by name."""
        return {metric.name: metric(scores, y_true) for metric in self.metrics}

    def select_informative_metrics(self, n_tags: int) -> list[Metric]:
        """Return the metrics that can distinguish systems when there are `n_tags` tags."""
        return [metric for metric in self.metrics if n_tags >= metric.min_tag_count]

    def compute_tag_metrics(self, scores: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
        """Compute a (tags,) array for each of `tag_columns`, by name, for `scores` against `y_true`."""
        raise NotImplementedError

    def compute_baseline_scores(self, y_true: np.ndarray) -> np.ndarray:
        """Return the (tags,) scores of the constant baseline: each tag's frequency or mean rating in `y_true`."""
        return np.nan_to_num(compute_nan_mean(y_true))

    def get_support_mask(self, y_true: np.ndarray) -> np.ndarray:
        """Return (songs, tags) booleans, true where `y_true` makes the song an example of the tag."""
        return y_true > 0

    def compute_strata(self, y_true: np.ndarray) -> np.ndarray:
        """Return (songs, strata) booleans from `y_true`. Stratified folds divide each stratum evenly."""
        return y_true > 0
