"""The schema of a model file. Its keys are literals, so renaming an attribute changes no stored byte."""

from typing import Any

from mirtag.core.files import PathLike, check_regular_file, write_atomically
from mirtag.data.frames import ArrayLayout
from mirtag.errors import FileError, MirtagError
from mirtag.model.archive import dump, load
from mirtag.model.calibration import RatingCalibration, TagCalibration, get_calibration_type
from mirtag.model.migration import upgrade_model
from mirtag.model.outliers import OutlierDetector
from mirtag.model.sound_space import SoundSpace
from mirtag.model.training_songs import LabelledSongs, TrainingSongs
from mirtag.tasks import get_task

# For each type, the attribute that each stored key holds.
_MODEL_SCHEMA = {
    "tags": "tags",
    "extractor": "extractor",
    "reference": "reference",
    "tagger": "tagger",
    "inputs": "inputs",
    "frame_width": "frame_width",
    "name": "name",
    "synthetic": "synthetic",
    "synonyms": "synonyms",
    "fields": "fields",
    "groups": "groups",
    "has_learned": "has_learned",
    "knows_noise": "knows_noise",
    "knows_speech": "knows_speech",
}
_PART_TYPES: dict[str, tuple[str, type]] = {
    "sound_space": ("sound_space", SoundSpace),
    "familiarity": ("familiarity", OutlierDetector),
    "labelled": ("labelled", LabelledSongs),
    "training_songs": ("training_songs", TrainingSongs),
    "array_layout": ("array_layout", ArrayLayout),
}
_PART_SCHEMAS: dict[type, dict[str, str]] = {
    TagCalibration: {
        "slopes": "slopes",
        "offsets": "offsets",
        "exclusive": "exclusive",
        "threshold": "threshold",
        "softmax_shift": "softmax_shift",
    },
    RatingCalibration: {"means": "means", "deviations": "deviations", "slope": "slope"},
    SoundSpace: {"mean": "mean", "axes": "axes"},
    OutlierDetector: {
        "means": "means",
        "scales": "scales",
        "limit": "threshold",
        "max_z_score": "max_z_score",
        "log_offset": "log_offset",
    },
    LabelledSongs: {
        "audio": "audio_hashes",
        "doubt": "label_error_score",
        "label": "label",
        "guess": "predicted_label",
        "confidence": "confidence",
        "examples": "examples",
    },
    TrainingSongs: {
        "hashes": "hashes",
        "datasets": "datasets",
        "artist_hashes": "artist_hashes",
        "landmarks": "landmarks",
        "landmark_counts": "landmark_counts",
    },
    ArrayLayout: {"layer": "layer", "layer_axis": "layer_axis", "array": "array", "frame_rate": "frame_rate"},
}


def write_model_file(path: PathLike, attributes: dict[str, Any]) -> None:
    """Write a model's `attributes` to `path`."""
    stored = {key: attributes[attribute] for key, attribute in _MODEL_SCHEMA.items()}
    stored["task"] = attributes["task"].name
    stored["calibration"] = _encode_part(attributes["calibration"])
    stored["partial_calibrations"] = {
        input_types: _encode_part(calibration)
        for input_types, calibration in attributes["partial_calibrations"].items()
    }
    for key, (attribute, _) in _PART_TYPES.items():
        stored[key] = attributes[attribute] and _encode_part(attributes[attribute])
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        dump(stored, file)


def read_model_file(path: PathLike) -> dict[str, Any]:
    """Return the attributes of the model in the file at `path`, which may be of any released format."""
    check_regular_file(path)
    try:
        with open(path, "rb") as file:
            return _decode_model(upgrade_model(load(file)))
    except (MirtagError, OSError) as error:
        raise FileError(path, error) from error
    except (TypeError, KeyError, IndexError, AttributeError) as error:
        raise FileError(path, "not a mirtag model") from error


def _decode_model(stored: dict[str, Any]) -> dict[str, Any]:
    attributes = {attribute: stored[key] for key, attribute in _MODEL_SCHEMA.items()}
    attributes["task"] = get_task(stored["task"])
    calibration_type = get_calibration_type(attributes["task"])
    attributes["calibration"] = _decode_part(calibration_type, stored["calibration"])
    attributes["partial_calibrations"] = {
        input_types: _decode_part(calibration_type, calibration)
        for input_types, calibration in stored["partial_calibrations"].items()
    }
    for key, (attribute, part_type) in _PART_TYPES.items():
        if stored.get(key):
            attributes[attribute] = _decode_part(part_type, stored[key])
    return attributes


def _encode_part(part: object) -> dict[str, Any]:
    return {key: getattr(part, attribute) for key, attribute in _PART_SCHEMAS[type(part)].items()}


def _decode_part(part_type: type, stored: dict[str, Any]) -> Any:
    """Create a `part_type` from its `stored` keys. Keys that an older format lacks get their defaults."""
    schema = _PART_SCHEMAS[part_type]
    return part_type(**{schema[key]: value for key, value in stored.items()})
