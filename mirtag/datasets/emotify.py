"""The Emotify dataset."""

import re
from typing import ClassVar

from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.reading.file_details import fill_from_file_tags
from mirtag.io.sheets import normalize_integer, read_sheet

_GENRES = ("classical", "rock", "electronic", "pop")
EMOTIONS = [
    "amazement",
    "solemnity",
    "tenderness",
    "nostalgia",
    "calmness",
    "power",
    "joyful_activation",
    "tension",
    "sadness",
]


class Emotify(Dataset):
    """The Emotify dataset: 400 excerpts, with each listener's votes for nine induced emotions.

    Parameters
    ----------
    path
        The directory with `data.csv` and the audio, or that file.
    """

    citation: ClassVar[str] = (
        "A. Aljanaki, F. Wiering and R. C. Veltkamp, Studying emotion induced by music through a crowdsourcing game, "
        "Information Processing & Management, 2016."
    )
    licence: ClassVar[str] = "See the terms on the dataset's page."
    layout: ClassVar[str] = (
        "Emotify comes from Utrecht University (www2.projects.science.uu.nl/memotion/emotifydata). dataset.path is a "
        "directory with data.csv and <genre>/<1..100>.mp3, directly or under audio/."
    )

    def read(self) -> Listing:
        """Sum the votes in `data.csv`, which has one row per listener and excerpt."""
        sheet = read_sheet(self._find_file("data.csv"), ["trackid"])
        directory = sheet.path.parent.absolute()
        audio_directory = self.existing(directory / "audio", directory / "emotifymusic", directory)
        columns = sheet.require_columns("track id", "genre", *EMOTIONS)
        songs: dict[str, Song] = {}
        for line, cells in sheet.rows:
            track, genre, *votes = (normalize_integer(cells[column]) for column in columns)
            if not (re.fullmatch(r"\d{1,9}", track) and genre.lower() in _GENRES and {"0", "1"}.issuperset(votes)):
                expected = "a track number, one of the four genres, and 0 or 1 for each emotion"
                raise sheet.make_line_error(line, f"expected {expected}, got {[track, genre, *votes]}")
            song_id = f"{genre.lower()}/{(int(track) - 1) % 100 + 1}.mp3"
            song = songs.setdefault(song_id, Song(song_id, dict.fromkeys(EMOTIONS, 0), audio_directory / song_id))
            song.listeners = (song.listeners or 0) + 1
            for emotion, vote in zip(EMOTIONS, votes, strict=True):
                song.tags[emotion] += int(vote)
        fill_from_file_tags(songs.values())
        return Listing(list(songs.values()), tag_order=EMOTIONS)
