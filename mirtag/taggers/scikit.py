"""Wrap any scikit-learn classifier or regressor as a tagger."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mirtag.core.component import Component
from mirtag.core.registry import import_target
from mirtag.data.labels import Labels
from mirtag.data.views import Matrix, Vectors, convert_to_dense, convert_to_matrix, is_sparse
from mirtag.errors import DataError, NotConvergedWarning, UsageError, make_unknown_name_error, require
from mirtag.taggers.base import Problem, Tagger, Target, validate_complete_labels
from mirtag.taggers.parts import stored_estimators
from mirtag.taggers.parts.preprocessing import compute_column_means, fill_missing_values
from mirtag.taggers.parts.stored_estimators import StoredForest, StoredModel, convert_to_spec, is_forest
from mirtag.tasks import RATINGS, Task, get_task

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_BATCH_SIZE = 4096

_EXACT_SVM_SONGS = 10_000
_SVM_LANDMARKS = 1_500  # the solver holds three copies of a songs × landmarks matrix
_MAX_FOREST_BYTES = 600 << 20
_MAX_TOPIC_SONGS = 10_000


class ScikitTagger(Tagger):
    """The base class of taggers that apply mean imputation, scikit-learn transformers and a final estimator.

    Parameters
    ----------
    estimator
        The unfitted classifier or regressor.
    steps
        The unfitted transformers that precede it.
    sized_for
        The song count for which the memory and time limits are set; by default that of the training set.
    """

    learns_from: ClassVar[str] = "labels"
    takes_views: ClassVar[bool] = True
    stored_names: ClassVar[dict[str, str]] = {"imputation_values_": "fill_"}

    estimator: Any = None
    steps: list[Any] = field(default_factory=list)
    sized_for: int | None = None

    def plan(self, problem: Problem) -> tuple[Tagger, list[str]]:
        """Set `sized_for` to the song count of `problem`, so that every fold applies the same resource limits."""
        _, _, choices = _limit_resources(self.estimator, self.steps, problem.n_songs, problem.task, problem.n_tags)
        return replace(self, sized_for=problem.n_songs), choices

    def state(self) -> dict[str, Any]:
        """Return the attributes to save, with each unfitted estimator as an `EstimatorSpec` where possible."""
        state = super().state()
        specs = {name: convert_to_spec(state[name]) for name in ("estimator", "regressor") if name in state}
        return state | specs | {"steps": list(map(convert_to_spec, self.steps))}

    def _fit_pipeline(self, X: Vectors, y: Target, task: Task | None) -> Self:
        """Impute `X`, fit the steps and the models within resource limits, and store them as arrays where possible."""
        from sklearn.base import OneToOneFeatureMixin

        X = convert_to_matrix(X)
        labels = validate_complete_labels(y, np.shape(X)[0], task)
        self.task_ = labels.task.name
        self.n_tags_ = labels.n_tags
        self.imputation_values_ = compute_column_means(X)
        with self._translate_fit_errors():
            size = self.sized_for or len(labels)
            estimator, self.steps_, _ = _limit_resources(self.estimator, self.steps, size, labels.task, labels.n_tags)
            X = fill_missing_values(X, self.imputation_values_)
            for step in self.steps_:
                X = _convert_input(step, X)
                rows = _select_training_rows(step, X.shape[0])
                classes = labels.presence[rows].argmax(axis=1) if labels.task.exclusive else None
                X = step.fit(X[rows], classes).transform(X)
            self.models_ = self._fit_models(estimator, _convert_input(estimator, X), labels)
        if all(isinstance(step, OneToOneFeatureMixin) for step in self.steps_):
            self.feature_importances_ = _compute_feature_importances(self.models_)
        self.steps_ = list(map(stored_estimators.convert_step_to_arrays, self.steps_))
        self.models_ = list(map(stored_estimators.convert_model_to_arrays, self.models_))
        return self

    def _fit_models(self, estimator: "BaseEstimator", X: Matrix, labels: Labels) -> list[Any]:
        """Return the fitted clones of `estimator` that together predict all tags of `labels`."""
        raise NotImplementedError

    def _predict_batch(self, X: Matrix) -> np.ndarray:
        """Return the (songs, tags) scores of `X`, which the steps have already transformed."""
        raise NotImplementedError

    def _predict_scores(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) scores of `X`, after imputing missing values and applying the steps in batches."""
        self._check_fitted()
        X = fill_missing_values(convert_to_matrix(X), self.imputation_values_)
        scores = []
        for start in range(0, X.shape[0], _BATCH_SIZE):
            batch = X[start : start + _BATCH_SIZE]
            for step in self.steps_:
                batch = step.transform(_convert_input(step, batch))
            scores.append(self._predict_batch(batch))
        return np.vstack(scores)

    @contextmanager
    def _translate_fit_errors(self) -> Iterator[None]:
        """Raise scikit-learn's errors as `DataError`, and reduce its per-tag warnings to one about convergence."""
        from sklearn.exceptions import ConvergenceWarning

        name = type(self.estimator).__name__
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                yield
        except (ValueError, TypeError, np.linalg.LinAlgError) as error:
            raise DataError(f"{name} cannot be fitted: {error}") from error
        if any(warning.category is ConvergenceWarning for warning in caught):
            warnings.warn(f"{name} stopped at its limit before it converged; raise max_iter", NotConvergedWarning, 2)


