"""Real faults, not mocks: signals, killed workers, a full disk and concurrent runs."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import soundfile

from mirtag.core.workers import Workers
from mirtag.errors import MirtagError
from mirtag.tracking.store import Store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and resource limits")

FAST_SYSTEM = ("reference=moments", "tagger=logistic")


def start_cli(*arguments, cwd):
    command = [sys.executable, "-m", "mirtag", *arguments]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def get_run_statuses(experiment_name):
    client = Store().create_client()
    experiment = client.get_experiment_by_name(experiment_name)
    return sorted(run.info.status for run in client.search_runs([experiment.experiment_id]))


def count_cached_songs(directory):
    """Count the songs with both frames and landmarks. A song that lacks either is decoded again."""
    return min(len(list(directory.glob(f"outputs/cache/{name}/*/*.entry"))) for name in ("features", "landmarks"))


def wait_for_cached_songs(process, directory, song_count):
    while count_cached_songs(directory) < song_count and process.poll() is None:
        time.sleep(0.01)


def create_size_limiter(max_bytes):
    """Return a `preexec_fn` that simulates a full disk by limiting the size of each file."""
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


@pytest.mark.slow
@pytest.mark.parametrize(("stop_signal", "exit_status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_run_reuses_features_of_interrupted_run(run_cli, working_directory, fast_overrides, stop_signal, exit_status):
    slow_extraction = "features.sample_rate=96000", "n_jobs=2"
    command = "run", *fast_overrides, *FAST_SYSTEM, *slow_extraction, f"tracking.experiment={stop_signal.name}"
    process = start_cli(*command, cwd=working_directory)
    wait_for_cached_songs(process, working_directory, 3)
    process.send_signal(stop_signal)
    _, stderr = process.communicate(timeout=60)  # returns only once no worker holds the pipe
    assert process.returncode == exit_status
    assert "Traceback" not in stderr
    stderr = run_cli(*command, cwd=working_directory).stderr
    assert int(re.search(r"extracted, (\d+) reused", stderr)[1]) >= 3
    assert get_run_statuses(stop_signal.name) == ["FINISHED"]  # the first process had no MLflow run yet


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_run_stopped_in_its_folds_is_marked_killed(run_cli, working_directory, fast_overrides, stop_signal):
    experiment_name = f"folds-{stop_signal.name}"
    Store().create_client().create_experiment(experiment_name)
    command = "run", *fast_overrides, *FAST_SYSTEM, f"tracking.experiment={experiment_name}"
    process = start_cli(*command, "tune=random", "tune.n_trials=1000", cwd=working_directory)
    while not get_run_statuses(experiment_name) and process.poll() is None:
        time.sleep(0.2)
    time.sleep(1)
    process.send_signal(stop_signal)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    run_cli(*command, cwd=working_directory)
    assert get_run_statuses(experiment_name) == ["FINISHED", "KILLED"]


def test_crashed_worker_fails_only_its_item():
    def kill_process_at_three(number):
        if number == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    with Workers(2) as workers:
        results = workers.map(kill_process_at_three, range(12), on_crash=lambda number: "died")
        assert list(results) == [0, 1, 2, "died", *range(4, 12)]
        with pytest.raises(MirtagError, match="worker process died"):
            list(workers.map(kill_process_at_three, [3, 4]))


def test_extract_on_full_disk_keeps_previous_file(run_cli, working_directory, data):
    command = "extract", data / "chords.wav", "--out", "out"
    run_cli(*command, cwd=working_directory)
    expected = (working_directory / "out/chords.npy").read_bytes()
    process = run_cli(
        *command, "features=logmel", cwd=working_directory, status=1, preexec_fn=create_size_limiter(3000)
    )
    assert "chords.npy: " in process.stderr
    assert [file.read_bytes() for file in (working_directory / "out").iterdir()] == [expected]


def test_save_on_full_disk_keeps_previous_model(working_directory, trained_result):
    model_path = working_directory / "model.mirtag"
    trained_result.model.save(model_path)
    expected = model_path.read_bytes()
    code = "import mirtag; mirtag.load('model.mirtag').save('model.mirtag')"
    process = subprocess.run([sys.executable, "-c", code], preexec_fn=create_size_limiter(3000), capture_output=True)
    assert b"File too large" in process.stderr
    assert model_path.read_bytes() == expected


def test_tag_on_full_disk_warns_and_succeeds(run_cli, working_directory, trained_result, data):
    command = "tag", data / "chords.wav", "--model", trained_result.folder
    process = run_cli(*command, cwd=working_directory, preexec_fn=create_size_limiter(3000))
    assert "cannot keep results" in process.stderr


@pytest.mark.slow
def test_concurrent_runs_succeed_after_full_disk(run_cli, tmp_path, fast_overrides):
    full_disk = {"cwd": tmp_path, "status": 1, "preexec_fn": create_size_limiter(50_000)}
    assert "File too large" in run_cli("run", *fast_overrides, **full_disk).stderr
    tiny_frames = "features=logmel", "features.n_mels=2", *FAST_SYSTEM  # these fit, so the database fails
    assert "MLflow at" in run_cli("run", *fast_overrides, *tiny_frames, **full_disk).stderr
    processes = [start_cli("run", *fast_overrides, *FAST_SYSTEM, cwd=tmp_path) for _ in range(2)]
    logs = [process.communicate(timeout=200)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], logs
    assert sum(int(re.search(r"(\d+) files extracted", log)[1]) for log in logs) == 30


@pytest.mark.slow
def test_extracting_three_hours_needs_under_one_gigabyte(working_directory, data):
    minute = np.resize(soundfile.read(data / "drums.wav", dtype="int16")[0], 552 * 2400)
    with soundfile.SoundFile("long.wav", "w", 22050, 1) as file:
        for _ in range(180):
            file.write(minute)
    code = (
        "from mirtag.cli import main; main(['extract', 'long.wav', '--out=.']); print(open('/proc/self/status').read())"
    )
    status = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 1_000_000
    frames = np.load("long.npy")
    assert len(frames) == 180 * 2400 - 1
    assert (np.abs(frames[2400:4800] - frames[178 * 2400 : 179 * 2400]) <= 1e-4 * np.abs(frames).max(axis=0)).all()
    for name in ("long.wav", "long.npy"):
        os.remove(name)


def test_killed_sweep_leaves_no_workers(working_directory, fast_overrides):
    command = "run", "-m", *fast_overrides, "features.sample_rate=96000", "seed=1,2,3,4", "hydra/launcher=joblib"
    process = start_cli(*command, cwd=working_directory)
    wait_for_cached_songs(process, working_directory, 1)
    time.sleep(0.5)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=20)  # returns only once no worker holds the pipe
    time.sleep(0.5)
    assert len(workers) > 2
    assert all(not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE for worker in workers)
