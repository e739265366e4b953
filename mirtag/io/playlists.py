"""Read M3U, PLS and XSPF playlists, and write M3U playlists."""

import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

import xxhash

from mirtag.core.files import PathLike
from mirtag.core.text import decode_text, read_bytes, write_text
from mirtag.errors import FileError, require
from mirtag.io.metadata import journal

PLAYLIST_SUFFIXES = (".m3u", ".m3u8", ".pls", ".xspf")
# Players copy titles from tags without converting their encoding. Lines in UTF-16 contain NUL and do not match.
_TITLE_LINE = re.compile(rb"(?<![^\r\n])[ \t]*(?:#|title\d+=)[^\r\n\0]+(?![^\r\n])", re.IGNORECASE)
_PLS_ENTRY = re.compile(r"file\d+\s*=\s*(.+)", re.IGNORECASE)


def read_playlist(path: Path) -> list[str]:
    """Return the paths and URIs in the playlist at `path`, as they are written."""
    suffix = path.suffix.lower()
    if suffix not in PLAYLIST_SUFFIXES:
        raise FileError(path, f"not a playlist; export it as one of {', '.join(PLAYLIST_SUFFIXES)}")
    data = read_bytes(path)
    if suffix == ".xspf":
        return _parse_xspf(path, data)
    text = decode_text(path, _TITLE_LINE.sub(b"", data))
    lines = [line.strip().rstrip("\x1a\x00") for line in io.StringIO(text, newline=None)]
    if suffix == ".pls":
        return [match[1] for match in map(_PLS_ENTRY.fullmatch, lines) if match]
    return [line for line in lines if line and not line.startswith("#")]


def check_playlist(path: PathLike) -> None:
    """Raise `UsageError` unless `path` has an M3U suffix, and is absent, empty or unmodified since mirtag wrote it."""
    require(Path(path).suffix.lower() in (".m3u", ".m3u8"), f"{path}: a playlist's name must end in .m3u or .m3u8")
    if os.path.isfile(path) and os.path.getsize(path):
        is_intact = _compute_checksum(path) == journal.get_playlist_checksum(Path(path).resolve())
        require(is_intact, f"{path}: mirtag did not write this playlist, or it was edited since; choose another name")


def write_playlist(path: PathLike, songs: Iterable[PathLike]) -> None:
    """Write an M3U playlist in UTF-8.

    Parameters
    ----------
    path
        The playlist file, which must end in `.m3u` or `.m3u8`.
    songs
        The audio files. They are written as absolute paths, or as file URIs if they contain a line break.

    Raises
    ------
    UsageError
        If `path` has another suffix, or holds a playlist that mirtag did not write or that was edited since.
    """
    check_playlist(path)
    lines = ["#EXTM3U"]
    for song_path in map(os.path.abspath, songs):
        if song_path.splitlines() == [song_path]:
            lines.append(song_path)
        else:
            lines.append(Path(song_path).as_uri())
    write_text(path, "\n".join(lines) + "\n")
    journal.set_playlist_checksum(Path(path).resolve(), _compute_checksum(path))


def _parse_xspf(path: Path, data: bytes) -> list[str]:
    """Return the first location of each track that has one; raise `FileError` if `data` is not valid XML."""
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two for an unsupported encoding
        raise FileError(path, f"not a valid XSPF playlist ({error})") from error
    locations = (track.findtext("{*}location", "").strip() for track in root.iterfind("{*}trackList/{*}track"))
    return [location for location in locations if location]


def _compute_checksum(path: PathLike) -> str:
    return xxhash.xxh3_128_hexdigest(Path(path).read_bytes())
