"""ID3v2.2, 2.3 and 2.4 tags, which start MP3 files and fill a chunk of WAV and AIFF files. A tag keeps its version."""

import re
import zlib
from contextlib import suppress
from typing import BinaryIO

from mirtag.io.metadata.container import (
    MAX_TAG_BYTES,
    VALUE_SEPARATOR,
    Container,
    CorruptTagError,
    Entry,
    Layout,
    Patch,
    read_exactly,
)
from mirtag.io.metadata.fields import STANDARD_KEYS

_HEADER_BYTES = 10
_FRAME_HEADER_BYTES = {2: 6, 3: 10, 4: 10}
_UNSYNCHRONISED_FLAG = 0x80
_EXTENDED_HEADER_FLAG = 0x40
_FOOTER_FLAG = 0x10
# By version, a frame's flags for compression, encryption, a data length prefix and a group ID prefix.
_FRAME_FLAGS = {3: (0x80, 0x40, 0x80, 0x20), 4: (0x08, 0x04, 0x01, 0x40)}
_ENCODINGS = ("latin-1", "utf-16", "utf-16-be", "utf-8")
_V22_FRAME_IDS = {keys.id3[:4]: keys.id3v22 for keys in STANDARD_KEYS.values() if keys.id3v22}
_V22_FRAME_IDS |= {"TXXX": "TXX", "GRP1": "GP1", "TYER": "TYE"}
_V23_FRAME_IDS = {v22_id: v23_id for v23_id, v22_id in _V22_FRAME_IDS.items()}


