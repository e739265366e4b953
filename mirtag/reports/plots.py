"""Matplotlib figures. Tag names are drawn literally, never as mathtext, and remain text in SVG."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mirtag.core.files import PathLike, write_atomically
from mirtag.core.text import replace_unprintable
from mirtag.errors import require

Series = Mapping[str, Sequence[Sequence[Any]]]
Curves = Mapping[str, Sequence[float]]

_CJK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "Microsoft YaHei", "Arial Unicode MS")
_MAX_LABEL_LENGTH = 32
_BLUE = "#3b6ea5"


def check_image_format(path: PathLike) -> str:
    """Return the image format that the suffix of `path` selects, or raise `UsageError` if it is unsupported."""
    image_format = Path(path).suffix.lower().lstrip(".")
    require(image_format in ("png", "svg", "pdf"), f"a plot's file name must end in .png, .svg or .pdf, got {path}")
    return image_format


def plot_bars(
    path: PathLike, title: str, bars: Sequence[tuple[str, float]], x_label: str, baseline: float | None = None
) -> None:
    """Plot horizontal `bars` of (name, value) to `path`, with `title`, `x_label` and a dashed line at `baseline`."""
    with _open_figure(path, title, (5, 1 + 0.22 * len(bars))) as [axes]:
        axes.barh(range(len(bars)), [value for _, value in bars], color=_BLUE)
        axes.set_yticks(range(len(bars)), [_truncate_label(name) for name, _ in bars])
        axes.set(xlabel=x_label, ylim=(len(bars) - 0.4, -0.6))
        if baseline is not None:
            axes.axvline(baseline, color="#c44", linestyle="--", linewidth=1)


def plot_heat_map(
    path: PathLike, title: str, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], labels: Sequence[str]
) -> None:
    """Plot the matrix `values`, whose axes are named by `rows` and `columns`, to `path` with `title`.

    `labels` are those of the x axis, the y axis and the colour bar. Integer values are counts: they are written in
    their cells, and normalized by row for the colours.
    """
    cell_size = 0.19
    intensities = values
    annotated_cells = []
    if values.dtype.kind == "i":
        cell_size = 0.36
        intensities = values / np.maximum(values.sum(axis=1, keepdims=True), 1)
        annotated_cells = np.argwhere(values).tolist()
    with _open_figure(path, title, (3.4 + cell_size * len(columns), 1.8 + cell_size * len(rows))) as [axes]:
        axes.figure.colorbar(axes.imshow(intensities, cmap="Blues", aspect="auto", vmin=0), label=labels[2])
        column_labels = list(map(_truncate_label, columns))
        axes.set_xticks(range(len(columns)), column_labels, rotation=60, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(rows)), list(map(_truncate_label, rows)))
        axes.set(xlabel=labels[0], ylabel=labels[1])
        for row, column in annotated_cells:
            colour = "white" if intensities[row, column] > intensities.max() / 2 else "black"
            axes.text(column, row, values[row, column], ha="center", va="center", color=colour, fontsize=7)


def plot_ratings(path: PathLike, title: str, y_true: np.ndarray, y_pred: np.ndarray, scales: Sequence[str]) -> None:
    """Plot `y_pred` against `y_true`, both (songs, scales), to `path` with `title` and a panel for each of `scales`."""
    with _open_grid(path, title, len(scales), (2.8, 2.7)) as subplots:
        for index, axes in enumerate(subplots):
            axes.scatter(y_true[:, index], y_pred[:, index], s=7, alpha=0.5, linewidths=0, color=_BLUE)
            limits = [np.fmin.reduce(y_true[:, index]), np.fmax.reduce(y_true[:, index])]
            axes.plot(limits, limits, color="#c44", linestyle="--", linewidth=1)
            axes.set(title=_truncate_label(scales[index]), xlabel="rated", ylabel="predicted")


def plot_coverage(path: PathLike, title: str, points: Mapping[float, tuple[float, float]], default: float) -> None:
    """Plot `points` of (coverage, precision) by minimum confidence to `path` with `title`, and mark the `default`."""
    with _open_figure(path, title, (5.5, 3.6)) as [axes]:
        percentages = 100 * np.array(list(points.values()))
        axes.plot(*percentages.T, marker="o", markersize=4, color=_BLUE)
        labelled_points = []
        if default in points:
            labelled_points.append(100 * np.array(points[default]))
            axes.plot(*labelled_points[0], "o", color="#c44", label=f"the default, {default:.0%}")
            axes.legend(loc="lower left")
        for level, point in zip(points, percentages, strict=True):
            if all(np.abs(point - previous).max() > 7 for previous in labelled_points):  # labels must not overlap
                axes.annotate(f"{level:.0%}", point, (0, -13), textcoords="offset points", ha="center", fontsize=8)
                labelled_points.append(point)
        axes.set(xlabel="songs that get a tag (%)", ylabel="tags that are right (%)", xlim=(0, 104), ylim=(0, 104))


def plot_em_curves(path: PathLike, title: str, curves: Curves) -> None:
    """Plot `curves`, the log-likelihood at each EM iteration by component, to `path` with `title`."""
    with _open_figure(path, title, (3.6 * len(curves), 2.6), len(curves)) as subplots:
        for axes, (name, values) in zip(subplots, curves.items(), strict=True):
            axes.plot(np.arange(1, len(values) + 1), values)
            axes.set(title=name, xlabel="iteration", ylabel="mean log-likelihood")


def plot_training_curves(path: PathLike, title: str, curves: Mapping[str, Curves]) -> None:
    """Plot `curves`, keyed by name and then by fold, to `path` with `title`. The final fit is drawn over the folds."""
    with _open_grid(path, title, len(curves), (3.4, 2.5)) as subplots:
        for axes, (name, curves_by_fold) in zip(subplots, curves.items(), strict=True):
            for fold, values in curves_by_fold.items():
                style = {"color": _BLUE, "zorder": 3} if fold == "final" else {"color": "#b8c2ce", "linewidth": 1}
                axes.plot(np.arange(1, len(values) + 1), values, marker="." if len(values) == 1 else "", **style)
            axes.set(title=_truncate_label(name), xlabel="step")


def plot_lines(path: PathLike, title: str, panels: Mapping[str, Series], x_label: str) -> None:
    """Plot line charts to `path`, with `title` and `x_label`.

    `panels` maps each y label to its lines, and each line's name to its points: (x, y) or (x, y, low, high).
    """
    from matplotlib.transforms import offset_copy

    names = list(dict.fromkeys(name for series in panels.values() for name in series))
    lines = {}
    with _open_figure(path, title, (2 + 4 * len(panels), 4), len(panels)) as subplots:
        for axes, (y_label, series) in zip(subplots, panels.items(), strict=True):
            for index, (name, points) in enumerate(series.items()):
                x, y, *bounds = zip(*points, strict=True)
                [lines[name]] = axes.plot(x, y, marker="o", markersize=4, color=f"C{names.index(name)}")
                if bounds:
                    offset = 2.5 * index - 1.25 * (len(series) - 1)  # keeps error bars from overlapping
                    error_bars = axes.vlines(x, *bounds, color=lines[name].get_color(), alpha=0.4, linewidth=1)
                    error_bars.set_transform(offset_copy(axes.transData, axes.figure, offset, 0, "points"))
            ticks = sorted({point[0] for points in series.values() for point in points})
            if not isinstance(ticks[0], str) and ticks[0] > 0 and ticks[-1] >= 8 * ticks[0]:
                axes.set_xscale("log")
                axes.set_xticks(ticks, [f"{tick:.6g}" for tick in ticks])
                axes.minorticks_off()
            axes.set(xlabel=x_label, ylabel=y_label)
        column_count = max(1, min(4, len(names), (25 + 45 * len(panels)) // (max(map(len, names)) + 6)))
        legend_labels = list(map(replace_unprintable, lines))
        axes.figure.legend(lines.values(), legend_labels, loc="outside lower center", ncols=column_count)


def plot_intervals(path: PathLike, title: str, panels: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """Plot a row per system to `path` with `title`. `panels` maps each x label to (value, low, high) by system."""
    names = list(dict.fromkeys(name for points in panels.values() for name in points))
    width = max(0.07 * max(map(len, names)) + 3.5 * len(panels) + 1, 0.08 * len(title))
    tick_labels = list(map(replace_unprintable, names))
    with _open_figure(path, title, (width, 1.2 + 0.3 * len(names)), len(panels)) as subplots:
        for axes, (x_label, points) in zip(subplots, panels.items(), strict=True):
            rows = list(map(names.index, points))
            values, lower_bounds, upper_bounds = np.transpose(list(points.values()))
            axes.hlines(rows, lower_bounds, upper_bounds, color=_BLUE, alpha=0.5)
            axes.plot(values, rows, "o", color=_BLUE, markersize=5)
            axes.set_yticks(range(len(names)), tick_labels)
            axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))
            tick_labels = [""] * len(names)  # only the first panel names the rows


def plot_projections(
    path: PathLike, title: str, matrices: Mapping[str, np.ndarray], classes: np.ndarray, tags: Sequence[str]
) -> None:
    """Plot the first two principal components of each of `matrices`, (songs, features), to `path` with `title`.

    `classes` has each song's index in `tags`. The songs of the ten most frequent classes are drawn.
    """
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    top_classes = np.argsort(-np.bincount(classes), kind="stable")[: min(10, len(set(classes)))]
    legend_labels = [_truncate_label(tags[index]) for index in top_classes]
    with _open_figure(path, title, (1.8 + 4 * len(matrices), 4), len(matrices)) as subplots:
        for axes, (name, matrix) in zip(subplots, matrices.items(), strict=True):
            points = PCA(2, random_state=0).fit_transform(scale(np.nan_to_num(matrix)))
            handles = [axes.scatter(*points[classes == index].T, s=8, alpha=0.7, linewidths=0) for index in top_classes]
            axes.set(title=name, xlabel="first component", ylabel="second component")
        axes.figure.legend(handles, legend_labels, loc="outside right center", markerscale=2)


def plot_timeline(
    path: PathLike, title: str, tags: Sequence[str], panels: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> None:
    """Plot heat maps over time to `path` with `title`, for the 20 of `tags` with the highest mean in the first panel.

    `panels` maps each label to the edges of its time steps in seconds, and its (steps, tags) values from 0 to 1.
    """
    _, first_values = next(iter(panels.values()))
    indices = np.argsort(-first_values.mean(axis=0), kind="stable")[:20]
    with _open_figure(path, title, (9, len(panels) * (1.3 + 0.25 * len(indices))), row_count=len(panels)) as subplots:
        for axes, (label, (times, values)) in zip(subplots, panels.items(), strict=True):
            mesh = axes.pcolormesh(times, np.arange(len(indices) + 1), values.T[indices], cmap="Blues", vmin=0, vmax=1)
            mesh.set_rasterized(len(times) > 200)
            axes.figure.colorbar(mesh, label=label)
            axes.set_yticks(np.arange(len(indices)) + 0.5, [_truncate_label(tags[index]) for index in indices])
            axes.set(xlabel="seconds", ylim=(len(indices), 0))


@contextmanager
def _open_figure(
    path: PathLike, title: str, size: tuple[float, float], column_count: int = 1, row_count: int = 1
) -> Iterator[list[Any]]:
    """Yield the axes of a figure of `size` inches, in row-major order, and save it to `path` after the block."""
    from matplotlib import font_manager, rc_context
    from matplotlib.figure import Figure

    image_format = check_image_format(path)
    installed_fonts = set(font_manager.get_font_names())
    style = {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "font.family": ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed_fonts), "sans-serif"],
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with rc_context(style):  # type: ignore[arg-type]
        figure = Figure(figsize=size, layout="constrained")
        if title:
            figure.suptitle(replace_unprintable(title), fontsize=10)
        yield list(np.ravel(figure.subplots(row_count, column_count)))
        with write_atomically(path, durable=False) as temporary_path, warnings.catch_warnings():
            # Missing glyphs and a collapsed layout. Matplotlib attributes its warnings to the calling module.
            warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
            figure.savefig(temporary_path, format=image_format, dpi=130)


@contextmanager
def _open_grid(path: PathLike, title: str, panel_count: int, panel_size: tuple[float, float]) -> Iterator[list[Any]]:
    """Yield `panel_count` axes of `panel_size` inches, in rows of three or four, as `_open_figure` does."""
    column_count = min(panel_count, 3)
    if panel_count >= 10:
        column_count = 4
    row_count = math.ceil(panel_count / column_count)
    size = (0.4 + panel_size[0] * column_count, 0.4 + panel_size[1] * row_count)
    with _open_figure(path, title, size, column_count, row_count) as subplots:
        for axes in subplots[panel_count:]:
            axes.remove()
        yield subplots[:panel_count]


def _truncate_label(label: str) -> str:
    if len(label) > _MAX_LABEL_LENGTH:
        label = label[: _MAX_LABEL_LENGTH - 1] + "…"
    return replace_unprintable(label)
