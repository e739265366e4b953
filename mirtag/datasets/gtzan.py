"""The GTZAN genre dataset."""

import re
from typing import ClassVar

from mirtag.core.text import read_lines
from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing
from mirtag.errors import FileError


class GTZAN(Dataset):
    """The GTZAN genre dataset in the fault-filtered split, which omits its known faults and separates artists.

    Parameters
    ----------
    path
        The directory with the three split files and the audio.
    """

    citation: ClassVar[str] = (
        "G. Tzanetakis and P. Cook, Musical genre classification of audio signals, IEEE TSAP 10(5), 2002. The split: "
        "C. Kereliuk, B. L. Sturm and J. Larsen, Deep learning and music adversaries, IEEE TMM 17(11), 2015."
    )
    licence: ClassVar[str] = "See the terms where you get the audio."
    layout: ClassVar[str] = (
        "dataset.path is a directory with GTZAN's <genre>/<genre>.00000.wav (or .au), directly or under genres/, and "
        "train_filtered.txt, valid_filtered.txt and test_filtered.txt from github.com/coreyker/dnn-mgr."
    )

    def read(self) -> Listing:
        """Read the three split files. A song's genre is the name of its directory."""
        root = self.root().absolute()
        audio_directory = self.existing(root / "genres", root / "genres_original", root)
        songs = []
        for split in ("train", "valid", "test"):
            split_file = self.existing(root / f"{split}_filtered.txt", root / f"gtzan_{split}_filtered.txt")
            for line, text in read_lines(split_file):
                song_id = text.replace("\\", "/")
                match = re.fullmatch(r"([\w-]+)/[\w.-]+\.\w+", song_id)
                if match is None:
                    raise FileError(split_file, f"line {line}: expected a path like pop/pop.00000.wav, got {text!r}")
                path = audio_directory / song_id
                if path.with_suffix(".au").exists():
                    path = path.with_suffix(".au")
                songs.append(Song(song_id, {match[1]: 1}, path, fold=split))
        return Listing(songs)
