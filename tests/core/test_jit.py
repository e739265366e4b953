import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mirtag

PRINT_HASH_AND_CACHE_HITS = """
import hashlib, numpy
from mirtag.features.signal import table1_kernels as kernels
from mirtag.features import MIRtoolbox
frames = MIRtoolbox().extract(numpy.random.default_rng(0).normal(size=22050))
print(hashlib.md5(frames).hexdigest(), len(kernels.fill_spectral_shape.stats.cache_hits))
"""


@pytest.mark.slow
def test_kernels_of_read_only_package_use_user_cache_with_identical_results(tmp_path):
    package = shutil.copytree(Path(mirtag.__file__).parent, tmp_path / "mirtag", ignore=lambda *_: ["__pycache__"])
    for directory in ("core", "features/signal"):
        (package / directory / "__pycache__").touch()  # a file blocks the cache; permissions would not stop root
    command = [sys.executable, "-c", PRINT_HASH_AND_CACHE_HITS]
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    cold_hash, cold_hit_count = subprocess.check_output(command, cwd=tmp_path, env=environment).split()
    warm_hash, warm_hit_count = subprocess.check_output(command, cwd=tmp_path, env=environment).split()
    assert cold_hash == warm_hash
    assert (cold_hit_count, warm_hit_count) == (b"0", b"1")
    assert list((tmp_path / "cache").rglob("*.nbi"))
    assert not list(package.rglob("*.nbi"))
