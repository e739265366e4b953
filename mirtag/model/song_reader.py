"""Reading one song, from a file, samples or frames, into the inputs that a model was trained on."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mirtag.core.files import PathLike
from mirtag.core.text import read_text
from mirtag.data.frames import ArrayLayout, Frames
from mirtag.data.lyrics import LYRICS_SUFFIXES, count_stems
from mirtag.data.views import INPUT_NAMES, Columns, Views
from mirtag.errors import DataError, FileError, UsageError, require
from mirtag.features import Extractor
from mirtag.io.array_files import is_precomputed, read_named_frames
from mirtag.io.audio.decoding import convert_samples, decode_audio

SongSource = PathLike | np.ndarray
"""A file; samples, with their `sample_rate`; or (T, D) frames."""


@dataclass(frozen=True)
class SongReader:
    """Converts files and arrays to one model's inputs. The attributes are those of `Model`."""

    extractor: Extractor | None
    inputs: list[str]
    frame_width: int
    array_layout: ArrayLayout

    def read_song(self, song: SongSource, sample_rate: int | None) -> Views:
        """Return the inputs of `song`, whose samples, if any, are at `sample_rate`. Raises `Silent` for silence."""
        if not isinstance(song, np.ndarray):
            try:
                return self._read_file(song)
            except (DataError, UsageError) as error:
                raise FileError(song, error) from error
        if sample_rate is not None:
            return self._wrap_features(self.require_extractor().extract_resampled(song, sample_rate))
        require(
            song.ndim == 2 and song.shape[1] == self.frame_width,
            f"song must be samples with a sample_rate, or frames of shape (T, {self.frame_width}), got {song.shape}",
        )
        return self.wrap_frames(song)

    def read_samples(self, song: SongSource, sample_rate: int | None) -> np.ndarray:
        """Return the mono samples of `song`, converted from `sample_rate` to the highest that the extractor needs."""
        target_rate = self.require_extractor().max_sample_rate
        if not isinstance(song, np.ndarray):
            return decode_audio(song, target_rate)
        if not sample_rate:
            raise UsageError(f"tags over time require samples and their sample_rate, got sample_rate={sample_rate}")
        return convert_samples(song, sample_rate, target_rate)

    def is_lyrics_file(self, path: PathLike | None) -> bool:
        """Return True if the model reads the file at `path` as lyrics."""
        return "words" in self.inputs and Path(path or "").suffix.lower() in LYRICS_SUFFIXES

    def get_input_type(self, path: PathLike | None) -> str:
        """Return which of the model's inputs the file at `path` provides; with None, which samples provide."""
        if self.is_lyrics_file(path):
            return "words"
        if self.extractor:
            return self.extractor.gives
        return "frames"

    def require_extractor(self) -> Extractor:
        """Return the extractor, or raise the `UsageError` that says why the model cannot tag audio."""
        if self.extractor is None:
            descriptions = INPUT_NAMES | {"frames": "ready-made frames"}
            trained_on = " and ".join(descriptions[input_type] for input_type in self.inputs)
            raise UsageError(f"this model cannot tag audio: it learned from {trained_on}")
        return self.extractor

    def wrap_frames(self, frames: np.ndarray) -> Views:
        """Return one song's (T, D) `frames` as views."""
        if frames.shape[1] != self.frame_width:
            raise DataError(f"expected {self.frame_width or 'no'} features per frame, got {frames.shape[1]}")
        return Views(frames=Frames.from_arrays([frames]))

    def _read_file(self, path: PathLike) -> Views:
        """Return the views of the lyrics, audio or precomputed array file at `path`.

        An array with one row is a vector if the model takes no frames; any other array is frames.
        """
        if self.is_lyrics_file(path):
            return Views(words=[count_stems(read_text(path))])
        if not is_precomputed(path):
            return self._wrap_features(self.require_extractor().describe_file(path))
        frames, names = read_named_frames(path, self.array_layout)
        if "frames" not in self.inputs and len(frames) == 1:
            return Views(vectors=Columns(frames, names))
        return self.wrap_frames(frames)

    def _wrap_features(self, rows: np.ndarray) -> Views:
        """Wrap the extractor's output `rows` as the views of one song, checking the width if they are frames."""
        extractor = self.require_extractor()
        if extractor.gives == "frames":  # checks the width, in case the extractor has changed since training
            return self.wrap_frames(rows)
        return extractor.create_views([rows])


def get_song_path(song: SongSource) -> str | None:
    """Return the path of `song`, or None for an array."""
    if isinstance(song, np.ndarray):
        return None
    return os.fspath(song)
