"""A model's predictions for many files, through the feature store."""

import functools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from mirtag.core.cache import Cache
from mirtag.core.keys import compute_fitted_digest
from mirtag.core.workers import Workers
from mirtag.data.views import Columns, Views
from mirtag.errors import FileError, Silent
from mirtag.features.analyzer import LANDMARKS, Analyzer, LandmarkAnalyzer, SongFile, StoreKey
from mirtag.features.store import SongFeatures, open_project_store
from mirtag.io.audio.excerpts import SongAudio
from mirtag.model import Model, SongPrediction
from mirtag.model.tagging import OUTLIER_REASON

PredictionResult = SongPrediction | FileError | None
"""None for silence."""

_PREDICTION_NAME = "prediction"
_MIN_PARALLEL_BYTES = 12 << 20  # less audio is analysed faster than a worker starts
_MAX_BATCH_SIZE = 8192
_MAX_BATCH_SECONDS = 0.5


class BatchPredictor:
    """Applies `model` to files, decoding each once.

    The store keeps a song's summary if the model reads one. Frames are too large to keep for a whole collection, so
    for other models it keeps the prediction itself.

    Parameters
    ----------
    model
        The model to apply.
    cache
        The project's cache. With None, no predictions are stored on disk.
    n_jobs, dask
        The number of local processes, or the address of a Dask scheduler.
    """

    def __init__(self, model: Model, cache: Cache | None, n_jobs: int, dask: str | None) -> None:
        self.model = model
        self.n_jobs = n_jobs
        self.dask = dask
        self.song_analyzers: dict[str, Analyzer] = {}
        self.store = open_project_store(cache)
        if model.extractor:
            self.song_analyzers = model.extractor.song_analyzers
            self.store = model.extractor.open_store(cache)

    def list_known_paths(self) -> list[str]:
        """Return the files that have been analysed before."""
        if self.song_analyzers:
            return self.store.list_paths()
        return self.store.list_paths(_PredictionAnalyzer(model=self.model).get_store_key(_PREDICTION_NAME))

    def iter_predictions(
        self, paths: list[str], *, remember_paths: bool = True, with_scores: bool = True
    ) -> Iterator[PredictionResult]:
        """Yield a result for each of `paths`, in order, as soon as it is available.

        Without `remember_paths`, the files are not added to `list_known_paths`. Without `with_scores`, only the
        embeddings are required.
        """
        with Workers(self.n_jobs, self.dask) as workers:
            if self.song_analyzers:
                yield from self._predict_from_summaries(paths, workers, remember_paths, with_scores)
            else:
                yield from self._predict_in_workers(paths, workers, remember_paths)

    def _predict_from_summaries(
        self, paths: list[str], workers: Workers, remember_paths: bool, with_scores: bool
    ) -> Iterator[PredictionResult]:
        """Predict in batches limited by size and time, so that stored songs are fast and new ones still stream."""
        is_lyrics_file = self.model.reader.is_lyrics_file
        songs = self.store.iter_features(
            [path for path in paths if not is_lyrics_file(path)],
            self.song_analyzers | {LANDMARKS: LandmarkAnalyzer()},  # so that training later needs no second decode
            workers,
            optional_names=[LANDMARKS],
            remember_paths=remember_paths,
        )
        batch: list[SongFeatures | PredictionResult] = []
        batch_start = time.monotonic()
        for path in paths:
            batch.append(_predict_file(self.model, path) if is_lyrics_file(path) else next(songs))
            if len(batch) >= _MAX_BATCH_SIZE or time.monotonic() - batch_start > _MAX_BATCH_SECONDS:
                yield from self._predict_batch(batch, with_scores)
                batch = []
                batch_start = time.monotonic()
        next(songs, None)  # closes the progress bar
        yield from self._predict_batch(batch, with_scores)

    def _predict_batch(
        self, batch: list[SongFeatures | PredictionResult], with_scores: bool
    ) -> Iterator[PredictionResult]:
        audible_songs = [song for song in batch if isinstance(song, SongFeatures) and not song.is_silent]
        predictions: Iterator[SongPrediction] = iter(())
        if audible_songs:
            rows = np.array([song.join_rows(self.song_analyzers) for song in audible_songs])
            views = Views(summary=Columns(rows, self.model.need_extractor().feature_names))
            predictions = iter(self.model.predict_songs(views, with_scores=with_scores))
        for song in batch:
            if not isinstance(song, SongFeatures):
                yield song
            elif song.is_silent:
                yield None
            else:
                yield next(predictions)._replace(audio_hash=song.audio_hash)

    def _predict_in_workers(
        self, paths: list[str], workers: Workers, remember_paths: bool
    ) -> Iterator[PredictionResult]:
        tag_count = len(self.model.tags)
        with tempfile.TemporaryDirectory() as directory:
            pickle_path = None if self.dask else Path(directory, "model")
            analyzers = {_PREDICTION_NAME: _PredictionAnalyzer(model=self.model, pickle_path=pickle_path)}
            for song in self.store.iter_features(paths, analyzers, workers, remember_paths=remember_paths):
                if isinstance(song, FileError):
                    yield song
                elif song.is_silent:
                    yield None
                else:
                    scores, [is_outlier], embedding = np.split(
                        song.arrays[_PREDICTION_NAME], [tag_count, tag_count + 1]
                    )
                    yield SongPrediction(scores, embedding, OUTLIER_REASON if is_outlier else "", song.audio_hash)


class _PredictionAnalyzer(Analyzer):
    """A song's scores, whether it is an outlier, and its embedding, as one array.

    Parameters
    ----------
    model
        The model to apply.
    pickle_path
        A file from which local workers load the model once, instead of receiving it with every task.
    """

    dtype = np.float64

    model: Model
    pickle_path: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.pickle_path is None:
            return functools.partial(_PredictionAnalyzer, model=self.model), ()
        if not self.pickle_path.exists():
            self.pickle_path.write_bytes(cloudpickle.dumps(self.model))
        return _load_prediction_analyzer, (self.pickle_path,)

    def get_store_key(self, name: str) -> StoreKey:
        """Return a key of `name` and a digest of the fitted parameters, so that refitting invalidates the results."""
        model = self.model
        outlier_detector = model.familiarity and list(vars(model.familiarity).values())
        fitted_parts = [model.reference, model.tagger, list(vars(model.sound_space).values()), outlier_detector]
        layout = list(vars(model.array_layout).values())
        return StoreKey(f"{name}:{compute_fitted_digest(model.extractor, fitted_parts, model.inputs, layout)}", "")

    def prepare(self) -> None:
        """Fetch the extractor's weights, if it has any."""
        if self.model.extractor:
            self.model.extractor.prepare()

    def should_use_workers(self, paths: list[str]) -> bool:
        """Return True if the files at `paths` are large enough to justify starting workers."""
        return sum(map(os.path.getsize, paths)) > _MIN_PARALLEL_BYTES

    def analyze_file(self, song: SongFile, audio: SongAudio) -> np.ndarray:
        """Return the concatenated prediction for `song`. `audio` is ignored, as the model reads the file itself."""
        prediction = self.model.hear(song.path)
        return np.concatenate([prediction.scores, [bool(prediction.rejection_reason)], prediction.embedding])


@functools.lru_cache(maxsize=1)
def _load_prediction_analyzer(pickle_path: Path) -> _PredictionAnalyzer:
    return _PredictionAnalyzer(model=cloudpickle.loads(pickle_path.read_bytes()))


def _predict_file(model: Model, path: str) -> PredictionResult:
    try:
        return model.hear(path)
    except Silent:
        return None
    except FileError as error:
        return error
