"""Fit and call a tagger with the input type that it declares.

Besides `X` and `y`, a tagger's `fit` receives each of these arguments that it names as a parameter:

tags
    The tag names, one for each column of `y`.
columns
    The names of the columns of `X`, or of its frames.
task
    The `Task`, whose `name` is `tags`, `classes`, `ratings` or `examples`.
known
    A (songs, tags) mask that is false where a label is unknown. `y` is 0 there.
valid
    A `ValidationSet` of songs that are not in `X`: the `valid` split, or else a fifth of the training artists.
threads
    The number of threads that it may use.
log
    `log("loss", 0.3)` appends a point to a training curve, which the run records for each fold.
context
    The `FitContext`, for a tagger that fits other taggers.
"""

import inspect
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mirtag.core.threads import get_thread_budget
from mirtag.data.folds import make_inner_folds
from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.data.views import Vectors, Views, convert_to_dense, convert_to_matrix, select_rows
from mirtag.errors import DataError, make_unknown_name_error
from mirtag.taggers.base import Tagger
from mirtag.taggers.parts.preprocessing import compute_column_means
from mirtag.tasks import Task

FIT_PARAMETERS = ("tags", "columns", "task", "known", "valid", "threads", "log", "context")
Curves = dict[str, list[float]]

_PROBABILITY_TOLERANCE = 1e-3
_VALIDATION_FOLD_COUNT = 5
# Set on any tagger, a plugin's too, so that the values are saved with it. The name is a key in model files.
_IMPUTATION_ATTRIBUTE = "gap_values_"


class ValidationSet(NamedTuple):
    """Held-out songs for early stopping, in the same form as the training songs."""

    X: Any
    y: Any
    known: np.ndarray


@dataclass(frozen=True)
class FitContext:
    """The metadata, validation songs and training curves of one call to `fit`."""

    tags: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    valid: tuple[Vectors, Labels] | None = None
    """The dataset's validation split, if it has one."""
    seed: int = 0
    curves: Curves = field(default_factory=dict)
    curve_prefix: str = ""

    def log_value(self, name: str, value: float) -> None:
        """Append `value` to the training curve `name`."""
        self.curves.setdefault(f"{self.curve_prefix}{name}", []).append(float(value))

    def add_curve_prefix(self, name: str) -> "FitContext":
        """Return a copy for a nested tagger, whose curves are logged under `name`."""
        return replace(self, curve_prefix=f"{self.curve_prefix}{name}/")


def get_fit_parameters(tagger: Tagger) -> list[str]:
    """Return the `FIT_PARAMETERS` that `tagger.fit` names. Any other required one after `X` and `y` is an error."""
    parameters = list(inspect.signature(tagger.fit).parameters.values())[2:]
    for parameter in parameters:
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.name not in FIT_PARAMETERS and parameter.default is parameter.empty and not is_variadic:
            raise make_unknown_name_error(f"parameter of {type(tagger).__name__}.fit:", parameter.name, FIT_PARAMETERS)
    return [parameter.name for parameter in parameters if parameter.name in FIT_PARAMETERS]


def supports_unknown_labels(tagger: Tagger) -> bool:
    """Return whether `tagger` accepts unknown labels, either as NaN in `y` or through the `known` mask."""
    return tagger.takes_unknown or "known" in get_fit_parameters(tagger)


def fit_tagger(tagger: Tagger, vectors: Vectors, labels: Labels, context: FitContext | None = None) -> Tagger:
    """Fit `tagger` in place on `vectors` and `labels`, converted to the types that it declares.

    `context` supplies the optional arguments of its `fit`, whose result is returned.
    """
    context = context or FitContext()
    requested = get_fit_parameters(tagger)
    arguments: dict[str, Any] = {}
    if _needs_dense_matrix(tagger, vectors):
        vars(tagger)[_IMPUTATION_ATTRIBUTE] = compute_column_means(convert_to_matrix(vectors))
    if "valid" in requested:
        vectors, labels, arguments["valid"] = _split_validation_set(tagger, vectors, labels, context)
    if "columns" in requested:
        arguments["columns"] = _get_column_names(vectors, context)
    arguments |= {
        "tags": list(context.tags or (f"tag{index}" for index in range(labels.n_tags))),
        "task": labels.task,
        "known": labels.known,
        "threads": get_thread_budget(),
        "log": context.log_value,
        "context": context,
    }
    X = _convert_input(tagger, vectors)
    return tagger.fit(X, _convert_target(tagger, labels), **{name: arguments[name] for name in requested})


