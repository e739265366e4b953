"""Datasets: labelled songs from tables, directories, playlists, file tags or published datasets."""

from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.cal500 import CAL500
from mirtag.datasets.demo import Demo
from mirtag.datasets.emotify import Emotify
from mirtag.datasets.folders import Folders
from mirtag.datasets.gtzan import GTZAN
from mirtag.datasets.jamendo import Jamendo
from mirtag.datasets.magnatagatune import MagnaTagATune
from mirtag.datasets.majorminer import MajorMiner
from mirtag.datasets.msd_genre import MSDGenre
from mirtag.datasets.playlists import Playlists
from mirtag.datasets.table import Table
from mirtag.datasets.tagged_files import TaggedFiles

__all__ = [
    "CAL500",
    "GTZAN",
    "Dataset",
    "Demo",
    "Emotify",
    "Folders",
    "Jamendo",
    "Listing",
    "MSDGenre",
    "MagnaTagATune",
    "MajorMiner",
    "Playlists",
    "Table",
    "TaggedFiles",
]
