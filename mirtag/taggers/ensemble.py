"""An ensemble of taggers, each trained on a subset of the views, combined by stacking or Bayesian model averaging."""

import copy
from dataclasses import field, replace
from typing import Any, ClassVar, Self

import numpy as np

from mirtag.data.folds import make_inner_folds
from mirtag.data.labels import Labels
from mirtag.data.views import INPUT_NAMES, Vectors, Views, ViewSpec, select_rows
from mirtag.errors import make_unknown_name_error, require
from mirtag.taggers.adapter import FitContext, fit_tagger, predict_scores
from mirtag.taggers.base import Problem, Tagger, Target, validate_labels
from mirtag.taggers.scikit import ensure_tagger
from mirtag.tasks import Task, get_task, pooling

_BOOTSTRAP_DRAWS = 200
_NO_MEMBER_MESSAGE = "no member of the ensemble reads any of the views {}; see tagger.views"


class Ensemble(Tagger):
    """A weighted combination of taggers. Each member is trained on, and predicts, only the songs that have its views.

    Parameters
    ----------
    members
        The taggers, by name. A member that is null, or whose views no song has, is excluded.
    views
        For each member, the parts of a combined reference that it reads, by name or by input type (`frames`,
        `vectors` or `words`). By default all.
    method
        `stacking` sums the members' logits with weights fitted on out-of-fold predictions. `bma` (Bayesian model
        averaging) weights their calibrated probabilities by each member's posterior probability, estimated from its
        out-of-fold likelihood with the Bayesian bootstrap.
    cooccurrence
        With `stacking`, let each tag's logit contribute to the other tags.
    n_folds
        The number of folds for the out-of-fold predictions.
    random_state
        The seed of the folds and the bootstrap.

    Attributes
    ----------
    weights_
        Each member's weight, by name.
    """

    learns_from: ClassVar[str] = "labels"
    takes_views: ClassVar[bool] = True
    stored_names: ClassVar[dict[str, str]] = {"logit_means_": "centres_"}

    members: dict[str, Any] = field(default_factory=dict)
    views: dict[str, list[str]] = field(default_factory=dict)
    method: str = "stacking"
    cooccurrence: bool = False
    n_folds: int = 5
    random_state: int = 0

    def plan(self, problem: Problem) -> tuple[Tagger, list[str]]:
        """Plan each member on the views of `problem` that it supports, and exclude the members that have none."""
        for name in self.views.keys() - self.members.keys():
            raise make_unknown_name_error("member in tagger.views:", name, self.members)
        members = {}
        views = {}
        choices = []
        for name, tagger in self._get_enabled_members().items():
            requested = self._resolve_views(name, problem)
            usable = {view: spec for view, spec in requested.items() if spec.output_type in tagger.takes}
            if not usable or not problem.task.is_supported_by(tagger.tasks):
                reason = "it cannot use them" if requested else "the songs have none"
                view_names = ", ".join(self.views.get(name, requested))
                choices.append(f"member {name} is left out: of its views, {view_names}, {reason}")
                continue
            members[name], member_choices = tagger.plan(replace(problem, views=usable))
            views[name] = list(usable)
            choices.append(f"member {name} reads {', '.join(usable)}")
            choices += [f"{name}: {choice}" for choice in member_choices]
        require(members, _NO_MEMBER_MESSAGE.format(", ".join(problem.views)))
        return replace(self, members=members, views=views), choices

    def for_tags(self, columns: np.ndarray) -> Tagger:
        """Return the ensemble with every member restricted to the tags at `columns`."""
        members = {name: member.for_tags(columns) for name, member in self._get_enabled_members().items()}
        return replace(self, members=members)

    def fit(self, X: Vectors, y: Target, context: FitContext | None = None) -> Self:
        """Fit the members on the views `X` and labels `y`, then their weights. `context` is passed to each member."""
        if self.method not in ("stacking", "bma"):
            raise make_unknown_name_error("tagger.method", self.method, ("stacking", "bma"))
        X = Views.from_vectors(X)
        context = context or FitContext()
        labels = validate_labels(y, X.n_songs)
        self.task_ = labels.task.name
        self.n_tags_ = labels.n_tags
        self.members_ = self._fit_members(X, labels, context)
        require(self.members_, _NO_MEMBER_MESSAGE.format(", ".join(X)))

        logits = np.full((len(self.members_), len(labels), self.n_tags_), np.nan)
        for fold in make_inner_folds(labels, self.n_folds, self.random_state):
            members = self._fit_members(select_rows(X, fold.train), labels[fold.train], replace(context, curves={}))
            logits[:, fold.test] = self._predict_logits(members, select_rows(X, fold.test))
        is_scored = ~np.isnan(logits[:, :, 0])
        song_counts = np.maximum(is_scored.sum(axis=1), 1)
        self.logit_means_ = np.nansum(logits, axis=1, keepdims=True) / song_counts[:, None, None]
        logits = np.nan_to_num(logits - self.logit_means_)

        if self.method == "stacking":
            pools = [pooling.fit_pool(logits, labels.presence, self._task.exclusive, cooccurrence=self.cooccurrence)]
            weights = pools[0].weights
        else:
            pools = [pooling.fit_pool(member[None], labels.presence, self._task.exclusive) for member in logits]
            weights = self._estimate_posterior(pools, logits, is_scored, labels)
        self.pools_ = [pool._asdict() for pool in pools]
        self.weights_ = dict(zip(self.members_, weights.tolist(), strict=True))
        return self

    def predict_proba(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) probabilities of `X`, each song's from the members whose views it has."""
        self._check_fitted()
        logits = self._predict_logits(self.members_, Views.from_vectors(X)) - self.logit_means_
        is_scored = ~np.isnan(logits[:, :, :1])
        logits = np.nan_to_num(logits)
        pools = [pooling.Pool(**pool) for pool in self.pools_]
        if self.method == "stacking":
            return np.exp(pooling.compute_log_probabilities(pools[0], logits, self._task.exclusive))
        # The offsets keep the mean defined if only members of weight 0 score a song, or none does.
        weights = (np.array(list(self.weights_.values()))[:, None, None] + 1e-100) * is_scored + 1e-200
        return (weights * np.exp(self._calibrate_members(pools, logits))).sum(axis=0) / weights.sum(axis=0)

    @property
    def _task(self) -> Task:
        return get_task(self.task_)

    def _get_enabled_members(self) -> dict[str, Tagger]:
        return {name: ensure_tagger(member) for name, member in self.members.items() if member is not None}

    def _resolve_views(self, member: str, problem: Problem) -> dict[str, ViewSpec]:
        """Return the views of `problem` that the setting `views` selects for `member`, or all if it selects none.

        Raise `UsageError` for an unknown view name.
        """
        if list(problem.views) == ["all"] or not self.views.get(member):
            return problem.views
        requested = set(self.views[member])
        valid_names = {*problem.views, *problem.absent_views, *INPUT_NAMES}
        for name in requested - valid_names:
            raise make_unknown_name_error(f"view in tagger.views.{member}:", name, valid_names)
        return {view: spec for view, spec in problem.views.items() if requested.intersection([view, *spec.inputs])}

    def _fit_members(self, X: Views, labels: Labels, context: FitContext) -> dict[str, Tagger]:
        """Return a fitted copy of each enabled member, on the songs that have its views. Omit members with none."""
        fitted = {}
        for name, member in self._get_enabled_members().items():
            rows, member_views = self._select_member_input(name, X)
            if len(rows):
                fitted[name] = copy.deepcopy(member)
                fit_tagger(fitted[name], member_views, labels[rows], self._make_member_context(name, context))
        return fitted

    def _make_member_context(self, name: str, context: FitContext) -> FitContext:
        """Return `context` with the validation set restricted to member `name`, prefixed curves and no column names."""
        if context.valid:
            rows, member_views = self._select_member_input(name, Views.from_vectors(context.valid[0]))
            context = replace(context, valid=(member_views, context.valid[1][rows]))
        return replace(context.add_curve_prefix(name), columns=None)

    def _select_member_input(self, name: str, X: Views) -> tuple[np.ndarray, Views]:
        """Return the rows of `X` that have the views of member `name`, and those views of those rows."""
        view_names = list(X)
        if view_names != ["all"] and self.views.get(name):
            view_names = self.views[name]
        rows = np.flatnonzero(X.get_presence_mask(*view_names))
        return rows, select_rows(X.select_views(view_names), rows)

    def _predict_logits(self, members: dict[str, Tagger], X: Views) -> np.ndarray:
        """Return (members, songs, tags) logits, NaN where a member is not fitted or a song lacks its views."""
        logits = np.full((len(self.members_), X.n_songs, self.n_tags_), np.nan)
        for index, name in enumerate(self.members_):
            rows, member_views = self._select_member_input(name, X)
            if name in members and len(rows):
                scores = predict_scores(members[name], member_views, self._task, self.n_tags_)
                logits[index, rows] = pooling.compute_logits(scores, self._task.exclusive)
        return logits

    def _calibrate_members(self, pools: list[pooling.Pool], logits: np.ndarray) -> np.ndarray:
        """Return (members, songs, tags) log probabilities, from each member's `logits` and its entry in `pools`."""
        exclusive = self._task.exclusive
        pairs = zip(pools, logits, strict=True)
        return np.array([pooling.compute_log_probabilities(pool, member[None], exclusive) for pool, member in pairs])

    def _estimate_posterior(
        self, pools: list[pooling.Pool], logits: np.ndarray, is_scored: np.ndarray, labels: Labels
    ) -> np.ndarray:
        """Return each member's posterior probability, on the songs that all members score or, if none, on all songs."""
        from scipy.special import softmax

        is_common = is_scored.all(axis=0)
        if not is_common.any():
            is_common = np.ones(len(labels), bool)
        log_likelihoods = [
            pooling.compute_song_log_likelihoods(log_probabilities, labels.presence[is_common], self._task.exclusive)
            for log_probabilities in self._calibrate_members(pools, logits[:, is_common])
        ]
        draws = np.random.default_rng(self.random_state).dirichlet(np.ones(is_common.sum()), _BOOTSTRAP_DRAWS)
        return softmax(is_common.sum() * draws @ np.array(log_likelihoods).T, axis=1).mean(axis=0)