class Regressor(ScikitTagger):
    """A scikit-learn regressor on standardised ratings: one model per rating scale, or one forest for all.

    Parameters
    ----------
    estimator, steps, sized_for
        See `ScikitTagger`.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> Regressor(estimator=LinearRegression()).fit([[0], [1], [2]], [[-1], [1], [3]]).predict([[3]]).round(6)
    array([[5.]])
    """

    tasks: ClassVar[tuple[str, ...]] = ("ratings",)

    def fit(self, X: Vectors, y: Target) -> Self:
        """Fit the steps and the regressors to the songs `X` and their (songs, scales) ratings `y`."""
        return self._fit_pipeline(X, y, RATINGS)

    def predict(self, X: Vectors) -> np.ndarray:
        """Return the (songs, scales) ratings of the songs `X`."""
        return self._predict_scores(X)

    def _fit_models(self, estimator: "BaseEstimator", X: Matrix, labels: Labels) -> list[Any]:
        """Fit one regressor for each standardized rating, or a single forest for all of them."""
        from sklearn.base import clone

        self.mean_ = labels.counts.mean(axis=0)
        self.scale_ = labels.counts.std(axis=0) + 1e-12
        targets = (labels.counts - self.mean_) / self.scale_
        if not is_forest(estimator):
            return [clone(estimator).fit(X, column) for column in targets.T]
        if self.n_tags_ == 1:
            targets = targets[:, 0]
        return [StoredForest.from_estimator(clone(estimator).fit(X, targets))]

    def _predict_batch(self, X: Matrix) -> np.ndarray:
        """Return the predicted ratings of `X` on their original scale."""
        columns = [
            model.decision_function(X) if isinstance(model, StoredModel) else model.predict(_convert_input(model, X))
            for model in self.models_
        ]
        return np.column_stack(columns) * self.scale_ + self.mean_