class ID3(Container):
    """An ID3v2 tag. A key is a version 2.3 frame ID, with the frame's description if it has one: `TXXX:mood`."""

    format_name = "id3"

    def __init__(self, data: bytes = b"") -> None:
        self.header = data[:6] or b"ID3\3\0\0"
        self.version = self.header[3]
        self.id_size = 3 if self.version == 2 else 4
        flags = self.header[5]
        if not self.header.startswith(b"ID3") or self.version not in (2, 3, 4):
            raise CorruptTagError(f"ID3v2.{self.version} is not a known version")
        body = data[_HEADER_BYTES : _HEADER_BYTES + _decode_synchsafe(data[6:10])]
        if flags & _UNSYNCHRONISED_FLAG and self.version < 4:
            body = body.replace(b"\xff\0", b"\xff")
        if flags & _EXTENDED_HEADER_FLAG and not re.match(rb"[A-Z0-9]{3}", body):  # some writers only set the flag
            extended_size = _decode_synchsafe(body[:4]) if self.version == 4 else int.from_bytes(body[:4]) + 4
            body = body[extended_size:]
        self.has_synchsafe_sizes = self.version == 4
        frames, self.remainder = self._split_frames(body)
        if self.has_synchsafe_sizes and self.remainder.strip(b"\0"):  # iTunes wrote 2.4 with the frame sizes of 2.3
            self.has_synchsafe_sizes = False
            _, remainder = self._split_frames(body)
            self.has_synchsafe_sizes = any(remainder)  # revert if these sizes fail too
            frames, self.remainder = self._split_frames(body)
        super().__init__([Entry(self._read_key(frame), frame) for frame in frames], in_file=bool(data))
        if not any(self.remainder) and not _has_footer(self.header):
            self.padding_size = len(self.remainder)
            self.remainder = b""

    def get_keys(self, field: str) -> list[str]:
        """Return the standard frame of `field` in this version, if any, and its `TXXX` frame."""
        if field == "grouping":
            # iTunes stores the grouping in GRP1, and the name of a classical work in TIT1.
            if self.find_entries("GRP1") and self.get_key_values("GRP1") != self.get_key_values("TIT1"):
                return ["GRP1"]
            return ["TIT1", "TXXX:GROUPING"]
        if field == "mood" and self.version < 4:
            return ["TXXX:mood", "TMOO"]
        if field == "date" and self.version < 4:
            return ["TYER", "TDRC"]
        if field in STANDARD_KEYS:
            return [STANDARD_KEYS[field].id3, f"TXXX:{field.upper()}"]
        return [f"TXXX:{field.upper()}"]

    def get_keys_to_write(self, field: str) -> list[str]:
        """Return the frames that receive `field`; raise `CorruptTagError` if one is among the unparsed bytes."""
        keys = self.get_keys(field)[:1]
        if keys == ["TIT1"]:  # iTunes and TagLib read only GRP1, and FFmpeg only TIT1
            keys.append("GRP1")
        if any(self._encode_frame_id(key) in self.remainder for key in keys if not key.startswith("TXXX")):
            raise CorruptTagError(f"its {field} lies in a damaged part of the ID3 tag")
        return keys

    @property
    def has_text(self) -> bool:
        """Return True if the tag has a text or comment frame."""
        return any(entry.key.startswith(("T", "COMM", "GRP1")) for entry in self.entries)

    def get_field_names(self) -> list[str]:
        """Return the standard fields and the descriptions of the `TXXX` frames."""
        user_fields = [entry.key[5:].lower() for entry in self.entries if entry.key.startswith("TXXX:")]
        return [*STANDARD_KEYS, *user_fields]

    def decode_entry(self, entry: Entry) -> list[str]:
        """Return the strings of the frame `entry`, without its description."""
        from mutagen.id3 import TCON

        texts = self._read_texts(entry.raw)
        if entry.key == "TCON":  # genres may be numeric: "(17)" is Rock
            return TCON(text=texts).genres
        if ":" in entry.key:
            return texts[1:]
        return texts

    def encode_values(self, key: str, values: list[str]) -> list[Entry]:
        """Return one frame for `key`. `values` are joined in comments, and before version 2.4."""
        frame_id, has_description, description = key.partition(":")
        texts = values
        if self.version < 4 or frame_id == "COMM":
            texts = [VALUE_SEPARATOR.join(values)]
        if frame_id == "TCON":  # ID3 escapes the parenthesis of text that would parse as a genre number, such as "(17)"
            texts = [re.sub(r"^(?=\(\d+\))", "(", text) for text in texts]
        if has_description:
            texts = [description, *texts]
        body = self._encode_texts(texts)
        if frame_id == "COMM":
            body = body[:1] + b"eng" + body[1:]
        if self.version == 2:
            return [Entry(key, self._encode_frame_id(key) + len(body).to_bytes(3) + body)]
        return [Entry(key, self._encode_frame_id(key) + self._encode_size(len(body)) + b"\0\0" + body)]

    def restore_entry(self, key: str, raw: bytes) -> Entry:
        """Rebuild the frame `raw` of `key`. Another program may since have changed how version 2.4 encodes sizes."""
        if self.version == 4:
            raw = raw[:4] + self._encode_size(len(raw) - _HEADER_BYTES) + raw[8:]
        return Entry(key, raw)

    def serialize_tag(self) -> bytes:
        """Serialize the tag, without tag-level unsynchronisation or an extended header, whose CRC would be stale."""
        if not self.in_file and not self.entries:
            return b""
        flags = self.header[5] & ~_EXTENDED_HEADER_FLAG
        if self.version < 4:
            flags &= ~_UNSYNCHRONISED_FLAG
        body = b"".join(entry.raw for entry in self.entries) + self.remainder + bytes(self.padding_size or 0)
        header = self.header[:5] + bytes([flags]) + _encode_synchsafe(len(body))
        if _has_footer(header):
            body += b"3DI" + header[3:]
        return header + body

    def _split_frames(self, body: bytes) -> tuple[list[bytes], bytes]:
        """Return the frames of `body`, and the bytes after them: padding or corrupt data."""
        id_size = self.id_size  # the size field is as long as the ID
        header_size = _FRAME_HEADER_BYTES[self.version]
        decode_size = _decode_synchsafe if self.has_synchsafe_sizes else int.from_bytes
        frames = []
        start = 0
        while re.fullmatch(rb"[A-Z0-9]{3}[A-Z0-9 \0]?", body[start : start + id_size]):
            end = start + header_size + decode_size(body[start + id_size : start + 2 * id_size])
            if end > len(body):
                break
            frames.append(body[start:end])
            start = end
        return frames, body[start:]

    def _encode_texts(self, texts: list[str]) -> bytes:
        """Return the encoding byte, then the null-separated `texts`."""
        text = "\0".join(texts)
        if self.version == 4:
            return b"\3" + text.encode()
        if all(ord(character) < 256 for character in text):
            # A label in a legacy code page is decoded as Latin-1, so this preserves its bytes.
            return b"\0" + text.encode("latin-1")
        return b"\1" + b"\0\0".join(f"\ufeff{text}".encode("utf-16-le") for text in texts)

    def _encode_size(self, size: int) -> bytes:
        """Encode `size` in four bytes, synchsafe if this tag's frame sizes are."""
        return _encode_synchsafe(size) if self.has_synchsafe_sizes else size.to_bytes(4)

    def _encode_frame_id(self, key: str) -> bytes:
        """Return the frame ID of `key`, converted to its three-character form for ID3v2.2."""
        if self.version == 2:
            return _V22_FRAME_IDS[key[:4]].encode()
        return key[:4].encode()

    def _read_frame_id(self, frame: bytes) -> str:
        """Return the ID of `frame`, converting a known ID3v2.2 ID to its ID3v2.3 equivalent."""
        frame_id = frame[: self.id_size].decode().rstrip(" \0")
        return _V23_FRAME_IDS.get(frame_id, frame_id)

    def _read_key(self, frame: bytes) -> str:
        """Return the frame ID, followed by `:description` for a readable TXXX or COMM frame."""
        frame_id = self._read_frame_id(frame)
        if frame_id in ("TXXX", "COMM"):
            with suppress(CorruptTagError):
                return f"{frame_id}:{self._read_texts(frame)[0]}"
        return frame_id

    def _read_texts(self, frame: bytes) -> list[str]:
        """Decode the null-separated strings of `frame`; raise `CorruptTagError` if it is unreadable."""
        body = self._read_body(frame)
        if not body:
            return [""]
        if body[0] >= len(_ENCODINGS):
            raise CorruptTagError(f"its {self._read_frame_id(frame)} frame has the unknown text encoding {body[0]}")
        encoded = body[1:]
        if self._read_frame_id(frame) == "COMM":  # skip the language code
            encoded = encoded[3:]
        if body[0] in (1, 2):  # UTF-16 is often terminated with one null byte instead of two
            encoded += b"\0" * (len(encoded) % 2)
        return encoded.decode(_ENCODINGS[body[0]], errors="replace").replace("\ufeff", "").split("\0")

    def _read_body(self, frame: bytes) -> bytes:
        """Resynchronise and decompress the payload of `frame`; raise `CorruptTagError` if encrypted or corrupt."""
        if self.version == 2:
            return frame[6:]
        is_compressed, is_encrypted, has_length, has_group = (frame[9] & bit > 0 for bit in _FRAME_FLAGS[self.version])
        prefix_size = 4 * has_length + has_group
        body = frame[10:]
        if self.version == 4 and (frame[9] & 0x02 or self.header[5] & _UNSYNCHRONISED_FLAG):
            body = body.replace(b"\xff\0", b"\xff")
        if is_encrypted:
            raise CorruptTagError(f"its {self._read_frame_id(frame)} frame is encrypted")
        if not is_compressed:
            return body[prefix_size:]
        try:
            return zlib.decompressobj().decompress(body[prefix_size:], MAX_TAG_BYTES)
        except zlib.error as error:
            raise CorruptTagError(f"its {self._read_frame_id(frame)} frame cannot be decompressed") from error


