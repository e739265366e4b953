"""Composing and validating a run specification from overrides."""

import pytest

from mirtag.config.composing import compose_run_spec, launch_multirun
from mirtag.errors import UsageError
from mirtag.experiments.run_directories import reserve_job_directory


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=many", "seed: Value 'many' .* Integer"),
        ("seed=-1", "seed must be from 0 .*, got -1"),
        ("diagnostics.pca=2", "diagnostics.pca must be of type bool, got 2"),
        ("tracking=3", "tracking must be a group of settings, got 3"),
        ("+hydra.job.env_set.A=1", "hydra.job.env_set.A=1 has no effect: .* sweep"),
    ],
)
def test_invalid_override_error_names_parameter_constraint_and_value(override, message):
    with pytest.raises(UsageError, match=message):
        compose_run_spec([override])


def test_general_setting_is_not_interpolated_twice():
    assert compose_run_spec(["cache_dir=a${b}"]).cache_dir == "a${b}"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("'a,1.csv',b (2).csv", ["a,1.csv", "b (2).csv"]),
        ("""é.csv, "b,1.csv", 'c\\'s,.csv'""", ["é.csv", "b,1.csv", "c's,.csv"]),
        ("'a.csv',80's.csv,'c.csv'", ["a.csv", "80's.csv", "c.csv"]),
        ("choice('a,1.csv', b.csv)", ["a,1.csv", "b.csv"]),
        ("a\\,1.csv,[2020] b.csv", ["a,1.csv", "[2020] b.csv"]),
    ],
)
def test_swept_paths_follow_hydra_quoting(tmp_path, monkeypatch, value, expected):
    monkeypatch.chdir(tmp_path)
    overrides = "dataset=table", f"dataset.path={value}"
    paths = launch_multirun(overrides, lambda spec: spec.components["dataset"]["path"], reserve_job_directory)
    assert paths == expected
