"""The result of a training run: its scores, its final model and what the fits logged."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mirtag.core.arrays import divide_or_nan
from mirtag.data.frames import Frames
from mirtag.data.views import Vectors, convert_to_dense, convert_to_matrix
from mirtag.evaluation.clusters import Clusters, summarize_patterns
from mirtag.evaluation.predictions import aggregate_fold_metrics
from mirtag.evaluation.scored import Row, Scored
from mirtag.model import Model
from mirtag.taggers.adapter import Curves
from mirtag.training.fitting import Fitter, FoldResult


class CurvePoint(NamedTuple):
    """One point of a learning curve: the mean number of training `songs`, and the `training` and `test` metric."""

    songs: float
    training: float
    test: float


@dataclass(repr=False, kw_only=True)
class Result(Scored):
    """The `Scored` of a training run, with its final model. `mirtag.run` and `mirtag.cross_validate` return one.

    Attributes
    ----------
    model
        The final model.
    fitter
        The plan and the inputs with which every fold was fitted.
    final, folds
        The result of the final fit, and of each test fold.
    learning_curve
        The first metric by training-set size. Empty without `diagnostics.learning_curve`.
    projections
        The vectors of the PCA plots, by title. Empty without `diagnostics.pca`.
    """

    model: Model
    fitter: Fitter
    final: FoldResult
    folds: list[FoldResult]
    learning_curve: list[CurvePoint] = field(default_factory=list)
    projections: dict[str, Vectors] = field(default_factory=dict)

    @property
    def vectors(self) -> Vectors:
        """Return the output of the final reference for every labelled song."""
        assert self.final.fitted
        return self.final.fitted.vectors

    @cached_property
    def training_metrics(self) -> dict[str, float]:
        """Return the metrics on each fold's training songs, averaged over the folds."""
        return aggregate_fold_metrics([result.training_metrics for result in self.folds])

    @property
    def trial_table(self) -> list[Row]:
        """Return a row for every tuning trial, of the final fit and of each fold."""
        return [
            {"fold": fold, "trial": index, "score": trial.score, **trial.settings, "error": trial.error}
            for fold, result in self._results_by_fold.items()
            for index, trial in enumerate(result.trials)
        ]

    @cached_property
    def patterns(self) -> np.ndarray | None:
        """Return the tagger's (patterns, tags) weights, or None unless it has one pattern for each vector column."""
        patterns = self.model.tagger.components_
        if patterns is None or isinstance(self.vectors, Frames):
            return None
        if np.shape(patterns) != (convert_to_matrix(self.vectors).shape[1], len(self.corpus.tags)):
            return None
        return patterns

    @cached_property
    def clusters(self) -> Clusters | None:
        """Return the tag clusters of `patterns`, or None without patterns."""
        if self.patterns is None:
            return None
        titles = [self.format_song_title(row) for row in range(len(self.corpus))]
        theta = convert_to_dense(convert_to_matrix(self.vectors))
        return summarize_patterns(self.patterns, theta, self.corpus.tags, titles)

    @cached_property
    def importances(self) -> list[tuple[str, float]]:
        """Return the name and importance of each vector column, highest first, if the tagger provides them."""
        values = self.model.tagger.feature_importances_
        if values is None:
            return []
        names = self.model.reference.output_names() or [f"column {index + 1}" for index in range(len(values))]
        return [(names[column], float(values[column])) for column in np.argsort(-values)]

    @property
    def em_curves(self) -> dict[str, list[float]]:
        """Return the log-likelihood at each EM iteration, for the `reference` and the `tagger` if they record it."""
        curves = {"reference": self.model.reference.log_likelihoods_, "tagger": self.model.tagger.log_likelihoods_}
        return {name: list(values) for name, values in curves.items() if values is not None}

    @property
    def curves(self) -> dict[str, Curves]:
        """Return the training curves that the tagger logged, by name and then by fold."""
        curves_by_name: dict[str, Curves] = {}
        for fold, result in self._results_by_fold.items():
            for name, values in result.curves.items():
                curves_by_name.setdefault(name, {})[fold] = values
        return curves_by_name

    @cached_property
    def first_predictions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the held-out (songs, tags) scores and true labels, with each test song once."""
        _, rows = np.unique(self.out_of_fold.songs, return_index=True)
        return self.out_of_fold.scores[rows], self.out_of_fold.truth[rows]

    def select_test_tags(self, min_confidence: float | None = None) -> np.ndarray:
        """Return a mask of the tags that the songs of `first_predictions` get from `min_confidence` up."""
        return self.model.calibration.select_tags(self._test_confidence, min_confidence) & self.model.has_learned

    def compute_coverage_and_precision(self, min_confidence: float | None = None) -> tuple[float, float]:
        """Return the fraction of test songs that get a tag at `min_confidence`, and of those tags that are labels.

        A tag whose label is unknown does not count. The precision is NaN if none remains.
        """
        y_pred = self.select_test_tags(min_confidence)
        labels = self.first_predictions[1][y_pred]
        return float(y_pred.any(axis=1).mean()), float(divide_or_nan((labels > 0).sum(), np.isfinite(labels).sum()))

    @cached_property
    def _test_confidence(self) -> np.ndarray:
        return self.model.calibration.compute_confidence(self.first_predictions[0])

    @property
    def _results_by_fold(self) -> dict[str, FoldResult]:
        """Return the final fit as "final", and each fold's result by name unless there is only a single split."""
        if self.splits.is_single_split:
            return {"final": self.final}
        return {"final": self.final} | dict(zip(self.splits.folds, self.folds, strict=True))

    def _get_extra_tag_columns(self) -> dict[str, np.ndarray]:
        """Return each tag's song count, including the training songs, and the calibration's columns."""
        song_counts = self.task.get_support_mask(self.splits.labels.y_true).sum(axis=0)  # includes the training songs
        return {"songs": song_counts}
