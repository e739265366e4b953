"""Reading the songs' files for training, through the feature store."""

import functools
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mirtag.core.cache import Cache
from mirtag.core.progress import track_progress
from mirtag.core.workers import Workers
from mirtag.data.frames import ArrayLayout, Frames, FrameSource
from mirtag.data.views import Views
from mirtag.errors import FileError, Silent
from mirtag.features import Extractor
from mirtag.features.analyzer import LANDMARKS
from mirtag.features.base import SongInput, compute_checksum
from mirtag.io.array_files import ARRAY_SUFFIXES, is_precomputed, read_frames, read_named_frames, split_member_path
from mirtag.io.audio.landmarks import NO_LANDMARKS

log = logging.getLogger(__name__)

# By `Extractor.gives`: the label of the progress bar, and the message that counts new and stored songs.
_MESSAGES = {
    "frames": ("Extracting features", "Frames: %d files extracted, %d reused"),
    "summary": ("Analysing", "Songs: %d analysed, %d known"),
}


class FileFeatures(NamedTuple):
    """The features of one file, and its identity.

    Attributes
    ----------
    input
        The source, width and checksum of the features.
    audio_hash, landmarks
        The hash of the encoded audio, and its fingerprint. Both are empty for a file that is not audio.
    was_decoded
        False if everything was in the store.
    """

    input: SongInput
    audio_hash: str = ""
    landmarks: np.ndarray = NO_LANDMARKS
    was_decoded: bool = False


class _PrecomputedFrames(Extractor):
    """A replacement for the extractor when every file holds precomputed frames."""

    version = 1
    not_in_key = ("paths", "layout")

    paths: list[Path]
    layout: ArrayLayout

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"paths": []}  # workers do not need them

    def create_views(self, sources: Sequence[FrameSource]) -> Views:
        """Wrap `sources` as frames, with the column names of the first readable file."""
        for path in self.paths:
            with suppress(FileError):  # reported with the other unreadable files
                names = read_named_frames(path, self.layout)[1]
                return Views(frames=Frames(sources, names, rate=self.layout.frame_rate))
        return Views(frames=Frames(sources, ["?"], rate=self.layout.frame_rate))


def select_extractor(extractor: Extractor, paths: list[Path], layout: ArrayLayout) -> Extractor:
    """Return `extractor` if any of `paths` is audio, or else one that reads their frames with `layout`."""
    if all(map(is_precomputed, paths)):
        return _PrecomputedFrames(paths=paths, layout=layout)
    return extractor


def read_files(
    paths: list[Path], extractor: Extractor, layout: ArrayLayout, cache: Cache, workers: Workers
) -> tuple[dict[Path, FileFeatures], dict[Path, str]]:
    """Return the features of the `paths` that could be read, and the reason for each failure.

    `workers` run `extractor` on the files whose results are not yet in its store or `cache`. Arrays are read with
    `layout`.
    """
    label, count_message = _MESSAGES[extractor.gives]
    array_paths = [path for path in paths if extractor.gives == "frames" and _is_array_file(path)]
    results = {path: _read_array_file(path, layout) for path in track_progress(array_paths, "Reading frames")}
    analyzed_paths = [path for path in paths if path not in results]
    if analyzed_paths:
        analyzers = extractor.create_analyzers(cache, layout)
        songs = extractor.open_store(cache).iter_features(
            list(map(str, analyzed_paths)), analyzers, workers, label=label
        )
        for song, path in zip(songs, analyzed_paths, strict=True):
            if isinstance(song, FileError):
                results[path] = song
            elif song.is_silent:
                results[path] = Silent(path)
            else:
                song_input = extractor.create_song_input(path, song, analyzers)
                audio_hash = "" if is_precomputed(path) else song.audio_hash
                results[path] = FileFeatures(song_input, audio_hash, song.arrays[LANDMARKS], song.was_decoded)

    features = {}
    reasons = {}
    widths = Counter(result.input.width for result in results.values() if isinstance(result, FileFeatures))
    modal_width = max(widths, key=widths.__getitem__, default=0)
    for path in paths:
        result = results[path]
        if isinstance(result, FileError):
            reasons[path] = result.reason
        elif result.input.width != modal_width:
            reasons[path] = f"{result.input.width} features a frame, where the other songs have {modal_width}"
        else:
            features[path] = result
    if features:
        decoded_count = sum(result.was_decoded for result in features.values())
        log.info(count_message, decoded_count, len(features) - decoded_count)
    return features, reasons


def _is_array_file(path: Path) -> bool:
    return split_member_path(path)[0].suffix.lower() in ARRAY_SUFFIXES


def _read_array_file(path: Path, layout: ArrayLayout) -> FileFeatures | FileError:
    """Validate the array at `path`, and return a loader that rereads it on each use instead of caching a copy.

    Return a `FileError` instead of raising it.
    """
    try:
        frames = read_frames(path, layout)
    except FileError as error:
        return error
    checksum = compute_checksum(frames)
    load_frames = functools.partial(_load_unchanged_frames, path, layout, checksum)
    return FileFeatures(SongInput(load_frames, frames.shape[1], checksum))


def _load_unchanged_frames(path: Path, layout: ArrayLayout, checksum: str) -> np.ndarray:
    """Read the frames at `path`. Raise `FileError` if they no longer match `checksum`."""
    frames = read_frames(path, layout)
    if compute_checksum(frames) != checksum:
        raise FileError(path, "the file changed during the run; run again")
    return frames
