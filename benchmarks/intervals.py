"""The intervals and tests of `mirtag compare`, in simulation: python benchmarks/intervals.py [SWEEPS]

A simulated system has correlated errors on an artist's songs, and varies between seeds, by song and overall.
The truth is its mean figure over many datasets of the same size.
"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from measuring import print_row
from scipy.special import ndtri

from mirtag.data.folds import make_folds
from mirtag.data.labels import Labels
from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.uncertainty import RepeatedRuns, compute_influence_values, group_artists
from mirtag.tasks import CLASSES, EXAMPLES, RATINGS, TAGS, Metric, Task


class Design(NamedTuple):
    artists: int
    folds: int
    seeds: int
    seed_std: float
    """The standard deviation over seeds of the system's skill, which is about 1."""


DESIGNS = [Design(140, 5, 1, 0), Design(140, 5, 3, 0.05), Design(60, 1, 5, 0.1), Design(30, 5, 3, 0.05)]
METRICS_BY_TASK = {
    TAGS: TAGS.metrics,
    CLASSES: CLASSES.metrics[:3],
    RATINGS: RATINGS.metrics,
    EXAMPLES: EXAMPLES.metrics[1:],
}
_TAG_FREQUENCIES = np.array([0.4, 0.3, 0.25, 0.2, 0.15, 0.1, 0.1, 0.05])


def simulate_sweep(rng: np.random.Generator, task: Task, design: Design, systems: int) -> list[list[Predictions]]:
    """Return the runs of `systems` equally good systems on one new dataset."""
    artists = np.repeat(np.arange(design.artists), rng.geometric(1 / 3, design.artists))

    def sample_noise() -> np.ndarray:
        return 0.6 * rng.normal(size=(design.artists, 8))[artists] + 0.8 * rng.normal(size=(len(artists), 8))

    truth = sample_noise()
    if task.exclusive:
        truth = np.eye(8)[(truth + np.log(_TAG_FREQUENCIES) / 2).argmax(axis=1)]
    elif task.is_classification:
        truth = (
            truth > ndtri(1 - _TAG_FREQUENCIES * (1 if task.has_negative_labels else 0.15))
        ) * 1.0  # examples are few
    labels, folds = replace(Labels.from_array(truth, task), groups=artists), np.zeros((design.seeds, len(artists)), int)
    for seed, numbers in enumerate(folds if design.folds > 1 else ()):
        for number, fold in enumerate(make_folds(labels, design.folds, seed)):
            numbers[fold.test] = number
    shared, runs = sample_noise(), []
    for system_noise in (0.8 * shared + 0.5 * sample_noise() for _ in range(systems)):
        scores = (0.5 * (rng.normal(1.3, design.seed_std) * truth + system_noise + 0.3 * sample_noise()) for _ in folds)
        runs.append(
            [
                Predictions(artists, fold, artists, truth, seed_scores, artists)
                for fold, seed_scores in zip(folds, scores, strict=True)
            ]
        )
    return runs


def summarize_runs(runs: list[Predictions], metric: Metric) -> RepeatedRuns:
    groups = group_artists(runs[0].artists, 1000)
    values = [run.compute_metric(metric) for run in runs]
    influence_values = [compute_influence_values(run, groups, metric) for run in runs]
    return RepeatedRuns(tuple(range(len(runs))), np.array(values), np.array(influence_values))


def estimate_coverage(task: Task, metric: Metric, design: Design, sweeps: int) -> tuple[float, float, float]:
    """Return the coverage of a metric's and of a difference's interval, and the family-wise error rate."""
    rng = np.random.default_rng(0)
    all_sweeps = [
        [summarize_runs(runs, metric) for runs in simulate_sweep(rng, task, design, 3)] for _ in range(sweeps)
    ]
    truth = np.mean([system.mean for systems in all_sweeps for system in systems])
    intervals = [system.compute_interval(metric) for systems in all_sweeps for system in systems]
    differences = [
        abs(first.mean - second.mean) <= first.compute_difference_margin(second) for first, second, _ in all_sweeps
    ]
    false_leads = []
    for systems in all_sweeps:
        best, *competitors = sorted(systems, key=lambda system: -metric.sign * system.mean)
        false_leads.append(any(best.compute_p_value(other, system_count=len(systems)) < 0.05 for other in competitors))
    covered = [low <= truth <= high for low, high in intervals]
    return float(np.mean(covered)), float(np.mean(differences)), float(np.mean(false_leads))


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print_row(
        "figure, difference, false lead",
        *(f"{design.artists} artists, {design.folds} folds, {design.seeds} seeds" for design in DESIGNS),
    )
    for task, metrics in METRICS_BY_TASK.items():
        for metric in metrics:
            results = (estimate_coverage(task, metric, design, count) for design in DESIGNS)
            print_row(metric.name, *(", ".join(f"{rate:.1%}" for rate in rates) for rates in results))
