"""The base class of analyzers, which compute song-level features without labels.

To add a built-in analyzer, subclass `Analyzer` in `mirtag/features/` with a `version`, and export it from that
package's `__init__.py`. Then add its YAML file to `conf/analyzer/`, and its golden values to
`tests/features/test_versions.py`.
"""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mirtag.core.component import Component
from mirtag.core.files import PathLike, get_file_signature
from mirtag.core.keys import compute_digest, get_declared_version, get_library_versions
from mirtag.core.threads import limit_blas_threads
from mirtag.data.lyrics import LYRICS_SUFFIXES
from mirtag.errors import DataError, FileError, Silent, require
from mirtag.io.array_files import is_precomputed
from mirtag.io.audio.decoding import compute_audio_hash
from mirtag.io.audio.excerpts import SongAudio
from mirtag.io.audio.landmarks import extract_landmarks
from mirtag.io.audio.samples import normalize_rms, remove_silence

LANDMARKS = "landmarks"
NORMAL_RMS = 0.1


class StoreKey(NamedTuple):
    """Identifies an analyzer's results in the feature store, which holds one `version` for each `name`."""

    name: str
    version: str


class SongFile(NamedTuple):
    """The identity of a song's file at the time when it was read.

    Attributes
    ----------
    path
        The file.
    signature
        A string that changes whenever the file is modified.
    audio_hash
        A hash of the encoded audio. For a file of frames or lyrics, a hash of its path and signature.
    """

    path: PathLike
    signature: str
    audio_hash: str

    @classmethod
    def from_path(cls, path: PathLike) -> "SongFile":
        """Compute the signature and audio hash of the file at `path`, without decoding it."""
        signature = get_file_signature(path)
        if is_precomputed(path) or Path(path).suffix.lower() in LYRICS_SUFFIXES:
            return cls(path, signature, compute_digest(os.path.abspath(path), signature))
        return cls(path, signature, compute_audio_hash(path))

    def check_unchanged(self) -> None:
        """Raise `FileError` if the file's audio has changed. Changes to its metadata are allowed."""
        is_modified = get_file_signature(self.path) != self.signature
        if is_modified and SongFile.from_path(self.path).audio_hash != self.audio_hash:
            raise FileError(self.path, "the file changed while it was being read")


