"""A run's summary in plain language, for the terminal and the report. Every number comes from held-out songs."""

import numpy as np

from mirtag.core.arrays import divide_or_nan
from mirtag.errors import format_truncated_list
from mirtag.evaluation.result import Result
from mirtag.evaluation.scored import Scored
from mirtag.evaluation.synonyms import format_merge_proposals
from mirtag.tasks import get_metric

_MAX_LISTED_TAGS = 12
_WEAKEST_TAG_COUNT = 3
_MIN_SONGS_PER_TAG = 10
# Two tags are reported as similar from this confusion rate (classes) or this correlation of their scores (tags).
_MIN_CONFUSION_RATE = 0.2
_MIN_CORRELATION = 0.85
# From here up, a test score that is not significant is reported as undecided. Both are a correlation of 0.2.
_MIN_UNDECIDED_SCORES = {"tag_roc_auc": 0.6, "pearson": 0.2}


def summarize_result(result: Result) -> list[str]:
    """Return lines on what the model of `result` can predict, how reliably, and what limits its scores."""
    return _format_prediction_quality(result) + _format_merges(result) + format_score_notes(result)


def format_score_notes(result: Scored) -> list[str]:
    """Return the lines on `result` that need no model: the weakest tags, folds without a score, and the warnings."""
    return _format_weakest_tags(result) + _format_undefined_folds(result) + result.splits.warnings


def _format_merges(result: Result) -> list[str]:
    if not result.task.is_classification:
        return []
    return format_merge_proposals(result.corpus, result.task, *result.first_predictions)


def _format_prediction_quality(result: Result) -> list[str]:
    """Report which tags or ratings the model gives and how reliably, or that it learned nothing."""
    if not result.model.has_learned:
        return _format_insignificant_result(result)
    if not result.task.is_classification:
        return [_format_rating_errors(result)]
    scores, y_true = result.first_predictions
    y_pred = result.select_test_tags()
    if result.task.has_negative_labels:
        lines = _format_precision(result, y_pred, y_true)
        is_labelled = ~np.isnan(y_true)
    else:
        lines = _format_example_recall(result, y_pred, y_true)
        is_labelled = y_true > 0
    lines += _format_unused_tags(result, (y_pred & is_labelled).any(axis=0))
    return lines + _format_confusions(result, scores, y_true)


def _format_insignificant_result(result: Result) -> list[str]:
    consequence = ""
    if result.task.is_classification:
        consequence = ", so it gives no tags unless --top asks for a ranking"
    sample = f"{len(result.test_rows)} test songs"
    if result.splits.is_single_split:  # the significance test does not use the test songs
        sample = "the songs held out from training, which exclude the test songs,"
    for name, min_score in _MIN_UNDECIDED_SCORES.items():
        if result.metrics.get(name, 0) >= min_score:
            score = f"{get_metric(name).title} of {result.metrics[name]:.2f}"
            return [
                f"It has a test {score}, but {sample} do not rule out chance{consequence}.",
                "Label more songs, by more artists.",
            ]
    return [
        f"It learned nothing that can be told from guessing{consequence}.",
        "Label more songs, by more artists, with tags that can be heard.",
    ]


def _format_precision(result: Result, y_pred: np.ndarray, y_true: np.ndarray) -> list[str]:
    """Report the fraction of songs that get a tag, the precision of all those tags, and each tag's precision."""
    correct_counts = (y_pred & (y_true > 0)).sum(axis=0)
    predicted_counts = (y_pred & ~np.isnan(y_true)).sum(axis=0)
    if not predicted_counts.any():
        return ["It is too unsure to give any test song a tag; --top shows its ranking."]
    tags = result.corpus.tags
    order = [column for column in np.argsort(-correct_counts, kind="stable") if predicted_counts[column]]
    precisions = [f"{tags[column]} {correct_counts[column] / predicted_counts[column]:.0%}" for column in order]
    coverage, precision = result.compute_coverage_and_precision()
    return [
        f"It can give {len(order)} of the {len(tags)} tags. About {coverage:.0%} of songs like yours "
        f"will get one, and {precision:.0%} of all tags given are right by your labels.",
        f"How often each is right: {format_truncated_list(precisions, _MAX_LISTED_TAGS)}.",
    ]


