"""How a leaderboard reports the significance of a difference."""

from pathlib import Path

import numpy as np
import pytest

from mirtag.evaluation.comparison import Leaderboards, build_leaderboards
from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.record import PREDICTIONS_FILE, Run
from mirtag.reports.leaderboard import format_leaderboards
from mirtag.tasks import METRICS


def compare_systems(directory: Path, signals: dict[str, list[float]]) -> Leaderboards:
    """Rank systems on 600 songs, given each system's signal strength for each seed."""
    rng = np.random.default_rng(0)
    rows = np.arange(600)
    runs = []
    y_true = (rng.random((600, 3)) < 0.3) * 1.0
    for name, strengths in signals.items():
        noise = rng.normal(size=y_true.shape)
        for seed, strength in enumerate(strengths):
            predictions = Predictions(rows, rows % 5, rows, y_true, strength * y_true + noise, rows.astype(str))
            run_directory = directory / f"{name}{seed}"
            run_directory.mkdir()
            with (run_directory / PREDICTIONS_FILE).open("wb") as file:
                predictions.save(file)
            metrics = {"tag_roc_auc": predictions.compute_metric(METRICS["tag_roc_auc"])}
            runs.append(Run(run_directory, name, name, "data", "songs", "folds", "5", False, {"seed": seed}, metrics))
    return build_leaderboards(runs)


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ({"a": [1.4, 1.6], "b": [0.95, 0.8]}, "too few seeds ("),
        ({"a": [1.4, 1.6] * 3, "b": [0.95, 0.8] * 3}, "yes ("),
        ({"a": [1.0, 1.1], "b": [1.1, 1.0]}, "no ("),
    ],
)
def test_difference_is_undecided_only_where_more_seeds_would_decide_it(tmp_path, signals, expected):
    assert expected in format_leaderboards(compare_systems(tmp_path, signals))


@pytest.mark.parametrize(
    ("style", "undecided_mark", "tie_mark"), [("markdown", "‡", "†"), ("latex", r"$^\ddagger$", r"$^\dagger$")]
)
def test_wide_table_does_not_mark_an_undecided_difference_as_a_tie(tmp_path, style, undecided_mark, tie_mark):
    text = format_leaderboards(compare_systems(tmp_path, {"a": [1.4, 1.6], "b": [0.95, 0.8]}), style, "wide")
    (row,) = [line for line in text.splitlines() if line.lstrip("| ").startswith("b ")]
    assert undecided_mark in row
    assert tie_mark not in row
