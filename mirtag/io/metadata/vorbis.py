"""Vorbis comments, in FLAC files and in Ogg files (Vorbis, Opus, FLAC and Speex)."""

from pathlib import Path
from typing import BinaryIO

from mirtag.io.metadata.container import Container, CorruptTagError, Entry, Layout, Patch, decode_text, read_exactly

_PADDING_BLOCK = 1
_COMMENT_BLOCK = 4
_LAST_BLOCK_FLAG = 0x80
# By the magic bytes of a codec's first packet, the offset of the comment in its second packet.
_OGG_COMMENT_OFFSETS = {b"\x01vorbis": 7, b"OpusHead": 8, b"\x7fFLAC": 4, b"Speex   ": 0}
_OGG_PAGE_BYTES = 30_000  # Mutagen may fill a page to twice this, and the format's limit is 65,025


class VorbisComment(Container):
    """A Vorbis comment block. Each entry is one `KEY=value` string."""

    format_name = "vorbis"
    entry_overhead = 4

    def __init__(self, data: bytes | None = None) -> None:
        body = bytes(8) if data is None else data
        self.vendor, offset = _read_length_prefixed(body, 0)
        entry_count = int.from_bytes(body[offset : offset + 4], "little")
        offset += 4
        entries = []
        for _ in range(entry_count):
            raw, offset = _read_length_prefixed(body, offset)
            entries.append(Entry(raw.partition(b"=")[0].decode("latin-1"), raw))
        self.remainder = body[offset:]
        super().__init__(entries, in_file=data is not None)

    def get_keys(self, field: str) -> list[str]:
        """Return `field` in upper case, and for the comment also DESCRIPTION, which FFmpeg writes."""
        if field == "comment":
            return ["COMMENT", "DESCRIPTION"]
        return [field.upper()]

    def decode_entry(self, entry: Entry) -> list[str]:
        """Return the one value of `entry`."""
        return [decode_text(entry.raw.partition(b"=")[2])]

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return an entry of `key` for each of `values`."""
        return [Entry(key, f"{key}={value}".encode()) for value in values]

    def serialize_tag(self) -> bytes:
        """Return the comment block without a codec's prefix or block header."""
        comments = b"".join(_add_length_prefix(entry.raw) for entry in self.entries)
        return _add_length_prefix(self.vendor) + len(self.entries).to_bytes(4, "little") + comments + self.remainder


class FLACLayout(Layout):
    """A native FLAC file: metadata blocks, then the audio."""

    def __init__(self, file: BinaryIO, start: int) -> None:
        self.blocks: list[Patch] = []  # `data` is the header's first byte: the block type and the last-block flag
        offset = start + len(b"fLaC")
        while not self.blocks or not self.blocks[-1].data[0] & _LAST_BLOCK_FLAG:
            header = read_exactly(file, offset, 4)
            self.blocks.append(Patch(offset, offset + 4 + int.from_bytes(header[1:]), header[:1]))
            offset = self.blocks[-1].end
        self.comment_block = self._find_block(_COMMENT_BLOCK)
        self.comment = VorbisComment(_read_flac_block(file, self.comment_block) if self.comment_block else None)
        self.writable = [self.comment]
        self.padding_block = self._find_block(_PADDING_BLOCK)
        if self.padding_block:
            padding = _read_flac_block(file, self.padding_block)
            if not any(padding):
                self.comment.padding_size = len(padding)

    def get_patches(self) -> list[Patch]:
        """Return the patches that replace, insert or delete the comment block, and resize the padding block."""
        return self._get_comment_patches() + self._get_padding_patches()

    def _find_block(self, block_type: int) -> Patch | None:
        return next((block for block in self.blocks if block.data[0] & ~_LAST_BLOCK_FLAG == block_type), None)

    def _get_comment_patches(self) -> list[Patch]:
        """Return the patches that add, replace or remove the comment block, and update the last-block flag."""
        body = self.comment.serialize_tag()
        if self.comment_block is None:
            last = self.blocks[-1]
            clear_flag = Patch(last.start, last.start + 1, bytes([last.data[0] & ~_LAST_BLOCK_FLAG]))
            return [clear_flag, Patch(last.end, last.end, _encode_flac_block(_COMMENT_BLOCK | _LAST_BLOCK_FLAG, body))]
        if self.comment.in_file or self.comment.entries:
            return [self.comment_block._replace(data=_encode_flac_block(self.comment_block.data[0], body))]
        last = [block for block in self.blocks if block != self.comment_block][-1]
        set_flag = Patch(last.start, last.start + 1, bytes([last.data[0] | _LAST_BLOCK_FLAG]))
        return [self.comment_block._replace(data=b""), set_flag]

    def _get_padding_patches(self) -> list[Patch]:
        """Return the patch that resizes the padding block, if any. Its first byte is left to `_get_comment_patches`."""
        if self.padding_block is None or self.comment.padding_size is None:
            return []
        block = _encode_flac_block(_PADDING_BLOCK, bytes(self.comment.padding_size))
        return [Patch(self.padding_block.start + 1, self.padding_block.end, block[1:])]


