"""Store the most common fitted scikit-learn estimators as plain arrays. Any other estimator is stored unchanged.

The arrays load under any version of scikit-learn, and predict without the seconds that importing it and skops takes.
"""

from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np

from mirtag.core.component import Component
from mirtag.core.registry import import_target, is_yaml_value
from mirtag.data.views import Matrix, convert_to_dense
from mirtag.errors import require


class StoredScaler(Component):
    """A fitted `StandardScaler`.

    Parameters
    ----------
    mean, scale
        Each column's mean and standard deviation.
    """

    mean: np.ndarray
    scale: np.ndarray

    def transform(self, X: Matrix) -> np.ndarray:
        """Standardise the columns of `X`."""
        return (convert_to_dense(X) - self.mean) / self.scale


class StoredKernel(Component):
    """Weighted sums of Gaussian kernels: Nyström features, or an SVM's decision function without its intercept.

    Parameters
    ----------
    centres
        The (centres, columns) landmarks or support vectors.
    gamma
        The decay rate of the kernel exp(-gamma · distance²).
    weights
        The (centres, outputs) coefficients.
    """

    centres: np.ndarray
    gamma: float
    weights: np.ndarray

    def transform(self, X: Matrix) -> np.ndarray:
        """Return the (songs, outputs) kernel sums of the (songs, columns) matrix `X`."""
        X = convert_to_dense(X)
        squared = np.square(X).sum(axis=1)[:, None] - 2 * X @ self.centres.T + np.square(self.centres).sum(axis=1)
        return np.exp(-self.gamma * np.maximum(squared, 0)) @ self.weights


class StoredTopics(Component):
    """A fitted latent Dirichlet allocation, with the variational inference of Blei, Ng and Jordan (2003).

    Parameters
    ----------
    word_weights
        exp E[log β], of shape (topics, words).
    prior
        The Dirichlet prior on a song's topic distribution.
    max_iter
        The maximum number of updates per song.
    tol
        The mean absolute change at which the updates stop.
    """

    word_weights: np.ndarray
    prior: float
    max_iter: int
    tol: float

    def transform(self, X: Matrix) -> np.ndarray:
        """Return the (songs, topics) distributions of the (songs, words) counts `X`."""
        minimum = X.min()
        require(minimum >= 0, f"the input of a topic model must be counts >= 0, got a minimum of {minimum:.3g}")
        return np.array([self._infer_topics(convert_to_dense(X[row : row + 1])[0]) for row in range(X.shape[0])])

    def _infer_topics(self, counts: np.ndarray) -> np.ndarray:
        """Return the topic distribution of one song's word `counts`, by LDA's variational inference."""
        from scipy.special import digamma

        weights = self.word_weights[:, counts > 0]
        counts = counts[counts > 0]
        gamma = np.ones(len(weights))
        for _ in range(self.max_iter):
            previous = gamma
            topics = np.exp(digamma(gamma) - digamma(gamma.sum()))
            gamma = self.prior + topics * (weights @ (counts / (topics @ weights + np.finfo(float).eps)))
            if np.abs(gamma - previous).sum() < self.tol * len(gamma):
                break
        return gamma / gamma.sum()


class StoredModel(Component):
    """The base class of stored classifiers and regressors that have a decision function.

    Parameters
    ----------
    classes
        The class index of each output column, or None for a regressor.
    """

    classes: np.ndarray | None = None

    def decision_function(self, X: Matrix) -> np.ndarray:
        """Return the (songs, classes) margins of `X`, whose softmax is the class probabilities.

        A regressor returns one column of ratings, and a binary classifier may return only the second class's margin.
        """
        raise NotImplementedError


class StoredLinear(StoredModel):
    """A linear classifier or regressor.

    Parameters
    ----------
    weights, offsets
        The (columns, outputs) coefficients and the (outputs,) intercepts.
    present_above
        The threshold at which Bernoulli naive Bayes binarises its input, or None for other models.
    """

    weights: np.ndarray
    offsets: np.ndarray
    present_above: float | None = None

    def decision_function(self, X: Matrix) -> np.ndarray:
        """Return the (songs, outputs) linear function of `X`."""
        if self.present_above is not None:
            X = (self.present_above < X) * 1.0
        return X @ self.weights + self.offsets


class StoredQuadratic(StoredModel):
    """A fitted quadratic discriminant analysis.

    Parameters
    ----------
    means, whitenings
        Each class's mean and whitening matrix.
    offsets
        Each class's log prior, minus half the log determinant of its covariance.
    """

    means: np.ndarray
    whitenings: list[np.ndarray]
    offsets: np.ndarray

    def decision_function(self, X: Matrix) -> np.ndarray:
        """Return the (songs, classes) unnormalised log posteriors of `X`."""
        pairs = zip(self.means, self.whitenings, strict=True)
        distances = [np.square((convert_to_dense(X) - mean) @ whitening).sum(axis=1) for mean, whitening in pairs]
        return self.offsets - np.column_stack(distances) / 2


