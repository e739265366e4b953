"""Downloading a wheel from a package index on 127.0.0.1."""

import hashlib
import os
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from mirtag.core.download import DownloadError, download_wheel, translate_uv_indexes


class IndexHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/forbidden"):
            self.send_error(403)
        else:
            super().do_GET()


@pytest.fixture(autouse=True)
def no_configured_index(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def index_address(tmp_path_factory):
    directory = tmp_path_factory.getbasetemp() / "package_index"
    with HTTPServer(("127.0.0.1", 0), partial(IndexHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def wheel_sha256(tmp_path_factory):
    wheel = tmp_path_factory.getbasetemp() / "package_index/example/example-1-py3-none-any.whl"
    wheel.parent.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("example-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: example\nVersion: 1\n")
        archive.writestr("example-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return hashlib.sha256(wheel.read_bytes()).hexdigest()


def test_download_from_a_named_uv_index_with_hashes_required(index_address, wheel_sha256, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"company=http://{index_address}")
    monkeypatch.setenv("PIP_REQUIRE_HASHES", "1")
    assert download_wheel("example==1", wheel_sha256, tmp_path).name == "example-1-py3-none-any.whl"


def test_error_has_the_http_status_and_no_password(index_address, wheel_sha256, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@{index_address}/forbidden")
    with pytest.raises(DownloadError, match="403 Client Error") as exc_info:
        download_wheel("example==1", wheel_sha256, tmp_path)
    assert "hunter2" not in str(exc_info.value)


def test_uv_indexes_are_translated_with_their_credentials(monkeypatch):
    monkeypatch.setenv("UV_INDEX", "my-mirror=https://a.invalid/simple https://b.invalid/simple?team=x")
    monkeypatch.setenv("UV_INDEX_MY_MIRROR_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_MIRROR_PASSWORD", "p@ss")
    expected_urls = "https://me:p%40ss@a.invalid/simple https://b.invalid/simple?team=x"
    assert translate_uv_indexes() == {"PIP_EXTRA_INDEX_URL": expected_urls}