class Classifier(ScikitTagger):
    """A scikit-learn classifier: one multi-class model for classes, and one-vs-rest or one forest for tags.

    Decision values are converted to affinities by the softmax or the logistic function.

    Parameters
    ----------
    estimator, steps, sized_for
        See `ScikitTagger`.
    class_weight
        `balanced` gives every class the same total weight; None gives every song the same weight.
    needs_counts
        Whether the estimator accepts only counts or distributions, as naive Bayes and topic models do.
    regressor
        The estimator to use instead for ratings.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> Classifier(estimator=SVC()).fit([[0], [1]], [[1, 0], [0, 1]]).predict_proba([[0.9]]).argmax()
    np.int64(1)
    """

    class_weight: str | None = None
    needs_counts: bool = False
    regressor: Any = None

    @property
    def tasks(self) -> tuple[str, ...]:  # type: ignore[override]
        """Return the supported tasks, which include ratings if there is a `regressor`."""
        if self.regressor is None:
            return Tagger.tasks
        return Tagger.tasks + Regressor.tasks

    @property
    def takes(self) -> tuple[str, ...]:  # type: ignore[override]
        """Return the supported types of reference output, which `needs_counts` restricts."""
        if self.needs_counts:
            return ("distributions", "counts")
        return Tagger.takes

    @property
    def prefers_words(self) -> bool:  # type: ignore[override]
        """Return whether lyrics are the default input, as they are for an estimator that needs counts."""
        return self.needs_counts

    def plan(self, problem: Problem) -> tuple[Tagger, list[str]]:
        """Set the resource limits for `problem`, and switch to a `Regressor` if its task is ratings."""
        if problem.task.is_classification:
            return super().plan(problem)
        tagger, choices = Regressor(estimator=self.regressor, steps=self.steps).plan(problem)
        return tagger, [f"{type(self.regressor).__name__} learns the ratings", *choices]

    def fit(self, X: Vectors, y: Target) -> Self:
        """Fit the steps and the classifiers to the songs `X` and their fully known (songs, tags) labels `y`."""
        name = type(self.estimator).__name__
        require(_is_classifier(self.estimator), f"tagger.estimator must be a classifier, got {name}")
        if self.class_weight not in (None, "balanced"):
            raise UsageError(f"tagger.class_weight must be null or balanced, got {self.class_weight!r}")
        return self._fit_pipeline(X, y, None)

    def predict_proba(self, X: Vectors) -> np.ndarray:
        """Return the (songs, tags) affinities of the songs `X`."""
        return self._predict_scores(X)

    def _fit_models(self, estimator: "BaseEstimator", X: Matrix, labels: Labels) -> list[Any]:
        """Fit one multiclass model for exclusive classes, one forest for all tags, or else a classifier per tag."""
        if labels.task.exclusive:
            rows, classes = np.nonzero(labels.presence)  # a song with two classes is a sample of both
            if len(rows) != len(labels):
                X = X[rows]
            return [self._fit_classifier(estimator, X, classes)]
        if is_forest(estimator) and self.n_tags_ > 1:
            return [self._fit_classifier(estimator, X, labels.presence.astype(int))]
        return [self._fit_classifier(estimator, X, column.astype(int)) for column in labels.presence.T]

    def _fit_classifier(self, estimator: "BaseEstimator", X: Matrix, y: np.ndarray) -> Any:
        """Return a fitted clone of `estimator`; or, if `y` has a single class, that class as a float."""
        from sklearn.base import clone
        from sklearn.utils.class_weight import compute_sample_weight
        from sklearn.utils.validation import has_fit_parameter

        classes, class_sizes = np.unique(y, return_counts=True)
        if len(classes) == 1:
            return float(classes[0])
        model = clone(estimator)
        fit_arguments = {}
        if "shrinkage" in model.get_params():  # discriminant analysis needs a non-zero variance in each class
            X, y = _oversample_with_jitter(convert_to_dense(X), y, classes[class_sizes < 3])
        if self.class_weight and "class_weight" in model.get_params():
            model.set_params(class_weight="balanced")
        elif self.class_weight and "priors" in model.get_params():
            model.set_params(priors=np.full(len(classes), 1 / len(classes)))
        elif self.class_weight:
            if not has_fit_parameter(model, "sample_weight"):
                raise UsageError(f"{type(model).__name__} cannot weight classes; set tagger.class_weight=null")
            fit_arguments["sample_weight"] = compute_sample_weight("balanced", y)
        model.fit(X, y, **fit_arguments)
        if is_forest(model):
            return StoredForest.from_estimator(model)
        return model

    def _predict_batch(self, X: Matrix) -> np.ndarray:
        """Return the (songs, tags) probabilities of `X`."""
        if get_task(self.task_).exclusive:
            return _predict_class_scores(self.models_[0], X, self.n_tags_)
        if len(self.models_) == self.n_tags_:
            return np.column_stack([_predict_class_scores(model, X, 2)[:, 1] for model in self.models_])
        forest = self.models_[0]
        if isinstance(forest, float):
            return np.full((X.shape[0], self.n_tags_), forest)
        return forest.predict(X)


