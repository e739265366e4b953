"""APEv2 and ID3v1, the tags that follow the audio.

mirtag writes no predictions into them. It edits them only to remove a prediction that another program copied there.
"""

import struct
from contextlib import suppress
from typing import BinaryIO

from mirtag.io.metadata.container import Container, CorruptTagError, Entry, Patch, decode_text, read_exactly
from mirtag.io.metadata.fields import FIELD_ALIASES

_ID3V1_BYTES = 128
_ID3V1_TEXT_WIDTHS = {"title": 30, "artist": 30, "album": 30, "date": 4, "comment": 30}
_ID3V1_NO_GENRE = 255
_APE_FOOTER = struct.Struct("<8sIIII8s")  # magic, version, size without header, item count, flags, reserved
_APE_HAS_HEADER = 1 << 31
_APE_ITEM_TYPE_MASK = 0b110


class TrailingTag(Container):
    """A container that occupies the bytes from `start` to `end` of its file."""

    start: int
    end: int

    def serialize_tag(self) -> bytes:
        """Return the bytes of the tag with its current entries."""
        raise NotImplementedError

    def get_patches(self) -> list[Patch]:
        """Return the patch that replaces the tag, if it is modified."""
        if not self.is_modified:
            return []
        return [Patch(self.start, self.end, self.serialize_tag())]


class ID3v1(TrailingTag):
    """An ID3v1 tag. Each entry is one fixed-width slot, and its key is the field's name."""

    format_name = "id3v1"

    def __init__(self, data: bytes, start: int) -> None:
        self.start = start
        self.end = start + _ID3V1_BYTES
        widths = _ID3V1_TEXT_WIDTHS | {"tracknumber": 0, "genre": 1}
        if data[126] and not data[125]:  # version 1.1 takes the track number from the comment's slot
            widths |= {"comment": 28, "tracknumber": 2}
        self.widths = widths
        entries = []
        offset = len(b"TAG")
        for key, width in widths.items():
            entries.append(Entry(key, data[offset : offset + width]))
            offset += width
        super().__init__(entries)

    def get_field_names(self) -> list[str]:
        """Return the fields that have a slot."""
        return list(self.widths)

    def decode_entry(self, entry: Entry) -> list[str]:
        """Return the text, genre name or track number in the slot `entry`."""
        from mutagen.id3 import TCON

        if entry.key == "genre":
            return TCON.GENRES[entry.raw[0] : entry.raw[0] + 1]
        if entry.key == "tracknumber":
            return [str(number) for number in entry.raw[1:]]
        return [decode_text(self.get_raw_text(entry)).strip()]

    def get_raw_text(self, entry: Entry) -> bytes:
        """Return the undecoded text of `entry`, or no bytes for a numeric slot."""
        if entry.key in _ID3V1_TEXT_WIDTHS:
            return entry.raw.partition(b"\0")[0]
        return b""

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return the slot `key` with the first of `values`, truncated; none for a genre that has no number."""
        from mutagen.id3 import TCON

        if key != "genre":
            return [Entry(key, values[0].encode("latin-1", "replace")[: self.widths[key]])]
        if values[0] in TCON.GENRES:
            return [Entry(key, bytes([TCON.GENRES.index(values[0])]))]
        return []

    def serialize_tag(self) -> bytes:
        """Return the 128 bytes of the tag."""
        slots = {"genre": bytes([_ID3V1_NO_GENRE])} | dict(self.entries)
        return b"TAG" + b"".join(slots.get(key, b"").ljust(width, b"\0") for key, width in self.widths.items())


class APEv2(TrailingTag):
    """An APEv2 tag. Each entry is one item: the value's size, flags, the key, a null byte and the value."""

    format_name = "ape"

    def __init__(self, file: BinaryIO, end: int) -> None:
        self.footer = read_exactly(file, end - _APE_FOOTER.size, _APE_FOOTER.size)
        _, _, size, item_count, flags, _ = _APE_FOOTER.unpack(self.footer)
        header_size = _APE_FOOTER.size * bool(flags & _APE_HAS_HEADER)
        self.start = end - size - header_size
        self.end = end
        if self.start < 0 or size < _APE_FOOTER.size:
            raise CorruptTagError(f"its APEv2 tag declares a size of {size} bytes")
        self.header = read_exactly(file, self.start, header_size)
        body = read_exactly(file, end - size, size - _APE_FOOTER.size)
        entries: list[Entry] = []
        offset = 0
        while len(entries) < item_count and offset < len(body):
            key_end = body.index(b"\0", offset + 8)
            item_end = key_end + 1 + int.from_bytes(body[offset : offset + 4], "little")
            entries.append(Entry(body[offset + 8 : key_end].decode("latin-1"), body[offset:item_end]))
            offset = item_end
        super().__init__(entries)

    def get_keys(self, field: str) -> list[str]:
        """Return `field` and its aliases, in title case."""
        aliases = [alias for alias, name in FIELD_ALIASES.items() if name == field]
        return [key.title() for key in (field, *aliases)]

    def get_field_names(self) -> list[str]:
        """Return the fields that have an item."""
        return [FIELD_ALIASES.get(entry.key.lower(), entry.key.lower()) for entry in self.entries]

    def decode_entry(self, entry: Entry) -> list[str]:
        """Return the null-separated values of `entry`."""
        return decode_text(self.get_raw_text(entry)).split("\0")

    def get_raw_text(self, entry: Entry) -> bytes:
        """Return the undecoded text of `entry`, or no bytes for a picture or a link."""
        if entry.raw[4] & _APE_ITEM_TYPE_MASK:
            return b""
        return entry.raw[8:].partition(b"\0")[2]

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return one item for `key` with the null-separated `values`."""
        text = "\0".join(values).encode()
        return [Entry(key, struct.pack("<II", len(text), 0) + key.encode() + b"\0" + text)]

    def serialize_tag(self) -> bytes:
        """Return the items, with the footer and any header updated."""
        body = b"".join(entry.raw for entry in self.entries)
        size_and_count = struct.pack("<II", len(body) + _APE_FOOTER.size, len(self.entries))
        footer = self.footer[:12] + size_and_count + self.footer[20:]
        if not self.header:
            return body + footer
        return self.header[:12] + size_and_count + self.header[20:] + body + footer


def read_trailing_tags(file: BinaryIO, size: int) -> list[TrailingTag]:
    """Return the APEv2 and ID3v1 tags of a `file` of `size` bytes, in that order, omitting any that is corrupt."""
    tags: list[TrailingTag] = []
    end = size
    last_bytes = read_exactly(file, max(size - _ID3V1_BYTES, 0), min(size, _ID3V1_BYTES))
    if len(last_bytes) == _ID3V1_BYTES and last_bytes.startswith(b"TAG") and not last_bytes.startswith(b"TAGEX"):
        end -= _ID3V1_BYTES
        if any(last_bytes[3:]):  # a tag of zeros does not mean genre 0, Blues
            tags.append(ID3v1(last_bytes, end))
    lyrics_footer = read_exactly(file, max(end - 15, 0), min(end, 15))
    if lyrics_footer.endswith(b"LYRICS200") and lyrics_footer[:6].isdigit():  # Lyrics3 lies between the two tags
        end -= 15 + int(lyrics_footer[:6])
    if end >= _APE_FOOTER.size and read_exactly(file, end - _APE_FOOTER.size, 8) == b"APETAGEX":
        with suppress(ValueError):
            tags.insert(0, APEv2(file, end))
    return tags
