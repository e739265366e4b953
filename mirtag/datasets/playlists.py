"""A dataset in which each playlist holds the positive examples of one tag."""

import os
import re
from typing import ClassVar

from mirtag.core.files import expand_user_path
from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.reading.file_details import fill_from_file_tags
from mirtag.errors import FileError, require
from mirtag.io.discovery import find_songs
from mirtag.io.path_resolution import PathResolver
from mirtag.io.playlists import PLAYLIST_SUFFIXES, read_playlist
from mirtag.tasks import EXAMPLES

_STREAM_URL = re.compile(r"(https?|icyx?|mms[ht]?|rtmp|rtsp|rtp|udp)://", re.IGNORECASE)


class Playlists(Dataset):
    """Playlists as positive examples of the tags that they are named after.

    The other songs in `music` are unlabelled, and are not treated as negative examples.

    Parameters
    ----------
    path
        An M3U, PLS or XSPF playlist, or a directory of them.
    music
        The directory of the music collection. Required.
    """

    layout: ClassVar[str] = "dataset.path is a playlist or a directory of them, and dataset.music your collection."

    music: str | None = None

    def read(self) -> Listing:
        """List the songs in `music`, and label those that a playlist contains."""
        playlists = [path for path, _ in find_songs([self.root()], PLAYLIST_SUFFIXES)]
        require(self.music, f"this dataset also needs dataset.music=DIRECTORY. {self.layout}")
        music = self.existing(expand_user_path(self.music or "")).absolute()
        music = PathResolver(music).resolve_case(music) or music  # entries are resolved to the case on disk too
        resolver = PathResolver(music)
        songs = {os.path.realpath(path): Song(name.as_posix(), path=path) for path, name in find_songs([music])}
        listing = Listing([], task=EXAMPLES)
        for playlist in playlists:
            try:
                entries = read_playlist(playlist)
            except FileError as error:
                listing.left_out.append((str(playlist), error.reason))
                continue
            if not entries:
                listing.left_out.append((str(playlist), "the playlist names no files"))
            for entry in entries:
                path = resolver.find_playlist_entry(entry, playlist.parent)
                if path is not None:
                    song = songs.setdefault(os.path.realpath(path), Song(str(path), path=path))
                    song.tags[playlist.stem] = 1
                    listing.fields[playlist.stem, "grouping"] += 1
                elif _STREAM_URL.match(entry):
                    listing.left_out.append((entry, "a stream"))
                else:
                    listing.left_out.append((entry, f"in {playlist.name}, but not found"))
        for song in songs.values():
            listing.add_song(song)
        fill_from_file_tags(listing.songs)
        return listing
