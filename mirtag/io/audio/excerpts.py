"""A song's audio, decoded lazily and once for all analyzers: in full, or as evenly spaced excerpts of a long song."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mirtag.core.files import PathLike
from mirtag.io.audio.decoding import convert_samples, decode_at_rates, decode_spans, read_header_duration, scan_file
from mirtag.io.audio.samples import remove_silence

EXCERPT_COUNT = 7
EXCERPT_SECONDS = 8.976  # three of musicnn's patches
MAX_UNCUT_SECONDS = 70
_MIN_AUDIBLE_FRACTION = 0.8
_MAX_HEADER_ERROR_SECONDS = 0.5
_MAX_HEADER_ERROR_RATIO = 0.05


class Excerpt(NamedTuple):
    """Mono samples, and their start time in seconds."""

    start: float
    samples: np.ndarray


class SongAudio:
    """The audio of the file at `path`. The first request decodes it for all of `sample_rates`.

    Attributes
    ----------
    was_decoded
        Whether any audio has been decoded yet.
    """

    def __init__(self, path: PathLike, sample_rates: Collection[int]) -> None:
        self.path = path
        self.sample_rates = set(sample_rates)
        self.was_decoded = False
        self._samples: dict[int, np.ndarray] = {}
        self._spans: dict[int, list[Excerpt]] | None = None
        self._excerpts: dict[int, list[Excerpt]] = {}

    @classmethod
    def from_samples(cls, samples: np.ndarray, rate: int, sample_rates: Collection[int]) -> "SongAudio":
        """Wrap `samples` at `rate`, which are resampled to each of `sample_rates`."""
        audio = cls("the samples", sample_rates)
        audio._samples = {
            sample_rate: convert_samples(samples, rate, sample_rate) for sample_rate in audio.sample_rates
        }
        audio._spans = {}
        return audio

    def get_samples(self, sample_rate: int) -> np.ndarray:
        """Return the full song's mono samples at `sample_rate`."""
        if not self._samples:
            self.was_decoded = True
            self._samples = decode_at_rates(self.path, self.sample_rates)
        return self._samples[sample_rate]

    def get_excerpts(self, sample_rate: int) -> list[Excerpt]:
        """Return a short song without its silences, or excerpts of a long one, at `sample_rate`. Empty for silence."""
        if sample_rate not in self._excerpts:
            self._excerpts[sample_rate] = self._select_excerpts(sample_rate)
        return self._excerpts[sample_rate]

    def _select_excerpts(self, sample_rate: int) -> list[Excerpt]:
        """Decode only the excerpts of a long file. Cut them from the full audio if it is short, or they are too silent.

        A header whose duration is far from the packets' also causes a full decode.
        """
        if self._spans is None:
            self.was_decoded = True
            self._spans = _decode_excerpts(self.path, self.sample_rates)
        if self._spans:
            excerpts = self._spans[sample_rate]
            audible = remove_silence(np.concatenate([excerpt.samples for excerpt in excerpts]), sample_rate)
            if len(audible) >= _MIN_AUDIBLE_FRACTION * EXCERPT_COUNT * EXCERPT_SECONDS * sample_rate:
                return excerpts
        return _cut_excerpts(self.get_samples(sample_rate), sample_rate)


def are_excerpts_corrected(path: PathLike) -> bool:
    """Return True if the excerpts of `path` need packet trimming, or its header's duration is off by more than 0.5 s.

    Return False otherwise, and for a file that is decoded whole: a short one, or one whose header is off by over 5%.
    """
    header_seconds = read_header_duration(path)
    if header_seconds <= MAX_UNCUT_SECONDS:
        return False
    scan = scan_file(path, _compute_starts(header_seconds), EXCERPT_SECONDS)
    if abs(scan.nominal_duration - header_seconds) > _MAX_HEADER_ERROR_RATIO * header_seconds:
        return False
    return scan.needs_trimming or abs(scan.duration - header_seconds) > _MAX_HEADER_ERROR_SECONDS


def _cut_excerpts(samples: np.ndarray, sample_rate: int) -> list[Excerpt]:
    """Remove silence, then cut `EXCERPT_COUNT` excerpts, or return a short song whole and a silent one as no excerpts.

    Start times are relative to the audio without its silences.
    """
    audible = remove_silence(samples, sample_rate)
    if not len(audible):
        return []
    if len(audible) <= MAX_UNCUT_SECONDS * sample_rate:
        return [Excerpt(0, np.array(audible))]
    sample_count = round(EXCERPT_SECONDS * sample_rate)
    starts = _compute_starts(len(audible) / sample_rate)
    return [Excerpt(start, np.array(audible[round(start * sample_rate) :][:sample_count])) for start in starts]


def _decode_excerpts(path: PathLike, sample_rates: Collection[int]) -> dict[int, list[Excerpt]]:
    """Decode only the excerpts, by sample rate. Return {} if the file is short, or its header's duration is far off."""
    header_seconds = read_header_duration(path)
    if header_seconds <= MAX_UNCUT_SECONDS:
        return {}
    starts = _compute_starts(header_seconds)
    spans, scan = decode_spans(path, sample_rates, starts, EXCERPT_SECONDS)
    if abs(scan.nominal_duration - header_seconds) > _MAX_HEADER_ERROR_RATIO * header_seconds:
        return {}
    if abs(scan.duration - header_seconds) > _MAX_HEADER_ERROR_SECONDS:
        # Copies of a song must have their excerpts at the same times, whatever their headers estimate.
        if scan.duration <= MAX_UNCUT_SECONDS:
            return {}
        starts = _compute_starts(scan.duration)
        spans, _ = decode_spans(path, sample_rates, starts, EXCERPT_SECONDS)
    if not spans:
        return {}
    return {
        sample_rate: [Excerpt(start, span[sample_rate]) for start, span in zip(starts, spans, strict=True)]
        for sample_rate in sample_rates
    }


def _compute_starts(song_seconds: float) -> list[float]:
    """Return the start times that centre each excerpt in one of `EXCERPT_COUNT` equal segments of the song."""
    return [(index + 0.5) * song_seconds / EXCERPT_COUNT - EXCERPT_SECONDS / 2 for index in range(EXCERPT_COUNT)]
