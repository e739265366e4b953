"""Tagging, searching and comparing many files with one model."""

import itertools
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mirtag.core.cache import Cache
from mirtag.core.files import PathLike
from mirtag.data.lyrics import LYRICS_SUFFIXES
from mirtag.data.names import make_tag_key
from mirtag.errors import FileError, Silent, UsageError, require
from mirtag.features.musicnn.heads import DESCRIPTORS
from mirtag.io.array_files import FRAME_SUFFIXES
from mirtag.io.discovery import AUDIO_SUFFIXES, find_songs
from mirtag.library.prediction import BatchPredictor
from mirtag.library.query import Query
from mirtag.library.review import Suggestion, suggest_songs
from mirtag.model import Model, SongPrediction, SongSource, Tagging

if TYPE_CHECKING:
    import pandas

log = logging.getLogger(__name__)

Paths = PathLike | Iterable[PathLike]


@dataclass
class Match:
    """A search result: a file, and its score for the query. Higher is better."""

    path: str
    score: float


class Library:
    """Tags, searches and compares files with one model. Results are cached, so each file is decoded once.

    Parameters
    ----------
    model
        The model to apply.
    cache_dir
        The directory for the predictions of a model that reads frames; with None, they are not stored on disk. Song
        summaries go to the song store, under `MIRTAG_HOME`.
    n_jobs
        The number of local worker processes; -1 for all cores.
    dask
        The address of a Dask scheduler to use instead. Its workers must see the files at the same paths.

    Attributes
    ----------
    skipped
        The errors of the files that could not be read.

    Examples
    --------
    >>> library = mirtag.Library(mirtag.load("musicnn"))
    >>> tags = {song.path: song.tags for song in library.tag("music")}
    >>> len(library.search("piano, -vocals", "music", top=5))
    5
    """

    def __init__(
        self, model: Model, *, cache_dir: PathLike | None = "outputs/cache", n_jobs: int = -1, dask: str | None = None
    ) -> None:
        self.model = model
        self.skipped: list[FileError] = []
        cache = Cache(cache_dir) if cache_dir else None
        self._predictor = BatchPredictor(model, cache, n_jobs, dask)

    def tag(self, paths: Paths, *, top: int | None = None, min_confidence: float | None = None) -> Iterator[Tagging]:
        """Yield the tags of each song, in order, as soon as they are available.

        Parameters
        ----------
        paths
            Files, and directories to search recursively.
        top, min_confidence
            As in `Model.tag`.
        """
        for path, prediction in self._iter_predictions(self.find(paths)):
            if prediction:
                yield self.model.tagging(path, prediction, top=top, min_confidence=min_confidence)
            else:
                yield Tagging(path)

    def scores(self, paths: Paths) -> "pandas.DataFrame":
        """Return the affinities or ratings of the songs in `paths`, as a table with a column for each tag.

        The rows are indexed by path, and are NaN for silence.
        """
        import pandas

        songs = list(self.tag(paths))
        index = pandas.Index([song.path for song in songs], name="path")
        return pandas.DataFrame([song.scores for song in songs], index, self.model.tags)

    def search(self, query: str | Mapping[str, float], paths: Paths = (), *, top: int = 20) -> list[Match]:
        """Rank songs by the weighted geometric mean of their confidence in the query's tags.

        A tag that was learned from a playlist does not return that playlist's own songs.

        Parameters
        ----------
        query
            Text such as `piano:2, slow, -vocal`, or weights by tag. A negative weight scores the tag's absence.
            A range such as `energy:0.7..` keeps only the songs within it.
        paths
            The files and directories to search. By default the songs that have been analysed before.
        top
            The maximum number of matches.
        """
        model = self.model
        descriptor_names = self._list_descriptors()
        parsed = Query.parse(query, model.tags + descriptor_names, model.synonyms)
        songs = self._predict_audible_songs(paths)
        scores = np.array([song.scores for song in songs.values()])
        columns = [DESCRIPTORS.index(name) for name in descriptor_names]
        # A lyrics file has no descriptors.
        descriptors = np.array([song.descriptors or [np.nan] * len(DESCRIPTORS) for song in songs.values()])[:, columns]
        confidence = np.hstack([model.confidence_for(list(songs), scores), descriptors])
        relevance = parsed.score_songs(confidence)
        relevance[[song.is_noise for song in songs.values()]] = 0

        values = confidence
        if not model.task.is_classification:  # a range of ratings is in their own units
            values = np.hstack([scores, descriptors])
        is_match = parsed.match_ranges(values)
        if model.labelled:
            example_hashes = model.labelled.get_example_hashes(parsed.weights[: len(model.tags)] > 0)
            is_match &= [song.audio_hash not in example_hashes for song in songs.values()]
        return _select_top_matches(list(itertools.compress(songs, is_match)), relevance[is_match], top)

    def similar(
        self, song: SongSource, paths: Paths = (), *, top: int = 20, sample_rate: int | None = None
    ) -> list[Match]:
        """Rank songs by their cosine similarity to one song in the model's sound space.

        Parameters
        ----------
        song
            The query: a file, which is excluded from the matches; samples, with their `sample_rate`; or frames.
        paths, top
            As in `search`.
        sample_rate
            The rate of the samples, in Hz.
        """
        query_path = None
        if isinstance(song, np.ndarray):
            query = self.model.hear(song, sample_rate=sample_rate)
        else:
            # The query song is not added to the library.
            [result] = self._predictor.iter_predictions([os.fspath(song)], remember_paths=False, with_scores=False)
            if not isinstance(result, SongPrediction):
                raise result or Silent(song)
            query = result
            query_path = os.path.abspath(song)
        songs = self._predict_audible_songs(paths, with_scores=False, excluded_path=query_path)
        embeddings = np.array([prediction.embedding for prediction in songs.values()])
        return _select_top_matches(list(songs), embeddings @ query.embedding, top)

    def review(self, paths: Paths = (), *, top: int = 20) -> list[Suggestion]:
        """Suggest the most informative songs to label (active learning), followed by the likeliest label errors.

        Parameters
        ----------
        paths
            As in `search`.
        top
            The maximum number of suggestions of each type.
        """
        require(top >= 1, f"top must be at least 1, got {top}")
        require(
            self.model.labelled,
            "review needs a model that was trained on tags of your audio, with this mirtag; start with `mirtag run`",
        )
        return suggest_songs(self.model, self._predict_audible_songs(paths), top)

    def find(self, paths: Paths) -> list[str]:
        """Return the files in `paths`, and those under its directories that are of a type that the model reads."""
        roots = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        suffixes: Collection[str] = FRAME_SUFFIXES
        if self.model.extractor:
            suffixes = AUDIO_SUFFIXES
        elif "words" in self.model.inputs and not self.model.frame_width:
            suffixes = LYRICS_SUFFIXES
        files = [str(path) for path, _ in find_songs(roots, suffixes)]
        if roots and not files:
            self.model.need_extractor()  # a more helpful error if the directories hold audio that the model cannot read
            raise UsageError(f"no songs under {', '.join(map(str, roots))}")
        return files

    def _list_descriptors(self) -> list[str]:
        """Return the descriptors that the model computes, except those that one of its tags is named after."""
        if not self.model.extractor or not self.model.extractor.has_descriptors:
            return []
        tag_keys = set(map(make_tag_key, self.model.tags))
        return [name for name in DESCRIPTORS if name not in tag_keys]

    def _predict_audible_songs(
        self, paths: Paths, *, with_scores: bool = True, excluded_path: str | None = None
    ) -> dict[str, SongPrediction]:
        """Return the predictions, by path, for the non-silent songs in `paths`, or else for all analysed songs."""
        files = self.find(paths) or list(filter(os.path.exists, self._predictor.list_known_paths()))
        if excluded_path:
            file_name = os.path.basename(excluded_path)
            files = [path for path in files if not path.endswith(file_name) or os.path.abspath(path) != excluded_path]
        songs = {path: prediction for path, prediction in self._iter_predictions(files, with_scores) if prediction}
        require(songs, "no songs to look through; name a folder, or run `mirtag tag` on one first")
        return songs

    def _iter_predictions(
        self, paths: list[str], with_scores: bool = True
    ) -> Iterator[tuple[str, SongPrediction | None]]:
        """Yield each path with its prediction, or None for silence. Errors of unreadable files go to `skipped`."""
        for result, path in zip(self._predictor.iter_predictions(paths, with_scores=with_scores), paths, strict=True):
            if isinstance(result, FileError):
                log.warning("skipped %s", result)
                self.skipped.append(result)
            else:
                yield path, result


def _select_top_matches(paths: list[str], scores: np.ndarray, top: int) -> list[Match]:
    require(top >= 1, f"top must be at least 1, got {top}")
    return [Match(paths[row], float(scores[row])) for row in np.argsort(-scores, kind="stable")[:top]]
