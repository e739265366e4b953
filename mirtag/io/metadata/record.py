"""The record of what mirtag wrote into a file and which model predicted it, and the record's JSON format.

Version 3 is ``{"version": 3, "fields": {name: {...}}, "added": [...], "filled": [...], "padding": n}``. Version 2 has
no padding, and its fields have no predictions by model and no other containers. Version 1 is ``{name: [tags]}``.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from mirtag.data.names import make_tag_key, split_labels
from mirtag.errors import FileError
from mirtag.io.metadata.fields import RECORD_FIELD, are_same_values
from mirtag.io.metadata.file import TaggedFile

VERSION = 3
_MAX_PADDING_SIZE = (1 << 24) - 1  # FLAC's limit for a block

Value = TypeVar("Value")

_VOCABULARY_SAMPLE_SIZE = 8


class CorruptRecordError(FileError):
    """The record in a file cannot be parsed."""


@dataclass
class TagLocation:
    """One key of one container that a write changed.

    Attributes
    ----------
    old_values
        The key's values before the write.
    old_entries
        The serialised entries, in Base64, so that they are restored byte for byte.
    has_values
        False for an alternative key of the field, which was only cleared.
    following_count
        The number of entries after the old ones. New entries go first, so this identifies their index.
    """

    container_format: str
    container_version: int
    key: str
    old_values: list[str]
    old_entries: list[str]
    has_values: bool
    following_count: int | None = None


@dataclass
class ModelPrediction:
    """The tags that one model predicted for one field.

    Attributes
    ----------
    tags
        The predicted tags.
    model_name
        Empty for a model without a name.
    vocabulary_sample
        The first of the model's tags. Empty if the model is unknown, as in records before version 3.
    supersedes
        The name of the model whose prediction this one takes precedence over, if any.
    """

    tags: list[str]
    model_name: str = ""
    vocabulary_sample: list[str] = field(default_factory=list)
    supersedes: str = ""


@dataclass
class FieldRecord:
    """The changes that mirtag made to one field.

    Attributes
    ----------
    before, after
        The values before the first write, and after the last.
    removed
        The values that the user has deleted, which are never written again.
    locations
        The keys that were changed.
    predictions
        The predicted tags among `after`, by model.
    secondary_values
        By container format, the field's values in the containers that the write did not change.
    """

    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    locations: list[TagLocation] = field(default_factory=list)
    predictions: list[ModelPrediction] = field(default_factory=list)
    secondary_values: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Record:
    """The changes that mirtag made to one file.

    Attributes
    ----------
    added_containers
        The formats of the containers that the file did not have.
    filled_containers
        The formats of the empty containers into which another container's fields were copied.
    padding_size
        The primary container's padding before the first write.
    """

    fields: dict[str, FieldRecord] = field(default_factory=dict)
    added_containers: list[str] = field(default_factory=list)
    filled_containers: list[str] = field(default_factory=list)
    padding_size: int | None = None

    def format_json(self) -> str:
        """Return the record as JSON, or an empty string if it has no fields."""
        if not self.fields:
            return ""
        stored = {
            "version": VERSION,
            "fields": {name: _format_field(field_record) for name, field_record in self.fields.items()},
            "added": self.added_containers,
            "filled": self.filled_containers,
            "padding": self.padding_size,
        }
        return json.dumps(stored, separators=(",", ":"))


@dataclass(frozen=True)
class PredictionSource:
    """The identity of the model that makes a write.

    Attributes
    ----------
    name
        Empty for a model without a name.
    vocabulary
        Its tags, then their synonyms.
    supersedes
        The name of a model whose predictions it also replaces in the genre field, if any.
    superseded_genres
        That model's genres.
    """

    name: str
    vocabulary: list[str]
    supersedes: str = ""
    superseded_genres: list[str] = field(default_factory=list)


class TaggingModel(Protocol):
    """The part of `mirtag.Model`'s interface that a write uses."""

    has_learned: bool
    synonyms: dict[str, list[str]]

    def get_prediction_source(self) -> PredictionSource:
        """Return the identity under which the model's predictions are recorded."""


