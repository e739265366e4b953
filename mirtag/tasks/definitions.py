"""The four tasks, each with its metrics: tags, classes, examples and ratings."""

from typing import ClassVar

import numpy as np

from mirtag.core.arrays import divide_or_nan
from mirtag.tasks import metrics
from mirtag.tasks.base import TagColumn, Task
from mirtag.tasks.metrics import Metric


class Tags(Task):
    """Multi-label classification: a song has any number of tags."""

    name = "tags"
    description = "any number of tags a song"
    metrics: ClassVar[tuple[Metric, ...]] = (
        Metric(
            metrics.tag_roc_auc,
            "ROC-AUC",
            "How often a song with a tag outranks one without it; 0.5 is chance.",
            compute_chance_level=metrics.get_chance_roc_auc,
            ranks_songs=True,
        ),
        Metric(
            metrics.tag_pr_auc,
            "PR-AUC",
            "The share of right songs near the top of a tag's ranking.",
            is_pooled=True,
            compute_chance_level=metrics.compute_chance_pr_auc,
            ranks_songs=True,
        ),
        Metric(
            metrics.clip_roc_auc,
            "Clip ROC-AUC",
            "How often a tag that a song has outranks one that it lacks; 0.5 is chance.",
            compute_chance_level=metrics.get_chance_roc_auc,
        ),
        Metric(
            metrics.f_measure,
            "F-measure",
            "Precision and recall of each song's top five tags, as one number.",
            min_tag_count=6,
            compute_chance_level=metrics.compute_chance_f_measure,
        ),
    )
    tag_columns: ClassVar[tuple[TagColumn, ...]] = (
        TagColumn("roc_auc", "ROC-AUC", chance=0.5),
        TagColumn("pr_auc", "PR-AUC", is_pooled=True),
        TagColumn("precision", "Precision", is_pooled=True),
        TagColumn("recall", "Recall", is_pooled=True),
    )
    baseline_name = "tag-frequency baseline"

    def compute_tag_metrics(self, scores: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
        """Compute each tag's ROC-AUC, PR-AUC, precision and recall, for `scores` against `y_true`.

        Precision and recall are of each song's top five tags or, for exclusive classes, of its top class.
        """
        roc_auc, pr_auc = metrics.compute_tag_ranking_metrics(scores, y_true, np.ones((len(y_true), 1)))[:, :, 0]
        top_count = 1 if self.exclusive else metrics.TOP_TAG_COUNT
        is_selected = metrics.select_top_tags(scores, y_true, top_count)
        is_positive = y_true > 0
        hit_counts = (is_selected & is_positive).sum(axis=0) * 1.0
        if not self.exclusive and y_true.shape[1] <= top_count:  # every song would get every tag
            hit_counts[:] = np.nan
        return {
            "roc_auc": roc_auc,
            "pr_auc": pr_auc,
            "precision": divide_or_nan(hit_counts, is_selected.sum(axis=0)),
            "recall": divide_or_nan(hit_counts, is_positive.sum(axis=0)),
        }


class Classes(Tags):
    """Single-label classification: a song has one class. A few may have two, and then either is correct."""

    name = "classes"
    description = "one class a song"
    metrics = (
        Metric(metrics.accuracy, "Accuracy", "The share of songs whose best guess is right."),
        Metric(
            metrics.macro_f1,
            "Macro F1",
            "Precision and recall as one number, with every class counted alike.",
            is_pooled=True,
        ),
        Metric(metrics.weighted_f1, "Weighted F1", "The same, with each class counted by its size.", is_pooled=True),
        *Tags.metrics,
    )
    baseline_name = "majority baseline"
    exclusive = True


class Examples(Tags):
    """Positive-unlabelled learning: a tag has a few examples, as in a playlist, and other songs may also fit it."""

    name = "examples"
    description = "a few examples of each tag, among unlabelled songs"
    base_task_name = "tags"
    metrics = (
        Metric(
            metrics.tag_roc_auc,
            "ROC-AUC",
            "How often a held-out example outranks an unlabelled song; 0.5 is chance. Songs that deserve the tag hold "
            "it below 1.",
            compute_chance_level=metrics.get_chance_roc_auc,
            ranks_songs=True,
        ),
        Metric(
            metrics.top_fifth_recall,
            "Recall in the top fifth",
            "The share of held-out examples in the top fifth of all songs; 0.2 is chance.",
            compute_chance_level=metrics.get_chance_top_fifth_recall,
            ranks_songs=True,
        ),
    )
    tag_columns = (TagColumn("roc_auc", "ROC-AUC", chance=0.5),)
    has_negative_labels = False
    min_z_score = 1.65  # a few examples rarely reach a higher z-score, even if they are ranked perfectly

    def compute_tag_metrics(self, scores: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
        """Compute each tag's ROC-AUC, for `scores` against `y_true`."""
        return {"roc_auc": super().compute_tag_metrics(scores, y_true)["roc_auc"]}


class Ratings(Task):
    """Regression: a song has a value on each scale, such as valence or the fraction of listeners who felt joy."""

    name = "ratings"
    description = "a number for each song and scale"
    metrics = (
        Metric(
            metrics.r2,
            "R²",
            "The share of the ratings' variance that is explained; 0 is always guessing the mean.",
            bounds=(-np.inf, 1),
            is_pooled=True,
        ),
        Metric(
            metrics.rmse,
            "RMSE",
            "The typical error, in the ratings' own units.",
            bounds=(0, np.inf),
            lower_is_better=True,
            is_pooled=True,
        ),
        Metric(
            metrics.pearson, "Pearson's r", "The correlation of predictions and ratings; 0 is none.", bounds=(-1, 1)
        ),
    )
    tag_columns = (
        TagColumn("r2", "R²", chance=0, is_pooled=True),
        TagColumn("rmse", "RMSE", is_pooled=True),
        TagColumn("pearson", "Pearson's r"),
    )
    baseline_name = "mean baseline"
    is_classification = False

    def compute_tag_metrics(self, scores: np.ndarray, y_true: np.ndarray) -> dict[str, np.ndarray]:
        """Compute every metric on each rating scale separately, for `scores` against `y_true`."""
        results = [self.compute_metrics(scores[:, [scale]], y_true[:, [scale]]) for scale in range(y_true.shape[1])]
        return {name: np.array([result[name] for result in results]) for name in results[0]}

    def get_support_mask(self, y_true: np.ndarray) -> np.ndarray:
        """Return (songs, tags) booleans, true where `y_true` has a rating."""
        return ~np.isnan(y_true)

    def compute_strata(self, y_true: np.ndarray) -> np.ndarray:
        """Return two strata for each scale of `y_true`: the songs above its mean, and those at or below it."""
        mean = self.compute_baseline_scores(y_true)
        return np.hstack([y_true > mean, y_true <= mean])