class Analyzer(Component):
    """Base class of analyzers, which compute one feature vector per song for the song store.

    Subclasses define `version`, `feature_names` and `compute_features`.

    Examples
    --------
    >>> class Peak(Analyzer):
    ...     version = 1
    ...     feature_names = ["peak"]
    ...
    ...     def compute_features(self, samples):
    ...         return [np.abs(samples).max()]
    >>> Peak().compute_features(np.array([0.25, -0.5]))[0].item()
    0.5
    """

    version: ClassVar[int | str | None] = None
    """Increment it when the output changes. If None, stored results are keyed by the class's source code."""
    sample_rate: ClassVar[int] = 22050
    """The sample rate of the input of `compute_features`, in Hz."""
    normalize: ClassVar[bool] = False
    """Whether that input is scaled to an RMS of 0.1, so that the features do not depend on the gain of the file."""
    dtype: ClassVar[Any] = np.float32
    """The NumPy dtype in which the features are stored."""
    min_parallel_count: ClassVar[int] = 8
    """The minimum number of songs to analyse for which worker processes are started."""

    @property
    def feature_names(self) -> list[str]:
        """Return one unique name per feature."""
        raise NotImplementedError

    def compute_features(self, samples: np.ndarray) -> Any:
        """Return one finite value for each of `feature_names`.

        Parameters
        ----------
        samples
            Mono float32 audio at `sample_rate`, with silence removed. For a song longer than 70 s, the concatenation
            of seven 9 s excerpts.
        """
        raise NotImplementedError

    def check(self) -> None:
        """Raise `UsageError` if a setting or `feature_names` is invalid. Called before any file is read."""
        class_name = type(self).__name__
        require(type(self).feature_names is not Analyzer.feature_names, f"{class_name} must define feature_names")
        names = list(self.feature_names)
        require(names and len(set(names)) == len(names), f"{class_name}.feature_names must be unique, got {names}")

    def prepare(self) -> None:
        """Fetch resources such as weights. Called once before any audio is decoded."""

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

    def analyze_audio(self, audio: SongAudio) -> np.ndarray:
        """Return the features of the concatenated excerpts of `audio`. Raise `Silent` if it has none."""
        excerpts = audio.get_excerpts(self.sample_rate)
        if not excerpts:
            raise Silent(audio.path)
        samples = np.concatenate([excerpt.samples for excerpt in excerpts])
        return self.analyze_samples(samples)

    def analyze_samples(self, samples: np.ndarray) -> np.ndarray:
        """Remove silence from `samples`, normalize them if set, call `compute_features` and validate its output."""
        audible_samples = remove_silence(samples, self.sample_rate)
        if len(audible_samples):
            samples = audible_samples
            if self.normalize:
                samples = normalize_rms(samples, NORMAL_RMS)
        with limit_blas_threads(), redirect_stdout(sys.stderr):  # stdout is reserved for results
            values = np.atleast_1d(np.squeeze(np.asarray(self.compute_features(samples), self.dtype)))
        class_name = type(self).__name__
        if values.shape != (len(self.feature_names),):
            raise DataError(f"{class_name} returned shape {values.shape} for {len(self.feature_names)} feature_names")
        if not np.isfinite(values).all():
            raise DataError(f"{class_name} returned values that are not finite")
        return values

    def analyze_file(self, song: SongFile, audio: SongAudio) -> np.ndarray:
        """Return the array to store for the file `song`, which `audio` decodes on demand."""
        return self.analyze_audio(audio)

    def get_store_key(self, name: str) -> StoreKey:
        """Return the key of its results under the registered `name`, which reflects its settings and version."""
        if type(self).__module__.startswith("mirtag.") and not self.get_params():
            return StoreKey(name, str(self.version))
        settings = {key: value for key, value in self.get_params(deep=False).items() if key not in self.not_in_key}
        variant = compute_digest(settings, list(self.feature_names), self.sample_rate, self.normalize, self.cache_key())
        if get_declared_version(type(self)) is None:
            return StoreKey(f"{name}:{variant[:8]}", compute_digest(self))
        return StoreKey(f"{name}:{variant[:8]}", f"{self.version} {get_library_versions(*self.libraries)}".strip())

    def parse_stored_values(self, data: bytes) -> np.ndarray:
        """Convert the stored bytes `data` back to the array that `analyze_file` returned."""
        return np.frombuffer(data, self.dtype)

    def is_complete(self, audio_hash: str, values: np.ndarray) -> bool:
        """Return whether the stored `values` of `audio_hash` are usable, with any data cached outside the store."""
        return True

    def should_use_workers(self, paths: list[str]) -> bool:
        """Return whether there are enough files in `paths` to outweigh the cost of starting worker processes."""
        return len(paths) >= self.min_parallel_count


class LandmarkAnalyzer(Analyzer):
    """Analyzer of audio fingerprints for duplicate detection. Its output is (N, 2) hashes and times, not features."""

    version = 1
    dtype = np.uint32

    def check(self) -> None:
        """Skip validation, since it has no settings and no `feature_names`."""

    def analyze_audio(self, audio: SongAudio) -> np.ndarray:
        """Return the (N, 2) landmarks of the excerpts of `audio`."""
        with limit_blas_threads():
            return extract_landmarks(audio.get_excerpts(self.sample_rate), self.sample_rate)

    def parse_stored_values(self, data: bytes) -> np.ndarray:
        """Convert the stored bytes `data` to (N, 2) landmarks."""
        return super().parse_stored_values(data).reshape(-1, 2)
