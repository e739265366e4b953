"""The keys in model files. They must not follow a rename: use `stored_type`, `stored_names` or the schema's table.

After a deliberate change of format, record the new keys with `python tests/model/test_schema.py`.
"""

import io
import json
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mirtag
from mirtag.core import registry
from mirtag.data.frames import Frames
from mirtag.data.views import Columns, Views
from mirtag.features import Stack, Summariser
from mirtag.features.musicnn.vocabulary import get_word_sources
from mirtag.model import archive
from mirtag.references.base import select_reference_input

SCHEMA_FILE = Path(__file__).parents[1] / "data/models/schema.json"
DATA_DEPENDENT_SUFFIXES = (
    "/sources_",
    "/groups",
    "/synonyms",
    "/settings",
    "/parts",
    "/parts_",
    "/shapes_",
    "/weights",
)


def list_built_in_names(group):
    return [name for name, entry in registry.find_entries(group).items() if entry.source == registry.BUILT_IN]


def iter_keys(node, prefix):
    """Yield the path of each key, from the component that holds it. Keys that come from the data are left out."""
    if isinstance(node, list):
        for item in node:
            yield from iter_keys(item, prefix)
    elif isinstance(node, dict) and "class" in node:
        yield node["class"]
        yield from iter_keys(node["state"], node["class"])
    elif isinstance(node, dict) and "dict" in node:
        for key, value in node["dict"]:
            if isinstance(key, str) and not prefix.endswith(DATA_DEPENDENT_SUFFIXES):
                yield f"{prefix}/{key}"
            yield from iter_keys(value, f"{prefix}/{key}")
    elif isinstance(node, dict):
        yield from iter_keys(list(node.values()), prefix)


def read_keys(file):
    return set(iter_keys(json.loads(zipfile.ZipFile(file).read("manifest.json"))["content"], "model"))


def iter_models(generator):
    counts = generator.poisson(np.repeat(1 + 4 * np.eye(3), 20, axis=0)).astype(float)
    classes = np.repeat(["a", "b", "c"], 20)
    tags = np.where(generator.random((60, 3)) < 0.1, np.nan, counts > 2)
    counts[0, 0] = np.nan
    words = [{f"word{index}": 1 + int(count) for index, count in enumerate(row)} for row in np.nan_to_num(counts)]
    frames = [generator.normal(row, 1, (20, 3)) for row in np.nan_to_num(counts)]
    yield mirtag.load("musicnn")
    for name in list_built_in_names("tagger"):
        tagger = registry.create_component("tagger", name)
        if "vectors" not in tagger.takes and not tagger.prefers_words:
            yield mirtag.train(
                frames, classes, tagger=name, reference=registry.create_component("reference", "gmm", n_components=4)
            )
        elif name == "forest":
            yield mirtag.train(counts, classes, tagger=registry.create_component("tagger", name, n_estimators=5))
        else:
            yield mirtag.train(counts, classes, tagger=name, words=words)
    for name in ("logistic", "kernel_ridge"):
        yield mirtag.train(counts, tags, tagger=name, task="tags")
    yield mirtag.train(counts, np.nan_to_num(counts) - 1.5, task="ratings")


def iter_fitted_references(generator):
    frame_names = Stack().feature_names
    summary_names = Summariser().feature_names
    songs = Views(
        frames=Frames([generator.random((300, len(frame_names))) for _ in range(6)], frame_names),
        summary=Columns(generator.random((6, len(summary_names))), summary_names),
        vectors=Columns(generator.random((6, 2)), ["x0", "x1"]),
        words=[{"word": 1}] * 6,
    )
    for name in list_built_in_names("reference"):
        reference = registry.create_component("reference", name)
        yield reference.fit(select_reference_input(reference, songs), np.eye(2)[[0, 1] * 3])


def collect_keys(directory):
    generator = np.random.default_rng(0)
    keys = set()
    with warnings.catch_warnings(action="ignore"):
        for model in iter_models(generator):
            model.save(directory / "model.mirtag")
            keys |= read_keys(directory / "model.mirtag")
        extractors = [registry.create_component("features", name) for name in list_built_in_names("features")]
        for component in [*iter_fitted_references(generator), *extractors]:
            file = io.BytesIO()
            archive.dump(component, file, compress=False)
            keys |= read_keys(file)
    return sorted(keys)


@pytest.mark.slow
def test_stored_keys_equal_the_recorded_schema(tmp_path):
    assert collect_keys(tmp_path) == json.loads(SCHEMA_FILE.read_text())["keys"]


def test_vocabulary_equals_that_of_formats_2_and_3():
    """Those formats store no vocabulary. Before changing it, copy the current one into their migration."""
    assert json.loads(json.dumps(get_word_sources())) == json.loads(SCHEMA_FILE.read_text())["format_3_vocabulary"]


if __name__ == "__main__":
    schema = json.loads(SCHEMA_FILE.read_text())
    with tempfile.TemporaryDirectory() as temporary_directory:
        schema["keys"] = collect_keys(Path(temporary_directory))
    SCHEMA_FILE.write_text(json.dumps(schema, indent=1) + "\n")
