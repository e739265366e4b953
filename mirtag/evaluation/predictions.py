"""A run's out-of-fold predictions, from which its metrics, its report and later comparisons are computed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.core.keys import compute_digest
from mirtag.corpus import Corpus
from mirtag.evaluation.protocol import Splits
from mirtag.tasks import Metric, Task


@dataclass(frozen=True)
class Predictions:
    """Test scores, with one row for each song in each fold that tests it.

    `songs` (the index in the corpus), `folds`, `artists` and `ids` are (rows,). The labels and scores are (rows, tags).
    """

    songs: np.ndarray
    folds: np.ndarray
    artists: np.ndarray
    truth: np.ndarray
    scores: np.ndarray
    ids: np.ndarray

    @classmethod
    def from_fold_scores(cls, corpus: Corpus, splits: Splits, scores: list[np.ndarray]) -> Self:
        """Concatenate `scores`, which has a (test songs, tags) array for each fold in the `splits` of `corpus`."""
        songs = np.concatenate([fold.test for fold in splits.folds.values()])
        folds = np.repeat(np.arange(len(scores)), list(map(len, scores)))
        ids = np.array([corpus.songs[row].id for row in songs])
        return cls(songs, folds, splits.artist_groups[songs], splits.labels.y_true[songs], np.vstack(scores), ids)

    @classmethod
    def from_stored_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Create predictions from the `arrays` that `save` wrote, by their keys."""
        return cls(
            songs=arrays["songs"],
            folds=arrays["folds"],
            artists=arrays["artists"],
            truth=arrays["truth"].astype(float),
            scores=arrays["scores"],
            ids=arrays["ids"],
        )

    def save(self, file: IO[bytes]) -> None:
        """Write the arrays to `file` as out_of_fold.npz, whose keys are a stored format. Binary labels are booleans."""
        y_true = self.truth
        if np.isin(y_true, (0, 1)).all():
            y_true = y_true.astype(bool)
        arrays: dict[str, Any] = {"songs": self.songs, "folds": self.folds, "artists": self.artists}
        arrays |= {"truth": y_true, "scores": self.scores, "ids": self.ids}
        np.savez(file, **arrays)

    def create_baseline(self, splits: Splits) -> Self:
        """Return a copy with the constant baseline of each fold in `splits`, from its training or else test songs."""
        y_true = splits.labels.y_true
        scores_by_fold = []
        for fold in splits.folds.values():
            rows = fold.train
            if not len(rows):
                rows = fold.test
            scores_by_fold.append(splits.labels.task.compute_baseline_scores(y_true[rows]))
        return replace(self, scores=np.array(scores_by_fold)[self.folds])

    def hash_folds(self) -> str:
        """Return a hash of which songs were tested in which folds."""
        return compute_digest(self.songs.tolist(), self.folds.tolist())[:16]

    def hash_scores(self) -> str:
        """Return a hash of the songs' scores, which does not depend on their folds."""
        return compute_digest(self.scores[np.argsort(self.ids, kind="stable")].round(6))[:8]

    def iter_test_sets(self, *, is_pooled: bool) -> Iterator[np.ndarray]:
        """Yield the row mask of each fold, or with `is_pooled` of each repeat of the cross-validation."""
        indices = self.folds
        if is_pooled:
            indices = self._assign_repeats()
        for index in np.unique(indices):
            yield indices == index

    def compute_metric(self, metric: Metric) -> float:
        """Compute the reported value: the mean over the test sets where `metric` is defined, or NaN."""
        test_sets = self.iter_test_sets(is_pooled=metric.is_pooled)
        return float(compute_nan_mean(np.array([metric(self.scores[rows], self.truth[rows]) for rows in test_sets])))

    def compute_chance(self, metric: Metric) -> float:
        """Compute the expected value of `compute_metric` under random scores, for a ranking `metric`."""
        assert metric.compute_chance_level
        test_sets = self.iter_test_sets(is_pooled=metric.is_pooled)
        return float(compute_nan_mean(np.array([metric.compute_chance_level(self.truth[rows]) for rows in test_sets])))

    def compute_fold_metrics(self, task: Task) -> list[dict[str, float]]:
        """Compute the metrics of `task` on each fold."""
        folds = self.iter_test_sets(is_pooled=False)
        return [task.compute_metrics(self.scores[rows], self.truth[rows]) for rows in folds]

    def compute_tag_metrics(self, task: Task) -> dict[str, np.ndarray]:
        """Compute each per-tag metric of `task` as a (tags,) array, averaged over the test sets."""
        tables = {}
        for is_pooled in {column.is_pooled for column in task.tag_columns}:
            test_sets = self.iter_test_sets(is_pooled=is_pooled)
            tables[is_pooled] = [task.compute_tag_metrics(self.scores[rows], self.truth[rows]) for rows in test_sets]
        means = {}
        for column in task.tag_columns:
            means[column.name] = compute_nan_mean(np.array([table[column.name] for table in tables[column.is_pooled]]))
        return means

    def _assign_repeats(self) -> np.ndarray:
        """Return each row's repeat. A fold joins the first repeat that has none of its songs."""
        repeats = np.empty(len(self.folds), int)
        songs_by_repeat: defaultdict[int, set[int]] = defaultdict(set)
        for rows in self.iter_test_sets(is_pooled=False):
            songs = self.songs[rows].tolist()
            repeat = 0
            while not songs_by_repeat[repeat].isdisjoint(songs):
                repeat += 1
            songs_by_repeat[repeat].update(songs)
            repeats[rows] = repeat
        return repeats


def aggregate_fold_metrics(folds: list[dict[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the `folds` where it is defined, and with several folds its `<name>_std`."""
    summary: dict[str, float] = {}
    for name in folds[0]:
        values = [fold[name] for fold in folds if not np.isnan(fold[name])]
        if values:
            summary[name] = float(np.mean(values))
        if values and len(folds) > 1:
            summary[f"{name}_std"] = float(np.std(values))
    return summary
