"""The base class of extractors, and the analyzers through which their frames are cached."""

import functools
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import xxhash

from mirtag.core.cache import Cache, mark_used
from mirtag.core.component import Component
from mirtag.core.files import PathLike
from mirtag.core.keys import compute_digest
from mirtag.core.threads import limit_blas_threads
from mirtag.data.frames import ArrayLayout, Frames, FrameSource
from mirtag.data.views import Views
from mirtag.errors import DataError, FileError, Silent, require
from mirtag.features.analyzer import LANDMARKS, NORMAL_RMS, Analyzer, LandmarkAnalyzer, SongFile, StoreKey
from mirtag.features.signal.framing import Framing
from mirtag.features.store import FeatureStore, SongFeatures, open_project_store
from mirtag.io.array_files import is_precomputed, read_frames
from mirtag.io.audio.decoding import convert_samples, decode_audio
from mirtag.io.audio.excerpts import SongAudio
from mirtag.io.audio.landmarks import NO_LANDMARKS, extract_middle_landmarks
from mirtag.io.audio.samples import find_audible_span, is_silent, normalize_rms

MIN_SAMPLE_RATE = 8_000
MAX_SAMPLE_RATE = 96_000
_FRAMES = "frames"


class SongInput(NamedTuple):
    """One song's feature rows, as input to training.

    Attributes
    ----------
    source
        The rows, or a function that loads them.
    width
        The number of features in a row.
    checksum
        A hash of the rows, independent of the file's name and container.
    """

    source: FrameSource
    width: int
    checksum: str


@functools.cache
def _raise_malloc_threshold() -> None:
    """Allocate and free a 30 MB block, which raises glibc's dynamic mmap threshold.

    glibc reuses freed memory only up to the size of the largest block that it has freed. Otherwise the arrays of every
    song cause new page faults, which take 10% of the extraction time.
    """
    np.empty(30 << 20, np.uint8)


