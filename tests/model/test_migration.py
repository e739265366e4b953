import json

import numpy as np
import pytest
from scipy.special import expit, logit

import mirtag
from mirtag.model import archive
from mirtag.model.calibration import fit_calibration
from mirtag.tasks import EXAMPLES


def assert_recorded_tagging(data_directory, name):
    expected = json.loads((data_directory / "models/expected.json").read_text())[name]
    model = mirtag.load(data_directory / f"models/{name}.mirtag")
    tagging = model.tag(data_directory / "chords.wav")
    assert tagging.scores == pytest.approx(expected["scores"], abs=2e-3)
    if name == "format3_playlist":  # its stored confidence was not a probability, and is refitted
        return
    assert tagging.confidence == pytest.approx(expected["confidence"], abs=5e-3)
    likely_tags = {tag for tag, confidence in expected["confidence"].items() if confidence >= 0.5}
    if model.task.exclusive:
        likely_tags &= {max(expected["confidence"], key=expected["confidence"].get)}
    if tagging.reason or not model.task.is_classification:
        likely_tags = set()
    assert set(tagging.tags) == likely_tags


@pytest.mark.parametrize(
    "name", ["lmsa", "best", "ensemble", "counts", "format2_logistic", "format2_ridge", "format3_logistic"]
)
def test_frame_model_of_older_format_predicts_recorded_values(data, name):
    assert_recorded_tagging(data, name)


@pytest.mark.parametrize("name", ["format3_summary", "format3_playlist", "format3_ratings", "format4_summary"])
def test_summary_model_predicts_recorded_values(data, weights, name):
    assert_recorded_tagging(data, name)


def test_playlist_model_of_format_3_is_recalibrated_on_its_held_out_scores(data):
    with (data / "models/format3_playlist.mirtag").open("rb") as file:
        stored = archive.load(file)
    is_example = stored["labelled"]["label"] == 0
    confidence = stored["labelled"]["confidence"][np.arange(len(is_example)), np.where(is_example, 0, 1)]
    scores = expit((logit(confidence) - stored["calibration"]["offsets"]) / stored["calibration"]["slopes"])
    expected = fit_calibration(EXAMPLES, scores[:, None], is_example[:, None])
    model = mirtag.load(data / "models/format3_playlist.mirtag")
    assert model.calibration.offsets == pytest.approx(expected.offsets, abs=1e-3)
    assert len(model.labelled.get_example_hashes(np.array([True]))) == is_example.sum()
