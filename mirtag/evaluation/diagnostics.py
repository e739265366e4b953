"""Data for a run's optional plots: the learning curve and the PCA projections."""

import numpy as np

from mirtag.core.arrays import compute_nan_mean
from mirtag.core.progress import track_progress
from mirtag.core.workers import Workers
from mirtag.data.folds import Fold
from mirtag.data.views import Vectors
from mirtag.evaluation.result import CurvePoint, Result
from mirtag.training.tuning import get_best_settings

_TRAINING_FRACTIONS = (0.1, 0.2, 0.4, 0.7, 1)
_MIN_TRAINING_SONGS = 5


def compute_learning_curve(result: Result, seed: int, workers: Workers) -> list[CurvePoint]:
    """Refit the folds of `result` on growing training sets, and return the first metric's mean at each size.

    The subsets are sampled with `seed` and fitted on `workers`. Each fold keeps its tuned settings.
    """
    fitter = result.fitter
    metric = result.task.metrics[0]
    y_true = result.splits.labels.y_true
    rng = np.random.default_rng(seed)
    shuffled_folds = [Fold(rng.permutation(fold.train), fold.test) for fold in result.splits.folds.values()]
    curve = []
    for fraction in track_progress(_TRAINING_FRACTIONS, "Learning curve"):
        jobs = []
        for fold, fold_result in zip(shuffled_folds, result.folds, strict=True):
            size = max(_MIN_TRAINING_SONGS, int(fraction * len(fold.train)))
            jobs.append((Fold(np.sort(fold.train[:size]), fold.test), get_best_settings(fold_result.trials)))
        refits = workers.map(lambda job: fitter.run(job[0], settings=job[1]), jobs)
        points = [
            (len(fold.train), refit.training_metrics[metric.name], metric(refit.test.scores, y_true[fold.test]))
            for (fold, _), refit in zip(jobs, refits, strict=True)
            if refit.test
        ]
        curve.append(CurvePoint(*compute_nan_mean(np.array(points)).tolist()))
    return curve


def collect_projection_vectors(result: Result) -> dict[str, Vectors]:
    """Return the vectors for the PCA plots, by title: those of the reference's baselines, then those of `result`."""
    reference, _ = result.fitter.plan.create_components()
    vectors = {
        title: result.fitter.compute_representation(baseline, result.splits.final.train).vectors
        for title, baseline in reference.comparisons().items()
    }
    return vectors | {"song vectors": result.vectors}
