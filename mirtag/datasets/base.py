"""The base class of datasets, and the steps that turn the songs that one reads into a corpus."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from mirtag.core.component import Component
from mirtag.core.files import expand_user_path
from mirtag.corpus import DEFAULT_MIN_SHARE, Corpus, Song
from mirtag.data.frames import ArrayLayout
from mirtag.data.names import fold_case, make_genre_key, make_tag_key
from mirtag.datasets import cleaning
from mirtag.datasets.reading.embeddings import is_embedding_path, join_embeddings
from mirtag.datasets.reading.feature_table import LabelSource, read_feature_table
from mirtag.datasets.reading.file_details import attach_lyrics, fill_from_file_tags
from mirtag.errors import DataError, FileError, UsageError, require
from mirtag.io.array_files import is_precomputed
from mirtag.io.sheets import normalize_integer
from mirtag.tasks import Task, get_task


@dataclass
class Listing:
    """The songs that `Dataset.read` returns, before their labels are cleaned."""

    songs: list[Song]
    vector_names: Sequence[str] = ()
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """The name of each excluded song or column, with the reason."""
    unlabelled: list[Song] = field(default_factory=list)
    tag_order: Sequence[str] = ()
    """The order of the tags in the source, if it has one; otherwise they are sorted."""
    fields: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The count of each (label, field) pair that was read, such as `("Calm", "mood")`."""
    ratings_reason: str = ""
    """The reason to treat the labels as ratings, if it depends on more than their values."""
    task: Task | None = None
    """The task, if the source determines it."""
    label_source: LabelSource | None = None
    row_ids: Sequence[str] = ()
    """The song ids in row order, if the source is a table."""

    def add_song(self, song: Song) -> None:
        """Append `song` to `songs` if it has tags, and otherwise to `unlabelled`."""
        if song.tags:
            self.songs.append(song)
        else:
            self.unlabelled.append(song)


