"""iTunes' item list, at moov/udta/meta/ilst in M4A files, and QuickTime's keyed items and text atoms."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from mirtag.io.metadata.container import (
    Container,
    CorruptTagError,
    Entry,
    Layout,
    Patch,
    ReadOnlyContainer,
    decode_text,
    read_exactly,
)
from mirtag.io.metadata.fields import FIELD_ALIASES, STANDARD_KEYS

_FREEFORM_PREFIX = "----:com.apple.iTunes:"
_KEYED_PREFIX = "mdta:"
_TEXT_ATOM_FIELDS = {keys.mp4.encode("latin-1"): field for field, keys in STANDARD_KEYS.items() if "©" in keys.mp4}
_TEXT_ATOM_FIELDS |= {b"\xa9des": "comment"}
_ITEM_LIST_PATH = (b"moov", b"udta", b"meta", b"ilst")
_UTF8_TYPE = 1
_UTF16_TYPE = 2
_VERSION_AND_FLAGS = bytes(4)
_HANDLER_ATOM = b"\0\0\0\x21hdlr" + bytes(8) + b"mdirappl" + bytes(9)
# These tables contain absolute file offsets, which shift when the item list grows.
_OFFSET_TABLES = (b"stco", b"co64", b"tfhd", b"tfra")
_OFFSET_TABLE_ANCESTORS = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"moof", b"traf", b"mfra")


class Atom(NamedTuple):
    """The type of an atom, and the offsets of its header, body and end."""

    name: bytes
    start: int
    body_start: int
    end: int


class ItemList(Container):
    """An `ilst` atom. A key is an atom type, `----:mean:name` if freeform, or `mdta:name` if in `key_table`."""

    format_name = "mp4"

    def __init__(self, data: bytes | None, key_table: dict[bytes, str]) -> None:
        self.key_table = key_table
        body = data or b""
        items = [body[atom.start : atom.end] for atom in _iter_atoms(io.BytesIO(body), 0, len(body))]
        self.remainder = body[sum(map(len, items)) :]
        entries = [Entry(key_table.get(item[4:8]) or _read_item_key(item), item) for item in items]
        super().__init__(entries, in_file=data is not None)

    def get_keys(self, field: str) -> list[str]:
        """Return the standard, freeform and QuickTime keys of `field`, in that order."""
        standard_keys = []
        if field in STANDARD_KEYS and STANDARD_KEYS[field].mp4:
            standard_keys.append(STANDARD_KEYS[field].mp4)
        if field == "genre":
            standard_keys.append("gnre")
        quicktime_keys = [key for key in self.key_table.values() if _get_keyed_field(key) == field]
        return [*standard_keys, _FREEFORM_PREFIX + field.upper(), *quicktime_keys]

    def get_field_names(self) -> list[str]:
        """Return the fields of the QuickTime key table."""
        return [_get_keyed_field(key) for key in self.key_table.values()]

    def decode_entry(self, entry: Entry) -> list[str]:
        """Return the text of each `data` atom of `entry`."""
        from mutagen.id3 import TCON

        bodies = [body for name, body in _split_children(entry.raw) if name == b"data"]
        if entry.key == "gnre":  # ID3v1's genre number, plus one
            return TCON(text=[str(int.from_bytes(body[8:]) - 1) for body in bodies if any(body[8:])]).genres
        return [_decode_data_atom(body) for body in bodies]

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return one item for `key`, with a `data` atom for each of `values`."""
        name, *description = key.split(":", 2)
        if key.startswith(_KEYED_PREFIX):
            indices = [index for index, table_key in self.key_table.items() if table_key == key]
            if not indices:  # a remux has dropped the key
                return []
            name = indices[0].decode("latin-1")
            description = []
        name_atoms = zip((b"mean", b"name"), description, strict=False)
        children = [_encode_atom(atom_name, _VERSION_AND_FLAGS + text.encode()) for atom_name, text in name_atoms]
        children += [_encode_atom(b"data", struct.pack(">II", _UTF8_TYPE, 0) + value.encode()) for value in values]
        return [Entry(key, _encode_atom(name.encode("latin-1"), b"".join(children)))]

    def restore_entry(self, key: str, raw: bytes) -> Entry:
        """Rebuild the item `raw` of `key`. Another program may since have renumbered or dropped the key table."""
        for index, table_key in self.key_table.items():
            if table_key == key:
                return Entry(key, raw[:4] + index + raw[8:])
        if key.startswith(_KEYED_PREFIX):
            standard_key = self.get_keys(_get_keyed_field(key))[0]
            return self.encode_values(standard_key, self.decode_entry(Entry(key, raw)))[0]
        return Entry(key, raw)

    def serialize_tag(self) -> bytes:
        """Return the `ilst` atom with its header."""
        return _encode_atom(b"ilst", b"".join(entry.raw for entry in self.entries) + self.remainder)


