"""Migrations of model files of formats 1 to 3. They use stored keys and literal values, not current code."""

import copy
from statistics import NormalDist
from typing import Any

import numpy as np

from mirtag.features.musicnn.vocabulary import get_word_sources
from mirtag.model.calibration import fit_positive_unlabelled
from mirtag.model.training_songs import hash_keys

_OLD_SUMMARISER = "mirtag.analysis.Summariser"
_FORMAT_3_QUANTILE_LEVELS = (0.005, 0.025, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.975, 0.995)
_MODEL_DEFAULTS = {
    "frame_width": 0,
    "name": "",
    "synthetic": False,
    "synonyms": {},
    "fields": {},
    "groups": {},
    "has_learned": True,
    "knows_noise": False,
    "knows_speech": True,  # it may have a tag for speech
}


def upgrade_component_node(node: dict[str, Any]) -> dict[str, Any]:
    """Return a component's manifest `node` of formats 1 to 3 converted to format 4, with its state still encoded."""
    if node["class"] == _OLD_SUMMARISER:
        state = dict(node["state"]["dict"])
        analyzers = [["timbre", _create_analyzer_node("TimbreAnalyzer")]]
        if state["musicnn"]:
            analyzers.append(["musicnn", _create_analyzer_node("MusicnnAnalyzer")])
        state |= {"extra_analyzers": {"dict": []}, "analyzers": {"dict": analyzers}}
        state |= {"min_level_change": 0.06, "max_tonal_purity": 0.9995}
        node = node | {"class": "mirtag.features.Summariser", "state": {"dict": list(state.items())}}
    if node["class"].startswith("mirtag.features."):
        node = node | {"version": 1}
    return node


def upgrade_component_state(type_names: set[str], state: dict[str, Any], format_version: int) -> None:
    """Add to the decoded `state` of a component what `format_version` lacks.

    `type_names` are the stored names of its class and of that class's bases.
    """
    if format_version == 1:
        if "single_label_" in state and type_names & {"Classifier", "Ensemble", "KernelRidge"}:
            state["task_"] = _get_task_name(state.pop("single_label_"))
        if "KernelRidge" in type_names:
            state |= {"hints": {}, "hint_means_": np.empty(0), "unseen_": None, "gamma_": state["gamma"] or 1.0}
            state |= {"view_priors": {}, "weights_": dict.fromkeys(state.get("views_", ()), 1.0)}
        if "Combined" in type_names:
            state["may_lack"] = []
    if "KernelRidge" in type_names:
        state["same_song_distance"] = 0.1
        quantile_gaps = np.diff(list(map(NormalDist().inv_cdf, _FORMAT_3_QUANTILE_LEVELS))).astype(np.float32)
        for view in state.get("views_", {}).values():
            view |= {"rises": quantile_gaps, "offset": 1e-3}
    if type_names & {"KnownTags", "Pretrained"}:
        state["sources_"] = get_word_sources()  # a test fails if the vocabulary is no longer that of format 3
    if "Pretrained" in type_names:
        state["heads_"] = {}


def upgrade_model(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the `stored` model with all keys of the current format."""
    if "task" not in stored:
        stored = _upgrade_format_1(stored)
    if "training_songs" not in stored and stored.get("labelled") and any(stored["labelled"]["audio"]):
        # Format 2 recorded the audio of all labelled songs, including the test songs of a predefined split.
        audio_hashes = stored["labelled"]["audio"]
        stored["training_songs"] = {"hashes": hash_keys([audio_hash] for audio_hash in audio_hashes if audio_hash)}
    for calibration in (stored["calibration"], *stored["partial_calibrations"].values()):
        if stored["task"] == "ratings":
            calibration.setdefault("slope", 1.7)
        elif "thresholds" in calibration:
            _upgrade_thresholds(calibration)
    if stored["task"] == "examples" and stored.get("labelled") and "examples" not in stored["labelled"]:
        _upgrade_examples(stored["calibration"], stored["labelled"])
    if stored.get("familiarity"):
        stored["familiarity"] = {"max_z_score": 8, "log_offset": 0.01} | stored["familiarity"]
    return copy.deepcopy(_MODEL_DEFAULTS) | stored


def _upgrade_thresholds(calibration: dict[str, Any]) -> None:
    """Replace the per-tag thresholds of `calibration` with one. Only a plugin's pretrained tagger keeps its own."""
    thresholds = calibration.pop("thresholds")
    calibration.pop("rare", None)
    is_identity = (calibration["slopes"] == 1).all() and not calibration["offsets"].any()
    calibration["threshold"] = float(thresholds[0]) if is_identity else 0.5


def _upgrade_examples(calibration: dict[str, Any], labelled: dict[str, Any]) -> None:
    """Refit the `calibration` of a positive-unlabelled model, whose 0.5 was merely the median example's score.

    The held-out scores are recovered from the confidences in `labelled`, which has two tags for each song.
    """
    slopes = calibration["slopes"].copy()
    offsets = calibration["offsets"].copy()
    tag_indices = np.column_stack([labelled["label"], labelled["guess"]])
    confidence = np.clip(labelled["confidence"], 1e-12, 1 - 1e-12)
    for tag in range(len(slopes)):
        rows, columns = np.nonzero((tag_indices == tag) & np.isfinite(confidence))
        odds = confidence[rows, columns] / (1 - confidence[rows, columns])
        logits = (np.log(odds) - offsets[tag]) / slopes[tag]
        slopes[tag], offsets[tag] = fit_positive_unlabelled(logits, columns == 0)
    calibration |= {"slopes": slopes, "offsets": offsets}
    labelled["examples"] = labelled["label"][:, None] == np.arange(len(slopes))


def _upgrade_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the task and partial calibrations. Format 1 had only tags and classes, and one calibration."""
    calibration = stored["calibration"]
    calibration["exclusive"] = calibration.pop("single_label")
    return stored | {"task": _get_task_name(calibration["exclusive"]), "partial_calibrations": {}}


def _create_analyzer_node(class_name: str) -> dict[str, Any]:
    return {"class": f"mirtag.features.{class_name}", "from": "mirtag", "state": {"dict": []}}


def _get_task_name(is_single_label: bool) -> str:
    return "classes" if is_single_label else "tags"
