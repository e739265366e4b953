"""A dataset with one directory of songs per label."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from mirtag.core.progress import track_progress
from mirtag.corpus import Song
from mirtag.data.names import is_label, make_tag_key
from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.reading.file_details import fill_from_file_tags
from mirtag.errors import FileError
from mirtag.io.array_files import FRAME_SUFFIXES
from mirtag.io.audio.decoding import compute_audio_hash
from mirtag.io.discovery import AUDIO_SUFFIXES, find_songs, is_system_directory

_PREFIX_PACKET_COUNT = 64


class Folders(Dataset):
    """Songs labelled by the top-level directory that contains them, at any depth. Artists come from the file tags.

    A song that is linked or copied into several directories is one song with all their labels.

    Parameters
    ----------
    path
        A directory with one subdirectory per label.
    """

    layout: ClassVar[str] = "dataset.path is a directory with one subdirectory per label, such as rock/ and jazz/."
    merges_genres: ClassVar[bool] = True

    def read(self) -> Listing:
        """List the audio files under `path`, or its precomputed frames if it has no audio, and merge duplicates."""
        root = self.root()
        listing = Listing([])
        for path, relative_path in _find_files(root, AUDIO_SUFFIXES) or _find_files(root, FRAME_SUFFIXES):
            if os.path.isdir(path):
                listing.left_out.append((relative_path.as_posix(), "the directory cannot be listed"))
                continue
            song = Song(relative_path.as_posix(), path=path.absolute())
            if len(relative_path.parts) > 1 and is_label(relative_path.parts[0]):
                song.tags[relative_path.parts[0]] = 1
            listing.add_song(song)
        merged_ids = set()
        for original, *duplicates in _find_duplicates(listing.songs):
            for duplicate in duplicates:
                if set(map(make_tag_key, duplicate.tags)) <= set(map(make_tag_key, original.tags)):
                    continue  # it adds no label, and cross-validation keeps duplicates in one fold
                original.tags |= duplicate.tags
                listing.left_out.append((duplicate.id, "a copy, whose label went to the same song in another folder"))
                merged_ids.add(duplicate.id)
        listing.songs = [song for song in listing.songs if song.id not in merged_ids]
        fill_from_file_tags(listing.songs)
        return listing


def _find_files(root: Path, suffixes: Collection[str]) -> list[tuple[Path, Path]]:
    """Return the files under `root`, with their relative paths.

    Each label directory is traversed separately, so that an album that is linked into two is found in both.
    """
    if not root.is_dir():
        return list(find_songs([root], suffixes))
    children = sorted(root.iterdir(), key=lambda child: (child.name.casefold(), child.name))
    ancestors = {Path(os.path.realpath(root)), *Path(os.path.realpath(root)).parents}
    directories = [child for child in children if child.is_dir() and Path(os.path.realpath(child)) not in ancestors]
    directories = [directory for directory in directories if not is_system_directory(directory.name)]
    files = [child for child in children if child.suffix.lower() in suffixes and not child.name.startswith("._")]
    return [(path, path.relative_to(root)) for path, _ in find_songs([*directories, *files], suffixes)]


def _find_duplicates(songs: list[Song]) -> list[list[Song]]:
    """Return the groups of `songs` with identical audio. Only files whose first packets match are hashed in full."""
    prefix_groups = _group_by_audio_hash(track_progress(songs, "Looking for copies"), _PREFIX_PACKET_COUNT)
    return [group for candidates in prefix_groups for group in _group_by_audio_hash(candidates, None)]


def _group_by_audio_hash(songs: Iterable[Song], max_packets: int | None) -> list[list[Song]]:
    """Return the groups of two or more `songs` whose first `max_packets` packets match. Skip unreadable files."""
    groups: dict[str, list[Song]] = {}
    for song in songs:
        assert song.path
        with suppress(FileError):  # reported when the song is analysed
            groups.setdefault(compute_audio_hash(song.path, max_packets), []).append(song)
    return [group for group in groups.values() if len(group) > 1]
