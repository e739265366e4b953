"""The genre subset of the Million Song Dataset."""

import re
from pathlib import Path
from typing import ClassVar

from mirtag.core.files import expand_user_path
from mirtag.core.text import read_lines
from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.reading.feature_table import parse_feature_table
from mirtag.errors import FileError
from mirtag.io.discovery import find_songs
from mirtag.io.sheets import Sheet, read_sheet

_TITLE_COLUMN = 3
_TRACK_AND_GENRE = re.compile(r'"?(TR\w{16})"? *[\t,;] *"?([^\t,;"]+)"?(?:[\t,;].*)?')


class MSDGenre(Dataset):
    """The genre subset of the Million Song Dataset, joined by track id to segment files and lyrics.

    Parameters
    ----------
    path
        The published text file or its directory, a CSV file with its columns, or lines of `track id <tab> genre`.
    segments_path
        A directory with `<track id>.h5` files at any depth.
    """

    citation: ClassVar[str] = (
        "T. Bertin-Mahieux, D. P. W. Ellis, B. Whitman and P. Lamere, The Million Song Dataset, ISMIR 2011."
    )
    licence: ClassVar[str] = "See the terms at millionsongdataset.com, for the features and for musiXmatch's lyrics."
    layout: ClassVar[str] = (
        "dataset.path is msd_genre_dataset.txt from millionsongdataset.com. dataset.segments_path (a directory of "
        ".h5 files) and dataset.lyrics_path (mxm_dataset_train.txt and the like) are optional."
    )

    segments_path: str | None = None

    def read(self) -> Listing:
        """Detect the format of `path`, read its genres and features, and join the files under `segments_path`."""
        path = self._find_file("msd_genre_dataset.txt")
        lines = []
        if path.suffix.lower() != ".xlsx":
            lines = [(line, text) for line, text in read_lines(path) if not text.startswith("#")]
        if lines and _TRACK_AND_GENRE.fullmatch(lines[0][1]):
            listing = _parse_genre_list(path, lines)
        elif any(text.startswith("%") for _, text in lines):
            listing = _create_listing(_parse_published_table(path, lines))
        else:
            listing = _create_listing(read_sheet(path, ["trackid"]))
        if self.segments_path:
            directory = self.existing(expand_user_path(self.segments_path))
            files = {file.stem: file.absolute() for file, _ in find_songs([directory], {".h5"})}
            if not any(song.id in files for song in listing.songs):
                raise FileError(directory, "has a <track id>.h5 file for none of the songs")
            for song in listing.songs:
                song.path = files.get(song.id)
        return listing


def _parse_genre_list(path: Path, lines: list[tuple[int, str]]) -> Listing:
    """Parse `lines` of a track id, a tab and a genre. Merge a track's lines; raise `FileError` for a bad line."""
    songs: dict[str, Song] = {}
    for line, text in lines:
        match = _TRACK_AND_GENRE.fullmatch(text)
        if match is None:
            raise FileError(path, f"line {line}: expected a track id, a tab and a genre, got {text[:80]!r}")
        songs.setdefault(match[1], Song(match[1])).tags[match[2]] = 1
    return Listing(list(songs.values()))


def _parse_published_table(path: Path, lines: list[tuple[int, str]]) -> Sheet:
    """Parse `msd_genre_dataset.txt`. It has no quoting, so surplus cells come from commas in the title."""
    sheet = Sheet(path, [], [])
    for line, text in lines:
        cells = text.rstrip(",").split(",")
        if text.startswith("%"):
            sheet.header = [name.strip("% ") for name in cells]
            if sheet.find_column("title") != _TITLE_COLUMN:
                raise sheet.make_line_error(line, f"expected %genre,track_id,artist_name,title,..., got {text[:80]!r}")
        elif sheet.header and any(cells):
            if len(cells) < len(sheet.header):
                raise sheet.make_line_error(line, f"{len(cells)} cells, and the header has {len(sheet.header)}")
            title_cells = slice(_TITLE_COLUMN, _TITLE_COLUMN + len(cells) - len(sheet.header) + 1)
            cells[title_cells] = [",".join(cells[title_cells])]
            sheet.rows.append((line, [cell.strip() for cell in cells]))
    return sheet


def _create_listing(sheet: Sheet) -> Listing:
    """Create a song for each track id in `sheet`, with its genre as its tag, its artist, title and features."""
    genre_column, _ = sheet.require_columns("genre", "track_id")
    artist_column = sheet.find_column("artistname", "artist")
    title_column = sheet.find_column("title")
    features = parse_feature_table(sheet)
    listing = Listing([], features.names, features.left_out)
    for track_id, row in features.rows.items():
        _, cells = sheet.rows[row]
        song = Song(track_id)
        if cells[genre_column]:
            song.tags[cells[genre_column]] = 1
        song.artist, song.title = ("" if column is None else cells[column] for column in (artist_column, title_column))
        features.assign_features(song)
        listing.add_song(song)
    return listing
