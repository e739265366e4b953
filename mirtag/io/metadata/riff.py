"""WAV and AIFF files: an ID3 chunk and, in WAV, the INFO list, which is all that many programs read."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

from mirtag.io.metadata.container import (
    VALUE_SEPARATOR,
    Container,
    CorruptTagError,
    Entry,
    Layout,
    Patch,
    ReadOnlyContainer,
    read_exactly,
)
from mirtag.io.metadata.fields import STANDARD_KEYS
from mirtag.io.metadata.id3 import ID3

ByteOrder = Literal["little", "big"]
_BYTE_ORDERS: dict[bytes, ByteOrder] = {b"RIFF": "little", b"FORM": "big"}
_AUDIO_CHUNKS = (b"data", b"SSND")
_INFO_FIELDS = {keys.riff: field for field, keys in STANDARD_KEYS.items() if keys.riff} | {"IPRT": "tracknumber"}
_INFO_FIELDS |= {"IENG": "engineer", "IPRO": "producer", "IMED": "media", "ICNT": "releasecountry", "IBPM": "bpm"}
_INFO_FIELDS |= {"ITCH": "encodedby", "ISRC": "isrc", "IART": "artist", "IWRI": "lyricist", "IPUB": "label"}
_AIFF_TEXT_FIELDS = {b"NAME": "title", b"AUTH": "artist", b"ANNO": "comment", b"(c) ": "copyright"}


class Chunk(NamedTuple):
    """The ID, header offset, body size and end offset of a chunk."""

    name: bytes
    start: int
    size: int
    end: int
    """After the padding byte, if there is one."""


class InfoList(Container):
    """A WAV file's INFO list. Each entry is a chunk, and its key is the chunk's ID."""

    format_name = "riff-info"

    def __init__(self, data: bytes | None) -> None:
        body = data or b""
        chunks = [chunk for chunk in _iter_chunks(io.BytesIO(body), 0, len(body), "little") if chunk.end <= len(body)]
        entries = [Entry(chunk.name.decode(), body[chunk.start : chunk.end]) for chunk in chunks]
        self.remainder = body[sum(len(entry.raw) for entry in entries) :]
        super().__init__(entries, in_file=data is not None)

    def get_keys(self, field: str) -> list[str]:
        """Return the chunk IDs of `field`; empty if INFO defines none."""
        return [key for key, name in _INFO_FIELDS.items() if name == field]

    def get_field_names(self) -> list[str]:
        """Return the fields that INFO defines."""
        return list(_INFO_FIELDS.values())

    def get_raw_text(self, entry: Entry) -> bytes:
        """Return the body of `entry` up to its null terminator."""
        return entry.raw[8:].partition(b"\0")[0]

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return one chunk for `key` with the joined `values`."""
        return [Entry(key, _encode_chunk(key.encode(), VALUE_SEPARATOR.join(values).encode() + b"\0", "little"))]

    def serialize_tag(self) -> bytes:
        """Return the body of the LIST chunk, or no bytes if the file should have none."""
        if not self.in_file and not self.entries:
            return b""
        return b"INFO" + b"".join(entry.raw for entry in self.entries) + self.remainder


