"""A wrapper that trains any tagger on partially unknown labels."""

import copy
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from mirtag.data.views import Vectors, Views, select_rows
from mirtag.taggers.adapter import FitContext, fit_tagger, predict_scores
from mirtag.taggers.base import Tagger, Target, validate_labels
from mirtag.tasks import get_task


class KnownCells(Tagger):
    """A meta-estimator that groups the tags by their mask of known labels, and fits one tagger per group.

    Parameters
    ----------
    tagger
        The tagger to copy. Each copy is fitted on the songs whose labels are known for its tags.
    """

    learns_from: ClassVar[str] = "labels"
    takes_views: ClassVar[bool] = True
    takes_unknown: ClassVar[bool] = True

    tagger: Tagger

    def fit(self, X: Vectors, y: Target, context: FitContext | None = None) -> Self:
        """Fit the copies on the songs `X` and the known labels in `y`, passing each its tags' part of `context`."""
        labels = validate_labels(y, Views.from_vectors(X).n_songs)
        self.task_ = labels.task.name
        self.baseline_ = labels.task.compute_baseline_scores(labels.y_true)
        columns_by_mask: dict[bytes, list[int]] = {}
        for column, known in enumerate(labels.known.T):
            columns_by_mask.setdefault(known.tobytes(), []).append(column)
        self.copies_ = []
        for columns in map(np.array, columns_by_mask.values()):
            rows = np.flatnonzero(labels.known[:, columns[0]])
            if len(rows) > 1:  # otherwise these tags are predicted by their baseline
                tagger = copy.deepcopy(self.tagger.for_tags(columns))
                tag_context = context and _restrict_context(context, columns)
                fit_tagger(tagger, select_rows(X, rows), labels[rows].select_tags(columns), tag_context)
                self.copies_.append((columns, tagger))
        return self

    def predict(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) ratings or affinities of the songs `X`, each tag's from its copy."""
        self._check_fitted()
        scores = np.tile(self.baseline_, (Views.from_vectors(X).n_songs, 1))
        for columns, tagger in self.copies_:
            scores[:, columns] = predict_scores(tagger, X, get_task(self.task_), len(columns))
        return scores

    def predict_proba(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) affinities of the songs `X`."""
        return self.predict(X)


def _restrict_context(context: FitContext, columns: np.ndarray) -> FitContext:
    """Return `context` for the tags at `columns`. Its curves are prefixed with the first tag's name, or index."""
    if context.valid:
        context = replace(context, valid=(context.valid[0], context.valid[1].select_tags(columns)))
    if not context.tags:
        return context.add_curve_prefix(str(columns[0]))
    tags = [context.tags[column] for column in columns]
    return replace(context.add_curve_prefix(tags[0]), tags=tags)
