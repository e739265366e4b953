"""Evaluation metrics, one function each, and their chance levels. A task lists the metrics that apply to it.

A metric's function is named after it, and takes:

- `scores`, (songs, tags) predictions;
- `y_true`, (songs, tags) labels, where NaN is unknown and is not scored;
- `weights`, (songs, draws): each song's weight in each resample, as in a bootstrap.

It returns (draws,) values, with NaN where the metric is undefined.

A tag with no positive or no negative song has no ROC-AUC or PR-AUC, and is excluded from the mean over tags. So is a
clip with no tags or, for ROC-AUC, with all of them. Ties in a top list go to the earlier tag.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mirtag.core.arrays import compute_nan_mean, divide_or_nan

TOP_TAG_COUNT = 5


@dataclass(frozen=True)
class Metric:
    """A metric's function, with the metadata that reports, tuning and comparisons need.

    Parameters
    ----------
    compute_weighted
        The function of `scores`, `y_true` and `weights`. Its name is the metric's name.
    title, explanation
        The heading and the one-sentence description in reports.
    bounds
        The lowest and highest possible values.
    lower_is_better
        Whether it measures error.
    min_tag_count
        With fewer tags than this, every system has the same value.
    is_pooled
        Whether it is computed on all folds' predictions together, because its value depends on the number of songs.
    compute_chance_level
        For a ranking metric, the function of `y_true` that returns its expected value under random scores.
    ranks_songs
        Whether it ranks the songs for each tag, so that predicting the tags' frequencies scores at chance.
    """

    compute_weighted: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    title: str
    explanation: str
    bounds: tuple[float, float] = (0, 1)
    lower_is_better: bool = False
    min_tag_count: int = 1
    is_pooled: bool = False
    compute_chance_level: Callable[[np.ndarray], float] | None = None
    ranks_songs: bool = False

    @property
    def name(self) -> str:
        """Return the metric's key in results and options, which is the name of its function."""
        return self.compute_weighted.__name__

    @property
    def sign(self) -> int:
        """Return the factor, 1 or -1, that turns a value into one for which higher is better."""
        return -1 if self.lower_is_better else 1

    def __call__(self, scores: np.ndarray, y_true: np.ndarray) -> float:
        """Compute the metric for `scores` against `y_true`, with a weight of 1 for every song."""
        return float(self.compute_weighted(scores, np.asarray(y_true, float), np.ones((len(y_true), 1)))[0])