class MP4Layout(Layout):
    """An MP4 or QuickTime file."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        if start:
            raise CorruptTagError("an ID3 tag precedes its MP4 data")
        self.file_name = file.name
        self.root = Atom(b"", 0, 0, size)
        self.atom_path: list[Atom] = []  # the prefix of moov/udta/meta/ilst that exists
        self.last_child_end = 0
        parent = self.root
        for name in _ITEM_LIST_PATH:
            children = list(_iter_children(file, parent))
            self.last_child_end = max((child.end for child in children), default=parent.end)
            matches = [child for child in children if child.name == name]
            if not matches:
                break
            parent = matches[0]
            self.atom_path.append(parent)
        if not self.atom_path:
            raise CorruptTagError("no moov atom")
        self.has_item_list = len(self.atom_path) == len(_ITEM_LIST_PATH)
        self.items = _read_item_list(file, self.atom_path[2]) if len(self.atom_path) > 2 else ItemList(None, {})
        self.writable = [self.items]
        self.read_only = _read_quicktime_tags(file, self.atom_path)
        self.padding_end = parent.end
        self.padding_byte = b"\0"
        if self.has_item_list:
            self._read_padding(file, next(_iter_atoms(file, parent.end, self.atom_path[2].end), None))

    def _read_padding(self, file: BinaryIO, next_atom: Atom | None) -> None:
        """Treat a uniformly filled `free` atom after the item list as its padding."""
        if next_atom is None or next_atom.name != b"free" or next_atom.body_start - next_atom.start != 8:
            return
        padding = _read_body(file, next_atom)
        if len(set(padding)) <= 1:
            self.items.padding_size = len(padding)
            self.padding_byte = padding[:1] or b"\0"  # TagLib fills with ones
            self.padding_end = next_atom.end

    def get_patches(self) -> list[Patch]:
        """Return the patches of the item list, of its ancestors' sizes, and of every file offset beyond it."""
        data = self.items.serialize_tag()
        if self.has_item_list:
            if self.items.padding_size is not None:
                data += _encode_atom(b"free", self.padding_byte * self.items.padding_size)
            list_patch = Patch(self.atom_path[-1].start, self.padding_end, data)
        else:
            for name in reversed(_ITEM_LIST_PATH[len(self.atom_path) : -1]):
                if name == b"meta":
                    data = _VERSION_AND_FLAGS + _HANDLER_ATOM + data
                data = _encode_atom(name, data)
            list_patch = Patch(self.last_child_end, self.last_child_end, data)
        growth = len(data) - (list_patch.end - list_patch.start)
        ancestors = self.atom_path[: len(_ITEM_LIST_PATH) - 1]
        patches = [list_patch, *(_get_size_patch(atom, growth) for atom in ancestors)]
        with open(self.file_name, "rb") as file:
            for atom in _iter_offset_tables(file, self.root):
                table = bytearray(_read_body(file, atom))
                offsets = _get_offset_view(atom.name, table)
                offsets[:] = np.where(offsets >= list_patch.end, offsets.astype(np.int64) + growth, offsets)
                patches.append(Patch(atom.body_start, atom.end, bytes(table)))
        return patches


def _read_item_list(file: BinaryIO, meta: Atom) -> ItemList:
    """Read the item list of a `meta` atom, with the key table that QuickTime's items refer to by index."""
    bodies: dict[bytes, bytes] = {}
    for child in _iter_children(file, meta):
        if child.name in (b"keys", b"ilst"):
            bodies.setdefault(child.name, _read_body(file, child))
    key_table = {}
    for index, (_, name) in enumerate(_split_children(bodies.get(b"keys", b"")), 1):
        key_table[index.to_bytes(4)] = _KEYED_PREFIX + decode_text(name)
    return ItemList(bodies.get(b"ilst"), key_table)


