"""`Song` and `Corpus`: labelled songs, as datasets return them and later stages read them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mirtag.core.keys import compute_digest
from mirtag.data.frames import ArrayLayout
from mirtag.data.labels import Labels
from mirtag.data.views import Columns, Words
from mirtag.tasks import Task, infer_classification_task

DEFAULT_MIN_SHARE = 0.3


@dataclass
class Song:
    """One song with its labels and metadata. It needs at least one of `path`, `vector` and `words`.

    Parameters
    ----------
    id
        The song's identifier in its dataset.
    tags
        Each tag's vote count (1 for a binary label), or its rating. A rating that is not listed is unknown.
    path
        An audio file, or a file of precomputed frames.
    vector
        The song's row of a feature table, in the order of `Corpus.vector_names`.
    words
        The count of each stem in the lyrics.
    artist, title, album, album_artist
        Metadata; empty where unknown.
    fold
        The name of a predefined fold, or `train`, `valid` or `test`.
    listeners
        The number of annotators who could vote for the tags, if known.
    unknown
        Tags that were not annotated for this song. Any other tag that is not in `tags` is absent.
    original
        The id of the song of which this is an augmented copy. A copy is used only for training, and is excluded from
        the folds that test its original.
    train_only
        Whether the song is excluded from all test sets, although it is not a copy.

    Examples
    --------
    >>> Song("a", {"jazz": 1}, Path("a.mp3"), artist="Nova", unknown={"vocal"}).tags
    {'jazz': 1}
    """

    id: str
    tags: dict[str, float] = field(default_factory=dict)
    path: Path | None = None
    vector: np.ndarray | None = None
    words: Words | None = None
    artist: str = ""
    title: str = ""
    album: str = ""
    fold: str = ""
    listeners: float | None = None
    album_artist: str = ""
    unknown: set[str] = field(default_factory=set)
    original: str = ""
    train_only: bool = False

    @property
    def is_never_tested(self) -> bool:
        """Return whether the song is `train_only` or an augmented copy."""
        return self.train_only or bool(self.original)


@dataclass(frozen=True)
class Corpus:
    """Labelled songs, and the tags to learn from them.

    Parameters
    ----------
    songs
        The songs to train and test on.
    tags
        The names of the tags, classes or rating scales, in column order.
    vector_names
        The name of each element of `Song.vector`.
    min_share
        The fraction of a song's listeners, from 0 to 1, who must vote for a tag for it to be present.
    synthetic
        Whether the songs are generated, as the demo's are.
    left_out
        The id of each excluded song or file, with the reason.
    unlabelled
        Further songs, which have no labels.
    synonyms
        Each tag's alternative names.
    fields
        For each tag, the metadata field or table column that most of its labels came from.
    task
        The meaning of the labels. By default it is inferred from them, as tags or classes.
    array_layout
        How to read the songs' precomputed frames.
    name
        The dataset's name in headings.
    credit
        A published dataset's citation and licence terms.

    Examples
    --------
    >>> corpus = Corpus([Song("a", {"jazz": 1}), Song("b", {"rock": 1})], ["jazz", "rock"])
    >>> corpus.labels().task.name
    'classes'
    """

    songs: list[Song]
    tags: list[str]
    vector_names: Sequence[str] = ()
    min_share: float = DEFAULT_MIN_SHARE
    synthetic: bool = False
    left_out: list[tuple[str, str]] = field(default_factory=list)
    unlabelled: list[Song] = field(default_factory=list)
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)
    task: Task | None = None
    array_layout: ArrayLayout = field(default_factory=ArrayLayout)
    name: str = ""
    credit: str = ""

    def __len__(self) -> int:
        return len(self.songs)

    def inputs(self) -> dict[str, int]:
        """Count the songs that have each input type: `frames`, `vectors` or `words`. Types with no song are omitted."""
        counts = {
            "frames": sum(song.path is not None for song in self.songs),
            "vectors": sum(song.vector is not None for song in self.songs),
            "words": sum(bool(song.words) for song in self.songs),
        }
        return {input_type: count for input_type, count in counts.items() if count}

    def without(self, causes: dict[int, str]) -> "Corpus":
        """Return a copy without some songs, which are recorded in `left_out`.

        Parameters
        ----------
        causes
            The reason for excluding each song, by its index in `songs`.
        """
        left_out = [(self.songs[row].id, reason) for row, reason in causes.items()]
        songs = [song for row, song in enumerate(self.songs) if row not in causes]
        return replace(self, songs=songs, left_out=self.left_out + left_out)

    def stack_vectors(self, songs: Sequence[Song]) -> Columns:
        """Return a feature table with the columns `vector_names`.

        Parameters
        ----------
        songs
            The songs whose vectors are the rows. A song without a vector gets a row of NaN.
        """
        missing_row = np.full(len(self.vector_names), np.nan)
        rows = [missing_row if song.vector is None else song.vector for song in songs]
        return Columns(np.array(rows), self.vector_names)

    def values(self, unlisted: float) -> np.ndarray:
        """Return the raw vote counts or ratings as a (songs, tags) array, with NaN for a song's `unknown` tags.

        Parameters
        ----------
        unlisted
            The value of a tag that is in neither a song's `tags` nor its `unknown`.
        """
        tag_columns = {tag: column for column, tag in enumerate(self.tags)}
        values = np.full((len(self), len(self.tags)), unlisted)
        for row, song in enumerate(self.songs):
            for tag, value in (dict.fromkeys(song.unknown, np.nan) | song.tags).items():
                if tag in tag_columns:
                    values[row, tag_columns[tag]] = value
        return values

    def labels(self, groups: np.ndarray | None = None) -> Labels:
        """Build the label matrices and infer the task, if `task` is None.

        Parameters
        ----------
        groups
            (songs,) group ids. No split separates the songs of a group. By default each song is a group.
        """
        if groups is None:
            groups = np.arange(len(self))
        train_only = np.array([song.is_never_tested for song in self.songs], bool)
        listener_counts = np.array([song.listeners or np.nan for song in self.songs])[:, None]
        if self.task and not self.task.is_classification:
            vote_fractions = self.values(unlisted=0.0) / listener_counts
            ratings = self.values(unlisted=np.nan)
            are_vote_counts = not ((vote_fractions > 1).any() or (vote_fractions < 0).any() or (ratings % 1 > 0).any())
            if are_vote_counts:
                ratings = np.where(np.isnan(listener_counts), ratings, vote_fractions)
            return replace(Labels.from_array(ratings, self.task), groups=groups, train_only=train_only)
        values = self.values(unlisted=0.0)
        counts = np.nan_to_num(values)
        vote_fractions = np.where(np.isnan(listener_counts), counts > 0, np.minimum(counts / listener_counts, 1))
        presence = (counts > 0) & (vote_fractions >= self.min_share - 1e-9)
        known = ~np.isnan(values)
        if self.task and self.task.exclusive:  # a song with a class is a known negative for the other classes
            known |= presence.any(axis=1, keepdims=True)
        labels = Labels(counts, presence, vote_fractions, known, groups, train_only)
        return replace(labels, task=self.task or infer_classification_task(labels.y_true))

    def fingerprint(self) -> str:
        """Return a hash of the song ids, tags and labels, which does not depend on the features."""
        labels = self.labels()
        is_fully_binary = labels.known.all() and labels.task.is_classification
        y_true = labels.presence if is_fully_binary else labels.y_true
        return compute_digest([song.id for song in self.songs], self.tags, labels.counts, y_true)[:16]
