"""Format leaderboards as text, CSV, Markdown or LaTeX tables, and plot them."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from tabulate import tabulate

from mirtag.core.files import PathLike
from mirtag.core.text import print_csv, replace_unprintable
from mirtag.errors import make_unknown_name_error
from mirtag.evaluation.comparison import Leaderboard, Standing, format_run_label
from mirtag.reports import plots
from mirtag.tasks import get_metric
from mirtag.training.pipeline import SIZE_SETTING

_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX_ESCAPES |= {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX_ESCAPES |= {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "×": r"$\times$", "²": "$^2$", "–": "--"}
_LATEX_ESCAPES |= {"†": r"$\dagger$", "‡": r"$\ddagger$"}
# The format string of a cell, by its annotation.
_TEXT_TEMPLATES = {"": "{}", "best": "{} (best)", "†": "{} †", "‡": "{} ‡"}
_MARKDOWN_TEMPLATES = _TEXT_TEMPLATES | {"best": "**{}**"}
_LATEX_TEMPLATES = {"": "{}", "best": r"\textbf{{{}}}", "†": r"{}$^\dagger$", "‡": r"{}$^\ddagger$"}


class _Cell(NamedTuple):
    text: str
    annotation: str = ""
    """`best`, a footnote symbol, or empty."""


@dataclass
class _Table:
    """A table with captions and notes. Each output format escapes its text."""

    captions: list[str]
    column_groups: list[str]
    """A heading above each column but the first, or empty. Adjacent equal headings are merged."""
    header: list[str]
    rows: list[list[_Cell]]
    notes: list[str]

    def format_text(self) -> str:
        """Format the table for a terminal."""
        rows = self._format_rows(replace_unprintable, _TEXT_TEMPLATES)
        table = tabulate(rows, self._flatten_header("\n"), disable_numparse=True)
        return "\n".join([*map(replace_unprintable, self.captions), table, *self.notes]) + "\n"

    def format_markdown(self) -> str:
        """Format the table as GitHub Flavored Markdown."""
        rows = self._format_rows(_escape_markdown, _MARKDOWN_TEMPLATES)
        header = list(map(_escape_markdown, self._flatten_header(": ")))
        table = tabulate(rows, header, "github", disable_numparse=True)
        return "\n\n".join(filter(None, [*map(_escape_markdown, self.captions), table, " ".join(self.notes)])) + "\n"

    def format_latex(self) -> str:
        """Format the table as a LaTeX float that uses `booktabs`."""
        caption = " ".join([*(f"{caption}." for caption in self.captions), *self.notes])
        lines = [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escape_latex(caption)}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            r"\toprule",
            *self._format_latex_groups(),
            " & ".join(map(_escape_latex, self.header)) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in self._format_rows(_escape_latex, _LATEX_TEMPLATES)),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _format_rows(self, escape: Callable[[str], str], templates: dict[str, str]) -> list[list[str]]:
        return [[templates[cell.annotation].format(escape(cell.text)) for cell in row] for row in self.rows]

    def _format_latex_groups(self) -> list[str]:
        if not self.column_groups:
            return []
        cells = []
        rules = []
        column = 2
        for title, members in groupby(self.column_groups):
            width = len(list(members))
            cells.append(rf" & \multicolumn{{{width}}}{{c}}{{{_escape_latex(title)}}}")
            rules.append(rf"\cmidrule(lr){{{column}-{column + width - 1}}}")
            column += width
        return ["".join(cells) + r" \\", " ".join(rules)]

    def _flatten_header(self, separator: str) -> list[str]:
        """Return the header with each column's group and `separator` before its name."""
        header = list(self.header)
        for index, group in enumerate(self.column_groups, 1):
            header[index] = replace_unprintable(group) + separator + header[index]
        return header


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", replace_unprintable(text))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in replace_unprintable(text))


def format_leaderboards(boards: Sequence[Leaderboard], style: str = "table", layout: str = "auto") -> str:
    """Format `boards` in `style`: `table`, `csv`, `markdown` or `latex`.

    `layout` is `long` for a table per leaderboard, `wide` for a column per leaderboard, or `auto`, which is wide in
    LaTeX and for several leaderboards of the same systems.
    """
    if style == "csv":
        return _format_csv(boards)
    format_table = {"table": _Table.format_text, "markdown": _Table.format_markdown, "latex": _Table.format_latex}
    system_sets = {frozenset(standing.label for standing in board.standings) for board in boards}
    is_wide_by_default = style == "latex" or (len(boards) > 1 and len(system_sets) == 1)
    if layout == "wide" or (layout == "auto" and is_wide_by_default):
        return format_table[style](_build_wide_table(boards))
    return "\n".join(format_table[style](_build_long_table(board)) for board in boards)


def _build_long_table(board: Leaderboard) -> _Table:
    rows = []
    for rank, standing in enumerate(board.standings):
        difference = significance = ""
        if rank > 0:
            difference = f"{standing.behind:.3f} ({_format_interval(standing.behind_interval)})"
            significance = f"{_format_significance(standing)} ({_format_p_value(standing.p_value)})"
        texts = standing.label, _format_value(standing), _format_interval(standing.interval), difference, significance
        rows.append(list(map(_Cell, texts)))
    header = ["run", board.metric, "95% interval", "behind the best", "significant"]
    return _Table([board.description], [], header, rows, _format_notes([board]))


