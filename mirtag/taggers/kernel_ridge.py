"""Multiple kernel ridge regression over the views of a song."""

import math
import re
from collections.abc import Mapping
from dataclasses import field, replace
from typing import ClassVar, Self

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.core.threads import map_blocks
from mirtag.data.labels import Labels
from mirtag.data.names import make_tag_key
from mirtag.data.views import Vectors, Views, select_rows
from mirtag.errors import format_truncated_list, require
from mirtag.taggers.base import Problem, Tagger, Target, validate_complete_labels
from mirtag.taggers.parts.kernels import SpectralRidge, compute_view_kernel, fit_view, optimize_view_weights
from mirtag.tasks import get_task, pooling

_PENALTIES = np.geomspace(0.01, 100, 13)
_BATCH_SIZE = 256
_MAX_VALIDATION_SONGS = 8_000
_MAX_VIEW_WEIGHT_SONGS = 600
_MAX_SCALE_RATIO = 1.5
_MIN_LINK_WEIGHT = 0.05  # preserves the ranking when the held-out predictions have no signal
_MIN_POSITIVES_FOR_TUNING = 100
_MIN_POSITIVE_UNLABELLED_PENALTY = 3
# With few artists, holding one out removes its tags from the training set, and the link would learn negative weights.
_MIN_ARTISTS_FOR_COOCCURRENCE = 30


