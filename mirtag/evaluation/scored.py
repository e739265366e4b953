"""A system's scores for a dataset's test songs, with the metrics, baselines and tables that are derived from them."""

import html
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mirtag.corpus import Corpus
from mirtag.evaluation.predictions import Predictions, aggregate_fold_metrics
from mirtag.evaluation.protocol import Splits
from mirtag.tasks import Metric, Task
from mirtag.tasks.metrics import get_true_and_predicted_classes

if TYPE_CHECKING:
    import pandas

Row = dict[str, object]


@dataclass(repr=False, kw_only=True)
class Scored:
    """A system's test scores and metrics. `mirtag.evaluate` returns one, and a training run's `Result` extends it.

    Attributes
    ----------
    name
        The system's name, such as `LMSA K=256`.
    system
        The name without a size such as `K=256`.
    corpus, splits
        The songs, and their folds.
    out_of_fold
        The test scores and true labels, as arrays.
    notices
        Warnings and notes that are needed to interpret the metrics.
    params
        The run's settings, by dotted key.
    folder, run_id
        The run's directory and its MLflow id, if it has them.
    tracking_error
        The reason why the run is not in MLflow, if logging it failed.
    """

    name: str
    system: str
    corpus: Corpus
    splits: Splits
    out_of_fold: Predictions
    notices: list[str] = field(default_factory=list)
    params: dict[str, object] = field(default_factory=dict)
    folder: Path | None = None
    run_id: str = ""
    tracking_error: str = ""

    def __repr__(self) -> str:
        scores = ", ".join(f"{metric.name}={self.metrics[metric.name]:.3f}" for metric in self.reported_metrics)
        return f"{type(self).__name__}({self.name}: {scores})"

    def _repr_html_(self) -> str:
        caption = f"{self.name}; {self.corpus.name or 'the songs'}, {self.splits.description}"
        return format_html_table(self.table, caption)

    @property
    def table(self) -> "pandas.DataFrame":
        """Return a DataFrame of the reported metrics, with their standard deviations and baselines."""
        import pandas

        names = [metric.name for metric in self.reported_metrics]
        columns = {
            "test songs": [self.metrics[name] for name in names],
            "SD over folds": [self.metrics.get(f"{name}_std") for name in names],
        }
        for title, baseline in self.baseline_columns.items():
            columns[title] = [baseline.get(name) for name in names]
        return pandas.DataFrame(columns, pandas.Index(names, name="metric")).dropna(axis=1, how="all")

    @property
    def task(self) -> Task:
        """Return the task of the labels."""
        return self.splits.labels.task

    @property
    def predictions(self) -> "pandas.DataFrame":
        """Return a DataFrame of each test song's fold and held-out affinities or ratings, indexed by song id."""
        import pandas

        fold_names = np.array(list(self.splits.folds))
        ids = pandas.Index(self.out_of_fold.ids.tolist(), name="id")
        table = pandas.DataFrame(self.out_of_fold.scores, ids, self.corpus.tags)
        table.insert(0, "fold", fold_names[self.out_of_fold.folds], allow_duplicates=True)
        return table

    @property
    def per_tag(self) -> "pandas.DataFrame":
        """Return a DataFrame of each tag's song count and metrics, indexed by tag."""
        import pandas

        return pandas.DataFrame(self.tag_table).set_index("tag")

    @cached_property
    def fold_metrics(self) -> list[dict[str, float]]:
        """Return the metrics of each fold."""
        return self.out_of_fold.compute_fold_metrics(self.task)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Return each metric, pooled or averaged over the folds; with several, its deviation as `<name>_std`."""
        return _summarize_metrics(self.out_of_fold, self.fold_metrics, self.task)

    @cached_property
    def baseline(self) -> dict[str, float]:
        """Return each ranking metric's expected value under random scores, and `constant_baseline` for the rest."""
        baseline = self.constant_baseline | self._random_baseline
        for name in self._random_baseline:
            baseline.pop(f"{name}_std", None)
        return baseline

    @cached_property
    def constant_baseline(self) -> dict[str, float]:
        """Return the metrics of predicting the tag frequencies, or the mean ratings, for every song."""
        predictions = self.out_of_fold.create_baseline(self.splits)
        return _summarize_metrics(predictions, predictions.compute_fold_metrics(self.task), self.task)

    @property
    def baseline_columns(self) -> dict[str, dict[str, float]]:
        """Return the baselines that are reported beside the metrics, by column title."""
        names = {metric.name for metric in self.reported_metrics if not metric.ranks_songs}
        constant = {name: value for name, value in self.constant_baseline.items() if name in names}
        columns = {"random baseline": self._random_baseline, self.task.baseline_name: constant}
        return {title: values for title, values in columns.items() if values}

    @cached_property
    def _random_baseline(self) -> dict[str, float]:
        """Return the chance level of each reported metric that defines one."""
        metrics = [metric for metric in self.task.metrics if metric.name in self.metrics]
        ranking_metrics = [metric for metric in metrics if metric.compute_chance_level]
        return {metric.name: self.out_of_fold.compute_chance(metric) for metric in ranking_metrics}

    @property
    def test_rows(self) -> np.ndarray:
        """Return the indices in `corpus.songs` of the songs that were scored."""
        return np.unique(self.out_of_fold.songs)

    @property
    def reported_metrics(self) -> list[Metric]:
        """Return the metrics that are defined here, and informative for this number of tags."""
        metrics = self.task.select_informative_metrics(len(self.corpus.tags))
        return [metric for metric in metrics if metric.name in self.metrics]

    @cached_property
    def tag_table(self) -> list[Row]:
        """Return each row of `per_tag` as a dict, with None for an undefined value."""
        columns = {"songs": self.task.get_support_mask(self.splits.labels.y_true[self.test_rows]).sum(axis=0)}
        columns |= self.out_of_fold.compute_tag_metrics(self.task) | self._get_extra_tag_columns()
        rows: list[Row] = [{"tag": tag} for tag in self.corpus.tags]
        for name, values in columns.items():
            for row, value in zip(rows, values, strict=True):
                row[name] = None if np.isnan(value) else value.item()
        return rows

    @cached_property
    def confusion(self) -> np.ndarray:
        """Return the confusion matrix, (true class, predicted class), summed over all folds."""
        counts = np.zeros((len(self.corpus.tags),) * 2, int)
        np.add.at(counts, get_true_and_predicted_classes(self.out_of_fold.scores, self.out_of_fold.truth), 1)
        return counts

    def format_song_title(self, row: int) -> str:
        """Format the artist and title of the song at index `row`. Its file name or id replaces a missing title."""
        song = self.corpus.songs[row]
        fallback = song.id
        if song.path and song.id.endswith(song.path.name):
            fallback = song.path.name
        return " – ".join(filter(None, (song.artist, song.title or fallback)))

    def _get_extra_tag_columns(self) -> dict[str, np.ndarray]:
        """Return the columns that a subclass adds to the per-tag table; none by default."""
        return {}


def format_html_table(table: "pandas.DataFrame", caption: str) -> str:
    """Format `table` under `caption` as HTML, for a notebook."""
    return f"<p>{html.escape(caption)}</p>{table.to_html(float_format='{:.3f}'.format, na_rep='')}"


def _summarize_metrics(predictions: Predictions, fold_metrics: list[dict[str, float]], task: Task) -> dict[str, float]:
    """Average `fold_metrics`, but compute pooled metrics on all `predictions`. Omit the values that are NaN."""
    summary = aggregate_fold_metrics(fold_metrics)
    for metric in task.metrics:
        if metric.is_pooled:
            summary[metric.name] = predictions.compute_metric(metric)
    return {name: value for name, value in summary.items() if not np.isnan(value)}
