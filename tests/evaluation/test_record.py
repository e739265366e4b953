"""The stored keys of run.json, out_of_fold.npz and songs.npz."""

import json

import numpy as np
import pytest

from mirtag.evaluation.record import Run


def test_run_json_has_the_stored_keys(trained_result):
    expected = "format name system dataset test_set folds division folds_are_drawn params metrics run_id provenance"
    assert list(json.loads((trained_result.folder / "run.json").read_text("utf-8"))) == expected.split()


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("out_of_fold.npz", ["songs", "folds", "artists", "truth", "scores", "ids"]),
        ("songs.npz", ["ids", "inputs", "labels"]),
    ],
)
def test_array_file_has_the_stored_keys(trained_result, file_name, expected):
    with np.load(trained_result.folder / file_name) as arrays:
        assert arrays.files == expected


def test_run_json_is_unchanged_by_loading_and_saving(trained_result, tmp_path):
    for file_name in ("run.json", "out_of_fold.npz"):
        (tmp_path / file_name).write_bytes((trained_result.folder / file_name).read_bytes())
    assert Run.load(tmp_path).save().read_bytes() == (trained_result.folder / "run.json").read_bytes()