def _read_quicktime_tags(file: BinaryIO, atom_path: list[Atom]) -> list[Container]:
    """Read moov/meta, and the text atoms directly under moov/udta. `atom_path` starts with moov."""
    item_lists = [_read_item_list(file, child) for child in _iter_children(file, atom_path[0]) if child.name == b"meta"]
    items = []
    for user_data in atom_path[1:2]:
        for child in _iter_children(file, user_data):
            if child.name in _TEXT_ATOM_FIELDS:
                body = _read_body(file, child)
                text_size = int.from_bytes(body[:2])  # a language code of two bytes follows
                items.append((_TEXT_ATOM_FIELDS[child.name], body[4 : 4 + text_size]))
    return [*item_lists, ReadOnlyContainer(items)]


def _get_keyed_field(key: str) -> str:
    """Return the field name of a QuickTime `key`: without its prefixes, lowercased, and with aliases resolved."""
    name = key.removeprefix(_KEYED_PREFIX).removeprefix("com.apple.quicktime.").lower()
    return FIELD_ALIASES.get(name, name)


def _get_offset_view(name: bytes, table: bytearray) -> np.ndarray:
    """Return a writable view of the file offsets in `table`, the body of an atom of type `name`."""
    if name == b"tfhd":
        return np.ndarray(table[3] & 1, ">u8", table, 8)
    if name == b"tfra":
        width = 8 if table[0] else 4
        row_size = 2 * width + sum((table[11] >> shift & 3) + 1 for shift in (4, 2, 0))
        row_count = int.from_bytes(table[12:16])
        return np.ndarray(row_count, f">u{width}", table, 16 + width * bool(row_count), (row_size,))
    return np.ndarray(int.from_bytes(table[4:8]), ">u4" if name == b"stco" else ">u8", table, 8)


def _get_size_patch(atom: Atom, growth: int) -> Patch:
    """Return the patch that adds `growth` to the 32-bit or 64-bit size field of `atom`."""
    size = atom.end - atom.start + growth
    if atom.body_start - atom.start == 16:
        return Patch(atom.start + 8, atom.body_start, size.to_bytes(8))
    return Patch(atom.start, atom.start + 4, size.to_bytes(4))


def _read_body(file: BinaryIO, atom: Atom) -> bytes:
    return read_exactly(file, atom.body_start, atom.end - atom.body_start)


def _iter_atoms(file: BinaryIO, start: int, end: int) -> Iterator[Atom]:
    """Yield the sibling atoms from `start` to `end`, stopping silently at the first whose size is out of range."""
    while start + 8 <= end:
        size, name = struct.unpack(">I4s", read_exactly(file, start, 8))
        body_start = start + 8
        if size == 1:  # a 64-bit size follows
            size = int.from_bytes(read_exactly(file, body_start, 8))
            body_start += 8
        size = size or end - start
        if not body_start <= start + size <= end:
            return
        yield Atom(name, start, body_start, start + size)
        start += size


def _iter_children(file: BinaryIO, parent: Atom) -> Iterator[Atom]:
    start = parent.body_start
    if parent.name == b"meta" and read_exactly(file, start, 4) == _VERSION_AND_FLAGS:  # QuickTime's meta has none
        start += 4
    return _iter_atoms(file, start, parent.end)


def _iter_offset_tables(file: BinaryIO, parent: Atom) -> Iterator[Atom]:
    """Yield the atoms under `parent`, at any depth, that store absolute file offsets."""
    for child in _iter_children(file, parent):
        if child.name in _OFFSET_TABLE_ANCESTORS:
            yield from _iter_offset_tables(file, child)
        elif child.name in _OFFSET_TABLES:
            yield child


def _split_children(item: bytes) -> list[tuple[bytes, bytes]]:
    """Return the type and body of each atom after the first 8 bytes of `item`."""
    return [(atom.name, item[atom.body_start : atom.end]) for atom in _iter_atoms(io.BytesIO(item), 8, len(item))]


def _read_item_key(item: bytes) -> str:
    """Return the atom type of `item`, or `----:mean:name` for a freeform item."""
    names = [item[4:8]]
    if names == [b"----"]:
        names += [body[4:] for name, body in _split_children(item) if name in (b"mean", b"name")]
    return b":".join(names).decode("latin-1")


def _decode_data_atom(body: bytes) -> str:
    """Return the text in the `body` of a `data` atom, decoded as UTF-16 if its type says so."""
    if int.from_bytes(body[1:4]) == _UTF16_TYPE:
        return body[8:].decode("utf-16-be", "replace")
    return decode_text(body[8:])


def _encode_atom(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(body), name) + body