class RIFFLayout(Layout):
    """A WAV file, or an AIFF file, which has the same chunk structure in big-endian order."""

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        header = read_exactly(file, start, 12)
        self.is_wave = header.startswith(b"RIFF")
        self.byte_order = _BYTE_ORDERS[header[:4]]
        self.start = start
        self.file_size = size
        self.declared_size = int.from_bytes(header[4:8], self.byte_order)
        self.chunks = list(_iter_chunks(file, start + 12, size, self.byte_order))
        self.id3_chunk = next((chunk for chunk in self.chunks if chunk.name.lower() == b"id3 "), None)
        lists = (chunk for chunk in self.chunks if chunk.name == b"LIST" and chunk.size >= 4)
        self.info_chunk = next((chunk for chunk in lists if read_exactly(file, chunk.start + 8, 4) == b"INFO"), None)
        self.id3 = ID3()
        if self.id3_chunk:
            self.id3 = ID3(_read_body(file, self.id3_chunk))
        self.info = InfoList(None)
        if self.info_chunk:
            self.info = InfoList(_read_body(file, self.info_chunk)[4:])
        # FFmpeg reads ID3 only if there are no other tags, so a new INFO list could shadow its fields.
        has_native_tags = self.info_chunk or any(chunk.name == b"bext" for chunk in self.chunks)
        self.writable = [self.id3]
        if not self.is_wave:
            self.read_only = [_read_aiff_text(file, self.chunks)]
        elif has_native_tags or not self.id3.has_text:
            self.writable.append(self.info)

    def get_patches(self) -> list[Patch]:
        """Return the patches that replace, insert or delete the modified chunks, and update the header's size."""
        patches = []
        new_chunks = b""
        id3_name = b"id3 " if self.is_wave else b"ID3 "
        for container, chunk, name in ((self.info, self.info_chunk, b"LIST"), (self.id3, self.id3_chunk, id3_name)):
            if not container.is_modified:
                continue
            data = container.serialize_tag()
            if data:
                data = _encode_chunk(chunk.name if chunk else name, data, self.byte_order)
            if chunk:
                patches.append(Patch(chunk.start, chunk.end, data))
            else:
                new_chunks += data
        if new_chunks:
            patches.append(self._get_insertion_patch(new_chunks))
        growth = sum(len(patch.data) - (patch.end - patch.start) for patch in patches)
        size = self.declared_size + growth
        if self.chunks[-1].end <= self.file_size:  # otherwise the file is truncated or streamed, with invalid sizes
            size = max(self.declared_size, self.chunks[-1].end - self.start - 8) + growth
        if size >= 1 << 32 and self.file_size + growth >= 1 << 32:
            raise CorruptTagError("it would exceed the format's limit of 4 GB")
        return [*patches, Patch(self.start + 4, self.start + 8, min(size, (1 << 32) - 1).to_bytes(4, self.byte_order))]

    def _get_insertion_patch(self, data: bytes) -> Patch:
        """Insert `data` after the last chunk, or before audio of unknown size, which would otherwise include it.

        Raise `CorruptTagError` if there is no audio chunk.
        """
        audio_chunk = next((chunk for chunk in self.chunks if chunk.name in _AUDIO_CHUNKS), None)
        if audio_chunk is None:
            raise CorruptTagError("no audio chunk")
        last_chunk = self.chunks[-1]
        if last_chunk.end > self.file_size or not audio_chunk.size:
            return Patch(audio_chunk.start, audio_chunk.start, data)
        if (last_chunk.end - last_chunk.start) % 2 and last_chunk not in (self.id3_chunk, self.info_chunk):
            data = b"\0" + data  # the missing padding byte
        return Patch(last_chunk.end, last_chunk.end, data)


def _read_aiff_text(file: BinaryIO, chunks: list[Chunk]) -> ReadOnlyContainer:
    """Read AIFF's native text chunks, which FFmpeg writes instead of ID3."""
    text_chunks = [chunk for chunk in chunks if chunk.name in _AIFF_TEXT_FIELDS]
    items = [(_AIFF_TEXT_FIELDS[chunk.name], _read_body(file, chunk).rstrip(b"\0")) for chunk in text_chunks]
    return ReadOnlyContainer(items)


def _read_body(file: BinaryIO, chunk: Chunk) -> bytes:
    return read_exactly(file, chunk.start + 8, chunk.size)


def _iter_chunks(file: BinaryIO, start: int, end: int, byte_order: ByteOrder) -> Iterator[Chunk]:
    """Yield the chunks from `start` up to the first invalid header. The last one's size may extend past `end`."""
    while start + 8 <= end:
        header = read_exactly(file, start, 8)
        if not re.fullmatch(rb"(?!TAG|APET)[ -~]{4}", header[:4]):  # ID3v1 or APEv2 may follow the chunks
            return
        size = int.from_bytes(header[4:], byte_order)
        chunk_end = start + 8 + size
        if size % 2 and chunk_end < end and not re.match(rb"[ -~]", read_exactly(file, chunk_end, 1)):
            chunk_end += 1  # the padding byte, which some writers omit
        yield Chunk(header[:4], start, size, chunk_end)
        start = chunk_end


def _encode_chunk(name: bytes, body: bytes, byte_order: ByteOrder) -> bytes:
    return name + len(body).to_bytes(4, byte_order) + body + b"\0" * (len(body) % 2)
