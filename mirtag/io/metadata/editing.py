"""In-memory editing of a file's fields and record: telling predictions from labels, and changing them reversibly."""

import base64
from dataclasses import dataclass, field

from mirtag.core.files import PathLike
from mirtag.data.names import make_tag_key
from mirtag.errors import FileError
from mirtag.io.metadata.container import Container, Entry
from mirtag.io.metadata.fields import RECORD_FIELD, are_same_values, extract_labels, is_mirrored_copy, is_unedited_copy
from mirtag.io.metadata.file import TaggedFile
from mirtag.io.metadata.history import WriteHistory
from mirtag.io.metadata.id3 import ID3
from mirtag.io.metadata.record import FieldRecord, ModelPrediction, TagLocation

_MIN_NEW_PADDING_SIZE = 1024  # once the audio has to move, reserve space for later writes

_ResolvedLocations = list[tuple[Container, TagLocation]]


@dataclass
class FieldState:
    """The state of one field, derived from the file and its record.

    Attributes
    ----------
    values
        The current values, or those that mirtag wrote if another program has only truncated or dropped them.
    labels
        The user's labels among `values`.
    original_values
        The values after an undo.
    removed
        The names that the user has deleted.
    predictions
        The predicted tags among `values`, by model.
    is_edited
        Whether the user has changed the field since mirtag wrote it.
    """

    values: list[str]
    labels: list[str]
    original_values: list[str]
    removed: list[str]
    predictions: list[ModelPrediction] = field(default_factory=list)
    is_edited: bool = False