def _format_example_recall(result: Result, y_pred: np.ndarray, y_true: np.ndarray) -> list[str]:
    """Report, for positive-unlabelled data, each tag's recall and its rate among the unlabelled songs."""
    lines = []
    for column in np.flatnonzero((y_pred & (y_true > 0)).any(axis=0))[:_MAX_LISTED_TAGS]:
        is_example = y_true[:, column] > 0
        unlabelled_rate = y_pred[~is_example, column].mean()
        lines.append(
            f"It can give {result.corpus.tags[column]}, to about {unlabelled_rate:.0%} of your other songs. Held out, "
            f"{y_pred[is_example, column].sum()} of the {is_example.sum()} examples got it."
        )
    if not lines:
        return ["It is too unsure to give a tag, but `mirtag search` ranks your songs by it."]
    return [*lines, "Its percentages are rough estimates of being right, since your other songs have no labels."]


def _format_unused_tags(result: Result, is_predicted: np.ndarray) -> list[str]:
    """List the tags that were predicted for no test song. A tag can rank well and still never be likely."""
    song_counts = result.splits.labels.presence.sum(axis=0)
    rare = []
    common = []
    for index in np.argsort(-song_counts, kind="stable"):
        row = result.tag_table[index]
        if is_predicted[index]:
            continue
        if song_counts[index] < _MIN_SONGS_PER_TAG:
            rare.append(f"{row['tag']} ({song_counts[index]})")
        elif row["roc_auc"] is not None:
            common.append(f"{row['tag']} (ROC-AUC {row['roc_auc']:.2f})")
    lists = {"These need more examples, by more artists": rare, "It is too unsure to give these": common}
    lines = [f"{title}: {format_truncated_list(tags, _MAX_LISTED_TAGS)}." for title, tags in lists.items() if tags]
    if lines and is_predicted.any():
        lines[-1] += " `mirtag search` and `mirtag review` still use them."
    return lines


def _format_weakest_tags(result: Scored) -> list[str]:
    column = result.task.tag_columns[0]
    values = {row["tag"]: row[column.name] for row in result.tag_table}
    scores = {tag: round(value, 2) for tag, value in values.items() if isinstance(value, float)}
    best_score = max(scores.values(), default=0)
    weakest = sorted((tag for tag in scores if scores[tag] < best_score), key=scores.__getitem__)
    if not weakest:
        return []
    listed = ", ".join(f"{tag} {scores[tag]:.2f}" for tag in weakest[:_WEAKEST_TAG_COUNT])
    return [f"Weakest by {column.title} ({column.chance} is chance): {listed}."]


def _format_undefined_folds(result: Scored) -> list[str]:
    """List the metrics whose mean over folds omits songs, as ROC-AUC omits a fold with one class."""
    lines = []
    for metric in result.reported_metrics:
        undefined_count = sum(np.isnan(fold[metric.name]) for fold in result.fold_metrics)
        if undefined_count and not metric.is_pooled:
            fold_count = len(result.fold_metrics)
            lines.append(f"{metric.title} omits {undefined_count} of the {fold_count} folds, where it is undefined.")
    return lines


def _format_confusions(result: Result, scores: np.ndarray, y_true: np.ndarray) -> list[str]:
    """List the pairs of classes that are confused in both directions, or of tags whose scores are correlated."""
    if result.task.exclusive:
        counts = result.confusion
        sizes = counts.sum(axis=1)
        is_mutual = np.minimum(counts, counts.T) >= 2
        confusion_rates = np.nan_to_num(divide_or_nan(counts + counts.T, sizes + sizes[:, None]))
        similarity = is_mutual * confusion_rates / _MIN_CONFUSION_RATE
    else:
        centred = scores - scores.mean(axis=0)
        has_enough_songs = (y_true > 0).sum(axis=0) >= 5
        normalized = centred / (np.linalg.norm(centred, axis=0) + 1e-12) * has_enough_songs
        similarity = normalized.T @ normalized / _MIN_CORRELATION
    pairs = sorted(np.argwhere(np.triu(similarity, 1) >= 1).tolist(), key=lambda pair: -similarity[pair[0], pair[1]])
    if not pairs:
        return []
    names = [f"{result.corpus.tags[first]} and {result.corpus.tags[second]}" for first, second in pairs]
    return [f"These sound alike to it: {format_truncated_list(names, 5, '; ')}."]


def _format_rating_errors(result: Result) -> str:
    errors = []
    for row in result.tag_table:
        r2 = row["r2"]
        if isinstance(r2, float):
            errors.append(f"{row['tag']} ±{row['rmse']:.2g} (explains {max(r2, 0):.0%})")
    return f"Its ratings are typically off by: {format_truncated_list(errors, _MAX_LISTED_TAGS)}."