def read_record(file: TaggedFile) -> Record:
    """Return the record that is stored in `file`, which is empty if there is none."""
    texts = file.get(RECORD_FIELD)
    if not texts:
        return Record()
    return parse_record(texts[0], file)


def parse_record(text: str, file: TaggedFile) -> Record:
    """Parse the JSON `text` of a record of any version that belongs to `file`."""
    try:
        stored = json.loads(text)
        if not isinstance(stored.get("version"), int):
            return Record({name: _migrate_version_1(file.get(name), tags) for name, tags in stored.items()})
        if stored["version"] > VERSION:
            raise FileError(file.path, f"its {RECORD_FIELD} field is from a newer mirtag; upgrade mirtag")
        fields = {name: _parse_field(stored_field) for name, stored_field in stored["fields"].items()}
        record = Record(fields, _check_strings(stored["added"]), _check_strings(stored["filled"]))
        if stored.get("padding") is not None:
            record.padding_size = min(max(int(stored["padding"]), 0), _MAX_PADDING_SIZE)
        return record
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        reason = f"its {RECORD_FIELD} field is damaged, so labels and predicted tags cannot be told apart"
        raise CorruptRecordError(file.path, reason) from error


def merge_predictions(
    old_predictions: list[ModelPrediction], tags: list[str], field: str, source: PredictionSource | None
) -> list[ModelPrediction]:
    """Return the `old_predictions` of `field`, with that of `source` replaced by `tags`; all if `source` is None."""
    if source is None:
        return [ModelPrediction(tags)] if tags else []
    if field != "genre" or not source.supersedes:
        source = PredictionSource(source.name, source.vocabulary)
    if source.name and any(prediction.supersedes == source.name for prediction in old_predictions):
        tags = []
    new_prediction = ModelPrediction(tags, source.name, source.vocabulary[:_VOCABULARY_SAMPLE_SIZE], source.supersedes)

    known_keys = set(map(make_tag_key, source.vocabulary))
    superseded_keys = set(map(make_tag_key, source.superseded_genres))
    merged: list[ModelPrediction] = []
    insertion_index = len(old_predictions)
    for prediction in old_predictions:
        if not prediction.vocabulary_sample:
            retained_tags = [tag for tag in prediction.tags if make_tag_key(tag) not in known_keys | superseded_keys]
            retained = ModelPrediction(retained_tags)
        elif _is_replaced(prediction, new_prediction, known_keys):
            retained = ModelPrediction([])
        else:
            retained = prediction
        if retained != prediction:  # preserve the order, so that a write is idempotent
            insertion_index = min(insertion_index, len(merged))
        merged.append(retained)
    merged.insert(insertion_index, new_prediction)
    return [prediction for prediction in merged if prediction.tags]


def _format_field(field_record: FieldRecord) -> dict[str, Any]:
    return {
        "before": field_record.before,
        "after": field_record.after,
        "removed": field_record.removed,
        "places": [_format_location(location) for location in field_record.locations],
        "guesses": [_format_prediction(prediction) for prediction in field_record.predictions],
        "others": field_record.secondary_values,
    }


def _parse_field(stored: dict[str, Any]) -> FieldRecord:
    """Parse a field's JSON object. Without `guesses`, infer one prediction from the tags that the write added."""
    field_record = FieldRecord(
        before=_check_strings(stored["before"]),
        after=_check_strings(stored["after"]),
        removed=_check_strings(stored["removed"]),
        locations=[_parse_location(location) for location in stored["places"]],
        secondary_values={name: _check_strings(values) for name, values in stored.get("others", {}).items()},
    )
    if "guesses" in stored:
        field_record.predictions = [_parse_prediction(prediction) for prediction in stored["guesses"]]
    else:
        label_keys = {make_tag_key(name) for value in field_record.before for name in [value, *split_labels(value)]}
        predicted_tags = [tag for tag in field_record.after if make_tag_key(tag) not in label_keys]
        field_record.predictions = [ModelPrediction(predicted_tags)]
    return field_record


