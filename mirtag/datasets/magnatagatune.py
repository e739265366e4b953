"""The MagnaTagATune dataset."""

from pathlib import Path
from typing import ClassVar

from mirtag.core.files import expand_user_path
from mirtag.datasets.base import Listing
from mirtag.datasets.table import Table
from mirtag.io.sheets import read_sheet


class MagnaTagATune(Table):
    """The MagnaTagATune dataset: 29-second clips, tagged in a game.

    The standard split is by directory: `0` to `b` are for training, `c` for validation, and `d` to `f` for testing.
    Clips without any of the retained tags are excluded. Artists come from `clip_info_final.csv`, if it exists.

    Parameters
    ----------
    path
        The directory with `annotations_final.csv`.
    audio_path
        The directory with `0/` to `f/`. By default, `mp3/` under `path`, or `path` itself.
    max_tags
        Keep only this many of the most frequent tags.
    """

    citation: ClassVar[str] = (
        "E. Law, K. West, M. Mandel, M. Bay and J. S. Downie, Evaluation of algorithms using games: the case of music "
        "tagging, ISMIR 2009."
    )
    licence: ClassVar[str] = "Creative Commons Attribution-NonCommercial-ShareAlike 3.0."
    layout: ClassVar[str] = (
        "MagnaTagATune is at mirg.city.ac.uk/codeapps/the-magnatagatune-dataset. dataset.path is a directory with "
        "annotations_final.csv, clip_info_final.csv and the directories 0 to f, directly or under mp3/."
    )

    max_tags: int | None = 50

    def read(self) -> Listing:
        """Read the annotations, and assign each clip its artist and split."""
        root = self.root()
        sheet = read_sheet(self.existing(root / "annotations_final.csv"), ["clipid"])
        [path_column] = sheet.require_columns("mp3_path")
        sheet.header[path_column] = "path"
        audio_directories = [expand_user_path(self.audio_path)] if self.audio_path else [root / "mp3", root]
        listing = self._create_listing(sheet, self.existing(*audio_directories))
        listing.left_out += [(song.id, "no tags") for song in listing.songs if not song.tags]
        listing.songs = [song for song in listing.songs if song.tags]
        artists = {}
        if (root / "clip_info_final.csv").exists():
            clip_info = read_sheet(root / "clip_info_final.csv", ["clipid"])
            id_column, artist_column = clip_info.require_columns("clip_id", "artist")
            artists = {cells[id_column]: cells[artist_column] for _, cells in clip_info.rows}
        for song in listing.songs:
            song.fold = _get_split(Path(song.path or "").parent.name)
            song.artist = artists.get(song.id, "")
        return listing


def _get_split(directory_name: str) -> str:
    """Return the split of a hexadecimal `directory_name`: train for 0 to b, valid for c, and test for d to f."""
    if directory_name < "c":
        return "train"
    if directory_name == "c":
        return "valid"
    return "test"
