"""The extractor of song summaries, which concatenates the feature vectors of several analyzers."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from mirtag.core import registry
from mirtag.core.arrays import NORMAL_CDF_SLOPE, compute_sigmoid
from mirtag.core.cache import Cache
from mirtag.core.files import PathLike
from mirtag.core.keys import compute_digest
from mirtag.data.frames import ArrayLayout, FrameSource
from mirtag.data.views import Columns, Views
from mirtag.errors import DataError, FileError, Silent, require
from mirtag.features.analyzer import LANDMARKS, Analyzer, LandmarkAnalyzer
from mirtag.features.base import Extractor, SongInput
from mirtag.features.musicnn import heads
from mirtag.features.musicnn.extractor import MusicnnAnalyzer
from mirtag.features.store import FeatureStore, SongFeatures, open_song_store
from mirtag.features.timbre import LEVEL_CHANGE, TONAL_PURITY, TimbreAnalyzer
from mirtag.io.audio.excerpts import SongAudio

EXTRA_COLUMN_PREFIX = "analyzer/"
"""The columns of an extra analyzer are named `analyzer/NAME/FEATURE`."""
SPEECH_REASON = "speech"
_BUILT_IN_NAMES = ("timbre", "musicnn", LANDMARKS)
_SETTING = "features.extra_analyzers"


class Summariser(Extractor):
    """Extractor of one feature vector per song, from up to about a minute of its audio with silence removed.

    Parameters
    ----------
    musicnn
        Whether to include the mean embeddings and tag probabilities of musicnn's two networks.
    extra_analyzers
        Additional analyzers: a list of registered names, or a mapping from names to analyzers.
    sample_rate, trim, normalize
        Inherited from `Extractor`. They must keep their defaults.

    Examples
    --------
    >>> Summariser(musicnn=False).extract(np.random.default_rng(0).normal(size=50_000)).shape
    (1, 528)
    """

    gives: ClassVar[str] = "summary"
    version = 1
    component_lists: ClassVar[dict[str, str]] = {"extra_analyzers": "analyzer"}
    prediction_constants = ("min_level_change", "max_tonal_purity")
    min_level_change: ClassVar[float] = 0.06
    max_tonal_purity: ClassVar[float] = 0.9995

    musicnn: bool = True
    extra_analyzers: Sequence[str] | Mapping[str, Analyzer] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A model file stores these objects, and with them their versions.
        self.analyzers: dict[str, Analyzer] = {"timbre": TimbreAnalyzer()}
        if self.musicnn:
            self.analyzers["musicnn"] = MusicnnAnalyzer()
        extra_analyzers = self.extra_analyzers
        if not isinstance(extra_analyzers, Mapping):
            configs = registry.expand_names("analyzer", extra_analyzers, _SETTING)
            extra_analyzers = {name: registry.build_component("analyzer", config) for name, config in configs.items()}
        for name, analyzer in extra_analyzers.items():
            require(name not in _BUILT_IN_NAMES, f"{_SETTING} must not name the built-in analyzer {name!r}")
            require(isinstance(analyzer, Analyzer), f"{type(analyzer).__name__} must subclass mirtag.features.Analyzer")
            analyzer.check()
        self.analyzers |= extra_analyzers

    def set_params(self, **params: Any) -> Self:
        """Update the settings in `params`, and rebuild the analyzers."""
        super().set_params(**params)
        self.__post_init__()
        return self

    @property
    def feature_names(self) -> list[str]:
        """Return the feature names of all analyzers in order, with a prefix for the extra analyzers."""
        names = []
        for name, analyzer in self.analyzers.items():
            prefix = "" if name in _BUILT_IN_NAMES else f"{EXTRA_COLUMN_PREFIX}{name}/"
            names += [f"{prefix}{feature_name}" for feature_name in analyzer.feature_names]
        return names

    @property
    def max_sample_rate(self) -> int:
        """Return the highest sample rate of any analyzer."""
        return max(self._get_sample_rates())

    @property
    def song_analyzers(self) -> dict[str, Analyzer]:
        """Return the analyzers whose outputs form the summary, by name."""
        return self.analyzers

    def check(self) -> None:
        """Raise `UsageError` if a setting of frame-level extractors was changed, since it would have no effect."""
        rate = Analyzer.sample_rate
        require(self.sample_rate == rate, f"features.sample_rate must be {rate} for a summary, got {self.sample_rate}")
        require(not self.trim, "remove features.trim=true: a summary is always trimmed")
        require(not self.normalize, "remove features.normalize=true: a summary is always normalized")

    def prepare(self) -> None:
        """Prepare each analyzer."""
        for analyzer in self.analyzers.values():
            analyzer.prepare()

    def export_weights(self, folder: Path) -> None:
        """Export each analyzer's weights into `folder`."""
        for name, analyzer in self.analyzers.items():
            analyzer.export_weights(_get_weights_directory(folder, name))

    def use_weights(self, folder: Path) -> None:
        """Load each analyzer's weights from `folder`."""
        for name, analyzer in self.analyzers.items():
            if _get_weights_directory(folder, name).is_dir():
                analyzer.use_weights(_get_weights_directory(folder, name))

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (1, features) summary of `samples`. For silence, that of one second of zeros."""
        try:
            return self.extract_resampled(samples, self.sample_rate)
        except Silent:
            analyzers = self.analyzers.values()
            rows = [analyzer.analyze_samples(np.zeros(analyzer.sample_rate, np.float32)) for analyzer in analyzers]
            return np.concatenate(rows, dtype=np.float32)[None]

    def describe_file(self, path: PathLike) -> np.ndarray:
        """Return the (1, features) summary of the file at `path`. Raise `Silent` if it is silent."""
        try:
            return self._analyze_audio(SongAudio(path, self._get_sample_rates()))
        except DataError as error:
            raise FileError(path, error) from error

    def extract_resampled(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """Return the (1, features) summary of `samples` at `rate` Hz. Raise `Silent` if they are silent."""
        return self._analyze_audio(SongAudio.from_samples(samples, rate, self._get_sample_rates()))

    def open_store(self, cache: Cache | None) -> FeatureStore:
        """Open the song store, which all projects share; without a `cache`, a store in memory."""
        if cache is None:
            return FeatureStore(None)
        return open_song_store()

    def create_analyzers(self, cache: Cache, layout: ArrayLayout) -> dict[str, Analyzer]:
        """Return its analyzers and a landmark analyzer. Neither `cache` nor `layout` affects them."""
        return self.analyzers | {LANDMARKS: LandmarkAnalyzer()}

    def create_song_input(self, path: Path, song: SongFeatures, analyzers: dict[str, Analyzer]) -> SongInput:
        """Return the summary of `song`, which was read from `path` by `analyzers`."""
        row = song.join_rows(self.analyzers)
        return SongInput(row, len(row), compute_digest(row))

    def create_views(self, sources: Sequence[FrameSource]) -> Views:
        """Return the summaries in `sources` as the view `summary`, with NaN for a song that has none."""
        names = self.feature_names
        values = np.full((len(sources), len(names)), np.nan)
        for index, source in enumerate(sources):
            if source is not None:
                values[index] = source
        return Views(summary=Columns(values, names))

    def detect_non_music(self, songs: Views) -> list[str]:
        """Return for each of `songs` the reason why it is not music, or an empty string if it may be music."""
        if "summary" not in songs:
            return super().detect_non_music(songs)
        level_change, tonal_purity = songs["summary"].select_values([LEVEL_CHANGE, TONAL_PURITY]).T
        is_speech = np.zeros(songs.n_songs, bool)
        if self.musicnn:
            is_speech = heads.apply_head(heads.load_coefficients()["speech"], songs["summary"]) > 0
        conditions = [tonal_purity > self.max_tonal_purity, level_change < self.min_level_change, is_speech]
        return np.select(conditions, ["a test tone", "a steady noise or hum", SPEECH_REASON], "").tolist()

    @property
    def has_descriptors(self) -> bool:
        """Return whether the summary has musicnn's outputs, from which the descriptors are computed."""
        return self.musicnn

    def compute_descriptors(self, songs: Views) -> np.ndarray:
        """Return the (songs, descriptors) values of `songs`, as approximate quantiles among the reference clips."""
        if "summary" not in songs or not self.musicnn:
            return super().compute_descriptors(songs)
        descriptor_heads = heads.load_coefficients()["descriptors"]
        z_scores = [heads.apply_head(descriptor_heads[name], songs["summary"]) for name in heads.DESCRIPTORS]
        return compute_sigmoid(NORMAL_CDF_SLOPE * np.column_stack(z_scores))

    def _get_sample_rates(self) -> set[int]:
        return {analyzer.sample_rate for analyzer in self.analyzers.values()}

    def _analyze_audio(self, audio: SongAudio) -> np.ndarray:
        rows = [analyzer.analyze_audio(audio) for analyzer in self.analyzers.values()]
        return np.concatenate(rows, dtype=np.float32)[None]


def _get_weights_directory(directory: Path, analyzer_name: str) -> Path:
    """Return an analyzer's subdirectory of `directory`; for musicnn `directory` itself, as in older logged models."""
    if analyzer_name == "musicnn":
        return directory
    return directory / analyzer_name