class Extractor(Component):
    """Base class of feature extractors, which compute one feature vector per frame of audio.

    Subclasses implement `feature_names` and `describe`, and override `frame_rate` if the hop is not 25 ms.

    Parameters
    ----------
    sample_rate
        The rate in Hz to which audio is resampled, from 8,000 to 96,000.
    trim
        Whether to remove leading and trailing silence.
    normalize
        Whether to scale each song to a fixed RMS, so that its features do not depend on the gain of the file.
    """

    gives: ClassVar[str] = "frames"
    """The input type that its output has for a reference."""
    version: ClassVar[int | str | None] = None
    """Increment it when the output changes. If None, cached frames are keyed by the class's source code."""

    sample_rate: int = 22050
    trim: bool = False
    normalize: bool = False

    @property
    def feature_names(self) -> list[str]:
        """Return one unique name per column."""
        raise NotImplementedError

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Compute the features of each frame of `samples`. Subclasses implement this; callers use `extract`.

        Parameters
        ----------
        samples
            Mono float32 audio at `sample_rate`, at least 50 ms long. Long recordings are memory-mapped.

        Returns
        -------
        np.ndarray
            The features, of shape (frames, len(feature_names)).
        """
        raise NotImplementedError

    @property
    def frame_rate(self) -> float:
        """Return the number of frames per second."""
        return self.sample_rate / self.framing.hop

    @property
    def framing(self) -> Framing:
        """Return the default framing at `sample_rate`: 50 ms frames with 50% overlap."""
        return Framing(self.sample_rate)

    def check(self) -> None:
        """Raise `UsageError` if a setting is invalid or a dependency is missing. Called before any file is read."""
        require(
            MIN_SAMPLE_RATE <= self.sample_rate <= MAX_SAMPLE_RATE,
            f"features.sample_rate must be from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}, got {self.sample_rate}",
        )

    def prepare(self) -> None:
        """Fetch resources such as weights. Called once before decoding, and only if any audio must be decoded."""

    def export_weights(self, folder: Path) -> None:
        """Copy the resources that `prepare` fetches to `folder`, to bundle them with a logged model.

        Parameters
        ----------
        folder
            A directory that does not exist yet.
        """

    def use_weights(self, folder: Path) -> None:
        """Load the weights from `folder` instead of downloading them.

        Parameters
        ----------
        folder
            A directory that `export_weights` wrote.
        """

    @property
    def max_sample_rate(self) -> int:
        """Return the highest sample rate, in Hz, at which the extractor reads audio."""
        return self.sample_rate

    @property
    def song_analyzers(self) -> dict[str, Analyzer]:
        """Return the analyzers that compute its one row per song, by name; empty for a frame-level extractor."""
        return {}

    def open_store(self, cache: Cache | None) -> FeatureStore:
        """Open the feature store for its results: the project's in `cache`, or with None one in memory."""
        return open_project_store(cache)

    def create_analyzers(self, cache: Cache, layout: ArrayLayout) -> dict[str, Analyzer]:
        """Create the analyzers that write frames and landmarks to `cache`; `layout` applies to precomputed files."""
        return {
            _FRAMES: _FrameAnalyzer(extractor=self, cache=cache, layout=layout),
            LANDMARKS: _MiddleLandmarkAnalyzer(sample_rate=self.sample_rate, cache=cache),
        }

    def create_song_input(self, path: Path, song: SongFeatures, analyzers: dict[str, Analyzer]) -> SongInput:
        """Return the training input for the file at `path`, from the results `song` of its `analyzers`."""
        analyzer = analyzers[_FRAMES]
        assert isinstance(analyzer, _FrameAnalyzer)
        width, *checksum_words = song.arrays[_FRAMES].tolist()
        checksum = "".join(f"{word:016x}" for word in checksum_words)
        return SongInput(functools.partial(analyzer.load_frames, path, song.audio_hash, checksum), width, checksum)

    def create_views(self, sources: Sequence[FrameSource]) -> Views:
        """Return the view `frames` of the songs whose rows `sources` provides."""
        return Views(frames=Frames(sources, self.feature_names, rate=self.frame_rate))

    def detect_non_music(self, songs: Views) -> list[str]:
        """Return for each of `songs` the reason why it is not music; always empty for a frame-level extractor."""
        return [""] * songs.n_songs

    @property
    def has_descriptors(self) -> bool:
        """Return whether `compute_descriptors` gives any columns."""
        return False

    def compute_descriptors(self, songs: Views) -> np.ndarray:
        """Return the (songs, descriptors) values of `songs`, such as energy; no columns if it computes none."""
        return np.empty((songs.n_songs, 0))

    def extract_resampled(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """Resample `samples` from `rate` Hz and return their features. Raise `Silent` if they are silent."""
        samples = convert_samples(samples, rate, self.sample_rate)
        if len(samples) and is_silent(samples):
            raise Silent("the samples")
        return self.extract(samples)

    def describe_file(self, path: PathLike) -> np.ndarray:
        """Decode the audio file at `path` and return its features, as `extract` does.

        Raises
        ------
        FileError
            If the file cannot be decoded or its features computed; the subclass `Silent` if it is silent.
        """
        return self.extract_audible(decode_audio(path, self.sample_rate), path)

    def extract_audible(self, samples: np.ndarray, path: PathLike) -> np.ndarray:
        """Return the features of `samples`, as `extract` does, with errors that name their file `path`.

        Raises
        ------
        FileError
            If `extract` raises `DataError`; the subclass `Silent` if `samples` are silent.
        """
        if len(samples) >= self.framing.length and is_silent(samples):
            raise Silent(path)
        try:
            return self.extract(samples)
        except DataError as error:
            raise FileError(path, error) from error

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """Trim and normalize `samples` as configured, call `describe`, and validate its output.

        Parameters
        ----------
        samples
            Mono audio at `sample_rate`, at least 50 ms long.

        Returns
        -------
        np.ndarray
            Finite float32 features, of shape (frames, len(feature_names)).

        Raises
        ------
        DataError
            If `samples` are not mono or are too short, or the features have the wrong shape or are not finite.
        """
        self.check()
        _raise_malloc_threshold()
        samples = np.asanyarray(samples, dtype=np.float32)
        if samples.ndim != 1:
            raise DataError(f"samples must be mono (1-dimensional), got shape {samples.shape}")
        if len(samples) < self.framing.length:
            raise DataError(f"too short: {1000 * len(samples) / self.sample_rate:.0f} ms; the minimum is 50 ms")
        if (self.trim or self.normalize) and not is_silent(samples):
            samples = samples[self.kept_span(samples)]
            if self.normalize:
                samples = normalize_rms(samples, NORMAL_RMS)
        with limit_blas_threads(), redirect_stdout(sys.stderr):  # stdout is reserved for results
            frames = np.asarray(self.describe(samples), dtype=np.float32)
        class_name = type(self).__name__
        if frames.ndim != 2 or not len(frames) or frames.shape[1] != len(self.feature_names):
            raise DataError(f"{class_name} returned shape {frames.shape} for {len(self.feature_names)} feature_names")
        if not np.isfinite([frames.min(), frames.max()]).all():
            raise DataError(f"{class_name} returned values that are not finite")
        return frames

    def kept_span(self, samples: np.ndarray) -> slice:
        """Return the slice of `samples` that remains after trimming; all of them if less than a frame would remain."""
        if self.trim:
            span = find_audible_span(samples)
            if span.stop - span.start >= self.framing.length:
                return span
        return slice(0, len(samples))


def compute_checksum(frames: np.ndarray) -> str:
    """Return a hash of the values of `frames`."""
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(frames).data)