def _build_wide_table(boards: Sequence[Leaderboard]) -> _Table:
    """Return a table with a column for each of `boards`, and rows in the order of the first."""
    rows: dict[str, list[_Cell]] = {}
    for column, board in enumerate(boards, 1):
        for standing in board.standings:
            row = rows.setdefault(standing.label, [_Cell(standing.label), *[_Cell("–")] * len(boards)])
            row[column] = _Cell(_format_value(standing), _get_annotation(standing, board))
    titles = [board.dataset for board in boards]
    if len({(board.dataset, board.metric) for board in boards}) < len(boards):  # the dataset's name is ambiguous
        titles = [board.description for board in boards]
    column_groups = titles if len(set(titles)) > 1 else []
    legend = []
    if len(rows) > 1:
        legend.append("The best of each column is marked; † marks those that it does not beat significantly.")
        if any(standing.has_too_few_seeds for board in boards for standing in board.standings):
            legend.append("‡ marks those with too few seeds to tell.")
    header = ["System", *(get_metric(board.metric).title for board in boards)]
    captions = list(dict.fromkeys(board.description for board in boards))
    return _Table(captions, column_groups, header, list(rows.values()), legend + _format_notes(boards))


def _get_annotation(standing: Standing, board: Leaderboard) -> str:
    if len(board.standings) == 1:
        return ""
    if standing is board.standings[0]:
        return "best"
    return {"yes": "", "too few seeds": "‡", "no": "†"}[_format_significance(standing)]


def _format_significance(standing: Standing) -> str:
    if standing.is_significantly_worse:
        return "yes"
    if standing.has_too_few_seeds:
        return "too few seeds"
    return "no"


def _format_notes(boards: Sequence[Leaderboard]) -> list[str]:
    """Return the sentences that explain the means and the significance tests of `boards`."""
    seed_counts = {len(standing.runs) for board in boards for standing in board.standings}
    repeat_counts = sorted(seed_counts - {1})
    notes = []
    sources = "artists"
    if repeat_counts:
        sources = "artists and seeds"
        count_range = str(repeat_counts[0])
        if len(repeat_counts) > 1:
            count_range += f" to {repeat_counts[-1]}"
        notes.append(f"Means over {count_range} seeds ± their standard deviation.")
    if any(len(board.standings) > 1 for board in boards):
        notes.append(f"Differences are tested over {sources} at 5%, with Bonferroni's correction for all pairs.")
        if 1 in seed_counts:
            notes.append("With one seed, the variance from training is not included.")
    return notes


def _format_value(standing: Standing) -> str:
    if standing.spread is None:
        return f"{standing.value:.3f}"
    return f"{standing.value:.3f} ± {standing.spread:.3f}"


def _format_interval(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def _format_p_value(p_value: float) -> str:
    return "p < .001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _format_csv(boards: Sequence[Leaderboard]) -> str:
    rows = []
    for board in boards:
        for row in board.get_rows():
            rows.append({"data": board.description, "run": row["run"], "metric": board.metric} | row)
    buffer = io.StringIO()
    print_csv(buffer, [list(rows[0]), *(row.values() for row in rows)])
    return buffer.getvalue()


def plot_leaderboards(path: PathLike, boards: Sequence[Leaderboard], against: str | None = None) -> None:
    """Plot a panel for each of `boards` to `path`. Points are means over seeds, and bars are 95% intervals.

    The x axis is the setting `against`, by default a swept one. If there is none, each system gets a row.
    """
    swept_keys = list(dict.fromkeys(key for board in boards for key in board.varied))
    swept_keys.sort(key=lambda key: (key != SIZE_SETTING, "." not in key))
    if len({board.description for board in boards}) == 1:
        title = f"{boards[0].description}; bars are 95% intervals"
        boards_by_label = {board.metric: board for board in boards}
    else:
        title = "Bars are 95% intervals"
        boards_by_label = {f"{board.metric}\n{board.description}": board for board in boards}
    x_key = against or next(iter(swept_keys), None)
    if not x_key:
        intervals = {label: _collect_intervals(board) for label, board in boards_by_label.items()}
        plots.plot_intervals(path, title, intervals)
        return
    panels = {label: _collect_series(board, x_key, swept_keys) for label, board in boards_by_label.items()}
    if not any(panels.values()):
        raise make_unknown_name_error("setting", x_key, swept_keys)
    plots.plot_lines(path, title, {label: series for label, series in panels.items() if series}, x_key)


def _collect_intervals(board: Leaderboard) -> dict[str, tuple[float, ...]]:
    return {standing.label: (standing.value, *standing.interval) for standing in board.standings}


def _collect_series(board: Leaderboard, x_key: str, swept_keys: list[str]) -> dict[str, list[tuple[Any, ...]]]:
    """Return the points (x, value, low, high) of each system and combination of the settings other than `x_key`."""
    series: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    label_keys = [key for key in swept_keys if key not in (x_key, SIZE_SETTING)]
    for standing in board.standings:
        run = standing.run
        label = format_run_label(run, label_keys, run.system if x_key == SIZE_SETTING else run.name)
        if x_key == "seed":
            series[label] += [(str(repeat.seed), repeat.metrics[board.metric]) for repeat in standing.runs]
        elif run.params.get(x_key) is not None:
            series[label].append((run.params[x_key], standing.value, *standing.interval))
    is_numeric = all(isinstance(point[0], int | float) for points in series.values() for point in points)
    x_type: Any = float if is_numeric else str
    return {label: sorted((x_type(x), *y_values) for x, *y_values in series[label]) for label in sorted(series)}
