"""The cache keys of plugin extractors, and pruning of their entries."""

import os
import subprocess
import sys

import pytest

from mirtag.core.cache import Cache

KEYS = ("aa", "bb", "cc")
PLUGIN_SOURCE = "from mirtag.features import LogMel\nclass Custom(LogMel):\n  def gain(self):\n    from helper import X"


@pytest.fixture
def cache(tmp_path):
    """A cache with a 1,000-byte entry for each of `KEYS`, from newest to oldest."""
    cache = Cache(tmp_path)
    for age, key in enumerate(KEYS):
        cache.write_bytes("features", key, bytes(992))
        os.utime(cache.get_entry_path("features", key), (1e9 - age, 1e9 - age))
    (tmp_path / "features/aa/notes.txt").write_text("user data")
    return cache


def test_pruning_deletes_the_oldest_entry_first(cache):
    assert cache.prune_entries(max_bytes=2000) == 1000
    assert [cache.read_bytes("features", key) is not None for key in KEYS] == [True, True, False]


def test_pruning_keeps_files_that_are_not_entries(cache, tmp_path):
    assert cache.prune_entries(max_bytes=0) == 3000
    assert (tmp_path / "features/aa/notes.txt").exists()


def compute_key(directory, plugin_source, helper_source):
    (directory / "plugin.py").write_text(plugin_source)
    (directory / "helper.py").write_text(helper_source)
    code = "import plugin; from mirtag.core.keys import compute_digest; print(compute_digest(plugin.Custom()))"
    return subprocess.run([sys.executable, "-B", "-c", code], cwd=directory, capture_output=True, check=True).stdout


def test_key_without_version_depends_on_code_and_imports_but_not_comments(tmp_path):
    key = compute_key(tmp_path, PLUGIN_SOURCE, "X = 1")
    assert compute_key(tmp_path, f'"""A docstring."""\n\n{PLUGIN_SOURCE}  # a comment', "X = (1)") == key
    assert compute_key(tmp_path, PLUGIN_SOURCE, "X = 2") != key


def test_key_with_version_depends_only_on_the_version(tmp_path):
    key = compute_key(tmp_path, f"{PLUGIN_SOURCE}\n  version = 1", "X = 1")
    assert compute_key(tmp_path, f"{PLUGIN_SOURCE}\n  version = 1", "X = 2") == key
    assert compute_key(tmp_path, f"{PLUGIN_SOURCE}\n  version = 2", "X = 1") != key
