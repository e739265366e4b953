"""Reserving output directories."""

from mirtag.experiments.run_directories import reserve_job_directory


def test_reserved_job_directory_is_skipped(tmp_path):
    with reserve_job_directory(tmp_path / "0") as first, reserve_job_directory(tmp_path / "0") as concurrent:
        assert [first.name, concurrent.name] == ["0", "0-2"]


def test_unfinished_job_directory_is_reused(tmp_path):
    for _ in range(2):
        with reserve_job_directory(tmp_path / "0") as directory:
            assert directory.name == "0"
