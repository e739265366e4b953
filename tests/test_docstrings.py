import doctest
import importlib
import pkgutil
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import soundfile

import mirtag

MODULES = [module.name for module in pkgutil.walk_packages(mirtag.__path__, "mirtag.") if not module.ispkg]
ROOT = Path(mirtag.__file__).parents[1]
ON_FILES = {"experiments.run", "experiments.sweep", "model.model", "library.library", "datasets.table"}
ON_FILES = {f"mirtag.{name}" for name in (*ON_FILES, "experiments.compare", "tracking.lookup", "io.metadata.writing")}
WITH_EXAMPLES = [name for name in MODULES if ">>> " in (ROOT / f"{name.replace('.', '/')}.py").read_text("utf-8")]


def run_doctests(name):
    results = doctest.testmod(importlib.import_module(name), extraglobs={"np": np, "mirtag": mirtag})
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("name", sorted(set(WITH_EXAMPLES) - ON_FILES))
def test_examples_pass(name):
    run_doctests(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(ON_FILES))
def test_examples_that_read_files_pass(name, working_directory, demo_directory, weights):
    votes = pandas.read_csv(demo_directory / "votes.csv")[:20]
    labels = np.where(votes["drums"] > 0, "rock", "ambient")
    for song, label in zip(votes["path"], labels, strict=True):
        Path("sorted", label).mkdir(parents=True, exist_ok=True)
        shutil.copy(demo_directory / song, Path("sorted", label))
    shutil.copytree("sorted", "music")
    soundfile.write("song.mp3", *soundfile.read(demo_directory / "song000.flac"))
    Path("labels.csv").write_text("path,tags\nsong.mp3,rock; fast\n")
    run_doctests(name)


def test_api_reference_is_current():
    script = runpy.run_path(str(Path(__file__).parents[1] / "docs/make_api.py"))
    assert script["PAGE"].read_text("utf-8") == script["format_page"](), "run python docs/make_api.py"