class OggLayout(Layout):
    """An Ogg file, whose comment is the second packet of the first audio stream."""

    def __init__(self, file: BinaryIO, start: int) -> None:
        from mutagen.ogg import OggPage

        file.seek(start)
        while not (first_page := OggPage(file)).packets[0].startswith(tuple(_OGG_COMMENT_OFFSETS)):
            if not first_page.first:
                raise CorruptTagError("no Vorbis, Opus, FLAC or Speex stream")
        self.pages: list[OggPage] = []
        while not self.pages or not (self.pages[-1].complete or len(self.pages[-1].packets) > 1):
            page = OggPage(file)
            if page.serial == first_page.serial:
                self.pages.append(page)
        self.packets = OggPage.to_packets(self.pages, strict=False)
        self.codec = next(codec for codec in _OGG_COMMENT_OFFSETS if first_page.packets[0].startswith(codec))
        self.comment = VorbisComment(self.packets[0][_OGG_COMMENT_OFFSETS[self.codec] :])
        self.writable = [self.comment]

    def write_copy(self, source: Path, target: Path, trailing_patches: list[Patch]) -> None:
        """Copy `source` to `target` with `trailing_patches`, then replace the comment's pages."""
        from mutagen.ogg import OggPage

        prefix = self.packets[0][: _OGG_COMMENT_OFFSETS[self.codec]]
        body = self.comment.serialize_tag()
        packet = prefix + body
        if self.codec == b"\x7fFLAC":  # the prefix is a block header, which contains the size
            packet = _encode_flac_block(prefix[0], body)
        pages = OggPage.from_packets([packet, *self.packets[1:]], self.pages[0].sequence, _OGG_PAGE_BYTES)
        super().write_copy(source, target, trailing_patches)
        with target.open("rb+") as file:
            OggPage.replace(file, self.pages, pages)


def _read_flac_block(file: BinaryIO, block: Patch) -> bytes:
    """Return the body of `block`, without its four-byte header."""
    return read_exactly(file, block.start + 4, block.end - block.start - 4)


def _encode_flac_block(type_and_flag: int, body: bytes) -> bytes:
    """Prefix `body` with a metadata block header; raise `CorruptTagError` if it exceeds FLAC's 16 MB limit."""
    if len(body) >= 1 << 24:
        raise CorruptTagError("its comments would exceed FLAC's limit of 16 MB")
    return bytes([type_and_flag]) + len(body).to_bytes(3) + body


def _read_length_prefixed(data: bytes, start: int) -> tuple[bytes, int]:
    """Return the string whose 32-bit length is at `start` in `data`, and its end offset.

    Raise `CorruptTagError` if it extends past the end of `data`.
    """
    end = start + 4 + int.from_bytes(data[start : start + 4], "little")
    if end > len(data):
        raise CorruptTagError("a comment extends past the end of its block")
    return data[start + 4 : end], end


def _add_length_prefix(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data