class KernelRidge(Tagger):
    """Ridge regression of vote fractions or ratings on a learned weighted mean of one kernel per view.

    The penalty is selected by leave-one-artist-out cross-validation, which has a closed form. The same held-out
    predictions then fit the logistic link that converts the regression's output to probabilities.

    Parameters
    ----------
    gamma
        The decay rate of the kernel exp(-gamma · distance). By default 1, or 0.4 with several views.
    cooccurrence
        Let each tag's prediction contribute to the other tags in the link.
    min_artists
        The minimum number of artists for `cooccurrence` to apply.
    view_priors
        The initial view weights, by name; 1 for a view that is not listed.
    learn_weights
        Optimise the view weights for the leave-one-artist-out error.
    hints
        For each view that holds another tagger's logits, its column for each tag, or -1. The link combines these
        prior logits with the regression. `plan` sets this by matching tag names.
    max_landmarks
        With more songs than this, the kernel is approximated on this many of them (the Nyström method).
    random_state
        The seed for sampling the landmarks and the validation artists.

    Attributes
    ----------
    alpha_
        The selected penalty.
    weights_
        Each view's weight, by name.
    """

    tasks: ClassVar[tuple[str, ...]] = ("tags", "classes", "ratings")
    learns_from: ClassVar[str] = "labels"
    takes_views: ClassVar[bool] = True
    stored_names: ClassVar[dict[str, str]] = {
        "prior_logit_means_": "hint_means_",
        "leave_one_out_correction_": "unseen_",
    }
    prediction_constants = ("same_song_distance",)
    same_song_distance: ClassVar[float] = 0.1
    """The distance below which a song is taken to be a training song."""

    gamma: float | None = None
    cooccurrence: bool = True
    min_artists: int = _MIN_ARTISTS_FOR_COOCCURRENCE
    view_priors: dict[str, float] = field(default_factory=dict)
    learn_weights: bool = True
    hints: dict[str, list[int]] = field(default_factory=dict)
    max_landmarks: int = 2500
    random_state: int | None = 0

    def for_tags(self, columns: np.ndarray) -> Tagger:
        """Return the tagger with `hints` restricted to the tags at `columns`."""
        return replace(self, hints={name: np.take(sources, columns).tolist() for name, sources in self.hints.items()})

    def plan(self, problem: Problem) -> tuple[Tagger, list[str]]:
        """Set `cooccurrence` from the artist count of `problem`, and `hints` from its tag names."""
        choices = []
        has_min_artists = problem.n_artists >= self.min_artists
        if problem.n_songs > self.max_landmarks:
            choices.append(f"the kernel is approximated on {self.max_landmarks:,} songs")
        if self.cooccurrence and not has_min_artists and problem.task.is_classification:
            choices.append(f"tags' co-occurrence is not used, with fewer than {self.min_artists} artists")
        prior_views = {name: view.tag_columns for name, view in problem.views.items() if view.tag_columns}
        hints = {name: _match_tag_columns(problem, tag_columns) for name, tag_columns in prior_views.items()}
        matched_indices = {index for sources in hints.values() for index in np.flatnonzero(np.array(sources) >= 0)}
        matched_tags = [tag for index, tag in enumerate(problem.tags) if index in matched_indices]
        if matched_tags:
            choices.append(f"the pretrained tags help with {format_truncated_list(matched_tags, 8)}")
        return replace(self, cooccurrence=self.cooccurrence and has_min_artists, min_artists=0, hints=hints), choices

    def fit(self, X: Vectors, y: Target) -> Self:
        """Fit the view weights, the regression and the link to the views `X` and the fully known labels `y`."""
        require(self.gamma is None or self.gamma > 0, f"tagger.gamma must be null or > 0, got {self.gamma}")
        require(self.max_landmarks >= 2, f"tagger.max_landmarks must be >= 2, got {self.max_landmarks}")
        all_views = Views.from_vectors(X)
        X = all_views.select_views([name for name in all_views if name not in self.hints]) or all_views
        labels = validate_complete_labels(y, X.n_songs)
        rng = np.random.default_rng(self.random_state)
        landmarks = rng.permutation(len(labels))[: self.max_landmarks]
        if len(landmarks) == len(labels):
            landmarks.sort()
        self.task_ = labels.task.name
        self.gamma_ = self.gamma or (1.0 if len(X) == 1 else 0.4)
        self.views_ = {name: fit_view(view) for name, view in select_rows(X, landmarks).items()}
        values = labels.shares if labels.task.is_classification else labels.counts
        self.mean_ = values.mean(axis=0)
        targets = values - self.mean_

        # Sort the songs by shuffled artist, so that a bounded prefix consists of contiguous artists.
        shuffled_groups = rng.permutation(labels.groups.max() + 1)[labels.groups]
        valid_rows = np.argsort(shuffled_groups, kind="stable")[:_MAX_VALIDATION_SONGS]
        self.weights_ = self._fit_view_weights(X, labels, targets, valid_rows[:_MAX_VIEW_WEIGHT_SONGS])
        held_out = self._fit_regression(X, labels, targets, landmarks, valid_rows)
        if labels.task.is_classification:
            prior_logits = self._get_prior_logits(select_rows(all_views, valid_rows))
            self._fit_link(held_out, prior_logits, labels[valid_rows], _has_few_positives(labels))
        return self

    def predict_proba(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) probabilities of the songs `X`."""
        logits = self._stack_logits(self._predict_margins(X), self._get_prior_logits(Views.from_vectors(X)))
        link = pooling.Pool(**self.link_)
        return np.exp(pooling.compute_log_probabilities(link, logits, get_task(self.task_).exclusive))

    def predict(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) ratings, or vote fractions, of the songs `X`."""
        return self._predict_margins(X) + self.mean_

    def _fit_view_weights(self, X: Views, labels: Labels, targets: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        """Return weights that sum to 1: `view_priors`, optimised on the songs at `rows` if the data suffice."""
        weights = np.array([self.view_priors.get(name, 1.0) for name in X])
        require((weights > 0).all(), f"tagger.view_priors must all be > 0, got {self.view_priors}")
        groups = _split_contiguous_groups(labels.groups[rows])
        if self.learn_weights and len(X) > 1 and len(groups) > 2 and not _has_few_positives(labels):
            kernels = []
            for matrix in select_rows(X, rows).values():
                view = fit_view(matrix)
                kernels.append(compute_view_kernel(view, matrix, self.gamma_) * view["present"][:, None])
            standardised = targets[rows] / _compute_target_scales(targets)
            weights = optimize_view_weights(np.array(kernels, float), standardised, groups, weights)
        return dict(zip(X, (weights / weights.sum()).tolist(), strict=True))

    def _fit_regression(
        self, X: Views, labels: Labels, targets: np.ndarray, landmarks: np.ndarray, valid_rows: np.ndarray
    ) -> np.ndarray:
        """Select the penalty, solve for the dual coefficients, and return the held-out predictions of `valid_rows`.

        Use the Nyström approximation if there are fewer `landmarks` than songs.
        """

        def compute_kernel(rows: np.ndarray) -> np.ndarray:
            return np.vstack([self._compute_kernel(select_rows(X, batch)) for batch in _split_batches(rows)])

        is_exact = len(landmarks) == len(labels)
        if is_exact:
            ridge = SpectralRidge.decompose_exact(compute_kernel, targets, valid_rows)
        else:
            ridge = SpectralRidge.decompose_nystroem(compute_kernel, targets, valid_rows, landmarks)
        penalties = _PENALTIES
        if not labels.task.has_negative_labels:
            penalties = _PENALTIES[_PENALTIES >= _MIN_POSITIVE_UNLABELLED_PENALTY]
        groups = _split_contiguous_groups(labels.groups[valid_rows])
        held_out = ridge.predict_held_out(penalties, targets[valid_rows], groups)
        errors = np.square((held_out - targets[valid_rows]) / _compute_target_scales(targets)).mean(axis=(1, 2))
        best = int(errors.argmin())
        self.alpha_ = float(penalties[best])
        self.dual_ = ridge.solve_dual(self.alpha_)
        self.leave_one_out_correction_: np.ndarray | None = None
        if is_exact and not labels.task.has_negative_labels:
            correction = held_out[best] - ridge.features @ ridge.compute_coefficients(self.alpha_)
            self.leave_one_out_correction_ = np.zeros_like(targets)
            self.leave_one_out_correction_[valid_rows] = np.where(labels.presence[valid_rows], 0, correction)
        return held_out[best]

    def _fit_link(
        self, held_out: np.ndarray, prior_logits: list[np.ndarray], labels: Labels, has_few_positives: bool
    ) -> None:
        """Fit the logistic link from the `held_out` margins and the `prior_logits` to the `labels`."""
        self.scale_ = held_out.std(axis=0) + 1e-9
        if labels.task.exclusive:
            # Classes share one scale, capped for rare classes, whose margins would otherwise be too small to win.
            self.scale_ = np.clip(held_out.std() + 1e-9, None, _MAX_SCALE_RATIO * self.scale_)
        self.prior_logit_means_ = np.nan_to_num([compute_nan_mean(logits) for logits in prior_logits])
        cooccurrence = self.cooccurrence and not has_few_positives and len(np.unique(labels.groups)) >= self.min_artists
        logits = self._stack_logits(held_out, prior_logits)
        link = pooling.fit_pool(logits, labels.presence, labels.task.exclusive, cooccurrence=cooccurrence)
        link.weights[0] = max(link.weights[0], _MIN_LINK_WEIGHT)
        self.link_ = link._asdict()

    def _predict_margins(self, X: Vectors) -> np.ndarray:
        """Return the regression's (songs, tags) output, centred on the training mean."""
        self._check_fitted()
        songs = Views.from_vectors(X)
        batches = _split_batches(np.arange(songs.n_songs))
        return np.vstack(list(map_blocks(lambda rows: self._predict_batch(select_rows(songs, rows)), batches)))

    def _predict_batch(self, songs: Views) -> np.ndarray:
        """Return the margins of `songs`. In positive-unlabelled tasks, unlabelled training songs get held-out ones."""
        kernel = self._compute_kernel(songs)
        margins = kernel @ self.dual_
        if self.leave_one_out_correction_ is not None:
            # Unlabelled training songs were fitted as negatives, so they get their held-out predictions instead.
            is_training_song = kernel.max(axis=1) > np.exp(-self.gamma_ * self.same_song_distance)
            margins[is_training_song] += self.leave_one_out_correction_[kernel[is_training_song].argmax(axis=1)]
        return margins

    def _get_prior_logits(self, songs: Views) -> list[np.ndarray]:
        """Return (songs, tags) logits for each view in `hints` that matches a tag, NaN for the unmatched tags."""
        return [
            np.where(np.array(columns) >= 0, songs[name][:, columns], np.nan)
            for name, columns in self.hints.items()
            if max(columns, default=-1) >= 0
        ]

    def _stack_logits(self, margins: np.ndarray, prior_logits: list[np.ndarray]) -> np.ndarray:
        """Return the link's (inputs, songs, tags) input: the scaled `margins`, then the centred `prior_logits`."""
        pairs = zip(prior_logits, self.prior_logit_means_, strict=True)
        return np.array([margins / self.scale_, *(np.nan_to_num(logits - mean) for logits, mean in pairs)])

    def _compute_kernel(self, songs: Views) -> np.ndarray:
        """Return the (songs, landmarks) weighted mean of the kernels of the views that each song has."""
        weights = np.array([self.weights_[name] * songs.get_presence_mask(name) for name in self.views_], np.float32)
        weights /= np.maximum(weights.sum(axis=0), np.float32(1e-12))
        total = None
        for (name, view), song_weights in zip(self.views_.items(), weights, strict=True):
            kernel = compute_view_kernel(view, songs[name], self.gamma_)
            kernel *= song_weights[:, None]
            total = kernel if total is None else np.add(total, kernel, out=total)
        assert total is not None
        return total


def _split_batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, math.ceil(len(rows) / _BATCH_SIZE))