class StoredSVM(StoredModel):
    """A support vector machine with a Gaussian kernel, one-vs-one for more than two classes.

    Parameters
    ----------
    kernel, offsets
        The kernel sums and the intercepts, one for each pair of classes.
    """

    stored_type: ClassVar[str] = "mirtag.taggers.StoredMachine"

    kernel: StoredKernel
    offsets: np.ndarray

    def decision_function(self, X: Matrix) -> np.ndarray:
        """Return the margins of `X`; for over two classes, the one-vs-one votes with ties broken by summed margins."""
        margins = self.kernel.transform(X) + self.offsets
        if self.classes is None or len(self.classes) == 2:
            return margins
        pairs = list(combinations(range(len(self.classes)), 2))
        first, second = np.eye(len(self.classes))[np.transpose(pairs)]
        totals = margins @ (first - second)
        return (margins >= 0) @ first + (margins < 0) @ second + totals / (3 * (np.abs(totals) + 1))


class StoredForest(Component):
    """A fitted random forest or extra-trees ensemble, with the nodes of all trees concatenated.

    Attributes
    ----------
    roots_
        Each tree's root node.
    children_
        The (2, nodes) left and right children. For a leaf, both are -1 minus its row in `leaf_scores_`.
    columns_, thresholds_
        Each node's split feature and threshold.
    leaf_scores_
        The (leaves, outputs) predictions.
    """

    @classmethod
    def from_estimator(cls, forest: Any) -> Self:
        """Copy the trees of the fitted scikit-learn `forest`."""
        stored = cls()
        stored._copy_trees(forest)
        return stored

    def _copy_trees(self, forest: Any) -> None:
        """Flatten the trees of `forest` into shared node arrays, in which a child index of -n denotes the n-th leaf."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        sizes = np.array([tree.node_count for tree in trees])
        self.roots_ = np.cumsum(sizes) - sizes
        children = np.hstack([[tree.children_left, tree.children_right] for tree in trees])
        is_leaf = children[0] < 0
        self.children_ = np.where(is_leaf, -np.cumsum(is_leaf), children + self.roots_.repeat(sizes)).astype(np.int32)
        self.columns_ = np.concatenate([tree.feature for tree in trees]).astype(np.int32)
        self.thresholds_ = np.concatenate([tree.threshold for tree in trees])
        self.leaf_scores_ = np.vstack([_compute_leaf_scores(forest, tree) for tree in trees])
        self.classes_ = forest.classes_ if _is_forest_classifier(forest) and forest.n_outputs_ == 1 else None
        self.feature_importances_ = forest.feature_importances_

    def predict(self, X: Matrix) -> np.ndarray:
        """Return the trees' mean (songs, outputs) prediction for `X`: class or tag probabilities, or ratings."""
        X = convert_to_dense(X).astype(np.float32)  # the precision in which the trees were fitted
        tree_count = len(self.roots_)
        nodes = np.tile(self.roots_, len(X))
        active = np.arange(len(nodes))
        for _ in range(len(self.columns_)):
            active = active[self.children_[0, nodes[active]] >= 0]
            if not len(active):
                break
            current = nodes[active]
            is_right = X[active // tree_count, self.columns_[current]] > self.thresholds_[current]
            nodes[active] = self.children_[is_right.astype(int), current]
        total = np.zeros((len(X), self.leaf_scores_.shape[1]))
        for leaves in (-1 - self.children_[0, nodes]).reshape(len(X), tree_count).T:
            total += self.leaf_scores_[leaves]
        return total / tree_count


class EstimatorSpec(Component):
    """A lazy proxy for an unfitted scikit-learn estimator, which is instantiated on attribute access or cloning.

    Parameters
    ----------
    target
        The estimator's import path, under `sklearn.`.
    settings
        Its constructor arguments.
    """

    stored_type: ClassVar[str] = "mirtag.taggers.Recipe"

    target: str
    settings: dict[str, Any]

    @cached_property
    def _estimator(self) -> Any:
        """Instantiate `target` with `settings`. Reject a `target` that is not a scikit-learn estimator class."""
        from sklearn.base import BaseEstimator

        message = f"target must be a scikit-learn estimator, got {self.target}"
        require(self.target.startswith("sklearn."), message)
        cls = import_target(self.target)
        require(isinstance(cls, type) and issubclass(cls, BaseEstimator), message)
        return cls(**self.settings)

    def __sklearn_clone__(self) -> Any:
        return type(self._estimator)(**self.settings)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("target", "settings"):
            raise AttributeError(name)
        return getattr(self._estimator, name)


def convert_to_spec(estimator: Any) -> Any:
    """Return an `EstimatorSpec` of `estimator`; or itself if it is not scikit-learn's or has non-YAML settings."""
    name = _get_scikit_class_name(estimator)
    if name is None or not is_yaml_value(estimator.get_params(deep=False)):
        return estimator
    public_module = type(estimator).__module__.partition("._")[0]
    return EstimatorSpec(target=f"{public_module}.{name}", settings=estimator.get_params(deep=False))


def convert_step_to_arrays(step: Any) -> Any:
    """Return the fitted transformer `step` as one of the stored classes, or unchanged if none represents it."""
    match _get_scikit_class_name(step):
        case "StandardScaler" if step.with_mean and step.with_std:
            return StoredScaler(mean=step.mean_, scale=step.scale_)
        case "Nystroem" if step.kernel == "rbf" and not step.kernel_params:
            gamma = step.gamma or 1 / step.n_features_in_
            return StoredKernel(centres=convert_to_dense(step.components_), gamma=gamma, weights=step.normalization_.T)
        case "LatentDirichletAllocation":
            return StoredTopics(
                word_weights=step.exp_dirichlet_component_,
                prior=step.doc_topic_prior_,
                max_iter=step.max_doc_update_iter,
                tol=step.mean_change_tol,
            )
    return step


def convert_model_to_arrays(model: Any) -> Any:
    """Return the fitted classifier or regressor `model` as a `StoredModel`, or unchanged if none represents it."""
    classes = getattr(model, "classes_", None)
    match _get_scikit_class_name(model):
        case (
            "LogisticRegression" | "LinearDiscriminantAnalysis" | "LinearSVC" | "RidgeClassifier" | "Ridge" | "RidgeCV"
        ):
            weights = np.atleast_2d(model.coef_).T
            return StoredLinear(classes=classes, weights=weights, offsets=np.atleast_1d(model.intercept_))
        case "MultinomialNB":
            return StoredLinear(classes=classes, weights=model.feature_log_prob_.T, offsets=model.class_log_prior_)
        case "BernoulliNB" if model.binarize is not None and model.binarize >= 0:
            absence_log_prob = np.log1p(-np.exp(model.feature_log_prob_))
            weights = (model.feature_log_prob_ - absence_log_prob).T
            offsets = model.class_log_prior_ + absence_log_prob.sum(axis=1)
            return StoredLinear(classes=classes, weights=weights, offsets=offsets, present_above=model.binarize)
        case "QuadraticDiscriminantAnalysis":
            pairs = zip(model.rotations_, model.scalings_, strict=True)
            whitenings = [rotation / np.sqrt(variances) for rotation, variances in pairs]
            offsets = np.log(model.priors_) - np.array([np.log(variances).sum() for variances in model.scalings_]) / 2
            return StoredQuadratic(classes=classes, means=model.means_, whitenings=whitenings, offsets=offsets)
        case "SVC" | "SVR" if model.kernel == "rbf" and not hasattr(model, "predict_proba"):
            weights = _get_one_vs_one_coefficients(model)
            kernel = StoredKernel(centres=convert_to_dense(model.support_vectors_), gamma=model._gamma, weights=weights)
            return StoredSVM(classes=classes, kernel=kernel, offsets=model.intercept_)
    return model


def is_forest(estimator: object) -> bool:
    """Return whether `estimator` is a random forest or extra-trees classifier or regressor."""
    from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

    return _is_forest_classifier(estimator) or isinstance(estimator, RandomForestRegressor | ExtraTreesRegressor)


def _is_forest_classifier(estimator: object) -> bool:
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

    return isinstance(estimator, RandomForestClassifier | ExtraTreesClassifier)


def _get_scikit_class_name(estimator: Any) -> str | None:
    """Return the class name of `estimator`, or None if it is defined outside scikit-learn, as a subclass may be."""
    if type(estimator).__module__.startswith("sklearn."):
        return type(estimator).__name__
    return None


def _get_one_vs_one_coefficients(model: Any) -> np.ndarray:
    """Unpack the dual coefficients of `model` from libsvm's layout to shape (support vectors, class pairs)."""
    packed = convert_to_dense(model.dual_coef_)
    if len(packed) == 1:
        return packed.T
    vector_classes = np.repeat(np.arange(len(packed) + 1), model.n_support_)
    pairs = combinations(range(len(packed) + 1), 2)
    return np.column_stack(
        [packed[j - 1] * (vector_classes == i) + packed[i] * (vector_classes == j) for i, j in pairs]
    )


def _compute_leaf_scores(forest: Any, tree: Any) -> np.ndarray:
    """Return the (leaves, outputs) ratings, class probabilities or tag probabilities of one `tree` of `forest`."""
    values = tree.value[tree.children_left < 0]
    if not _is_forest_classifier(forest):
        return values[:, :, 0].astype(np.float32)
    if forest.n_outputs_ == 1:
        return values[:, 0].astype(np.float32)
    columns = [values[:, tag, : len(classes)] @ classes for tag, classes in enumerate(forest.classes_)]
    return np.column_stack(columns).astype(np.float32)
