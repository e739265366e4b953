"""Wheel downloads through pip, which applies the user's package index, proxy and certificates."""

import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from mirtag.core.credentials import redact_credentials
from mirtag.errors import MirtagError

_MAX_ERROR_LINES = 8


class DownloadError(MirtagError):
    """A failure of pip. The message contains pip's error output."""


def download_wheel(requirement: str, sha256: str, output_directory: Path) -> Path:
    """Download the wheel of a pinned `requirement` into the empty `output_directory`, and return its path.

    Raise `DownloadError` if pip fails, or if the wheel's hash is not `sha256`.
    """
    requirements_file = output_directory / "requirements.txt"
    requirements_file.write_text(f"{requirement} --hash=sha256:{sha256}\n")  # satisfies pip's require-hashes setting
    log_file = output_directory / "pip.log"
    log_file.touch()
    command = [sys.executable, "-P", "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--no-input"]
    command += ["--disable-pip-version-check", "--retries=2", "--log", str(log_file)]
    command += ["--dest", str(output_directory), "--requirement", str(requirements_file)]
    # Nothing is installed, so require-virtualenv has nothing to protect.
    environment = translate_uv_indexes() | dict(os.environ) | {"PIP_REQUIRE_VIRTUALENV": "0"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    if wheel := next(output_directory.glob("*.whl"), None):
        return wheel
    # pip reports an unreachable or refusing index only in its log, and ends with "No matching distribution".
    lines = re.findall(r"Could not fetch URL .*", log_file.read_text("utf-8", errors="replace"))
    lines += [line.strip() for line in process.stderr.splitlines() if line.strip()][-_MAX_ERROR_LINES:]
    raise DownloadError("\n".join(map(redact_credentials, lines)) or f"pip exited with status {process.returncode}")


def translate_uv_indexes() -> dict[str, str]:
    """Return pip's environment variables for the indexes that uv's variables name."""
    default_index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL", "")
    extra_indexes = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    variables = {
        "PIP_INDEX_URL": _get_index_url(default_index),
        "PIP_EXTRA_INDEX_URL": " ".join(map(_get_index_url, extra_indexes)),
    }
    return {name: value for name, value in variables.items() if value}


def _get_index_url(index: str) -> str:
    """Return the URL of uv's `URL` or `NAME=URL`, with the credentials that uv would look up by that name."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", index)
    if not match:
        return index
    name, url = match.groups()
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name.upper())
    username = quote(os.environ.get(f"{prefix}_USERNAME", ""), safe="")
    password = quote(os.environ.get(f"{prefix}_PASSWORD", ""), safe="")
    if (username or password) and "@" not in url:
        return url.replace("://", f"://{username}:{password}@", 1)
    return url