def _format_location(location: TagLocation) -> dict[str, Any]:
    return {
        "kind": location.container_format,
        "version": location.container_version,
        "key": location.key,
        "before": location.old_values,
        "entries": location.old_entries,
        "holds_values": location.has_values,
        "following": location.following_count,
    }


def _parse_location(stored: dict[str, Any]) -> TagLocation:
    return TagLocation(
        container_format=_check_type(stored["kind"], str),
        container_version=_check_type(stored["version"], int),
        key=_check_type(stored["key"], str),
        old_values=_check_strings(stored["before"]),
        old_entries=_check_strings(stored["entries"]),
        has_values=_check_type(stored["holds_values"], bool),
        following_count=None if stored.get("following") is None else int(stored["following"]),
    )


def _format_prediction(prediction: ModelPrediction) -> dict[str, Any]:
    return {
        "tags": prediction.tags,
        "model": prediction.model_name,
        "vocabulary": prediction.vocabulary_sample,
        "supersedes": prediction.supersedes,
    }


def _parse_prediction(stored: dict[str, Any]) -> ModelPrediction:
    return ModelPrediction(
        tags=_check_strings(stored["tags"]),
        model_name=_check_type(stored["model"], str),
        vocabulary_sample=_check_strings(stored["vocabulary"]),
        supersedes=_check_type(stored["supersedes"], str),
    )


def _check_type(value: object, expected_type: type[Value]) -> Value:
    """Return `value`, or raise `TypeError` unless it is an `expected_type`."""
    if not isinstance(value, expected_type):
        raise TypeError(f"expected {expected_type.__name__}, got {value!r}")
    return value


def _check_strings(values: object) -> list[str]:
    """Return `values`, or raise `TypeError` unless it is a list of strings."""
    return [_check_type(value, str) for value in _check_type(values, list)]


def _migrate_version_1(values: list[str], tags: list[str]) -> FieldRecord:
    """Convert a version 1 field, whose `tags` were appended to the user's values. A different ending means an edit.

    For an edited field, return a record of only the `tags` that the user removed.
    """
    tags = _check_strings(tags)
    if len(values) == 1 and tags:  # another program may since have joined the values with slashes
        joined_tags = re.escape("/".join(tags))
        values = [part for part in re.split(f"/?({joined_tags})$", values[0], flags=re.IGNORECASE) if part]
        if values and make_tag_key(values[-1]) == make_tag_key("".join(tags)):
            values = [*values[:-1], *tags]
    predicted_keys = set(map(make_tag_key, tags))
    names = [name for value in values for name in split_labels(value)]
    labels = [name for name in names if make_tag_key(name) not in predicted_keys]
    name_keys = set(map(make_tag_key, names))
    if names[: len(labels)] != labels or not predicted_keys <= name_keys:
        return FieldRecord(removed=[tag for tag in tags if make_tag_key(tag) not in name_keys])
    label_values = [value for value in values if predicted_keys.isdisjoint(map(make_tag_key, split_labels(value)))]
    if not are_same_values(label_values, labels):
        label_values = labels
    return FieldRecord(before=label_values, after=values, predictions=[ModelPrediction(tags)])


def _is_replaced(old: ModelPrediction, new: ModelPrediction, known_keys: set[str]) -> bool:
    """Return True if `new` replaces `old`. An unnamed model is identified by its vocabulary, which mostly persists."""
    if old.model_name and old.model_name == new.supersedes:
        return True
    if new.model_name and new.model_name == old.supersedes:
        return False
    if old.model_name and new.model_name:
        return old.model_name == new.model_name
    common_count = sum(make_tag_key(tag) in known_keys for tag in old.vocabulary_sample)
    return 2 * common_count >= len(old.vocabulary_sample)
