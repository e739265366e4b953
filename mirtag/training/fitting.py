"""Tuning, fitting and scoring a plan on one fold. Fitted references are shared through the cache."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.core.cache import Cache
from mirtag.core.keys import compute_digest
from mirtag.core.threads import limit_threads
from mirtag.data.folds import Fold, make_inner_folds
from mirtag.data.labels import Labels
from mirtag.data.views import Vectors, select_rows
from mirtag.errors import NotConvergedWarning
from mirtag.model import archive
from mirtag.references.base import Reference, select_reference_input
from mirtag.taggers.adapter import Curves, FitContext, fit_tagger, predict_scores
from mirtag.taggers.base import Tagger
from mirtag.training.inputs import Inputs
from mirtag.training.plan import Plan
from mirtag.training.tuning import Trial, get_best_settings

_MAX_SCORED_TRAINING_SONGS = 2_000
_MAX_IN_PROCESS_VALUES = 50_000


class Representation(NamedTuple):
    """A fitted reference, its output for every labelled song (held out or not), and its convergence warnings."""

    reference: Reference
    vectors: Vectors
    warnings: list[str]


@dataclass
class FittedPipeline:
    """A fitted reference and tagger, with every labelled song's vectors and what the fit logged."""

    reference: Reference
    tagger: Tagger
    vectors: Vectors
    curves: Curves
    warnings: list[str]


@dataclass
class HeldOutScores:
    """The (songs, tags) `scores` of the songs at `rows`, which were not trained on."""

    rows: np.ndarray
    scores: np.ndarray
    partial_scores: dict[tuple[str, ...], np.ndarray]
    """The scores from each proper subset of the input types, by that subset."""


@dataclass
class FoldResult:
    """The result of tuning, fitting and scoring one fold."""

    test: HeldOutScores | None
    valid: HeldOutScores | None
    training_metrics: dict[str, float]
    """The metrics on the fold's training songs; empty if it has no test songs."""
    trials: list[Trial]
    warnings: list[str]
    curves: Curves
    """The training curves that the tagger logged."""
    reference_was_fitted: bool
    """False if every reference came from the cache."""
    fitted: FittedPipeline | None


