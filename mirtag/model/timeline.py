"""Time-resolved predictions: tags for windows of a song, and tag weights for its frames."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mirtag.core.arrays import iter_chunks
from mirtag.data.views import Views
from mirtag.errors import FileError, require
from mirtag.model.song_reader import SongReader, SongSource, get_song_path
from mirtag.model.tagging import Tagging


class Window(NamedTuple):
    """The tags of a song from `start` to `end`, in seconds."""

    start: float
    end: float
    tagging: Tagging


class Located(NamedTuple):
    """The contribution of each frame of a song to each tag."""

    edges: np.ndarray
    """(T + 1,): the start time of each frame and the end time of the last, in seconds."""
    weights: np.ndarray
    """(T, tags): the weight of each frame for each tag."""


def tag_windows(
    reader: SongReader,
    song: SongSource,
    sample_rate: int | None,
    seconds: float | None,
    tag_samples: Callable[..., Tagging],
) -> list[Window]:
    """Call `tag_samples` on half-overlapping windows of `seconds` of `song`, which `reader` reads at `sample_rate`."""
    require(
        seconds is None or 0.5 <= seconds < np.inf, f"window must be finite and at least 0.5 seconds, got {seconds}"
    )
    extractor = reader.require_extractor()
    path = get_song_path(song)
    samples = reader.read_samples(song, sample_rate)
    rate = extractor.max_sample_rate
    default_seconds = min(30, max(3, len(samples) / rate / 6))
    size = min(len(samples), round((seconds or default_seconds) * rate))
    if size * extractor.sample_rate < extractor.framing.length * rate:
        raise FileError(path or "the samples", "too short: one frame takes 50 ms")
    windows = []
    last_start = len(samples) - size
    for start in [*range(0, last_start, max(1, size // 2)), last_start]:
        for window_samples in iter_chunks(samples[start : start + size], size):  # releases memory-mapped pages
            tagging = replace(tag_samples(window_samples, sample_rate=rate), path=path)
            windows.append(Window(start / rate, (start + size) / rate, tagging))
    return windows


def locate_tags(
    reader: SongReader, song: SongSource, sample_rate: int | None, compute_weights: Callable[[Views], np.ndarray | None]
) -> Located | None:
    """Return the weights that `compute_weights` assigns to the frames of `song`, with their times.

    `reader` reads the song, whose samples, if any, are at `sample_rate`.
    """
    extractor = reader.require_extractor()
    samples = reader.read_samples(song, sample_rate)
    frames = extractor.extract_audible(samples, get_song_path(song) or "the samples")
    weights = compute_weights(reader.wrap_frames(frames))
    if weights is None:
        return None
    start = extractor.kept_span(samples).start / extractor.sample_rate
    return Located(start + np.arange(len(weights) + 1) / extractor.frame_rate, weights)