def tag_roc_auc(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over tags of the ROC-AUC of `scores` against `y_true`, for each column of `weights`."""
    return compute_nan_mean(compute_tag_ranking_metrics(scores, y_true, weights)[0])


def tag_pr_auc(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over tags of the average precision of `scores` against `y_true`, per column of `weights`."""
    return compute_nan_mean(compute_tag_ranking_metrics(scores, y_true, weights)[1])


def clip_roc_auc(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over songs of the ROC-AUC of `scores` against `y_true`, for each column of `weights`."""
    roc_aucs = compute_clip_roc_aucs(scores, y_true)
    return divide_or_nan(np.nan_to_num(roc_aucs) @ weights, ~np.isnan(roc_aucs) @ weights)


def f_measure(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the micro-averaged F1 of each song's top five `scores` against `y_true`, per column of `weights`."""
    is_positive = y_true > 0
    is_selected = select_top_tags(scores, y_true, TOP_TAG_COUNT) & is_positive.any(axis=1, keepdims=True)
    hit_counts = (is_selected & is_positive).sum(axis=1)
    return divide_or_nan(2 * hit_counts @ weights, (is_selected.sum(axis=1) + is_positive.sum(axis=1)) @ weights)


def top_fifth_recall(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over tags of the recall of `y_true` in the top 20% of `scores`, per column of `weights`.

    Songs that tie across the cutoff get fractional credit.
    """
    from scipy.stats import rankdata

    min_ranks = rankdata(-scores, "min", axis=0)
    max_ranks = rankdata(-scores, "max", axis=0)
    credits = np.clip((len(scores) / 5 - min_ranks + 1) / (max_ranks - min_ranks + 1), 0, 1)
    return compute_nan_mean(_compute_weighted_mean(np.where(y_true > 0, credits, np.nan), weights))


def accuracy(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the fraction of songs whose top class in `scores` is positive in `y_true`, per column of `weights`."""
    true_classes, predicted_classes = get_true_and_predicted_classes(scores, y_true)
    return divide_or_nan((true_classes == predicted_classes) @ weights, weights.sum(axis=0))


def macro_f1(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over classes of the F1 of `scores` against `y_true`, for each column of `weights`."""
    return compute_nan_mean(_compute_f1_and_support(scores, y_true, weights)[0])


def weighted_f1(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the F1 of `scores` against `y_true`, averaged by class size, for each column of `weights`."""
    f1, support = _compute_f1_and_support(scores, y_true, weights)
    return divide_or_nan(np.nansum(f1 * support, axis=0), support.sum(axis=0))


def r2(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over rating scales of the R² of `scores` against `y_true`, for each column of `weights`."""
    mean_squared_errors = _compute_weighted_mean(np.square(scores - y_true), weights)
    return compute_nan_mean(1 - divide_or_nan(mean_squared_errors, _compute_covariance(y_true, y_true, weights)))


def rmse(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over rating scales of the RMSE of `scores` against `y_true`, for each column of `weights`."""
    return compute_nan_mean(np.sqrt(_compute_weighted_mean(np.square(scores - y_true), weights)))


def pearson(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the mean over rating scales of Pearson's r of `scores` and `y_true`, for each column of `weights`."""
    scores = np.where(np.isnan(y_true), np.nan, scores)
    variance_products = _compute_covariance(scores, scores, weights) * _compute_covariance(y_true, y_true, weights)
    covariances = _compute_covariance(scores, y_true, weights)
    return compute_nan_mean(divide_or_nan(covariances, np.sqrt(np.maximum(variance_products, 0))))


def compute_tag_ranking_metrics(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute (2, tags, draws): the ROC-AUC, then the average precision, of `scores` for `y_true` and `weights`."""
    from mirtag.tasks.ranking_kernel import compute_ranking_metrics

    weights = np.ascontiguousarray(weights, float)
    results = []
    for tag_scores, tag_labels in zip(np.array(scores.T, float, order="C"), y_true.T, strict=True):
        order = np.argsort(-tag_scores)
        known_order = order[~np.isnan(tag_labels[order])]
        results.append(compute_ranking_metrics(tag_scores, tag_labels > 0, known_order, weights))
    return np.stack(results, axis=1)


def compute_clip_roc_aucs(scores: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Compute each song's ROC-AUC over its tags, for `scores` against `y_true`, by the Mann-Whitney U statistic."""
    from scipy.stats import rankdata

    positive_counts = (y_true > 0).sum(axis=1)
    negative_counts = (y_true == 0).sum(axis=1)
    ranks = rankdata(np.where(np.isnan(y_true), np.inf, scores), axis=1)  # unknown tags sort last, and shift no rank
    u_statistics = (ranks * (y_true > 0)).sum(axis=1) - positive_counts * (positive_counts + 1) / 2
    return divide_or_nan(u_statistics, positive_counts * negative_counts)


def select_top_tags(scores: np.ndarray, y_true: np.ndarray, count: int) -> np.ndarray:
    """Return a (songs, tags) mask of each song's `count` highest `scores` among the tags known in `y_true`."""
    is_known = ~np.isnan(y_true)
    top_columns = np.argsort(np.where(is_known, -scores, np.inf), axis=1, kind="stable")[:, :count]
    is_selected = np.zeros(scores.shape, bool)
    np.put_along_axis(is_selected, top_columns, True, axis=1)
    return is_selected & is_known


def get_true_and_predicted_classes(scores: np.ndarray, y_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each song's class index in `y_true` and in `scores`. Of several true classes, the top-scoring counts."""
    return np.where(y_true > 0, scores, -np.inf).argmax(axis=1), scores.argmax(axis=1)


def _compute_f1_and_support(scores: np.ndarray, y_true: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each class's F1 and weighted number of songs, both (classes, draws)."""
    all_classes = np.arange(y_true.shape[1])[:, None]
    is_true, is_predicted = (classes == all_classes for classes in get_true_and_predicted_classes(scores, y_true))
    support = is_true @ weights
    return divide_or_nan(2 * ((is_true & is_predicted) @ weights), is_predicted @ weights + support), support


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (tags, draws) means over songs of (songs, tags) `values`, ignoring NaN."""
    return divide_or_nan(np.nan_to_num(values).T @ weights, ~np.isnan(values).T @ weights)


def _compute_covariance(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (tags, draws) weighted covariances of the matching columns of `x` and `y`, ignoring NaN."""
    # Subtracting each column's maximum makes the covariance of a constant column exactly 0.
    x = x - np.fmax.reduce(x)
    y = y - np.fmax.reduce(y)
    product_of_means = _compute_weighted_mean(x, weights) * _compute_weighted_mean(y, weights)
    return _compute_weighted_mean(x * y, weights) - product_of_means


def get_chance_roc_auc(y_true: np.ndarray) -> float:
    """Return the expected ROC-AUC of random scores, which does not depend on `y_true`."""
    return 0.5


def get_chance_top_fifth_recall(y_true: np.ndarray) -> float:
    """Return the expected `top_fifth_recall` of random scores, which does not depend on `y_true`."""
    return 0.2


def compute_chance_pr_auc(y_true: np.ndarray) -> float:
    """Compute the mean average precision of a random ranking against `y_true`. It exceeds the fraction of positives.

    With P positives among N songs and the harmonic number H(N), it is (P - 1 + (N - P) H(N) / N) / (N - 1).
    """
    positive_counts = (y_true > 0).sum(axis=0)
    negative_counts = (y_true == 0).sum(axis=0)
    is_defined = (positive_counts > 0) & (negative_counts > 0)
    song_counts = (positive_counts + negative_counts)[is_defined]
    harmonic_numbers = np.cumsum(1 / np.arange(1, len(y_true) + 1))[song_counts - 1]
    numerators = positive_counts[is_defined] - 1 + negative_counts[is_defined] * harmonic_numbers / song_counts
    return float(compute_nan_mean(numerators / (song_counts - 1)))


def compute_chance_f_measure(y_true: np.ndarray) -> float:
    """Compute the F-measure of `TOP_TAG_COUNT` tags drawn at random from each song's known tags in `y_true`."""
    tagged_rows = y_true[(y_true > 0).any(axis=1)]
    positive_counts = (tagged_rows > 0).sum(axis=1)
    known_counts = (~np.isnan(tagged_rows)).sum(axis=1)
    selected_counts = np.minimum(known_counts, TOP_TAG_COUNT)
    expected_hits = (positive_counts * selected_counts / known_counts).sum()
    return float(divide_or_nan(2 * expected_hits, (selected_counts + positive_counts).sum()))
