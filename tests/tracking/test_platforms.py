"""Ports, and behaviour that differs on Windows, simulated as the standard library documents it."""

import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path, PureWindowsPath

import pytest

from mirtag.errors import MirtagError
from mirtag.tracking import ui
from mirtag.tracking.database import format_file_uri, get_local_path, make_safe_path


@pytest.fixture
def windows_urls(monkeypatch):
    monkeypatch.setattr(urllib.request, "url2pathname", pytest.importorskip("nturl2path").url2pathname)


@pytest.mark.parametrize("directory", [r"\\nas\my music\mlruns", r"C:\my music\mlruns"])
def test_mlflow_resolves_a_windows_artifact_uri_to_its_path(windows_urls, directory):
    from mlflow.utils.file_utils import local_file_uri_to_path
    from mlflow.utils.uri import append_to_uri_path, is_local_uri

    uri = append_to_uri_path(format_file_uri(PureWindowsPath(directory)), "run")
    assert is_local_uri(uri)
    assert local_file_uri_to_path(uri) == str(get_local_path(uri)) == rf"{directory}\run"


def test_file_uri_with_a_host_is_a_unc_path(windows_urls):
    assert str(get_local_path("file://nas/music/mlruns")) == r"\\nas\music\mlruns"


def test_link_is_accepted_when_readlink_adds_the_extended_length_prefix(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "readlink", lambda link: Path("\\\\?\\" + os.readlink(link)))
    directory = tmp_path / "50% off"
    directory.mkdir()
    assert make_safe_path(directory).samefile(directory)


def test_worker_outlives_its_launcher_process_and_exits_with_the_command():
    """As in a virtual environment on Windows, the command is not the worker's parent process."""
    code = (
        "import sys, time; from mirtag.core.workers import _initialize_worker; _initialize_worker(int(sys.argv[1])); "
        "time.sleep(1); print('alive', flush=True); time.sleep(30)"
    )
    with (
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as command,
        subprocess.Popen([sys.executable, "-c", code, str(command.pid)], stdout=subprocess.PIPE, text=True) as worker,
    ):
        assert worker.stdout.readline() == "alive\n"
        command.kill()
        assert worker.wait() == 1


@pytest.fixture(params=["listening", "bound"])
def occupied_port(request):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if request.param == "listening":
            server.listen()
        yield server.getsockname()[1]


def test_free_port_replaces_occupied_default_port(occupied_port, monkeypatch):
    monkeypatch.setattr(ui, "DEFAULT_PORT", occupied_port)
    with socket.create_server(("127.0.0.1", ui.select_port(None))) as server:
        assert server.getsockname()[1] != occupied_port


def test_occupied_requested_port_is_rejected(occupied_port):
    with pytest.raises(MirtagError, match=f"port {occupied_port} is in use"):
        ui.select_port(occupied_port)
