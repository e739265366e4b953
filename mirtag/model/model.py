"""A trained model, which maps a song's features to predictions."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mirtag.core.files import PathLike
from mirtag.data.frames import ArrayLayout, Frames
from mirtag.data.views import Vectors, Views, Words
from mirtag.errors import Silent, require
from mirtag.features import Extractor
from mirtag.features.musicnn.heads import DESCRIPTORS
from mirtag.features.summary import SPEECH_REASON
from mirtag.io.metadata.record import PredictionSource
from mirtag.model.calibration import Calibration
from mirtag.model.field_routing import create_prediction_source, route_tags
from mirtag.model.outliers import OutlierDetector
from mirtag.model.serialization import read_model_file, write_model_file
from mirtag.model.song_reader import SongReader, SongSource, get_song_path
from mirtag.model.sound_space import SoundSpace
from mirtag.model.tagging import OUTLIER_REASON, SongPrediction, Tagging, group_tags
from mirtag.model.timeline import Located, Window, locate_tags, tag_windows
from mirtag.model.training_songs import LabelledSongs, TrainingSongs
from mirtag.references.base import Reference, select_reference_input
from mirtag.taggers.adapter import predict_scores
from mirtag.taggers.base import Tagger
from mirtag.tasks import TAGS, Task

if TYPE_CHECKING:
    import pandas

MODEL_FILE = "model.mirtag"


@dataclass
class Model:
    """A fitted pipeline that tags songs. `mirtag.train` and `mirtag.run` create one, and `mirtag.load` reads one.

    Examples
    --------
    >>> model = mirtag.load("musicnn")
    >>> song = model.tag("song.mp3", top=3)
    >>> len(song.tags), 0 < song.confidence["rock"] < 1
    (3, True)
    """

    tags: list[str]
    """The names of the tags, classes or rating scales."""
    extractor: Extractor | None
    """Computes features from audio. None if the model was not trained on audio."""
    reference: Reference
    """Maps a song's inputs to its vector."""
    tagger: Tagger
    """Maps song vectors to scores."""
    calibration: Calibration
    """Maps scores to confidence, and selects tags by it."""
    sound_space: SoundSpace
    """Maps song vectors to embeddings, for similarity search."""
    inputs: list[str]
    """The input types that it was trained on, of `frames`, `summary`, `vectors` and `words`."""
    frame_width: int = 0
    """The number of features per frame, or 0 if it was not trained on frames."""
    name: str = ""
    """A name for display."""
    synthetic: bool = False
    """Whether it was trained on synthetic songs."""
    task: Task = TAGS
    """Whether it predicts tags, classes or ratings, or was trained on positive examples only."""
    partial_calibrations: dict[tuple[str, ...], Calibration] = field(default_factory=dict)
    """Calibrations for songs with only some input types, such as audio without lyrics, keyed by those types."""
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    """For each tag, the other spellings and names that were merged into it."""
    fields: dict[str, str] = field(default_factory=dict)
    """For each tag, the metadata field that its training labels came from, if known."""
    groups: dict[str, str] = field(default_factory=dict)
    """For each tag, its group, such as genre or mood, if the vocabulary has groups."""
    has_learned: bool = True
    """False if it performed no better than chance on held-out songs."""
    familiarity: OutlierDetector | None = None
    """Rejects audio that is unlike the training songs. With None, no song is rejected as an outlier."""
    knows_noise: bool = False
    """Whether it was trained on stationary noise or tones, and so does not reject them as non-music."""
    knows_speech: bool = False
    """Whether it has a tag for speech, and so does not reject that as non-music."""
    labelled: LabelledSongs | None = None
    """The labelled songs and their label error scores, which `Library.review` requires."""
    training_songs: TrainingSongs | None = None
    """Identifies the training songs, to detect leakage. None if the model file does not record them."""
    array_layout: ArrayLayout = field(default_factory=ArrayLayout)
    """The layout of the precomputed embeddings that it reads."""
    alias: str = ""
    """The name by which `mirtag.load` found it, if any. It is not stored in the model file."""

    @property
    def reader(self) -> SongReader:
        """Return the reader that converts files and arrays to this model's inputs."""
        return SongReader(self.extractor, self.inputs, self.frame_width, self.array_layout)

    def get_prediction_source(self) -> PredictionSource:
        """Return the identity that is recorded with the tags that this model writes to files."""
        return create_prediction_source(self.alias, self.task, self.tags, self.synonyms)

    def by_field(self, tags: Sequence[str], chosen: str | None = None) -> dict[str, list[str]]:
        """Assign tags to metadata fields.

        Parameters
        ----------
        tags
            A song's predicted tags.
        chosen
            The field for all tags; if it is a group's name, for that group's tags only. By default each tag goes to
            the field that it was learned from, or to `genre`, and a model with groups writes only its genres.

        Returns
        -------
        tags_by_field
            The tags for every field that this model writes. A list may be empty.
        """
        return route_tags(tags, chosen, self.tags, self.fields, self.groups)

    def save(self, path: PathLike) -> None:
        """Write the model to `path`, as one file without pickle that `mirtag.load` reads."""
        write_model_file(path, vars(self))

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read the model file at `path`. `mirtag.load` also accepts names, run directories and MLflow URIs."""
        return cls(**read_model_file(path))

    def calibration_for(self, path: PathLike | None) -> Calibration:
        """Return the calibration for a song whose only input is the file at `path`, or with None, its samples."""
        return self.partial_calibrations.get((self.reader.get_input_type(path),), self.calibration)

    def confidence_for(self, paths: Sequence[str], scores: np.ndarray) -> np.ndarray:
        """Return the calibrated confidence for the (songs, tags) `scores` of the files at `paths`.

        Lyrics files have a separate calibration.
        """
        confidence = np.empty_like(scores)
        is_lyrics = np.array([self.reader.is_lyrics_file(path) for path in paths])
        for rows in (np.flatnonzero(is_lyrics), np.flatnonzero(~is_lyrics)):
            if len(rows):
                confidence[rows] = self.calibration_for(paths[rows[0]]).compute_confidence(scores[rows])
        return confidence

    def tag(
        self,
        song: SongSource,
        *,
        sample_rate: int | None = None,
        top: int | None = None,
        min_confidence: float | None = None,
    ) -> Tagging:
        """Predict the tags of one song.

        Parameters
        ----------
        song
            A file; samples, with their `sample_rate`; or (T, D) frames.
        sample_rate
            The rate of the samples, in Hz.
        top
            Select this many tags with the highest scores. By default those that are more likely right than wrong.
        min_confidence
            Select the tags that are at least this likely, from 0 to 1. By default 0.5, or with `top`, 0.

        Returns
        -------
        tagging
            The selected tags and all scores. Both are empty for silence.
        """
        path = get_song_path(song)
        try:
            return self.tagging(path, self.hear(song, sample_rate=sample_rate), top=top, min_confidence=min_confidence)
        except Silent:
            return Tagging(path)

    def hear(self, song: SongSource, *, sample_rate: int | None = None) -> SongPrediction:
        """Compute the scores and the embedding of one song, without selecting tags.

        Parameters
        ----------
        song, sample_rate
            As in `tag`.

        Raises
        ------
        Silent
            If the audio is silent.
        """
        return self.predict_songs(self.reader.read_song(song, sample_rate))[0]

    def predict_songs(self, songs: Views, *, with_scores: bool = True) -> list[SongPrediction]:
        """Return a prediction for each of `songs`. Without `with_scores`, only the embeddings are computed."""
        vectors = self._transform_songs(songs)
        reasons = [""] * songs.n_songs
        descriptors = np.empty((songs.n_songs, 0))
        if self.extractor:
            is_known = {SPEECH_REASON: self.knows_speech}
            detected = self.extractor.detect_non_music(songs)
            reasons = ["" if is_known.get(reason, self.knows_noise) else reason for reason in detected]
            descriptors = self.extractor.compute_descriptors(songs)
        scores = np.empty((songs.n_songs, 0))
        if with_scores:
            scores = predict_scores(self.tagger, vectors, self.task, len(self.tags))
        if with_scores and self.familiarity and "words" not in songs:
            for row in np.flatnonzero(self.familiarity.is_outlier(vectors)):
                reasons[row] = reasons[row] or OUTLIER_REASON
        embeddings = self.sound_space.compute_embeddings(vectors)
        return list(map(SongPrediction, scores, embeddings, reasons, [""] * songs.n_songs, descriptors.tolist()))

    def predict(
        self,
        *,
        frames: Sequence[np.ndarray] | None = None,
        vectors: ArrayLike | None = None,
        words: Sequence[str | Words | None] | None = None,
    ) -> np.ndarray:
        """Predict scores from precomputed inputs.

        Parameters
        ----------
        frames
            A (T, D) array for each song.
        vectors
            A table with a row for each song, and the column names of the training table.
        words
            Each song's lyrics, as text or stem counts.

        Returns
        -------
        scores
            (songs, tags) of affinities or ratings.
        """
        return self.scores_of(Views.from_arguments(frames, vectors, words))

    def predict_table(
        self,
        *,
        frames: Sequence[np.ndarray] | None = None,
        vectors: ArrayLike | None = None,
        words: Sequence[str | Words | None] | None = None,
    ) -> "pandas.DataFrame":
        """Return the scores of `predict` for `frames`, `vectors` and `words`, as a table with a column for each tag.

        If `vectors` is a DataFrame, the table has its index.
        """
        import pandas

        index = vectors.index if isinstance(vectors, pandas.DataFrame) else None
        return pandas.DataFrame(self.predict(frames=frames, vectors=vectors, words=words), index, self.tags)

    def tagging(
        self, path: str | None, heard: SongPrediction, *, top: int | None = None, min_confidence: float | None = None
    ) -> Tagging:
        """Calibrate the scores of a prediction and return the selected tags.

        Parameters
        ----------
        path
            The song's file, which determines the calibration, or None for an array.
        heard
            The song's prediction, from `hear` or `predict_songs`.
        top, min_confidence
            As in `tag`.
        """
        require(top is None or top >= 1, f"top must be at least 1, got {top}")
        if min_confidence is not None:
            require(0 <= min_confidence <= 1, f"min_confidence must be from 0 to 1, got {min_confidence}")
        calibration = self.calibration_for(path)
        confidence = calibration.compute_confidence(heard.scores)
        order = np.arange(len(self.tags))
        selected = order[:0]
        if self.task.is_classification:
            order = np.argsort(-heard.scores, kind="stable")
            if top is not None:
                selected = order[:top][confidence[order[:top]] >= (min_confidence or 0)]
            elif self.has_learned and not heard.rejection_reason:
                selected = order[calibration.select_tags(confidence, min_confidence)[order]]
        tags = [self.tags[index] for index in selected]
        names = [self.tags[index] for index in order]
        return Tagging(
            path,
            tags,
            scores=dict(zip(names, heard.scores[order].tolist(), strict=True)),
            confidence=dict(zip(names, confidence[order].tolist(), strict=True)),
            groups=group_tags(tags, self.groups),
            reason=heard.rejection_reason,
            descriptors=dict(itertools.zip_longest(DESCRIPTORS, heard.descriptors)),
        )

    def timeline(
        self,
        song: SongSource,
        *,
        sample_rate: int | None = None,
        window: float | None = None,
        top: int | None = None,
        min_confidence: float | None = None,
    ) -> list[Window]:
        """Tag half-overlapping windows of one song.

        Parameters
        ----------
        song, sample_rate, top, min_confidence
            As in `tag`, except that `song` must be audio.
        window
            The window length in seconds, at least 0.5. By default a sixth of the song, clipped to 3 to 30 s: shorter
            windows are further from the training distribution.
        """
        model = replace(self, familiarity=None)  # short windows would be outliers merely for their length
        tag_samples = functools.partial(model.tag, top=top, min_confidence=min_confidence)
        return tag_windows(self.reader, song, sample_rate, window, tag_samples)

    def locate(self, song: SongSource, *, sample_rate: int | None = None) -> Located | None:
        """Compute each frame's contribution to each tag.

        Parameters
        ----------
        song, sample_rate
            As in `tag`, except that `song` must be audio.

        Returns
        -------
        located
            The frames' times and weights. None unless the tagger provides them, as one with attention does.
        """
        if self.reference.gives != "frames":
            return None
        return locate_tags(self.reader, song, sample_rate, self._locate_in_frames)

    def scores_of(self, songs: Views) -> np.ndarray:
        """Return the (songs, tags) scores of `songs`, which are inputs as a dataset provides them."""
        return predict_scores(self.tagger, self._transform_songs(songs), self.task, len(self.tags))

    def need_extractor(self) -> Extractor:
        """Return the extractor, or raise the `UsageError` that says why this model cannot tag audio."""
        return self.reader.require_extractor()

    def _locate_in_frames(self, songs: Views) -> np.ndarray | None:
        frames = self._transform_songs(songs)
        assert isinstance(frames, Frames)
        return self.tagger.locate(frames)

    def _transform_songs(self, songs: Views) -> Vectors:
        inputs = songs.select_views(self.inputs)
        require(inputs, f"this model reads {' and '.join(self.inputs)}, got {' and '.join(songs) or 'no input'}")
        return self.reference.transform(select_reference_input(self.reference, inputs))
