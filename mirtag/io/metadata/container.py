"""Base classes of tag containers and file layouts, and a read-only container for formats that cannot be written."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mirtag.io.metadata.fields import FIELD_ALIASES

MAX_TAG_BYTES = 256 << 20
VALUE_SEPARATOR = "; "
"""Joins a field's values in containers that store one string per field."""


class CorruptTagError(ValueError):
    """A file's tags cannot be parsed, or cannot be modified safely."""


class Entry(NamedTuple):
    """One frame, item or comment of a container, with its serialised bytes."""

    key: str
    raw: bytes


class Patch(NamedTuple):
    """The replacement of a file's bytes from `start` to `end` with `data`."""

    start: int
    end: int
    data: bytes


class Container:
    """One block of tags, such as an ID3v2 tag or a Vorbis comment.

    A field is a format-independent name (`genre`), and a key is the format's name for it (`TCON`). Keys are
    case-insensitive.
    """

    format_name = ""
    """Stored in records, as "kind"."""
    version = 0
    """Containers of the same format and version can exchange serialised entries."""
    entry_overhead = 0
    """The bytes that an entry occupies in addition to `Entry.raw`."""
    padding_size: int | None = None
    """The unused bytes that the entries can grow into; None if the container has no resizable padding."""

    def __init__(self, entries: Sequence[Entry] = (), *, in_file: bool = True) -> None:
        self.entries = list(entries)
        self.in_file = in_file
        self.original_entries = list(entries)

    def get_keys(self, field: str) -> list[str]:
        """Return the keys under which `field` may be stored, the standard one first."""
        return [field]

    def decode_entry(self, entry: Entry) -> list[str]:
        """Return the text values of `entry`; by default one, decoded from `get_raw_text`."""
        return [decode_text(self.get_raw_text(entry))]

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return the entries that store `values` under `key`."""
        raise NotImplementedError

    def restore_entry(self, key: str, raw: bytes) -> Entry:
        """Rebuild an entry that an earlier write removed, from its `key` and `raw` bytes."""
        return Entry(key, raw)

    def get_keys_to_write(self, field: str) -> list[str]:
        """Return the keys under which new values of `field` are stored."""
        return self.get_keys(field)[:1]

    def get_field_names(self) -> list[str]:
        """Return the fields that may have values. Only containers that another can shadow implement this."""
        return []

    def get_raw_text(self, entry: Entry) -> bytes:
        """Return the undecoded text of `entry` if programs write it in arbitrary encodings, or else no bytes."""
        return b""

    def has_known_encoding(self, field: str) -> bool:
        """Return False if the text of `field` could be in any legacy code page."""
        texts = [self.get_raw_text(entry) for key in self.get_keys(field) for entry in self.find_entries(key)]
        return all(decode_text(text).encode() == text for text in texts)

    def compute_growth(self) -> int:
        """Return by how many bytes the entries have grown since they were read."""
        new_size = sum(len(entry.raw) + self.entry_overhead for entry in self.entries)
        old_size = sum(len(entry.raw) + self.entry_overhead for entry in self.original_entries)
        return new_size - old_size

    @property
    def has_text(self) -> bool:
        """Return True if any entry contains text."""
        return bool(self.entries)

    @property
    def is_modified(self) -> bool:
        """Return True if the entries have changed since they were read."""
        return self.entries != self.original_entries

    def find_entries(self, key: str) -> list[Entry]:
        """Return the entries stored under `key`."""
        return [entry for entry in self.entries if entry.key.casefold() == key.casefold()]

    def get_key_values(self, key: str) -> list[str]:
        """Return the non-blank values stored under `key`."""
        return [value for entry in self.find_entries(key) for value in self.decode_entry(entry) if value.strip()]

    def get_field_values(self, field: str) -> list[str]:
        """Return the values of `field`, from the first of its keys that has any."""
        return next(filter(None, map(self.get_key_values, self.get_keys(field))), [])

    def count_following_entries(self, key: str) -> int | None:
        """Return how many entries of other keys follow the first of `key`, or None if `key` has no entry."""
        key_entries = self.find_entries(key)
        if not key_entries:
            return None
        return len(self.entries) - self.entries.index(key_entries[0]) - len(key_entries)

    def replace_entries(self, key: str, entries: list[Entry], following_count: int | None = None) -> None:
        """Replace the entries of `key` with `entries`.

        A new key is inserted before the last `following_count` entries. By default it is inserted first, where no
        corrupt entry can hide it from a parser.
        """
        old_entries = self.find_entries(key)
        index = 0
        if old_entries:
            index = self.entries.index(old_entries[0])
        elif following_count is not None:
            index = max(len(self.entries) - following_count, 0)
        self.entries = [entry for entry in self.entries if entry not in old_entries]
        self.entries[index:index] = entries


class Layout:
    """The structure of a file of one format: its containers, and how to write them back."""

    writable: list[Container]
    """The first is the one that players prefer. Each receives the fields for which it has a key."""

    read_only: Sequence[Container] = ()
    """Further containers of the format, which are never modified."""

    def get_patches(self) -> list[Patch]:
        """Return the byte replacements that store the containers' current entries; none if `write_copy` does it."""
        return []

    def write_copy(self, source: Path, target: Path, trailing_patches: list[Patch]) -> None:
        """Copy `source` to `target`, applying the layout's patches and `trailing_patches`."""
        with source.open("rb") as source_file, target.open("wb") as target_file:
            for start, end, data in sorted(self.get_patches() + trailing_patches, key=lambda patch: patch[:2]):
                while block := source_file.read(min(start - source_file.tell(), 1 << 20)):
                    target_file.write(block)
                target_file.write(data)
                source_file.seek(end)
            shutil.copyfileobj(source_file, target_file)


def read_exactly(file: BinaryIO, start: int, size: int) -> bytes:
    """Read `size` bytes of `file` at offset `start`, or raise `CorruptTagError`."""
    if not 0 <= size <= MAX_TAG_BYTES:
        raise CorruptTagError(f"a block of {size} bytes; the limit is {MAX_TAG_BYTES >> 20} MB")
    file.seek(start)
    data = file.read(size)
    if len(data) < size:
        raise CorruptTagError("the file ends inside its tags")
    return data


def decode_text(raw: bytes) -> str:
    """Decode `raw` as UTF-8, or else as Windows-1252, which older programs wrote whatever the format specifies."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


class ReadOnlyContainer(Container):
    """A container of (field name or alias, text) pairs that is never written."""

    format_name = "read-only"

    def __init__(self, items: Iterable[tuple[str, bytes]]) -> None:
        super().__init__([Entry(FIELD_ALIASES.get(name.lower(), name.lower()), text) for name, text in items])

    def get_field_names(self) -> list[str]:
        """Return the fields that have an entry."""
        return [entry.key for entry in self.entries]

    def get_raw_text(self, entry: Entry) -> bytes:
        """Return the undecoded text of `entry`."""
        return entry.raw
