"""Outlier detection: whether a sound is outside the distribution of the training songs."""

from dataclasses import dataclass

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.data.views import Vectors, Views, convert_to_matrices, is_sparse, select_rows

_MIN_SAMPLE_SIZE = 20
_MAX_SAMPLE_SIZE = 2_000
_FOLD_COUNT = 5
_THRESHOLD_MARGIN = 1.25


@dataclass
class OutlierDetector:
    """Scores a song by the mean squared z-score of its vector, relative to the training songs.

    The views' scores are averaged geometrically, because unusual music deviates in one view and non-music in most.
    Word counts, and views that a song lacks, are ignored.
    """

    means: dict[str, np.ndarray]
    scales: dict[str, np.ndarray]
    """For each view, the reciprocal of each column's standard deviation."""
    threshold: float
    """A song with a higher score is an outlier."""
    max_z_score: float = 8
    """Z-scores are clipped to this, so that no single column dominates."""
    log_offset: float = 0.01

    @classmethod
    def fit(cls, vectors: Vectors, groups: np.ndarray) -> "OutlierDetector | None":
        """Fit on the training `vectors`, or return None if there are too few songs or artist `groups`.

        The threshold exceeds nearly all of their scores under cross-validation by group.
        """
        rows = np.arange(0, len(groups), 1 + len(groups) // _MAX_SAMPLE_SIZE)
        songs = convert_to_matrices(select_rows(Views.from_vectors(vectors), rows))
        folds = np.unique(groups[rows], return_inverse=True)[1] % _FOLD_COUNT
        if len(rows) < _MIN_SAMPLE_SIZE or folds.max() < 2:
            return None
        scores = []
        for fold in np.unique(folds):
            fold_detector = cls._fit_moments(select_rows(songs, np.flatnonzero(folds != fold)))
            scores.append(fold_detector.compute_outlier_scores(select_rows(songs, np.flatnonzero(folds == fold))))
        percentile_95, percentile_98 = np.quantile(np.concatenate(scores), [0.95, 0.98]).tolist()
        return cls._fit_moments(songs, threshold=max(_THRESHOLD_MARGIN * percentile_95, percentile_98))

    def compute_outlier_scores(self, vectors: Vectors) -> np.ndarray:
        """Return a score for each row of `vectors`. A typical training song scores about 1."""
        songs = convert_to_matrices(vectors)
        view_scores = []
        for name, mean in self.means.items():
            squares = np.square((songs[name] - mean) * self.scales[name])
            view_scores.append(np.minimum(squares, self.max_z_score**2, out=squares).mean(axis=1))
        log_scores = np.log(np.array(view_scores).reshape(-1, songs.n_songs) + self.log_offset)
        return np.nan_to_num(np.exp(compute_nan_mean(log_scores)))

    def is_outlier(self, vectors: Vectors) -> np.ndarray:
        """Return a mask of the rows of `vectors` whose score exceeds the threshold."""
        return self.compute_outlier_scores(vectors) > self.threshold

    @classmethod
    def _fit_moments(cls, songs: Views, threshold: float = np.inf) -> "OutlierDetector":
        """Return a detector with the column means and inverse standard deviations of each dense view of `songs`.

        Skip sparse views and ignore NaN values. Store `threshold` as given, without fitting it.
        """
        detector = cls({}, {}, threshold)
        for name, view in songs.items():
            if not is_sparse(view):
                mean = np.nan_to_num(compute_nan_mean(view))
                deviation = np.sqrt(np.nan_to_num(compute_nan_mean(np.square(view - mean))))
                detector.means[name] = mean.astype(np.float32)
                detector.scales[name] = (1 / (deviation + 1e-9)).astype(np.float32)
        return detector
