"""Tasks, which define what labels mean: tags, classes, ratings or examples.

This module has the tables of tasks and metrics, and infers a task from the labels.
"""

from collections.abc import Sequence

import numpy as np

from mirtag.errors import make_unknown_name_error
from mirtag.tasks.base import Task
from mirtag.tasks.definitions import Classes, Examples, Ratings, Tags
from mirtag.tasks.metrics import Metric

TAGS = Tags()
CLASSES = Classes()
RATINGS = Ratings()
EXAMPLES = Examples()
TASKS: dict[str, Task] = {task.name: task for task in (TAGS, CLASSES, RATINGS, EXAMPLES)}
# Reversed, so that the first task's definition of a metric takes precedence.
METRICS: dict[str, Metric] = {metric.name: metric for task in reversed(TASKS.values()) for metric in task.metrics}

__all__ = ["CLASSES", "EXAMPLES", "METRICS", "RATINGS", "TAGS", "TASKS", "Metric", "Task", "get_metric", "get_task"]

_MAX_MULTI_LABEL_FRACTION = 0.15
_MIN_RATING_DENSITY = 0.8  # as vote counts, such values would make nearly every tag present in nearly every song
_MIN_SONGS_FOR_DENSITY = 10
_RATING_SCALE_NAMES = {"valence", "arousal", "dominance"}


def get_task(name: str) -> Task:
    """Return the task called `name`, or raise `UsageError`."""
    if name not in TASKS:
        raise make_unknown_name_error("task", name, TASKS)
    return TASKS[name]


def get_metric(name: str) -> Metric:
    """Return the metric called `name`, or raise `UsageError`."""
    if name not in METRICS:
        raise make_unknown_name_error("metric", name, METRICS)
    return METRICS[name]


def infer_classification_task(y_true: np.ndarray) -> Task:
    """Return `CLASSES` if every song has a label and few have several, and otherwise `TAGS`.

    `y_true` is (songs, tags) of 1, 0 or NaN. Any NaN gives `TAGS`.
    """
    if np.isnan(y_true).any() or not y_true.size:
        return TAGS
    label_counts = y_true.sum(axis=1)
    if label_counts.min() >= 1 and (label_counts > 1).mean() <= _MAX_MULTI_LABEL_FRACTION:
        return CLASSES
    return TAGS


def detect_ratings(values: np.ndarray, names: Sequence[str]) -> str:
    """Return the reason why `values` must be ratings, or "" if they can be binary labels or vote counts.

    `values` is (songs, columns), with NaN for an empty cell, and `names` are the column names.
    """
    known_values = values[~np.isnan(values)]
    if (known_values < 0).any():
        return "some are negative"
    if (known_values % 1).any():
        return "some are fractions"
    if not (known_values > 1).any():
        return ""
    if any(name.casefold().partition("_")[0] in _RATING_SCALE_NAMES for name in names):
        return "they are valence or arousal"
    if len(values) >= _MIN_SONGS_FOR_DENSITY and (values > 0).mean() >= _MIN_RATING_DENSITY:
        return "few are 0"
    return ""
