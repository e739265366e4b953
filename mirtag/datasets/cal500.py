"""The CAL500 dataset, in its published layout or as Mulan's ARFF file."""

import io
import re
from pathlib import Path
from typing import ClassVar

import numpy as np

from mirtag.core.text import read_lines, read_text
from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing
from mirtag.errors import FileError, make_unknown_name_error, require
from mirtag.io.discovery import find_songs

# In Mulan's file, the first tag (`Angry`) lacks its group prefix.
_EMOTION_OR_SONG_TAG = re.compile(r"(NOT-)?(Emotion|Song)|Angry")


class CAL500(Dataset):
    """The CAL500 dataset: 502 songs annotated with 174 tags.

    Parameters
    ----------
    path
        A directory in the published layout, or Mulan's `cal500.arff`.
    tags
        `paper` for the 111 tags outside the Emotion and Song groups, or `all`.
    soft
        Read the fractions of votes in `softAnnotations.txt` instead of the binary labels.
    """

    citation: ClassVar[str] = (
        "D. Turnbull, L. Barrington, D. Torres and G. Lanckriet, Semantic annotation and retrieval of music and "
        "sound effects, IEEE TASLP 16(2), 2008."
    )
    licence: ClassVar[str] = "© 2007 The Regents of the University of California; for non-profit research."
    layout: ClassVar[str] = (
        "CAL500 comes from UCSD's Computer Audition Laboratory. dataset.path is a directory with songNames.txt, "
        "vocab.txt, hardAnnotations.txt and delta/<song>.delta or audio/<song>.mp3; or Mulan's cal500.arff."
    )

    tags: str = "paper"
    soft: bool = False

    def read(self) -> Listing:
        """Read the published layout if `path` has frames or audio, and otherwise the ARFF file."""
        if self.tags not in ("paper", "all"):
            raise make_unknown_name_error("dataset.tags", self.tags, ("paper", "all"))
        root = self.root()
        files = {path.stem: path.absolute() for path, _ in find_songs([root], {".delta"}) or find_songs([root])}
        if root.is_dir() and files:
            return self._read_published_layout(root, files)
        require(not self.soft, f"dataset.soft=true needs the published layout, with frames or audio. {self.layout}")
        return self._read_arff(self._find_file("cal500.arff", "CAL500.arff"))

    def _read_published_layout(self, root: Path, files: dict[str, Path]) -> Listing:
        """Read the song names, vocabulary and soft or hard annotations in `root`; `files` maps ids to audio."""
        song_ids = [line for _, line in read_lines(self.existing(root / "songNames.txt"))]
        vocabulary = [line for _, line in read_lines(self.existing(root / "vocab.txt"))]
        path = self.existing(root / ("softAnnotations.txt" if self.soft else "hardAnnotations.txt"))
        try:
            labels = np.loadtxt([line.replace(",", " ") for _, line in read_lines(path)], ndmin=2)
            if labels.shape != (len(song_ids), len(vocabulary)):
                raise ValueError(f"{labels.shape} values for {len(song_ids)} songs and {len(vocabulary)} tags")
            invalid_values = labels[~((labels >= 0) & (labels <= 1))]
            if invalid_values.size:
                raise ValueError(f"every value must be from 0 to 1, got {invalid_values[0]}")
        except ValueError as error:
            raise FileError(path, error) from error
        listing = self._create_listing(song_ids, vocabulary, labels)
        for song in listing.songs:
            song.path = files.get(song.id)
            song.listeners = 1 if self.soft else None
            song.artist, _, song.title = song.id.partition("-")
        return listing

    def _read_arff(self, path: Path) -> Listing:
        """Read Mulan's file. It has no song names, so the ids are row numbers and the artists are unknown."""
        from scipy.io import arff

        text = read_text(path)
        try:
            records, metadata = arff.loadarff(io.StringIO(text, newline=None))
            values = np.array(records.tolist(), dtype=object).astype(float).reshape(len(records), -1)
        except Exception as error:  # SciPy's parser raises many exception types
            raise FileError(path, f"not a readable ARFF file ({error})") from error
        names = np.array(metadata.names())
        is_tag = np.array(metadata.types()) == "nominal"
        song_ids = [str(row + 1) for row in range(len(values))]
        listing = self._create_listing(song_ids, names[is_tag].tolist(), values[:, is_tag])
        listing.vector_names = names[~is_tag].tolist()
        for song, vector in zip(listing.songs, values[:, ~is_tag], strict=True):
            song.vector = vector
        return listing

    def _create_listing(self, song_ids: list[str], vocabulary: list[str], labels: np.ndarray) -> Listing:
        """List the songs with their `labels`, without the emotion and song tags unless `tags` is "all"."""
        columns = {tag: column for column, tag in enumerate(vocabulary)}
        tags = [tag for tag in columns if self.tags == "all" or not _EMOTION_OR_SONG_TAG.match(tag)]
        listing = Listing([], tag_order=tags)
        for song_id, row in zip(song_ids, labels, strict=True):
            listing.songs.append(Song(song_id, {tag: float(row[columns[tag]]) for tag in tags}))
        return listing