class MPEGLayout(Layout):
    """An MP3 or raw AAC file: an ID3v2 tag, then the audio."""

    def __init__(self, leading_tags: list[tuple[ID3, int]]) -> None:
        self.tag, self.end = leading_tags[0] if leading_tags else (ID3(), 0)
        self.writable = [self.tag]

    def get_patches(self) -> list[Patch]:
        """Return the patch that replaces the first ID3v2 tag."""
        return [Patch(0, self.end, self.tag.serialize_tag())]


def read_leading_tags(file: BinaryIO) -> list[tuple[ID3, int]]:
    """Return the ID3v2 tags at the start of a `file` of any format, each with its end offset."""
    tags: list[tuple[ID3, int]] = []
    start = file.seek(0)
    while (header := file.read(_HEADER_BYTES)).startswith(b"ID3") and len(header) == _HEADER_BYTES:
        size = _HEADER_BYTES + _decode_synchsafe(header[6:]) + _HEADER_BYTES * _has_footer(header)
        tags.append((ID3(read_exactly(file, start, size)), start + size))
        start += size
    return tags


def _has_footer(header: bytes) -> bool:
    return header[3] == 4 and bool(header[5] & _FOOTER_FLAG)


def _decode_synchsafe(data: bytes) -> int:
    """Decode a synchsafe integer, which has seven bits in each byte."""
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(reversed(data)))


def _encode_synchsafe(size: int) -> bytes:
    return bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))
