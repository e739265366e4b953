"""Resolve the paths and URIs in tables and playlists, often written on another system, to local files."""

import functools
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from mirtag.io.discovery import find_songs

_FILE_URL = re.compile(r"file:(//localhost(?=/)|//(?=/|[A-Za-z]:))?(/(?=[A-Za-z]:))?", re.IGNORECASE)
_URI_PREFIX = re.compile(r"content://.*/document/[^/]*?(:|%3A)|[a-z][\w+.-]+://[^/]*/|local:track:", re.IGNORECASE)
_MAC_VOLUME = re.compile(r"[^/\\:]{2,}(:[^:\\]+){2,}|[^/\\:]+/(Users|Volumes)/.*")  # as iTunes writes them
_DISC_DIRECTORY = re.compile(r"(cd|dis[ck]|dvd|lp|side|part|vol(ume)?|digital media|vinyl)[\W_]*(\d.*|[a-d]|one|two)")
_TRACK_NUMBER = re.compile(r"(track[\W_]*\d+|\d\d|\d-\d\d)(?![^\W_])")
_ARTIST_AND_ALBUM_DEPTH = 2

Parts = tuple[str, ...]


class PathResolver:
    """Resolves foreign paths under `root`: URIs, backslashes, drives, volumes, and differences in letter case."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._list_children = functools.cache(_list_children)

    def resolve_path(self, raw_path: str) -> Path:
        """Return the file that `raw_path` refers to or, if none matches, `raw_path` joined to the root."""
        literal_path = self.root / os.path.expanduser(raw_path)
        if os.path.exists(literal_path):
            return literal_path
        matches = map(self._find_file, _list_candidates(raw_path.strip('"')))
        return next(filter(None, matches), literal_path)

    def find_playlist_entry(self, entry: str, playlist_directory: Path) -> Path | None:
        """Find `entry` relative to `playlist_directory`, or else under the root, as a playlist may have been moved."""
        candidates = [os.path.expanduser(candidate) for candidate in _list_candidates(entry.strip('"'))]
        for candidate in (entry, *candidates):
            for variant in dict.fromkeys((candidate, candidate.replace("\\", "/"))):
                path = self.resolve_case(playlist_directory / variant)
                if path and os.path.isfile(path):
                    return path
        for candidate in candidates:
            path = self._find_moved_entry(PureWindowsPath(candidate), playlist_directory)
            if path and os.path.isfile(path):
                return path
        return None

    def resolve_case(self, path: Path) -> Path | None:
        """Return the absolute `path` in the letter case and Unicode normalization that it has on disk, or None."""
        anchor, *parts = Path(os.path.abspath(path)).parts
        return self._follow_parts(Path(anchor), tuple(parts))

    def _find_file(self, name: str) -> Path | None:
        """Find `name` under the root, ignoring letter case and separator style, or return None.

        Match an absolute path from another system, or a bare file name, by its trailing components.
        """
        if os.path.exists(self.root / name):
            return self.root / name
        windows_path = PureWindowsPath(name)
        if windows_path.anchor:
            parts = windows_path.parts[1:]
            return self._follow_parts(Path(self.root.anchor), parts) or self._find_by_trailing_parts(parts)
        if len(windows_path.parts) == 1:  # some exports have only the file name
            return self._find_by_trailing_parts(windows_path.parts)
        return self._follow_parts(self.root, windows_path.parts)

    def _find_moved_entry(self, entry: PureWindowsPath, playlist_directory: Path) -> Path | None:
        """Match `entry` to a file under the root by its trailing components, unless the match may be accidental."""
        parts = tuple(part for part in entry.parts if part not in (entry.anchor, ".."))
        parent_count = entry.parts.count("..")
        is_rooted = bool(entry.anchor or parent_count)
        if not entry.anchor:
            base = Path(os.path.abspath(playlist_directory.joinpath(*[".."] * parent_count)))
            if base in self._music_directories:  # such as an artist directory, which the entry then implies
                parts = (*base.parts[1:], *parts)
                is_rooted = False
        path = self._find_by_trailing_parts(parts)
        if path is None:
            return None
        common_count = _count_common_parts(path.parts, parts)
        depth = len(path.parts) - len(self.root.parts)
        if len(parts) in (1, depth) and common_count == len(parts):  # only a file name, or relative to the root
            return path
        directory_count = _count_directories(parts[-common_count:])
        if common_count > depth or directory_count >= _ARTIST_AND_ALBUM_DEPTH:
            return path
        # At most the album matches. Many albums have an `01 Intro.mp3`, and the root may be one artist's directory.
        is_generic_name = directory_count == 0 and _TRACK_NUMBER.match(_normalize_name(path.name))
        is_root_sibling = common_count < len(parts) and self._has_child(self.root.parent, parts[-common_count - 1])
        if is_rooted and not is_generic_name and not is_root_sibling:
            return path
        return None

    def _find_by_trailing_parts(self, parts: Parts) -> Path | None:
        """Find the file under the root whose trailing components match `parts`, and whose artist does not differ.

        Return None if there is none, or if only several more deeply nested files match.
        """
        for start in range(len(parts)):
            path = self._follow_parts(self.root, parts[start:])
            if path and self._is_plausible_path_match(path, parts):
                return path
        # The local directories may be nested more deeply.
        candidates = self._paths_by_trailing_parts.get(tuple(map(_normalize_name, parts[-2:])), [])
        matches = [path for path in candidates if self._is_plausible_path_match(path, parts)]
        if len(matches) == 1:
            return matches[0]
        return None

    def _is_plausible_path_match(self, path: Path, parts: Parts) -> bool:
        """Guess from directory names alone whether the local `path` is the file that the foreign `parts` refer to.

        Accept a differing prefix, unless it may name another artist or too few trailing directories match.
        """
        common_count = _count_common_parts(path.parts, parts)
        depth = len(path.parts) - len(self.root.parts)
        if common_count == len(parts) or common_count > depth:
            return True
        has_artist = _count_directories(parts[-common_count:]) >= _ARTIST_AND_ALBUM_DEPTH
        # The first name that differs is an artist's, not a prefix from another machine, if the collection has it.
        differing_name = parts[-common_count - 1]
        if common_count < depth:
            return has_artist and not self._has_child(path.parents[common_count], differing_name)
        if not has_artist and self._has_child(self.root, differing_name):
            return False
        return depth > 1 or not self._music_directories

    def _has_child(self, directory: Path, name: str) -> bool:
        """Return whether `directory` has an entry `name`, ignoring letter case and Unicode normalization."""
        return _normalize_name(name) in self._list_children(directory)

    def _follow_parts(self, path: Path, parts: Parts) -> Path | None:
        """Join `parts` to `path`, ignoring letter case and Unicode normalization; return None if one is missing."""
        for part in parts:
            matches = self._list_children(path).get(_normalize_name(part), [])
            if len(matches) == 1:
                path /= matches[0]
            elif os.path.exists(path / part):
                path /= part
            else:
                return None
        return path

    @functools.cached_property
    def _song_paths(self) -> list[Path]:
        return [path for path, _ in find_songs([self.root])]

    @functools.cached_property
    def _music_directories(self) -> set[Path]:
        """The subdirectories of the root that contain songs at any depth."""
        parents = {path.parent for path in self._song_paths}
        directories = {directory for parent in parents for directory in (parent, *parent.parents)}
        return directories - {self.root, *self.root.parents}

    @functools.cached_property
    def _paths_by_trailing_parts(self) -> dict[Parts, list[Path]]:
        """The song paths, indexed by their last one and last two normalized components."""
        paths: dict[Parts, list[Path]] = {}
        for path in self._song_paths:
            trailing_parts = tuple(map(_normalize_name, path.parts[-2:]))
            paths.setdefault(trailing_parts, []).append(path)
            paths.setdefault(trailing_parts[-1:], []).append(path)
        return paths


def _list_children(directory: Path) -> dict[str, list[str]]:
    """Group the entries of `directory` by normalized name; empty if it cannot be listed."""
    names: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):  # the song is then reported as missing
        for name in os.listdir(directory):
            names.setdefault(_normalize_name(name), []).append(name)
    return names


def _list_candidates(raw_path: str) -> list[str]:
    """Decode `raw_path` as a URI, a percent-encoded path or a Mac volume path; return the most likely first."""
    url = _FILE_URL.match(raw_path)
    if url:
        return [unquote(raw_path[url.end() :], errors="surrogateescape"), raw_path[url.end() :]]
    prefix = _URI_PREFIX.match(raw_path)
    if prefix:
        path = "/" + raw_path[prefix.end() :].lstrip("/")
        return [unquote(path, errors="surrogateescape"), path]
    candidates = [raw_path, unquote(raw_path, errors="surrogateescape")]
    if _MAC_VOLUME.fullmatch(raw_path):
        separator = "/" if "/Users/" in raw_path or "/Volumes/" in raw_path else ":"
        volume, *parts = raw_path.split(separator)
        volume_path = "/".join(part.replace("/", ":") for part in parts)
        candidates += [f"/Volumes/{volume}/{volume_path}", f"/{volume_path}"]
    return list(dict.fromkeys(candidates))


def _count_common_parts(first: Parts, second: Parts) -> int:
    """Count the trailing path components that are equal apart from letter case and Unicode normalization."""
    count = 0
    while count < min(len(first), len(second)) and _normalize_name(first[-count - 1]) == _normalize_name(
        second[-count - 1]
    ):
        count += 1
    return count


def _count_directories(parts: Parts) -> int:
    """Count the directories in `parts`, except a disc directory such as `CD1`, which any album may have."""
    directories = parts[:-1]
    if directories and _DISC_DIRECTORY.fullmatch(_normalize_name(directories[-1])):
        return len(directories) - 1
    return len(directories)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