def _has_few_positives(labels: Labels) -> bool:
    """Return whether `labels` are positive-unlabelled, with too few positives to fit view weights or co-occurrence."""
    return not labels.task.has_negative_labels and labels.presence.any(axis=1).sum() < _MIN_POSITIVES_FOR_TUNING


def _compute_target_scales(targets: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each column of `targets`, plus 1e-3 to avoid division by zero."""
    return targets.std(axis=0) + 1e-3


def _match_tag_columns(problem: Problem, tag_columns: Mapping[str, int]) -> list[int]:
    """Return the entry of `tag_columns` for each tag of `problem`, or -1. Ratings are never matched.

    A tag is matched by its full name, or else by its last word: `acid jazz` matches `jazz`.
    """
    if not problem.task.is_classification or not problem.tags:
        return [-1] * problem.n_tags
    fallbacks = {tag: tag_columns.get(make_tag_key(_get_last_word(tag)), -1) for tag in problem.tags}
    return [tag_columns.get(make_tag_key(tag), fallbacks[tag]) for tag in problem.tags]


def _get_last_word(name: str) -> str:
    """Return the last word of the tag `name`, or an empty string if the name is negated, as in `no piano`."""
    words = re.split(r"[\s/]+", name.strip())
    if {"no", "not", "non", "without"} & set(map(make_tag_key, words)):
        return ""
    return words[-1]


def _split_contiguous_groups(groups: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each run of equal values in `groups`."""
    return np.split(np.arange(len(groups)), np.flatnonzero(np.diff(groups)) + 1)
