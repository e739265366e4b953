"""Load finished runs from directories or MLflow, and rank them in leaderboards."""

import logging
import os
import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from mirtag.core.files import PathLike
from mirtag.errors import FileError, MirtagError
from mirtag.evaluation.comparison import Leaderboards, build_leaderboards
from mirtag.evaluation.record import PREDICTIONS_CSV, PREDICTIONS_FILE, RUN_FILE, Run
from mirtag.tracking.deletions import find_deleted_runs
from mirtag.tracking.lookup import find_run_directories
from mirtag.tracking.store import DEFAULT_EXPERIMENT, Store, preserve_environment

log = logging.getLogger(__name__)


def compare(
    *targets: PathLike, metric: str | Sequence[str] | None = None, draws: int = 1000, tracking_uri: str | None = None
) -> Leaderboards:
    """Rank finished runs, with confidence intervals and significance tests, as `mirtag compare` does.

    Parameters
    ----------
    *targets
        Directories, or MLflow experiments, sweeps or run ids. By default the experiment `mirtag`.
    metric
        The metric or metrics to rank by. By default the main metric of each task.
    draws
        The maximum number of groups of artists that the jackknife leaves out in turn.
    tracking_uri
        The MLflow store. By default `MLFLOW_TRACKING_URI`, or else `outputs/mlflow.db`.

    Returns
    -------
    Leaderboards
        One leaderboard for each test set and metric.

    Examples
    --------
    >>> data = "dataset=folders", "dataset.path=sorted"
    >>> runs = mirtag.sweep(*data, "tagger=logistic", "reference=moments", "seed=0,1")
    >>> [(standing.label, len(standing.runs)) for standing in mirtag.compare(*runs["folder"])[0].standings]
    [('logistic on moments', 2)]
    """
    target_names = list(map(str, targets or [DEFAULT_EXPERIMENT]))
    metrics = [metric] if isinstance(metric, str) else list(metric or ())
    with preserve_environment(), tempfile.TemporaryDirectory() as download_directory:
        store = Store(tracking_uri)
        runs_by_target = {name: load_runs(name, store, Path(download_directory)) for name in target_names}
        boards = build_leaderboards(list(chain.from_iterable(runs_by_target.values())), metrics, draws=draws)
    metric_clause = f" with {' or '.join(metrics)}" if metrics else ""
    if not boards:
        raise MirtagError(f"no finished runs{metric_clause} in {', '.join(target_names)}")
    for name, runs in runs_by_target.items():
        if not any(not metrics or run.metrics.keys() & set(metrics) for run in runs):
            log.warning("no finished run%s in %s", metric_clause, name)
    for name in set(metrics) - {board.metric for board in boards}:
        log.warning("no run has %s", name)
    return boards


def load_runs(target: str, store: Store, download_directory: Path) -> list[Run]:
    """Load the finished runs of the directory, experiment or sweep `target`, except those deleted in `store`.

    The files of remote runs are downloaded to `download_directory`.
    """
    runs = []
    file_names = (RUN_FILE, PREDICTIONS_FILE, PREDICTIONS_CSV)
    for directory in find_run_directories(target, file_names, store, download_directory):
        try:
            runs.append(Run.load(directory))
        except FileError as error:
            log.warning("skipped %s", error)
    if not os.path.isdir(target):  # MLflow's searches already exclude deleted runs
        return runs
    deleted_ids = find_deleted_runs(store, {run.run_id: run.folder for run in runs})
    deleted_count = sum(run.run_id in deleted_ids for run in runs)
    if deleted_count:
        log.warning("left out %d of the runs in %s, which were deleted in MLflow", deleted_count, target)
    return [run for run in runs if run.run_id not in deleted_ids]