def predict_scores(tagger: Tagger, vectors: Vectors, task: Task, n_tags: int) -> np.ndarray:
    """Return the (songs, `n_tags`) affinities, or ratings if that is the `task`, that `tagger` predicts for `vectors`.

    Raises `DataError` for a wrong shape, a non-finite score, or an affinity outside [0, 1]. Calibration would clip
    such affinities, so the tagger would rank well and then tag badly.
    """
    method, constraint = ("predict_proba", "from 0 to 1") if task.is_classification else ("predict", "of numbers")
    X = _convert_input(tagger, vectors)
    with redirect_stdout(sys.stderr):  # a plugin's prints must not mix with the results on stdout
        scores = np.asarray(getattr(tagger, method)(X), np.float64)
    shape = (Views.from_vectors(vectors).n_songs, n_tags)
    minimum = scores.min(initial=np.inf)
    maximum = scores.max(initial=-np.inf)
    is_in_range = minimum >= -_PROBABILITY_TOLERANCE and maximum <= 1 + _PROBABILITY_TOLERANCE
    if scores.shape != shape or not np.isfinite(scores).all() or (task.is_classification and not is_in_range):
        raise DataError(
            f"{type(tagger).__name__}.{method} must give songs × tags {shape} {constraint}, "
            f"and gave {scores.shape} from {minimum:.3g} to {maximum:.3g}"
        )
    return scores


def _split_validation_set(
    tagger: Tagger, vectors: Vectors, labels: Labels, context: FitContext
) -> tuple[Vectors, Labels, ValidationSet]:
    """Return the training vectors, their labels, and the dataset's validation split or else one held-out fold."""
    if context.valid and (rows := _find_usable_rows(tagger, context.valid[1])).size:
        valid_vectors = select_rows(context.valid[0], rows)
        valid_labels = context.valid[1][rows]
    else:
        # Folds by artist differ in size, so take the one closest to the nominal size.
        folds = make_inner_folds(labels, _VALIDATION_FOLD_COUNT, context.seed)
        fold = min(folds, key=lambda fold: abs(len(fold.test) - len(labels) / _VALIDATION_FOLD_COUNT))
        valid_vectors = select_rows(vectors, fold.test)
        valid_labels = labels[fold.test]
        vectors = select_rows(vectors, fold.train)
        labels = labels[fold.train]
    X = _convert_input(tagger, valid_vectors)
    return vectors, labels, ValidationSet(X, _convert_target(tagger, valid_labels), valid_labels.known)


def _find_usable_rows(tagger: Tagger, labels: Labels) -> np.ndarray:
    """Return the rows with any known label if `tagger` supports unknown labels, else those with all labels known."""
    if supports_unknown_labels(tagger):
        return np.flatnonzero(labels.known.any(axis=1))
    return np.flatnonzero(labels.known.all(axis=1))


def _convert_input(tagger: Tagger, vectors: Vectors) -> Vectors:
    """Return `vectors` as a dense matrix with NaN imputed; unchanged if they are frames or `tagger` takes views."""
    if not _needs_dense_matrix(tagger, vectors):
        return vectors
    return np.nan_to_num(convert_to_dense(convert_to_matrix(vectors)), nan=vars(tagger).get(_IMPUTATION_ATTRIBUTE, 0.0))


def _needs_dense_matrix(tagger: Tagger, vectors: Vectors) -> bool:
    """Return True unless `tagger` takes views or `vectors` are frames."""
    return not (tagger.takes_views or isinstance(vectors, Frames))


def _convert_target(tagger: Tagger, labels: Labels) -> Labels | np.ndarray:
    """Return `labels` in the form that `tagger.learns_from` names; for ratings, any array form holds their values.

    In an array, unknown cells are 0 if `fit` takes `known`, and otherwise NaN.
    """
    if tagger.learns_from == "labels":
        return labels
    target = labels.counts
    if labels.task.is_classification:
        target = getattr(labels, tagger.learns_from)
    unknown_value = 0.0 if "known" in get_fit_parameters(tagger) else np.nan
    return np.where(labels.known, target, unknown_value)


def _get_column_names(vectors: Vectors, context: FitContext) -> list[str]:
    """Return the frames' column names, or else `context.columns`, or else `x0`, `x1` and so on."""
    if isinstance(vectors, Frames):
        return vectors.get_column_names()
    return list(context.columns or (f"x{column}" for column in range(convert_to_matrix(vectors).shape[1])))
