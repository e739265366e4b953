"""Write a run's output directory: its tables, plots, report and run record."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from mirtag.core.files import write_atomically
from mirtag.core.text import escape_surrogates, write_csv, write_json, write_text
from mirtag.evaluation.provenance import CODE_DIRECTORY, SONGS_FILE, CodeProvenance, SongHashes
from mirtag.evaluation.record import CONFIG_FILE, PREDICTIONS_CSV, PREDICTIONS_FILE, RUN_FILE, Run
from mirtag.evaluation.result import Result
from mirtag.evaluation.scored import Row, Scored
from mirtag.reports.page import draw_figures, render_report


def write_run_directory(
    result: Scored, directory: Path, config_yaml: str, command: str, code: CodeProvenance, songs: SongHashes | None
) -> list[Path]:
    """Write all files of `result` but the model to `directory`, and return their paths.

    `config_yaml`, `command`, `code` and the hashes `songs` are recorded for replays. `run.json` is written last,
    because it marks the run as finished.
    """
    for name in (RUN_FILE, "clusters.json", "trials.csv", "curves.json"):  # left by an earlier run
        (directory / name).unlink(missing_ok=True)
    paths = []

    def add_path(name: str) -> Path:
        paths.append(directory / name)
        return directory / name

    write_text(add_path(CONFIG_FILE), config_yaml)
    write_json(add_path("metrics.json"), result.metrics)
    write_csv(add_path(PREDICTIONS_CSV), _iter_prediction_rows(result))
    write_csv(add_path("left_out.csv"), [("what", "cause"), *result.corpus.left_out])
    _write_table(add_path("per_tag.csv"), result.tag_table)
    if isinstance(result, Result):
        _write_training_files(result, add_path)
    with write_atomically(add_path(PREDICTIONS_FILE)) as temporary_path, temporary_path.open("wb") as file:
        result.out_of_fold.save(file)
    figures = draw_figures(result, add_path("plots"))
    write_text(add_path("report.html"), escape_surrogates(render_report(result, directory, figures)))
    if songs:
        with write_atomically(add_path(SONGS_FILE)) as temporary_path, temporary_path.open("wb") as file:
            songs.save(file)
    if code.local_files:
        code.copy_local_files(add_path(CODE_DIRECTORY))
    return [*paths, Run.from_result(result, directory, {"command": command} | code.to_dict()).save()]


def _iter_prediction_rows(result: Scored) -> Iterator[list[object]]:
    predictions = result.out_of_fold
    fold_names = list(result.splits.folds)
    yield ["id", "fold", *result.corpus.tags]
    for song_index, fold_index, scores in zip(predictions.songs, predictions.folds, predictions.scores, strict=True):
        yield [result.corpus.songs[song_index].id, fold_names[fold_index], *scores.tolist()]


def _write_training_files(result: Result, add_path: Callable[[str], Path]) -> None:
    if result.trial_table:
        _write_table(add_path("trials.csv"), result.trial_table)
    if result.curves:
        curves = {name: _replace_non_finite(curves_by_fold) for name, curves_by_fold in result.curves.items()}
        write_json(add_path("curves.json"), curves)
    if result.clusters:
        write_json(add_path("clusters.json"), {**result.clusters, "synthetic": result.corpus.synthetic})


def _replace_non_finite(curves: dict[str, list[float]]) -> dict[str, list[float | None]]:
    """Return `curves` with None for NaN and infinity, which JSON cannot represent."""
    return {fold: [value if math.isfinite(value) else None for value in values] for fold, values in curves.items()}


def _write_table(path: Path, table: list[Row]) -> None:
    write_csv(path, [list(table[0]), *(row.values() for row in table)])
