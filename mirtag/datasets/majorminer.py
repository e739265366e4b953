"""The MajorMiner dataset."""

from typing import ClassVar

from mirtag.core.files import expand_user_path
from mirtag.datasets.base import Listing
from mirtag.datasets.reading.file_details import fill_from_file_tags
from mirtag.datasets.table import Table
from mirtag.io.array_files import FRAME_SUFFIXES
from mirtag.io.discovery import AUDIO_SUFFIXES, find_songs


class MajorMiner(Table):
    """The MajorMiner dataset: ten-second clips, tagged in a game.

    Parameters
    ----------
    path
        The directory with `tags.tsv`, or that file.
    audio_path
        The directory with one file per clip id. By default, `audio/` or else `frames/` beside the table.
    """

    citation: ClassVar[str] = (
        "M. Mandel and D. P. W. Ellis, A web-based game for collecting music metadata, JNMR 37, 2008."
    )
    licence: ClassVar[str] = "Ask the authors for the terms."
    layout: ClassVar[str] = (
        "MajorMiner is at majorminer.org. dataset.path is a directory with tags.tsv (columns id, "
        "artist, title, tag, count) and audio/<id>.mp3, frames/<id>.npy or features.csv (id, then numbers)."
    )

    def read(self) -> Listing:
        """Read the tag counts, and join audio, frames and `features.csv` by clip id."""
        table_path = self._find_file("tags.tsv")
        listing = self._read_table(table_path)
        directory = table_path.parent
        audio_directories = [path for path in (directory / "audio", directory / "frames") if path.is_dir()]
        if self.audio_path:
            audio_directories = [expand_user_path(self.audio_path)]
        files = find_songs(audio_directories[:1], AUDIO_SUFFIXES | FRAME_SUFFIXES)
        paths_by_id = {path.stem: path.absolute() for path, _ in files}
        for song in listing.songs:
            song.path = song.path or paths_by_id.get(song.id)
        if not self.features_path and (directory / "features.csv").exists():
            self.join_features(listing, directory / "features.csv")
        fill_from_file_tags(listing.songs)
        return listing