class TagEditor:
    """An in-memory editor of the tags and the record of the file at `path`."""

    def __init__(self, path: PathLike) -> None:
        self.file = TaggedFile(path)
        self.history = WriteHistory(self.file)
        self.record = self.history.load_record()
        primary = self.file.containers[0]
        self.splits_slashes = _uses_slash_separator(primary.format_name, primary.version)
        if not self.splits_slashes:
            self._split_labels_recorded_with_slashes()
        self.uncopied_fields: list[str] = []
        """The fields that a new primary container now shadows, because the encoding of their text is unknown."""

    def extract_labels(self, field: str, values: list[str]) -> list[str]:
        """Return the labels in the `values` of `field`, split as this file's format requires."""
        return extract_labels(field, values, split_slashes=self.splits_slashes)

    def get_state(self, field: str) -> FieldState:
        """Classify the values of `field` as labels and predictions."""
        field_record = self.record.fields.get(field, FieldRecord())
        with self.file.translate_errors():
            values = self._read_values(field, field_record)
        names = self.extract_labels(field, values)
        if not field_record.after:
            return FieldState(values, names, values, field_record.removed)

        written_names = self.extract_labels(field, field_record.after)
        # With `add`, deleting the prediction looks like truncation; both leave exactly the user's labels.
        has_lost_predictions = are_same_values(values, field_record.before)
        if is_unedited_copy(values, field_record.after) and not has_lost_predictions:
            split_names = extract_labels(field, field_record.after, split_slashes=True)
            written_keys = set(map(make_tag_key, written_names + split_names))
            original = field_record.before
            labels = [name for name in self.extract_labels(field, original) if make_tag_key(name) in written_keys]
            return FieldState(field_record.after, labels, original, field_record.removed, field_record.predictions)

        current_keys = set(map(make_tag_key, names))
        deleted_names = [name for name in written_names if make_tag_key(name) not in current_keys]
        removed = list(dict.fromkeys(field_record.removed + deleted_names))
        return FieldState(values, names, values, removed, is_edited=True)

    def revert_field(self, field: str) -> None:
        """Restore `field` as it was before any write, or as the user has edited it since, and drop its record."""
        self.check_format_is_writable()
        state = self.get_state(field)
        field_record = self.record.fields.pop(field, FieldRecord())
        if not field_record.after:
            return
        locations = self._resolve_locations(field_record)
        self._revert_copies(field, field_record, locations)
        for container, location in locations:
            values = container.get_key_values(location.key)
            is_as_written = bool(values) and is_unedited_copy(values, field_record.after)
            if state.is_edited and is_as_written:  # the user edited another location, so this one is stale
                _set_key_values(container, location.key, state.values)
            elif not state.is_edited and (is_as_written or not values):
                old_entries = _decode_old_entries(container, location)
                container.replace_entries(location.key, old_entries, location.following_count)
            elif state.is_edited and values and container.format_name in self.record.filled_containers:
                self.record.filled_containers.remove(container.format_name)  # or the edit would be removed as a copy
        # The record has no locations in this format, or another program has dropped the container with the label.
        if state.original_values and not are_same_values(self.file.get(field), state.original_values):
            self._store_values(field, state.original_values)

    def write_field(self, field: str, field_record: FieldRecord) -> None:
        """Set a reverted `field` to `field_record.after`, and add `field_record` to the record."""
        self._fill_empty_container()
        field_record.locations = self._store_values(field, field_record.after)
        trailing_values = {tag.format_name: tag.get_field_values(field) for tag in self.file.trailing}
        field_record.secondary_values = {name: values for name, values in trailing_values.items() if values}
        self.record.fields[field] = field_record
        for container, location in self._resolve_locations(field_record):
            read_values = container.get_key_values(location.key)
            if location.has_values and not are_same_values(read_values, field_record.after):  # ID3's genre 80 is Folk
                reason = f"{field_record.after} would be read as {read_values} in this format; try another field"
                raise FileError(self.file.path, reason)

    def store_record(self) -> None:
        """Store the record in the tags. If it is empty, remove it, and the containers and copies that writes added."""
        primary = self.file.writable[0]
        for container in self.file.writable:
            if not container.in_file and container.format_name not in self.record.added_containers:
                self.record.added_containers.append(container.format_name)
            container.in_file = container.format_name not in self.record.added_containers
        if self.record.padding_size is None:
            self.record.padding_size = primary.padding_size
        text = self.record.format_json()
        self._store_values(RECORD_FIELD, [text] if text else [])
        if not self.record.fields and primary.format_name in self.record.filled_containers:
            self._remove_filled_entries()
        self._resize_padding()

    def check_format_is_writable(self) -> None:
        """Raise `FileError` if mirtag cannot write tags in the file's format."""
        if not self.file.writable:
            raise FileError(self.file.path, "tags can be written in MP3, AAC, FLAC, Ogg, Opus, M4A, WAV and AIFF only")

    def _split_labels_recorded_with_slashes(self) -> None:
        """Keep `Rock/Pop` two labels after another program has converted the tag from ID3v2.3."""
        for name, field_record in self.record.fields.items():
            for location in field_record.locations[:1]:
                labels = extract_labels(name, field_record.before, split_slashes=True)
                was_separator = _uses_slash_separator(location.container_format, location.container_version)
                if was_separator and labels != self.extract_labels(name, field_record.before):
                    field_record.before = labels
                    location.old_values = labels

    def _read_values(self, field: str, field_record: FieldRecord) -> list[str]:
        """Return the values of `field`, which another program may have changed in one location, moved or dropped.

        If the field was dropped together with the record, return the written values in `field_record.after`.
        """
        if not field_record.after:
            return self.file.get(field)
        locations = self._resolve_locations(field_record)
        stored_values = [tag.get_key_values(location.key) for tag, location in locations if location.has_values]
        for values in stored_values:
            if values and not is_unedited_copy(values, field_record.after):
                return values
        if stored_values and stored_values[0]:
            return stored_values[0]

        for container, key in self._list_unwritten_locations(field, locations):
            values = container.get_key_values(key)
            if container not in self.file.writable and self._is_new_copy(container, key, field_record):
                return field_record.after
            if values:
                return values
        if self.history.source_entry:  # the program that dropped the record has dropped the field too
            return field_record.after
        return []

    def _resolve_locations(self, field_record: FieldRecord) -> _ResolvedLocations:
        """Pair each location with its container. Empty if the file has since been converted to another format."""
        containers = {container.format_name: container for container in self.file.writable}
        if not field_record.locations or field_record.locations[0].container_format not in containers:
            return []
        locations = [location for location in field_record.locations if location.container_format in containers]
        return [(containers[location.container_format], location) for location in locations]

    def _list_unwritten_locations(self, field: str, locations: _ResolvedLocations) -> list[tuple[Container, str]]:
        """Return each container and key that can store `field` and did not receive the written values."""
        targets = {(container, location.key.casefold()) for container, location in locations if location.has_values}
        return [
            (container, key)
            for container in self.file.containers
            for key in container.get_keys(field)
            if (container, key.casefold()) not in targets
        ]

    def _is_new_copy(self, container: Container, key: str, field_record: FieldRecord) -> bool:
        """Return True if another program has copied written values to `key` since the write."""
        values = container.get_key_values(key)
        if container in self.file.writable:
            return bool(values) and is_unedited_copy(values, field_record.after)
        old_values = field_record.secondary_values.get(container.format_name, field_record.before)
        return not are_same_values(values, old_values) and is_mirrored_copy(values, field_record.after)

    def _revert_copies(self, field: str, field_record: FieldRecord, locations: _ResolvedLocations) -> None:
        """Remove the copies of the written values that other programs have made under other keys."""
        for container, key in self._list_unwritten_locations(field, locations):
            if container in self.file.writable + self.file.trailing and self._is_new_copy(container, key, field_record):
                _set_key_values(container, key, field_record.secondary_values.get(container.format_name, []))

    def _store_values(self, field: str, values: list[str]) -> list[TagLocation]:
        """Store `values` under the standard keys of `field`, clear its other keys, and return each key's old state."""
        locations = []
        for container in self.file.writable:
            target_keys = container.get_keys_to_write(field)
            for key in dict.fromkeys([*target_keys, *filter(container.find_entries, container.get_keys(field))]):
                location = TagLocation(
                    container_format=container.format_name,
                    container_version=container.version,
                    key=key,
                    old_values=container.get_key_values(key),
                    old_entries=[base64.b64encode(entry.raw).decode() for entry in container.find_entries(key)],
                    has_values=key in target_keys,
                    following_count=container.count_following_entries(key),
                )
                locations.append(location)
                _set_key_values(container, key, values if location.has_values else [])
        return locations

    def _resize_padding(self) -> None:
        """Let the padding absorb the change in size, so that the audio stays at its offset."""
        primary = self.file.writable[0]
        if primary.padding_size is None:
            return
        if not self.record.fields:
            primary.padding_size = self.record.padding_size
        elif primary.compute_growth() <= primary.padding_size:
            primary.padding_size -= primary.compute_growth()
        else:
            primary.padding_size = max(primary.padding_size, _MIN_NEW_PADDING_SIZE)

    def _fill_empty_container(self) -> None:
        """Copy all fields into an empty primary container, because players read only the first one that has text.

        Skip the fields of unknown encoding, and list them in `uncopied_fields`.
        """
        primary = self.file.writable[0]
        if primary.has_text:
            return
        entries_by_key, self.uncopied_fields = self._encode_shadowed_fields()
        for key, entries in entries_by_key.items():
            primary.replace_entries(key, entries)
        if primary.has_text and primary.format_name not in self.record.filled_containers:
            self.record.filled_containers.append(primary.format_name)

    def _remove_filled_entries(self) -> None:
        """Undo `_fill_empty_container`, unless the user has since edited the container."""
        primary = self.file.writable[0]
        entries_by_key, _ = self._encode_shadowed_fields()
        copies = [entry for entries in entries_by_key.values() for entry in entries]
        if not all(are_same_values(primary.get_key_values(copy.key), primary.decode_entry(copy)) for copy in copies):
            return
        all_entries = primary.entries
        copied_keys = {copy.key.casefold() for copy in copies}
        primary.entries = [entry for entry in all_entries if entry.key.casefold() not in copied_keys]
        if primary.has_text:  # the user's entries would shadow the other containers
            primary.entries = all_entries

    def _encode_shadowed_fields(self) -> tuple[dict[str, list[Entry]], list[str]]:
        """Return the other containers' fields as entries of the primary one, and the fields of unknown encoding."""
        primary, *secondary = self.file.containers
        sources: dict[str, Container] = {}
        for container in secondary:
            for name in container.get_field_names():
                if name != RECORD_FIELD and name.isascii() and "=" not in name and container.get_field_values(name):
                    sources.setdefault(name, container)
        entries_by_key = {}
        undecodable_fields = []
        for name, container in sources.items():
            key = primary.get_keys(name)[0]
            if container.has_known_encoding(name):
                entries_by_key[key] = primary.encode_values(key, container.get_field_values(name))
            else:
                undecodable_fields.append(name)
        return entries_by_key, undecodable_fields


def _uses_slash_separator(container_format: str, version: int) -> bool:
    """Return True for ID3 before version 2.4, which joins multiple values with slashes."""
    return container_format == ID3.format_name and version < 4


def _set_key_values(container: Container, key: str, values: list[str]) -> None:
    """Replace the entries of `key` with `values`; empty `values` remove the key."""
    container.replace_entries(key, container.encode_values(key, values) if values else [])


def _decode_old_entries(container: Container, location: TagLocation) -> list[Entry]:
    """Return the original entries of `location`, re-encoded from its old values if the tag version has changed."""
    if container.version == location.container_version:
        return [container.restore_entry(location.key, base64.b64decode(raw)) for raw in location.old_entries]
    if location.old_values:
        return container.encode_values(location.key, location.old_values)
    return []