class _FrameAnalyzer(Analyzer):
    """Writes a song's frames to `cache`, as they are too large for the store, and returns their width and checksum."""

    dtype = np.uint64
    min_parallel_count = 2

    extractor: Extractor
    cache: Cache
    layout: ArrayLayout

    def __post_init__(self) -> None:
        self.sample_rate = self.extractor.sample_rate  # type: ignore[misc]
        # Computed once, since a class without a source file gets a different key in each process.
        self.settings_key = compute_digest(self.extractor, vars(self.layout))

    def get_store_key(self, name: str) -> StoreKey:
        """Return a key made of `name` and a digest of the extractor and the layout."""
        return StoreKey(f"{name}:{self.settings_key}", "")

    def prepare(self) -> None:
        """Prepare the extractor."""
        self.extractor.prepare()

    def is_complete(self, audio_hash: str, values: np.ndarray) -> bool:
        """Return whether the frames of `audio_hash` are still cached. Silence has empty `values` and no frames."""
        path = self.cache.get_entry_path("features", self._get_cache_key(audio_hash))
        mark_used(path)  # a run with a cached reference may never read the frames
        return not len(values) or path.exists()

    def analyze_file(self, song: SongFile, audio: SongAudio) -> np.ndarray:
        """Cache the frames of `song`, decoded through `audio`, and return their width and two checksum words."""
        frames = self._load_or_extract_frames(song, audio)
        checksum_words = np.frombuffer(bytes.fromhex(compute_checksum(frames)), ">u8")
        return np.array([frames.shape[1], *checksum_words.tolist()], self.dtype)

    def load_frames(self, path: Path, audio_hash: str, checksum: str) -> np.ndarray:
        """Return the frames of `audio_hash` from the cache, or else extract them again from the file at `path`.

        Raise `FileError` if the extracted frames do not match `checksum`, because the file has changed.
        """
        frames = self.cache.read_array("features", self._get_cache_key(audio_hash))
        if frames is None:  # the entry was pruned or is corrupt
            frames = self._load_or_extract_frames(SongFile.from_path(path), SongAudio(path, [self.sample_rate]))
            if compute_checksum(frames) != checksum:
                raise FileError(path, "the file changed during the run; run again")
        return frames

    def _load_or_extract_frames(self, song: SongFile, audio: SongAudio) -> np.ndarray:
        """Return the cached frames of `song`, or else extract them, or read them if precomputed, and cache them."""

        def extract_frames() -> np.ndarray:
            if is_precomputed(song.path):
                audio.was_decoded = True
                frames = read_frames(song.path, self.layout)
            else:
                frames = self.extractor.extract_audible(audio.get_samples(self.sample_rate), song.path)
            song.check_unchanged()
            return frames

        return self.cache.load_or_compute_array("features", self._get_cache_key(song.audio_hash), extract_frames)

    def _get_cache_key(self, audio_hash: str) -> str:
        return compute_digest(audio_hash, self.settings_key)


class _MiddleLandmarkAnalyzer(LandmarkAnalyzer):
    """Computes the landmarks of the middle of a song, which is fully decoded for its frames anyway.

    They are also written to `cache`, so that concurrent jobs and cluster workers decode a song only once.
    """

    version = 1

    sample_rate: int  # type: ignore[misc]
    cache: Cache

    def get_store_key(self, name: str) -> StoreKey:
        """Return a key made of `name`, the sample rate and the version."""
        return StoreKey(f"middle {name}:{self.sample_rate}", str(self.version))

    def analyze_file(self, song: SongFile, audio: SongAudio) -> np.ndarray:
        """Return the landmarks of `song`, decoded through `audio`; none for a file of precomputed features."""

        def compute_landmarks() -> np.ndarray:
            landmarks = extract_middle_landmarks(audio.get_samples(self.sample_rate), self.sample_rate)
            song.check_unchanged()
            return landmarks

        if is_precomputed(song.path):
            return NO_LANDMARKS
        key = compute_digest(song.audio_hash, self.get_store_key(LANDMARKS))
        return self.cache.load_or_compute_array("landmarks", key, compute_landmarks)
