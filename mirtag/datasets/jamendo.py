"""The MTG-Jamendo dataset."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from mirtag.core.files import expand_user_path
from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing
from mirtag.errors import FileError
from mirtag.io.sheets import read_sheet


class Jamendo(Dataset):
    """The MTG-Jamendo dataset: full tracks, tagged by their uploaders.

    Parameters
    ----------
    path
        A clone of the dataset's repository, or one of its `.tsv` files.
    audio_path
        The directory with `00/` to `99/`. By default, `audio/` in the clone or beside the `.tsv` file.
    subset
        The tag subset, such as `autotagging_genre` or `autotagging_moodtheme`.
    split
        The index of the published split.
    """

    citation: ClassVar[str] = (
        "D. Bogdanov, M. Won, P. Tovstogan, A. Porter and X. Serra, The MTG-Jamendo dataset for automatic music "
        "tagging, ML4MD at ICML 2019."
    )
    licence: ClassVar[str] = "Metadata CC BY-NC-SA 4.0; each track has its own Creative Commons licence."
    layout: ClassVar[str] = (
        "MTG-Jamendo is at github.com/MTG/mtg-jamendo-dataset. dataset.path is a clone of it (or one of its .tsv "
        "files), and dataset.audio_path the directory with 00/ to 99/, by default audio/ beside it."
    )

    audio_path: str | None = None
    subset: str = "autotagging_top50tags"
    split: int = 0

    def read(self) -> Listing:
        """Read the train, validation and test files of `subset` and `split`, or the single file at `path`."""
        root = self.root().absolute()
        if root.is_dir():
            split_directory = root / "data" / "splits" / f"split-{self.split}"
            files = {fold: split_directory / f"{self.subset}-{fold}.tsv" for fold in ("train", "validation", "test")}
        else:
            files = {"": root}
            root = root.parent
        audio_directory = expand_user_path(self.audio_path or root / "audio").absolute()
        listing = Listing([])
        for fold, file in files.items():
            listing.songs += _iter_songs(self.existing(file), audio_directory, fold)
        return listing


def _iter_songs(file: Path, audio_directory: Path, fold: str) -> Iterator[Song]:
    """Yield the songs of the split `file`, in `fold`. Use a song's `.low.mp3` file if only that exists."""
    sheet = read_sheet(file, ["trackid"], is_ragged=True)
    columns = sheet.require_columns("TRACK_ID", "ARTIST_ID", "ALBUM_ID", "PATH")
    if sheet.find_column("tags") != len(sheet.header) - 1:
        raise FileError(file, f"the last column must be TAGS, got {sheet.header[-1]!r}")
    for line, cells in sheet.rows:
        track_id, artist, album, relative_path = (cells[column] for column in columns)
        if not track_id or not relative_path:
            raise sheet.make_line_error(line, f"expected a track id and a path, got {track_id!r} and {relative_path!r}")
        path = audio_directory / relative_path
        low_bitrate_path = audio_directory / (relative_path.removesuffix(".mp3") + ".low.mp3")
        if not os.path.exists(path) and os.path.exists(low_bitrate_path):
            path = low_bitrate_path
        yield Song(track_id, dict.fromkeys(cells[-1].split(), 1), path, artist=artist, album=album, fold=fold)
