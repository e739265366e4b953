"""The musicnn networks against the original's outputs, and the download of their weights."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import librosa
import numpy as np
import pytest
import soundfile

import mirtag
from mirtag.errors import MirtagError
from mirtag.features import Musicnn
from mirtag.features.musicnn import patches
from mirtag.features.musicnn.vocabulary import LABELS
from mirtag.features.musicnn.weights import load_weights


@pytest.mark.parametrize("name", ["chords.wav", "drums.wav"])
@pytest.mark.parametrize("network", ["msd", "mtt"])
def test_tags_and_embeddings_match_the_original(data, weights, name, network):
    golden = json.loads((data / "musicnn/golden.json").read_text())
    expected = golden[name][f"{network.upper()}_musicnn"]
    rows = Musicnn(networks=[network]).extract(soundfile.read(data / "musicnn" / name)[0])
    np.testing.assert_allclose(rows[:, 200:], expected["tags"], atol=1e-3)
    np.testing.assert_allclose(rows[0, :200], expected["embedding_of_first_patch"], atol=1e-3)
    assert LABELS[network] == golden["labels"][f"{network.upper()}_musicnn"]


@pytest.mark.parametrize("length", [186 * 256, 187 * 256 + 5, 3 * 187 * 256 - 256, 150_000])
def test_patches_match_librosa(length):
    samples = np.random.default_rng(0).normal(0, 0.1, length).astype(np.float32)
    mel = librosa.feature.melspectrogram(y=samples, sr=16000, n_fft=512, hop_length=256, n_mels=96, pad_mode="reflect")
    expected = np.log10(10000 * mel.T + 1)[: mel.shape[1] // 187 * 187]
    np.testing.assert_allclose(np.vstack(list(patches.iter_patches(samples))), expected, atol=1e-3)


@pytest.fixture(scope="module")
def wheel(weights, tmp_path_factory):
    directory = tmp_path_factory.mktemp("index")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", directory, "musicnn==0.1.0"]
    subprocess.run(command, check=True, capture_output=True)
    return next(directory.glob("*.whl"))


@pytest.fixture
def offline_home(tmp_path, monkeypatch):
    """An empty MIRTAG_HOME, with an empty directory as the package index."""
    for name, value in {"MIRTAG_HOME": tmp_path / "home", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("MIRTAG_MUSICNN", raising=False)
    return tmp_path / "home"


def test_offline_error_names_both_remedies(offline_home, run_cli, working_directory, data):
    stderr = run_cli("tag", data / "chords.wav", "--model=musicnn", cwd=working_directory, status=1).stderr
    assert "MIRTAG_MUSICNN" in stderr
    assert "no_weights" in stderr


def test_no_weights_preset_trains_offline(offline_home, working_directory, fast_overrides):
    assert mirtag.run(*fast_overrides, "experiment=no_weights").metrics["tag_roc_auc"] > 0.85


def test_precomputed_features_train_offline(offline_home, working_directory, data):
    overrides = f"dataset.path={data}/cases/split.csv", f"dataset.features_path={data}/cases/features.csv"
    assert mirtag.run("dataset=table", *overrides, "experiment=best", "n_jobs=1").model.inputs == ["vectors"]


def test_concurrent_first_uses_download_and_notify_once(wheel, offline_home, monkeypatch, data):
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    command = [sys.executable, "-m", "mirtag", "tag", data / "drums.wav"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": offline_home.parent}
    processes = [subprocess.Popen(command, **options) for _ in range(2)]
    outputs = [process.communicate() for process in processes]
    assert outputs[0][0] == outputs[1][0] != ""
    assert sum(stderr.count("ISC licence") for _, stderr in outputs) == 1
    assert os.listdir(offline_home.parent) == ["home"]


@pytest.mark.parametrize("source_type", ["file", "directory", "unpacked"])
def test_local_release_replaces_corrupt_weights(wheel, weights, offline_home, tmp_path, monkeypatch, source_type):
    corrupt_file = shutil.copytree(weights, offline_home / "weights") / "musicnn-0.1.0-msd.npz"
    corrupt_file.write_bytes(corrupt_file.read_bytes()[:9000] + b"x" + corrupt_file.read_bytes()[9001:])
    zipfile.ZipFile(wheel).extractall(tmp_path / "unpacked")
    sources = {"file": wheel, "directory": wheel.parent, "unpacked": tmp_path / "unpacked"}
    monkeypatch.setenv("MIRTAG_MUSICNN", str(sources[source_type]))
    assert load_weights("msd")["dense/kernel"].shape == (1506, 200)
    assert corrupt_file.read_bytes()[9000:9001] != b"x"


def test_wheel_with_wrong_checksum_is_rejected(offline_home, tmp_path, monkeypatch):
    (tmp_path / "musicnn-0.1.0-py3-none-any.whl").write_bytes(b"something else")
    monkeypatch.setenv("MIRTAG_MUSICNN", str(tmp_path))
    with pytest.raises(MirtagError, match="SHA-256"):
        load_weights("msd")
