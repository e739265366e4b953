"""The base classes of taggers, and the validation of their inputs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from mirtag.core.component import Estimator
from mirtag.core.em import EM
from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.data.views import Matrix, ViewSpec, convert_to_dense
from mirtag.errors import DataError
from mirtag.features import Extractor
from mirtag.tasks import Task

TARGET_TYPES = ("presence", "counts", "shares", "labels")

Target = ArrayLike | Labels
"""A (songs, tags) array, or a `Labels`."""

EPSILON = 1e-12


@dataclass(frozen=True)
class Problem:
    """The task and size of the final model's training set.

    `Tagger.plan` makes its data-dependent choices once from this, so that they are the same in every fold.
    """

    task: Task
    n_songs: int
    n_tags: int
    n_artists: int
    views: dict[str, ViewSpec]
    """The reference's outputs, by name. A single matrix is the view `all`."""
    absent_views: tuple[str, ...] = ()
    """The parts of the reference for which the songs have no input."""
    tags: tuple[str, ...] = ()
    """The tag names, if they are known."""


class Tagger(Estimator):
    """The base class of estimators that predict tags, classes or ratings from song vectors.

    A subclass implements `fit` and `predict_proba`, or `predict` for ratings. After `X` and `y`, `fit` receives each
    of these that it names as a parameter: `tags`, `columns`, `task`, `known`, `valid`, `threads`, `log`.
    `Findings` lists the fitted attributes that a tagger may add to the report.

    Examples
    --------
    >>> class Frequencies(Tagger):
    ...     def fit(self, X, y):
    ...         self.mean_ = y.mean(axis=0)
    ...         return self
    ...
    ...     def predict_proba(self, X):
    ...         return np.tile(self.mean_, (len(X), 1))
    >>> Frequencies().fit(np.zeros((2, 3)), np.eye(2)).predict_proba(np.zeros((1, 3)))
    array([[0.5, 0.5]])
    """

    tasks: ClassVar[tuple[str, ...]] = ("tags", "classes")
    """The supported tasks, out of `tags`, `classes` and `ratings`."""
    takes: ClassVar[tuple[str, ...]] = ("distributions", "counts", "vectors")
    """The supported types of reference output. With `frames` first, it receives frames whenever the songs have them."""
    learns_from: ClassVar[str] = "presence"
    """The form of `y`: `presence` (0 or 1), `counts`, `shares` (the fraction of listeners), or `labels` for a `Labels`
    that holds all three."""
    takes_views: ClassVar[bool] = False
    """Whether `X` is the reference's output unchanged (sparse, with NaN, or a `Views`). If not, it is one dense matrix,
    with missing values imputed by the training mean."""
    takes_unknown: ClassVar[bool] = False
    """Whether `y` may contain unknown labels (NaN). If not, and `fit` has no `known` parameter, `KnownCells` fits
    copies of the tagger on the known labels."""
    prefers_words: ClassVar[bool] = False
    """Whether it receives the lyrics of songs that also have audio, unless a reference is selected."""

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the tagger and return it.

        Parameters
        ----------
        X
            A (songs, columns) matrix, or `Frames` with `takes = ("frames",)`.
        y
            The (songs, tags) labels in the form that `learns_from` names, or the ratings.
        """
        raise NotImplementedError

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (songs, tags) affinities of the songs `X`, in [0, 1]."""
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        """Return the (songs, tags) ratings of the songs `X`, on the scale of the training ratings."""
        raise NotImplementedError

    def locate(self, frames: Frames) -> np.ndarray | None:
        """Return the (T, tags) weight of each frame of the one song in `frames`, or None if the tagger has none."""
        return None

    def plan(self, problem: Problem) -> tuple["Tagger", list[str]]:
        """Adapt the settings to `problem`, once for all folds and the final model.

        Parameters
        ----------
        problem
            The task, size and views of the whole training set.

        Returns
        -------
        tagger
            The unfitted tagger to train.
        choices
            One line for the report about each automatic choice.
        """
        return self, []

    def for_tags(self, columns: np.ndarray) -> "Tagger":
        """Return the planned tagger restricted to the tags whose indices are `columns`."""
        return self