def classifier(
    *,
    estimator: str,
    steps: list[Any] | dict[str, Any] | None = None,
    class_weight: str | None = None,
    needs_counts: bool = False,
    regressor: dict[str, Any] | None = None,
    random_state: int | None = 0,
    **settings: object,
) -> Tagger:
    """Create a `Classifier`, or a `Regressor`, from a flat YAML configuration.

    Parameters
    ----------
    estimator
        The import path of a scikit-learn classifier or regressor.
    steps
        The transformers that precede it. In a dict they have names, by which overrides and searches address them.
    class_weight, needs_counts
        See `Classifier`.
    regressor
        The `estimator` for ratings and its settings. It also receives each of `settings` that it accepts.
    random_state
        The seed of each estimator that accepts one.
    **settings
        The constructor arguments of `estimator`.
    """
    model = _create_estimator(estimator, settings, {"random_state": random_state})
    if isinstance(steps, dict):
        steps = list(steps.values())
    if not _is_classifier(model):
        return replace(ensure_tagger(model), steps=steps or [])  # type: ignore[call-arg]
    tagger = Classifier(estimator=model, steps=steps or [], class_weight=class_weight, needs_counts=needs_counts)
    if regressor:
        arguments = dict(regressor)
        target = arguments.pop("estimator")
        tagger.regressor = _create_estimator(target, arguments, {"random_state": random_state, **settings})
    return tagger


def ensure_tagger(candidate: object) -> Tagger:
    """Return `candidate` if it is a tagger, or else wrap it as a scikit-learn classifier or regressor."""
    if isinstance(candidate, Tagger):
        return candidate
    if _is_classifier(candidate):
        return Classifier(estimator=candidate)
    name = type(candidate).__name__
    require(hasattr(candidate, "predict"), f"{name} is neither a Tagger nor a scikit-learn classifier or regressor")
    return Regressor(estimator=candidate)


