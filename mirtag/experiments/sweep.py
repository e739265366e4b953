"""Run a sweep's jobs, collect their results and save their leaderboard."""

import functools
import logging
import os
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mirtag.config import composing
from mirtag.config.run_spec import RunSpec
from mirtag.core.credentials import redact_credentials
from mirtag.core.files import PathLike
from mirtag.core.text import write_text
from mirtag.core.watchdog import run_watchdog
from mirtag.errors import MirtagError, TrackingError, UsageError, format_error
from mirtag.evaluation.comparison import Leaderboards, build_leaderboards
from mirtag.evaluation.result import Result
from mirtag.experiments.compare import load_runs
from mirtag.experiments.replay import Replay
from mirtag.experiments.run import run_experiment
from mirtag.experiments.run_directories import reserve_job_directory
from mirtag.reports import leaderboard
from mirtag.tracking.recording import log_leaderboard
from mirtag.tracking.store import Store, preserve_environment

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

Runner = Callable[[RunSpec, Replay | None], Result]


@dataclass
class Job:
    """The specification of one run of a sweep, with its metrics or its error."""

    spec: RunSpec
    name: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    run_id: str = ""
    tracking_error: str = ""
    error: str = ""
    is_usage_error: bool = False


def sweep(*overrides: str, replay: PathLike | None = None) -> "pandas.DataFrame":
    """Run every combination of the swept settings, as `mirtag run -m` does.

    A run that fails does not stop the others, and has its `error` in place of metrics.

    Parameters
    ----------
    *overrides
        Config overrides of the form `key=value`, or `key=a,b` to sweep a setting.
    replay
        The directory or MLflow id of a run whose settings the overrides apply to, like the option `--from`.

    Returns
    -------
    pandas.DataFrame
        A row for each run: the swept settings, `name`, the metrics, `folder`, `run_id` and `error`.

    Raises
    ------
    MirtagError
        If every run fails.

    Examples
    --------
    >>> data = "dataset=folders", "dataset.path=sorted", "reference=moments"
    >>> runs = mirtag.sweep(*data, "tagger=logistic,qda", "seed=0,1")
    >>> runs.groupby("tagger")["accuracy"].count().to_dict()
    {'logistic': 2, 'qda': 2}
    """
    import pandas

    with preserve_environment():
        jobs, _ = run_sweep(overrides, replay)
    if jobs and not any(job.metrics for job in jobs):
        error_class = UsageError if jobs[0].is_usage_error else MirtagError
        raise error_class(f"every run failed; the first with: {jobs[0].error}")
    results = pandas.DataFrame([job.spec.swept_values | {"name": job.name} | job.metrics for job in jobs])
    return results.assign(
        folder=[os.fspath(job.spec.output_directory) for job in jobs],
        run_id=[job.run_id for job in jobs],
        error=[job.error or job.tracking_error for job in jobs],
    )


def run_sweep(
    overrides: Sequence[str], original: PathLike | None, runner: Runner = run_experiment
) -> tuple[list[Job], Leaderboards]:
    """Call `runner` for each combination of `overrides`, and return the jobs and their leaderboards.

    `original` is the directory or MLflow id of a run to replay, if any. `runner` may run in a launcher's worker.
    """
    replay = None
    if original:
        replay, overrides = Replay.load(original, overrides)
    with run_watchdog():
        jobs = composing.launch_multirun(overrides, functools.partial(_run_job, runner, replay), reserve_job_directory)
    if not any(job.metrics for job in jobs):
        return jobs, Leaderboards()
    spec = jobs[0].spec
    if replay:
        spec = replay.restore_spec(spec)
    assert spec.sweep_directory
    # Includes the runs of earlier sweeps into this directory, so that the leaderboard matches `mirtag compare`.
    boards = build_leaderboards(load_runs(str(spec.sweep_directory), Store(spec.tracking.uri), spec.sweep_directory))
    if boards:
        _save_leaderboard(boards, spec)
    return jobs, boards


def _run_job(runner: Runner, replay: Replay | None, spec: RunSpec) -> Job:
    """Run `spec` and return its `Job`. Log an exception and store it, redacted, in `Job.error` instead of raising."""
    try:
        result = runner(spec, replay)
    except (MirtagError, OSError, MemoryError) as error:
        job = Job(spec, error=format_error(error), is_usage_error=isinstance(error, UsageError))
    except Exception:  # a bug in a plugin, whose author needs the traceback
        job = Job(spec, error=traceback.format_exc())
    else:
        return Job(spec, result.name, result.metrics, result.run_id, result.tracking_error)
    job.error = redact_credentials(job.error)
    log.error("job %s failed: %s", spec.output_directory.name, job.error)
    return job


def _save_leaderboard(boards: Leaderboards, spec: RunSpec) -> None:
    """Write `boards` to the sweep directory as Markdown, CSV and PNG, and log them; only warn if tracking fails."""
    assert spec.sweep_directory
    markdown = leaderboard.format_leaderboards(boards, "markdown")
    files = {suffix: spec.sweep_directory / f"leaderboard.{suffix}" for suffix in ("md", "csv", "png")}
    write_text(files["md"], markdown)
    write_text(files["csv"], leaderboard.format_leaderboards(boards, "csv"))
    leaderboard.plot_leaderboards(files["png"], boards)
    try:
        store = Store(spec.tracking.uri)
        log_leaderboard(store, spec.sweep_directory, spec.format_command(sweep=True), markdown, list(files.values()))
    except TrackingError as error:
        log.warning("%s. The leaderboard is only in %s", error, spec.sweep_directory)