class PretrainedTagger(Tagger):
    """A tagger with a fixed vocabulary, which needs no fitting. Its name works as a model: `--model NAME`.

    A subclass implements `tags`, `extractor` and `predict_proba(X)`, where `X` is the extractor's `Frames`.

    Parameters
    ----------
    threshold
        The minimum probability at which a tag is assigned.
    """

    tasks: ClassVar[tuple[str, ...]] = ()
    takes: ClassVar[tuple[str, ...]] = ("frames",)
    trained_on: ClassVar[tuple[str, ...]] = ()
    """The registered names of its training datasets. `mirtag evaluate` warns of leakage when testing on them."""

    threshold: float = 0.5

    @property
    def tags(self) -> list[str]:
        """Return the tag names, in the order of the columns of `predict_proba`."""
        raise NotImplementedError

    def extractor(self) -> Extractor:
        """Return the extractor that computes the input frames."""
        raise NotImplementedError


class PatternTagger(Tagger, EM):
    """The base class of LMSA and CBA, which predict the θ-weighted mean of one tag pattern per latent class.

    Attributes
    ----------
    components_
        β, of shape (latent classes, tags). A class that no training song uses keeps `frequencies_`.
    frequencies_
        The overall tag frequencies, which initialise every pattern.
    """

    takes: ClassVar[tuple[str, ...]] = ("distributions", "counts")
    takes_unknown: ClassVar[bool] = True

    if TYPE_CHECKING:  # narrows the type to exclude None; at run time an annotation would declare a setting
        components_: np.ndarray = field(init=False)

    def _initialize_components(self, frequencies: np.ndarray, class_count: int) -> None:
        """Store the tag `frequencies`, and set each of the `class_count` components to them."""
        self.frequencies_ = frequencies
        self.components_ = np.tile(frequencies, (class_count, 1))

    def _compute_mixture(self, theta: np.ndarray) -> np.ndarray:
        """Return θβ in float32, which halves the time of an E-step. The floor avoids slow subnormal numbers."""
        return theta @ np.maximum(self.components_, EPSILON, dtype=np.float32)

    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Return θβ (Eq. 11 of the LMSA paper), where θ is the (songs, latent classes) matrix `X`, normalised."""
        self._check_fitted()
        theta = normalize_theta(X)
        if theta.shape[1] != len(self.components_):
            raise DataError(f"X must have {len(self.components_)} columns, one per latent class, got {theta.shape[1]}")
        return theta @ self.components_


def validate_labels(y: Target, song_count: int, task: Task | None = None) -> Labels:
    """Return `y` as the `Labels` of `task`, checking that it has `song_count` rows and is not empty."""
    labels = Labels.from_array(y, task)
    if song_count != len(labels) or not song_count:
        raise DataError(f"X and y must have the same number of rows, at least 1, got {song_count} and {len(labels)}")
    return labels


def validate_complete_labels(y: Target, song_count: int, task: Task | None = None) -> Labels:
    """Return `validate_labels(y, song_count, task)`, also checking that no label is unknown."""
    labels = validate_labels(y, song_count, task)
    if not labels.known.all():
        raise DataError(
            f"y must have no unknown labels, got {(~labels.known).sum()}; "
            "wrap this tagger in KnownCells, as `mirtag.train` does"
        )
    return labels


def normalize_theta(X: Matrix) -> np.ndarray:
    """Scale each row of the non-negative (songs, latent classes) matrix `X` to sum to 1. A zero row becomes uniform."""
    theta = np.asarray(convert_to_dense(X), dtype=np.float64)
    if theta.ndim != 2 or not (np.isfinite(theta) & (theta >= 0)).all():
        raise DataError(
            "X must be a songs × classes matrix of finite weights >= 0, as a codebook or GMM gives, "
            f"got shape {theta.shape} with minimum {theta.min(initial=np.inf):.3g}"
        )
    totals = theta.sum(axis=1, keepdims=True)
    return np.where(totals > 0, theta / np.maximum(totals, EPSILON), 1 / theta.shape[1])