@dataclass
class Fitter:
    """Fits and scores the components of `plan` on any fold of `inputs`."""

    plan: Plan
    inputs: Inputs
    labels: Labels
    cache: Cache | None = None
    reference_on_all: bool = False
    _last_representation: dict[str, Representation] = field(default_factory=dict)
    _reference_fit_count: int = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last_representation": {}}

    def run(
        self, fold: Fold, *, keep_fitted: bool = False, settings: Mapping[str, object] | None = None, threads: int = 1
    ) -> FoldResult:
        """Tune and fit on the training songs of `fold` with `threads` threads, and score its held-out songs.

        With `keep_fitted`, the result includes the fitted components. Explicit `settings` replace the tuning.
        """
        import scipy.linalg  # noqa: F401  # a thread limit applies only to native libraries that are already loaded

        previous_fit_count = self._reference_fit_count
        with limit_threads(threads):
            trials = []
            if self.plan.space and settings is None:
                trials = self._tune_settings(fold)
            fitted = self._fit_pipeline(settings or get_best_settings(trials), fold)
            metrics = {}
            if len(fold.test):
                rows = fold.train[:: 1 + (len(fold.train) - 1) // _MAX_SCORED_TRAINING_SONGS]
                scores = self._predict_scores(fitted, select_rows(fitted.vectors, rows))
                metrics = self.plan.task.compute_metrics(scores, self.labels[rows].y_true)
            test = self._score_held_out(fitted, fold.test)
            valid = self._score_held_out(fitted, fold.valid)
        was_fitted = self._reference_fit_count > previous_fit_count
        retained = fitted if keep_fitted else None
        return FoldResult(test, valid, metrics, trials, fitted.warnings, fitted.curves, was_fitted, retained)

    def compute_representation(self, reference: Reference, rows: np.ndarray) -> Representation:
        """Fit `reference` on the training `rows`, or load that fit from the cache, and transform all labelled songs."""
        counts = None
        if reference.supervised:
            counts = self.labels.counts[rows]
        else:
            rows = self._add_unlabelled_rows(np.arange(len(self.labels)) if self.reference_on_all else rows)
        if "frames" not in self.inputs.songs or reference.gives == "frames":  # faster to fit than to cache
            return self._fit_reference(reference, rows, counts)
        key = compute_digest(reference, self.inputs.key, rows, counts, len(self.labels))
        if key not in self._last_representation:
            self._last_representation = {key: self._load_or_fit_reference(key, reference, rows, counts)}
        return self._last_representation[key]

    @property
    def is_faster_in_process(self) -> bool:
        """Return whether all folds finish before a worker process could start: a small table, without tuning."""
        songs = self.inputs.songs
        has_plugins = archive.has_plugins([self.plan.reference, self.plan.tagger])
        if self.plan.space or "frames" in songs or "words" in songs or has_plugins:
            return False
        return sum(table.values.size for table in songs.values()) + self.labels.counts.size <= _MAX_IN_PROCESS_VALUES

    @property
    def has_fitted_reference(self) -> bool:
        """Return whether any reference was fitted here instead of being loaded from the cache."""
        return self._reference_fit_count > 0

    def create_fit_context(self, reference: Reference, valid: tuple[Vectors, Labels] | None = None) -> FitContext:
        """Create the extra arguments of a tagger's `fit`, from the fitted `reference` and the `valid` split."""
        return FitContext(self.plan.problem.tags, reference.output_names(), valid, self.plan.seed)

    def _fit_pipeline(self, settings: Mapping[str, object], fold: Fold) -> FittedPipeline:
        """Fit the reference, or reuse a cached one, and the tagger on `fold.train`, with `settings` applied."""
        reference, tagger = self.plan.create_components(settings)
        reference, vectors, reference_warnings = self.compute_representation(reference, fold.train)
        valid = None
        if len(fold.valid):
            valid = (select_rows(vectors, fold.valid), self.labels[fold.valid])
        context = self.create_fit_context(reference, valid)
        with _collect_convergence_warnings() as tagger_warnings:
            fit_tagger(tagger, select_rows(vectors, fold.train), self.labels[fold.train], context)
        return FittedPipeline(reference, tagger, vectors, context.curves, reference_warnings + tagger_warnings)

    def _tune_settings(self, fold: Fold) -> list[Trial]:
        """Search on the `valid` split of `fold`, or else by nested cross-validation of its training songs."""
        tuner = self.plan.pipeline.tuner
        metric = tuner.select_metric(self.plan.task)
        if len(fold.valid):
            inner_folds = [Fold(fold.train, test=fold.valid, valid=fold.valid)]
        else:
            relative_folds = make_inner_folds(self.labels[fold.train], tuner.n_folds, tuner.random_state)
            inner_folds = [inner_fold.map_indices(fold.train) for inner_fold in relative_folds]

        def score_fold(settings: Mapping[str, object], inner_fold: Fold) -> float:
            fitted = self._fit_pipeline(settings, inner_fold)
            scores = self._predict_scores(fitted, select_rows(fitted.vectors, inner_fold.test))
            return metric(scores, self.labels[inner_fold.test].y_true)

        def score_settings(settings: Mapping[str, object]) -> float:
            values = np.array([score_fold(settings, inner_fold) for inner_fold in inner_folds])
            return metric.sign * float(compute_nan_mean(values))

        return tuner.search(score_settings, self.plan.space)

    def _predict_scores(self, fitted: FittedPipeline, vectors: Vectors) -> np.ndarray:
        return predict_scores(fitted.tagger, vectors, self.plan.task, self.labels.n_tags)

    def _score_held_out(self, fitted: FittedPipeline, rows: np.ndarray) -> HeldOutScores | None:
        """Score the songs at `rows` from all inputs, and from each usable subset of them. Return None for no `rows`."""
        if not len(rows):
            return None
        vectors = select_rows(fitted.vectors, rows)
        partial_scores = {}
        for size in range(1, len(self.inputs.songs)):
            for input_types in combinations(self.inputs.songs, size):
                partial_vectors = fitted.reference.from_inputs(vectors, input_types)
                if partial_vectors is not None:
                    partial_scores[input_types] = self._predict_scores(fitted, partial_vectors)
        return HeldOutScores(rows, self._predict_scores(fitted, vectors), partial_scores)

    def _load_or_fit_reference(
        self, key: str, reference: Reference, rows: np.ndarray, counts: np.ndarray | None
    ) -> Representation:
        """Load the representation cached under `key`, or fit it under a lock and cache it if it can be serialized."""
        if self.cache is None:
            return self._fit_reference(reference, rows, counts)
        with self.cache.lock_entry("references", key):
            stored = self.cache.read_bytes("references", key)
            if stored is not None:
                return Representation(*archive.load(io.BytesIO(stored)))
            representation = self._fit_reference(reference, rows, counts)
            buffer = io.BytesIO()
            with suppress(archive.ArchiveError):  # a class that no YAML file registers cannot be serialized
                archive.dump(representation, buffer, compress=False)
                self.cache.write_bytes("references", key, buffer.getbuffer())
        return representation

    def _fit_reference(self, reference: Reference, rows: np.ndarray, counts: np.ndarray | None) -> Representation:
        """Fit `reference` on `rows`; return it with the vectors of all labelled songs and its convergence warnings."""
        self._reference_fit_count += 1
        with _collect_convergence_warnings() as messages:
            reference.fit(select_reference_input(reference, select_rows(self.inputs.songs, rows)), counts)
        labelled_songs = select_rows(self.inputs.songs, np.arange(len(self.labels)))
        vectors = reference.transform(select_reference_input(reference, labelled_songs))
        return Representation(reference, vectors, messages)

    def _add_unlabelled_rows(self, rows: np.ndarray) -> np.ndarray:
        """Extend the training `rows` by the unlabelled songs that share no artist or recording with a held-out song."""
        groups = self.inputs.artist_groups
        labelled_count = len(self.labels)
        held_out_groups = groups[np.setdiff1d(np.arange(labelled_count), rows)]
        is_usable = ~np.isin(groups[labelled_count:], held_out_groups)
        return np.concatenate([rows, labelled_count + np.flatnonzero(is_usable)])


@contextmanager
def _collect_convergence_warnings() -> Iterator[list[str]]:
    """Collect `NotConvergedWarning` messages, so that a run logs each once. Other warnings are raised again."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NotConvergedWarning)
        yield messages
    for warning in caught:
        if warning.category is NotConvergedWarning:
            messages.append(str(warning.message))
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
