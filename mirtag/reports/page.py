"""Draw a run's figures, and render its report as a self-contained HTML page."""

import base64
import math
import os
from pathlib import Path
from urllib.parse import quote

import numpy as np

from mirtag.data.views import convert_to_dense, convert_to_matrix, select_rows
from mirtag.evaluation.clusters import Pattern
from mirtag.evaluation.result import Result
from mirtag.evaluation.scored import Row, Scored
from mirtag.model.calibration import MIN_CONFIDENCE
from mirtag.reports import plots

_MAX_LABEL_ERRORS = 15
_MAX_TAGS = 50
_MAX_PATTERNS = 32
_MAX_SONGS = 5_000
_MAX_PANELS = 12
_CONFIDENCE_LEVELS = np.arange(1, 10) / 10
_FIGURES = (
    "coverage",
    "per_tag",
    "patterns",
    "confusion",
    "ratings",
    "importances",
    "em",
    "curves",
    "learning_curve",
    "pca",
)


def render_report(result: Scored, output_directory: Path, figures: list[Path]) -> str:
    """Return the HTML report of `result` for a file in `output_directory`, with the SVG files `figures` embedded."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["number"] = lambda value: "–" if value is None else f"{value:.3f}"
    images = {file.stem: base64.b64encode(file.read_bytes()).decode() for file in figures}
    template = environment.get_template("report.html", globals={"result": result, "images": images})
    if not isinstance(result, Result):
        return template.render(is_trained=False, label_errors=[])
    label_errors = _list_label_errors(result, output_directory)
    return template.render(is_trained=True, label_errors=label_errors, patterns=_select_patterns(result))


def draw_figures(result: Scored, directory: Path) -> list[Path]:
    """Draw the figures that apply to `result` in `directory`, replacing an earlier run's, and return their paths."""
    paths = {name: directory / f"{name}.svg" for name in _FIGURES}
    for path in paths.values():
        path.unlink(missing_ok=True)
    title = result.name
    if result.corpus.synthetic:
        title += ", synthetic data"
    song_counts = result.task.get_support_mask(result.splits.labels.y_true).sum(axis=0)
    tag_indices = np.sort(np.argsort(-song_counts, kind="stable")[:_MAX_TAGS])
    _draw_score_figures(result, paths, title, tag_indices)
    if isinstance(result, Result):
        _draw_training_figures(result, paths, title, tag_indices)
    return [path for path in paths.values() if path.exists()]


def _list_label_errors(result: Result, output_directory: Path) -> list[Row]:
    """Return a table row for each of the songs whose labels are most likely to be wrong."""
    labelled = result.model.labelled
    if labelled is None or not result.model.has_learned:
        return []
    tags = result.corpus.tags
    rows = []
    for index in labelled.rank_label_errors()[:_MAX_LABEL_ERRORS]:
        song = result.corpus.songs[index]
        row: Row = {"song": result.format_song_title(index), "path": "", "url": "", "predicted_label": ""}
        row["label"] = f"{tags[labelled.label[index]]} ({labelled.confidence[index, 0]:.0%})"
        if labelled.predicted_label[index] >= 0:
            row["predicted_label"] = f"{tags[labelled.predicted_label[index]]} ({labelled.confidence[index, 1]:.0%})"
        if song.path:
            row["path"] = song.id
            if labelled.audio_hashes[index]:
                row["url"] = _format_audio_url(song.path, output_directory)
        rows.append(row)
    return rows


def _format_audio_url(path: Path, output_directory: Path) -> str:
    """Return the URL of `path`. Within the project it is relative, so that it stays valid if the project moves."""
    if path.is_relative_to(Path.cwd()) and output_directory.is_relative_to(Path.cwd()):
        return quote(os.fsencode(Path(os.path.relpath(path, output_directory)).as_posix()))
    return path.absolute().as_uri()


def _select_patterns(result: Result) -> list[Pattern]:
    """Return the patterns with the largest weights, ordered by pattern number."""
    if not result.clusters:
        return []
    by_weight = sorted(result.clusters["patterns"], key=lambda pattern: -pattern["weight"])
    return sorted(by_weight[:_MAX_PATTERNS], key=lambda pattern: pattern["pattern"])


def _draw_score_figures(result: Scored, paths: dict[str, Path], title: str, tag_indices: np.ndarray) -> None:
    tags = [result.corpus.tags[index] for index in tag_indices]
    column = result.task.tag_columns[0]
    scores = [(result.corpus.tags[index], result.tag_table[index][column.name]) for index in tag_indices]
    bars = sorted(((tag, score) for tag, score in scores if isinstance(score, float)), key=lambda bar: -bar[1])
    plots.plot_bars(paths["per_tag"], title, bars, f"{column.title} ({column.chance} is chance)", column.chance)
    if result.task.exclusive:
        counts = result.confusion[np.ix_(tag_indices, tag_indices)]
        plots.plot_heat_map(paths["confusion"], title, counts, tags, tags, ("predicted", "true", "fraction of the row"))
    if not result.task.is_classification:
        predictions = result.out_of_fold
        cells = np.ix_(_subsample_rows(len(predictions.truth), _MAX_SONGS // 5), tag_indices[:_MAX_PANELS])
        y_true = predictions.truth[cells]
        plots.plot_ratings(paths["ratings"], title, y_true, predictions.scores[cells], tags[:_MAX_PANELS])


def _draw_training_figures(result: Result, paths: dict[str, Path], title: str, tag_indices: np.ndarray) -> None:
    if result.task.is_classification and result.task.has_negative_labels:
        points = {level: result.compute_coverage_and_precision(level) for level in _CONFIDENCE_LEVELS.tolist()}
        points = {level: point for level, point in points.items() if np.isfinite(point[1])}
        if points:
            plots.plot_coverage(paths["coverage"], title, points, MIN_CONFIDENCE)
    if result.patterns is not None:
        numbers = [pattern["pattern"] for pattern in _select_patterns(result)]
        weights = result.patterns[np.ix_(np.array(numbers) - 1, tag_indices)]
        tags = [result.corpus.tags[index] for index in tag_indices]
        plots.plot_heat_map(paths["patterns"], title, weights, list(map(str, numbers)), tags, ("", "pattern", "β"))
    if result.importances:
        plots.plot_bars(paths["importances"], title, result.importances[:25], "importance")
    if result.em_curves:
        plots.plot_em_curves(paths["em"], title, result.em_curves)
    if result.curves:
        plots.plot_training_curves(paths["curves"], title, dict(list(result.curves.items())[:_MAX_PANELS]))
    if result.learning_curve:
        series = {
            "training": [(round(point.songs), point.training) for point in result.learning_curve],
            "test": [(round(point.songs), point.test) for point in result.learning_curve],
        }
        plots.plot_lines(paths["learning_curve"], title, {result.task.metrics[0].name: series}, "training songs")
    if result.projections:
        rows = _subsample_rows(len(result.splits.labels), _MAX_SONGS)
        matrices = {}
        for name, vectors in result.projections.items():
            matrix = convert_to_dense(convert_to_matrix(select_rows(vectors, rows)))
            if matrix.shape[1] > 1:
                matrices[name] = matrix
        if matrices:
            classes = result.splits.labels.counts[rows].argmax(axis=1)
            plots.plot_projections(paths["pca"], title, matrices, classes, result.corpus.tags)


def _subsample_rows(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `row_count`."""
    return np.arange(0, row_count, math.ceil(row_count / max_count))