def _limit_resources(
    estimator: "BaseEstimator", steps: list["BaseEstimator"], n_songs: int, task: Task, n_tags: int
) -> tuple["BaseEstimator", list["BaseEstimator"], list[str]]:
    """Return clones of `estimator` and `steps` that fit `n_songs` in bounded memory and time, and the changes made."""
    from sklearn.base import clone
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge, RidgeClassifier
    from sklearn.svm import SVC, SVR

    estimator = clone(estimator)
    steps = [clone(step) for step in steps]
    changes = []
    if any(isinstance(_select_training_rows(step, n_songs), np.ndarray) for step in steps):
        changes.append(f"topics are learned from {_MAX_TOPIC_SONGS:,} of the songs")
    if is_forest(estimator) and estimator.max_leaf_nodes is None:
        values_per_node = n_tags if task.exclusive else 2 * n_tags
        max_leaves = max(2, _MAX_FOREST_BYTES // (2 * (64 + 8 * values_per_node) * estimator.n_estimators))
        if max_leaves < n_songs / 2:
            estimator.set_params(max_leaf_nodes=max_leaves)
            changes.append(f"each tree has at most {max_leaves:,} leaves, to fit in memory")
    if isinstance(estimator, SVC | SVR) and n_songs > _EXACT_SVM_SONGS and estimator.kernel == "rbf":
        seed = estimator.get_params().get("random_state", 0)
        steps.append(Nystroem(n_components=_SVM_LANDMARKS, random_state=seed))
        if not isinstance(estimator.gamma, str):
            steps[-1].set_params(gamma=estimator.gamma)
        ridge_class = RidgeClassifier if isinstance(estimator, SVC) else Ridge
        estimator = ridge_class(alpha=1 / (2 * estimator.C))
        changes.append(f"above {_EXACT_SVM_SONGS:,} songs, a least-squares SVM on {_SVM_LANDMARKS:,} Nyström features")
    return estimator, steps, changes


def _select_training_rows(step: "BaseEstimator", n_songs: int) -> np.ndarray | slice:
    """Return which of `n_songs` rows to fit `step` on. A topic model makes a dozen slow passes, so it gets a sample."""
    from sklearn.decomposition import LatentDirichletAllocation

    if isinstance(step, LatentDirichletAllocation) and n_songs > _MAX_TOPIC_SONGS:
        return np.sort(np.random.default_rng(step.random_state).permutation(n_songs)[:_MAX_TOPIC_SONGS])
    return slice(None)


def _create_estimator(target: str, settings: dict[str, Any], defaults: dict[str, Any]) -> "BaseEstimator":
    """Instantiate the class `target` with all `settings`, and with each of `defaults` that it accepts.

    Raise `UsageError` for a setting that it does not accept.
    """
    cls = import_target(target)
    accepted = inspect.signature(cls).parameters
    for name in settings.keys() - accepted.keys():
        choices = [f"tagger.{parameter}" for parameter in accepted]
        raise make_unknown_name_error(f"setting of {cls.__name__}:", f"tagger.{name}", choices)
    return cls(**{name: value for name, value in defaults.items() if name in accepted} | settings)


def _is_classifier(estimator: object) -> bool:
    """Return whether `estimator` has `predict_proba` or `decision_function`."""
    return hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")


def _compute_feature_importances(models: list[Any]) -> np.ndarray | None:
    """Return the mean importances or mean absolute coefficients of `models`, or None if they have neither."""
    fitted = [model for model in models if not isinstance(model, float)]
    if fitted and hasattr(fitted[0], "feature_importances_"):
        return np.mean([model.feature_importances_ for model in fitted], axis=0)
    if fitted and hasattr(fitted[0], "coef_"):
        return np.mean([np.abs(np.atleast_2d(convert_to_dense(model.coef_))).mean(axis=0) for model in fitted], axis=0)
    return None


def _predict_class_scores(model: Any, X: Matrix, n_classes: int) -> np.ndarray:
    """Return the (songs, `n_classes`) probabilities of `X`, 0 for a class that `model` was not trained on."""
    scores = np.zeros((X.shape[0], n_classes))
    if isinstance(model, float):
        scores[:, int(model)] = 1
    elif isinstance(model, StoredForest):
        scores[:, model.classes_] = model.predict(X)
    elif isinstance(model, StoredModel):
        scores[:, model.classes] = _compute_softmax(model.decision_function(X))
    elif hasattr(model, "predict_proba"):
        scores[:, model.classes_] = model.predict_proba(_convert_input(model, X))
    else:
        scores[:, model.classes_] = _compute_softmax(model.decision_function(_convert_input(model, X)))
    return scores


def _compute_softmax(margins: np.ndarray) -> np.ndarray:
    """Return the softmax of each row of `margins`. A single column is the margin of the second of two classes."""
    margins = margins.reshape(len(margins), -1)
    if margins.shape[1] == 1:
        margins = np.column_stack([np.zeros_like(margins), margins])
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _convert_input(estimator: object, X: Matrix) -> Matrix:
    """Return `X`, made dense if `estimator` does not accept sparse input. mirtag's components accept both."""
    if is_sparse(X) and not isinstance(estimator, Component):
        from sklearn.utils import get_tags

        if not get_tags(estimator).input_tags.sparse:
            return convert_to_dense(X)
    return X


def _oversample_with_jitter(X: np.ndarray, y: np.ndarray, rare_classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Append to `X` and `y` two copies, with Gaussian noise, of each song in `rare_classes`."""
    rows = np.repeat(np.flatnonzero(np.isin(y, rare_classes)), 2)
    if not len(rows):
        return X, y
    noise = np.random.default_rng(0).normal(size=(len(rows), X.shape[1])) * (0.1 * X.std(axis=0) + 1e-9)
    return np.vstack([X, X[rows] + noise]), np.concatenate([y, y[rows]])
