"""The summary that `mirtag run` and `mirtag evaluate` print when they finish."""

import textwrap

from tabulate import tabulate

from mirtag.cli import escape_control_characters
from mirtag.core.files import make_relative_path
from mirtag.evaluation.result import Result
from mirtag.evaluation.scored import Scored
from mirtag.evaluation.synonyms import OVERRIDE_PREFIX
from mirtag.model import MODEL_FILE

_LINE_WIDTH = 110


def print_run_summary(result: Scored, next_step: str | None) -> None:
    """Print the metrics, notices and files of `result`, and the command `next_step`.

    A job of a sweep has no `next_step`, and its notices are only in its report.
    """
    assert result.folder
    heading = f"\n{escape_control_characters(result.name)}, {result.splits.description}"
    if result.corpus.synthetic:
        heading += " (synthetic data)"
    lines = [heading, _format_metrics(result)]
    if next_step and result.notices:
        lines.append("")
        lines += [_wrap_notice(escape_control_characters(notice)) for notice in result.notices]
    lines.append(f"\nReport: {make_relative_path(result.folder / 'report.html')}")
    if isinstance(result, Result):
        lines.append(f"Model:  {make_relative_path(result.folder / MODEL_FILE)}")
    if next_step:
        lines.append(f"Next:   `{next_step}`")
        if not result.tracking_error:
            lines[-1] += f", or `mirtag ui` (MLflow run {result.run_id})"
    print("\n".join(lines), flush=True)


def _wrap_notice(notice: str) -> str:
    """Wrap `notice` to the line width, unless it is an override to paste."""
    if notice.startswith(OVERRIDE_PREFIX):
        return f"  {notice}"
    return textwrap.fill(notice, _LINE_WIDTH)


def _format_metrics(result: Scored) -> str:
    baselines = result.baseline_columns
    rows = []
    for metric in result.reported_metrics:
        score = _format_score(result.metrics[metric.name])
        if f"{metric.name}_std" in result.metrics:
            score += f" ± {result.metrics[f'{metric.name}_std']:.3f}"
        baseline_scores = [_format_score(baseline.get(metric.name)) for baseline in baselines.values()]
        rows.append((metric.name, score, *baseline_scores))
    score_title = f"{len(result.test_rows)} test songs"
    if len(result.splits.folds) > 1:
        score_title += " ± SD over folds"
    return tabulate(rows, ("metric", score_title, *baselines), disable_numparse=True)


def _format_score(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.3f}"