class Dataset(Component):
    """Base class of datasets. A subclass implements `read`; `load` joins features and cleans the labels.

    Parameters
    ----------
    path
        The file or directory to read. The `layout` of each dataset says what it must contain.
    features_path
        A feature table, joined by `id`; or embeddings, as one file or as a directory with one file per song.
    layer
        The index of the embedding layer to read. By default, all layers are concatenated.
    layer_axis
        The axis of a song's array that indexes layers. By default, the first of three.
    array
        The name of the array to read from a file that holds several.
    frame_rate
        The frames per second of precomputed frames, > 0.
    lyrics_path
        One or more musiXmatch files, or a directory of `<id or file name>.txt` files.
    task
        `tags`, `classes`, `ratings` or `examples`. By default, it is inferred from the labels.
    min_share
        The fraction of listeners, from 0 to 1, at which a tag counts as present. By default, 0.3.
    min_songs
        Tags with fewer songs are dropped.
    max_tags
        Keep only this many of the most frequent tags, >= 1.
    max_unlabelled
        For the `examples` task, the number of unlabelled songs to sample as the background, >= 1.
    synonyms
        Maps a tag to the names that are merged into it.

    Examples
    --------
    >>> class TwoSongs(Dataset):
    ...     def read(self):
    ...         return Listing([Song("a", {"Jazz": 1}, Path("a.mp3")), Song("b", {"jazz": 1}, Path("b.mp3"))])
    >>> TwoSongs().load().tags
    ['Jazz']
    """

    citation: ClassVar[str] = ""
    licence: ClassVar[str] = ""
    layout: ClassVar[str] = ""
    """Where to get the data and which files are expected; shown when they are missing."""
    synthetic: ClassVar[bool] = False
    merges_genres: ClassVar[bool] = False
    """Whether well-known synonyms such as Rap and Hip-Hop are merged, where the labels are names and not votes."""

    path: str | None = None
    features_path: str | None = None
    layer: int | None = None
    layer_axis: int | None = None
    array: str | None = None
    frame_rate: float | None = None
    lyrics_path: str | list[str] | None = None
    task: str | None = None
    min_share: float | None = None
    min_songs: int = 1
    max_tags: int | None = None
    max_unlabelled: int = 1000
    synonyms: dict[str, list[str]] = field(default_factory=dict)

    def read(self) -> Listing:
        """Read the songs and their raw labels. Subclasses must implement this."""
        raise NotImplementedError

    def load(self) -> Corpus:
        """Read the songs, join their features and lyrics, and clean their labels.

        Returns
        -------
        Corpus
            The usable songs. Its `left_out` lists each excluded song, tag and column, with the reason.

        Raises
        ------
        DataError
            If no labelled song is usable.
        """
        if self.min_share is not None:
            require(0 <= self.min_share <= 1, f"dataset.min_share must be from 0 to 1, got {self.min_share}")
        require(self.max_tags is None or self.max_tags > 0, f"dataset.max_tags must be >= 1, got {self.max_tags}")
        task = get_task(self.task) if self.task else None
        try:
            listing = self.read()
            if self.features_path and not is_embedding_path(expand_user_path(self.features_path)):
                self.join_features(listing, expand_user_path(self.features_path))
            if self.lyrics_path and listing.songs:
                attach_lyrics(listing.songs, self.lyrics_path)
        except OSError as error:
            raise FileError(error.filename or str(self.path), error) from error
        task = task or listing.task
        if task and not task.has_negative_labels and listing.songs:
            self._sample_unlabelled(listing)
        self._join_embeddings(listing)  # last: it replaces the audio paths that locate artists and lyrics
        task = cleaning.infer_ratings_task(listing.songs, task, listing.ratings_reason, self.min_share)
        corpus = self._create_corpus(listing, task)

        reasons = {}
        for row, song in enumerate(corpus.songs):
            if song.path is None and song.vector is None and not song.words:
                reasons[row] = "no audio, frames, features or lyrics"
        corpus = cleaning.drop_rare_tags(corpus.without(reasons), self.min_songs, self.max_tags, self.path)
        if task and task.exclusive:
            rows = (row for row, presence in enumerate(corpus.labels().presence) if not presence.any())
            corpus = corpus.without(dict.fromkeys(rows, "no class"))
        if not corpus.songs or not corpus.tags:
            examples = {reason: name for name, reason in reversed(corpus.left_out) if not reason.startswith("rare:")}
            details = "".join(f"\n  {name}: {reason}" for reason, name in list(examples.items())[:5])
            raise DataError(f"{self.path}: no labelled songs were found. {self.layout}{details}")
        return replace(corpus, task=corpus.labels().task)

    def join_features(self, listing: Listing, path: Path) -> None:
        """Assign each song its row of a feature table.

        Parameters
        ----------
        listing
            The songs, which are modified in place.
        path
            A CSV, TSV or xlsx table with a column of song ids or paths.
        """
        features = read_feature_table(path, listing.songs, listing.unlabelled, listing.label_source)
        if listing.songs and not any(normalize_integer(song.id) in features.rows for song in listing.songs):
            examples = f"its ids are like {next(iter(features.rows))!r}, and theirs like {listing.songs[0].id!r}"
            raise FileError(path, f"has a row for none of the labelled songs: {examples}")
        listing.vector_names = features.names
        listing.left_out += features.left_out
        for song in listing.songs + listing.unlabelled:
            features.assign_features(song)

    def root(self) -> Path:
        """Return the setting `path` with `~` expanded; raise an error if it is unset or does not exist."""
        if not self.path:
            raise UsageError(f"this dataset needs dataset.path=... {self.layout}")
        return self.existing(expand_user_path(self.path))

    def existing(self, *choices: Path) -> Path:
        """Return the first of the paths in `choices` that exists; raise `DataError` with `layout` if none does."""
        for path in choices:
            if os.path.exists(path):
                return path
        raise DataError(f"{choices[0]}: not found. {self.layout}")

    def _find_file(self, *names: str) -> Path:
        """Return `path` if it is a file, and otherwise the first of `names` that exists in that directory."""
        root = self.root()
        if not root.is_dir():
            return root
        return self.existing(*(root / name for name in names))

    @property
    def _display_name(self) -> str:
        """The class name for a published dataset, and otherwise the last components of `path`."""
        if self.synthetic:
            return f"{type(self).__name__.lower()} (synthetic)"
        if self.citation or not self.path:
            return type(self).__name__
        path = Path(os.path.abspath(expand_user_path(self.path)))
        if path.parent == Path.cwd():
            return path.name
        return f"{path.parent.name}/{path.name}"

    @property
    def _array_layout(self) -> ArrayLayout:
        array_name = None if self.array is None else str(self.array)
        return ArrayLayout(self.layer, self.layer_axis, array_name, self.frame_rate)

    def _join_embeddings(self, listing: Listing) -> None:
        if self.frame_rate is not None:
            require(self.frame_rate > 0, f"dataset.frame_rate must be > 0, got {self.frame_rate}")
        if self.features_path and is_embedding_path(expand_user_path(self.features_path)):
            path = expand_user_path(self.features_path)
            result = join_embeddings(listing.songs + listing.unlabelled, path, self._array_layout, listing.row_ids)
            listing.vector_names = result.vector_names
            listing.left_out += result.left_out
        elif not any(song.path and is_precomputed(song.path) for song in listing.songs):
            for name, value in vars(self._array_layout).items():
                require(value is None, f"dataset.{name}={value} is for precomputed embeddings, and there are none")

    def _sample_unlabelled(self, listing: Listing) -> None:
        """Move a fixed random sample of `listing.unlabelled` to `listing.songs`, for positive-unlabelled learning."""
        require(self.max_unlabelled > 0, f"dataset.max_unlabelled must be >= 1, got {self.max_unlabelled}")
        sample = set(np.random.default_rng(0).permutation(len(listing.unlabelled))[: self.max_unlabelled].tolist())
        listing.songs += [song for row, song in enumerate(listing.unlabelled) if row in sample]
        listing.unlabelled = [song for row, song in enumerate(listing.unlabelled) if row not in sample]
        fill_from_file_tags(song for song in listing.songs if not song.tags)

    def _create_corpus(self, listing: Listing, task: Task | None) -> Corpus:
        """Convert `listing` to a corpus in which every tag has its canonical name."""
        raw_names = [name for song in listing.songs for name in song.tags]
        are_names = not listing.tag_order and all(value == 1 for song in listing.songs for value in song.tags.values())
        make_key = make_genre_key if self.merges_genres and are_names and not self.citation else make_tag_key
        canonical_names = cleaning.select_canonical_names([*raw_names, *listing.tag_order], self.synonyms, make_key)
        tags = [canonical_names[name] for name in listing.tag_order] + sorted(canonical_names.values(), key=fold_case)
        are_ratings = cleaning.is_regression(task)
        songs = listing.songs if are_ratings else cleaning.convert_to_votes(listing.songs, self.min_share)
        songs = sorted(songs, key=lambda song: song.is_never_tested)  # train-only songs must not shift the folds
        field_counts: Counter[tuple[str, str]] = Counter()
        for (name, field_name), count in listing.fields.items():
            field_counts[canonical_names.get(name, name), field_name] += count
        return Corpus(
            songs=[cleaning.merge_tags(song, canonical_names, are_ratings=are_ratings) for song in songs],
            tags=list(dict.fromkeys(tags)),
            vector_names=listing.vector_names,
            min_share=DEFAULT_MIN_SHARE if self.min_share is None else self.min_share,
            synthetic=self.synthetic,
            array_layout=self._array_layout,
            name=self._display_name,
            credit=f"{self.citation} {self.licence}".strip(),
            left_out=listing.left_out,
            unlabelled=listing.unlabelled,
            synonyms=cleaning.group_aliases(canonical_names),
            fields=dict(pair for pair, _ in reversed(field_counts.most_common())),  # the most frequent overwrites
            task=task,
        )
