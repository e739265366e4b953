"""Match the names in another program's file to songs, by id or by path."""

import os
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from mirtag.corpus import Song
from mirtag.io.array_files import ARRAY_SUFFIXES
from mirtag.io.discovery import AUDIO_SUFFIXES
from mirtag.io.sheets import normalize_integer

_SUFFIXES = AUDIO_SUFFIXES | ARRAY_SUFFIXES
MIN_MATCH_RATIO = 0.1
"""The fraction of songs or rows that a column without an id name must match: a title such as `21` may equal an id."""


def match_songs(songs: Sequence[Song], names: Sequence[str]) -> dict[str, str]:
    """Map the ids of `songs` to `names`, matching by id or by path, whichever matches more."""
    names = list(dict.fromkeys(names))
    matches = match_names([song.id for song in songs], names)
    paths = {song.id: os.path.abspath(song.path) for song in songs if song.path}
    if not paths:
        return matches
    # The names may come from another machine, where the directories above the collection differ.
    # A song keeps its own directory, so that `train/1.mp3` is not `test/1.npy`.
    root = ""
    with suppress(ValueError):  # paths on several drives have no common directory
        root = os.path.commonpath([os.path.dirname(os.path.dirname(path)) for path in paths.values()])
    relative_paths = {song_id: path.removeprefix(root) for song_id, path in paths.items()}
    for song_paths in (relative_paths, paths):
        names_by_path = match_names(list(dict.fromkeys(song_paths.values())), names)
        path_matches = {song_id: names_by_path[path] for song_id, path in song_paths.items() if path in names_by_path}
        if _rank_matches(path_matches, song_paths) > _rank_matches(matches, {}):
            matches = path_matches
    return matches


def _rank_matches(matches: dict[str, str], song_paths: Mapping[str, str]) -> tuple[int, int]:
    """Return a sort key: the number of `matches`, then the number of those with equal file names.

    `2.mp3` is thus the song with that file before the song with the id 2.
    """
    equal_count = 0
    for song_id, name in matches.items():
        equal_count += _get_file_name(song_paths.get(song_id, song_id)) == _get_file_name(name)
    return len(matches), equal_count


def match_names(ids: list[str], names: list[str]) -> dict[str, str]:
    """Map each of `ids` to one of `names`: an equal one, or one that differs in suffixes, leading directories or zeros.

    An inexact match counts only if it is unique on both sides, and no directory differs.
    """
    if not ids or not names:
        return {}
    id_parts = [_split_name(song_id) for song_id in ids]
    name_parts = [_split_name(name) for name in names]
    pairs = _pair_unique_keys(list(map(normalize_integer, ids)), list(map(normalize_integer, names)))
    max_depth = min(max(map(len, id_parts)), max(map(len, name_parts)))
    for depth in range(max_depth + 1, 0, -1):
        id_keys = [parts[-depth:] for parts in id_parts]
        name_keys = [parts[-depth:] for parts in name_parts]
        pairs = _pair_unique_keys(id_keys, name_keys) | pairs
    pairs = _pair_unique_keys(list(map(_strip_zeros, id_parts)), list(map(_strip_zeros, name_parts))) | pairs
    return {
        ids[id_index]: names[name_index]
        for id_index, name_index in pairs.items()
        if _have_same_directories(id_parts[id_index], name_parts[name_index])
    }


def _pair_unique_keys(first: Sequence[Hashable], second: Sequence[Hashable]) -> dict[int, int]:
    """Map indices of `first` to indices of `second`, for the keys that occur once in each."""
    first_counts = Counter(first)
    second_counts = Counter(second)
    indices = {key: index for index, key in enumerate(second) if second_counts[key] == first_counts[key] == 1}
    return {index: indices[key] for index, key in enumerate(first) if key in indices}


def _have_same_directories(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Compare the directories that both have: `rock/1` may be `1` or `/music/rock/1`, but not `pop/1`."""
    depth = min(len(first), len(second))
    return first[-depth:-1] == second[-depth:-1]


def _split_name(name: str) -> tuple[str, ...]:
    """Split a name into normalized path components, without audio and array suffixes."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/").casefold()
    while os.path.splitext(name)[1] in _SUFFIXES:
        name = os.path.splitext(name)[0]
    *directories, stem = name.split("/")
    return *(directory for directory in directories if directory not in ("", ".", "..")), stem


def _strip_zeros(parts: tuple[str, ...]) -> str:
    """Return the last component, without leading zeros if it is a number: FMA's track 2 is `000/000002.mp3`."""
    if parts[-1].isdecimal():
        return parts[-1].lstrip("0") or "0"
    return parts[-1]


def _get_file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
