"""Evaluation protocols: splitting songs into training and test folds, and detecting data leakage between them."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from mirtag.core.component import Component
from mirtag.corpus import Corpus
from mirtag.data.folds import Fold, count_testable_groups, make_fold_from_test_rows, make_folds, select_songs_per_tag
from mirtag.data.labels import Labels
from mirtag.data.names import make_artist_key
from mirtag.errors import DataError, format_truncated_list, make_unknown_name_error, require
from mirtag.training.given_split import get_fold_names, get_predefined_split, get_split_parts, select_test_part

log = logging.getLogger(__name__)

WHOLE_TEST_SET = "one test set"
"""The `Splits.description` of a system that is already trained, and is scored without folds."""
_STRATEGIES = ("auto", "given", "artist", "song")


@dataclass
class Splits:
    """The test folds of a corpus, and the fold on which its final model is trained."""

    labels: Labels
    """The labels of all songs, with the groups that inner folds must keep together."""
    artist_groups: np.ndarray
    """A group id for each song, shared by one artist or recording. The jackknife leaves out one group at a time."""
    folds: dict[str, Fold]
    """The test folds, by name."""
    final: Fold
    """The fold of the saved model. With a predefined split, it is also the only test fold."""
    description: str
    """Such as `5 folds by artist`. Run records store it and leaderboards compare it, so its wording is fixed."""
    has_random_folds: bool = True
    """Whether the folds depend on the seed."""
    warnings: list[str] = field(default_factory=list)
    """Data leakage, and any other limitation of the scores on these folds."""

    @property
    def is_single_split(self) -> bool:
        """Return whether `final` is the only test fold."""
        return len(self.folds) == 1 and len(self.final.test) > 0

    def add_warnings(self, warnings: list[str]) -> None:
        """Log `warnings` now, and keep them for the summary and the report."""
        for warning in warnings:
            log.warning("%s", warning)
        self.warnings += warnings


class Protocol(Component):
    """A way to split songs into training and test folds. Duplicates of a recording are never on both sides.

    Parameters
    ----------
    by
        `artist` keeps each artist's songs in one fold, `song` assigns songs at random, and `given` uses the dataset's
        predefined folds or split. `auto` is `given` if the dataset has any, and else `artist`.
    n_folds
        The number of folds, at least 2.
    n_repeats
        The number of times that the cross-validation is repeated with new folds.
    stratify
        Balance the labels across the folds.
    reference_on_all
        Fit an unsupervised reference once, on all songs, as the LMSA paper does.
    songs_per_tag
        Train on only about this many songs of each tag. The test songs are unchanged, and the training set for a
        larger number contains that for a smaller one.
    random_state
        The seed of the folds and of the sample for `songs_per_tag`.
    """

    by: str = "auto"
    n_folds: int = 5
    n_repeats: int = 1
    stratify: bool = True
    reference_on_all: bool = False
    songs_per_tag: int | None = None
    random_state: int = 0

    def check(self, corpus: Corpus) -> None:
        """Validate the settings.

        Parameters
        ----------
        corpus
            The songs that will be split.

        Raises
        ------
        UsageError
            If a setting is out of range, or has no effect on the predefined folds of `corpus`.
        """
        if self.by not in _STRATEGIES:
            raise make_unknown_name_error("protocol.by", self.by, _STRATEGIES)
        require(self.n_folds >= 2, f"protocol.n_folds must be an integer >= 2, got {self.n_folds}")
        require(self.n_repeats >= 1, f"protocol.n_repeats must be an integer >= 1, got {self.n_repeats}")
        limit = self.songs_per_tag
        require(limit is None or limit >= 1, f"protocol.songs_per_tag must be null or an integer >= 1, got {limit}")
        if not self._should_use_predefined_folds(corpus):
            return
        for name in ("n_folds", "n_repeats", "stratify"):
            require(
                getattr(self, name) == getattr(Protocol, name),
                f"protocol.{name} has no effect on the dataset's own folds, got {getattr(self, name)}. "
                "Remove it, or set protocol.by=artist.",
            )

    def split(self, corpus: Corpus, artists: np.ndarray, recordings: np.ndarray) -> Splits:
        """Split the songs into folds, and check those for data leakage.

        Parameters
        ----------
        corpus
            The labelled songs.
        artists, recordings
            (songs,) group ids. Songs by one artist share an id in `artists`, and duplicates share one in both.

        Returns
        -------
        splits
            The test folds, the final model's fold, and any warnings.
        """
        self.check(corpus)
        labels = corpus.labels(recordings if self.by == "song" else artists)
        if self._should_use_predefined_folds(corpus):
            splits = _create_predefined_splits(corpus, labels, recordings)
        else:
            splits = self._create_random_splits(corpus, labels, artists)
        if self.songs_per_tag is not None:
            splits = self._limit_training_songs(corpus, splits, recordings)
        splits.add_warnings(find_artist_leakage(corpus, splits.folds.values(), artists))
        if self.reference_on_all:
            splits.add_warnings(
                ["With protocol.reference_on_all, the reference may be fitted on test songs, which can inflate scores."]
            )
        if splits.has_random_folds:
            splits.add_warnings(_find_single_artist_tags(corpus, splits.labels))
        return splits

    def select_test_set(self, corpus: Corpus, artists: np.ndarray) -> Splits:
        """Return every song that `split` would test as one fold, for a system that is already trained.

        Parameters
        ----------
        corpus
            The labelled songs.
        artists
            (songs,) group ids, as for `split`.
        """
        self.check(corpus)
        if self.get_params() != Protocol(by=self.by, random_state=self.random_state).get_params():
            log.info("No folds are drawn for a trained system, so only protocol.by has an effect")
        labels = corpus.labels(artists)
        rows = np.flatnonzero(~labels.train_only)
        require(len(rows), "no song can be tested: each is marked as training-only or as a copy")
        parts = np.full(len(rows), "")
        if self._should_use_predefined_folds(corpus):
            parts = get_split_parts(corpus.songs[row].fold for row in rows)
        is_test = select_test_part(parts)
        fold = Fold(train=rows[(parts == "train") & ~is_test], test=rows[is_test])
        return Splits(labels, artists, {"test": fold}, fold, WHOLE_TEST_SET, has_random_folds=False)

    def _should_use_predefined_folds(self, corpus: Corpus) -> bool:
        """Return whether `by` is "given", or is "auto" and a testable song of `corpus` has a fold."""
        has_folds = any(song.fold for song in corpus.songs if not song.is_never_tested)
        return self.by == "given" or (self.by == "auto" and has_folds)

    def _create_random_splits(self, corpus: Corpus, labels: Labels, artists: np.ndarray) -> Splits:
        """Draw `n_repeats` × `n_folds` grouped folds. Raise `DataError` for fewer testable groups than folds."""
        group_count = count_testable_groups(labels)
        if group_count < self.n_folds:
            remedies = []
            if group_count > 1:
                remedies.append(f"set protocol.n_folds={group_count}")
            if self.by != "song" and group_count < len(corpus):
                remedies.append("set protocol.by=song (artist leakage may then inflate scores)")
            raise DataError(
                f"{self.n_folds} folds need {self.n_folds} artists or distinct songs, and there are {group_count}: "
                f"{', or '.join([*remedies, 'label more songs'])}."
            )
        folds = []
        for repeat in range(self.n_repeats):
            folds += make_folds(labels, self.n_folds, [self.random_state, repeat], stratify=self.stratify)
        folds_by_name = {str(index): fold for index, fold in enumerate(folds)}
        return Splits(labels, artists, folds_by_name, Fold(np.arange(len(corpus))), self._format_description(corpus))

    def _format_description(self, corpus: Corpus) -> str:
        """Describe the random folds, as in `2 × 5 folds by artist`; "random" if split by song or no artist is known."""
        unknown_count, song_count = _count_unknown_artists(corpus)
        description = f"{self.n_folds} random folds"
        if self.by != "song" and unknown_count < song_count:
            description = f"{self.n_folds} folds by artist"
        if self.n_repeats > 1:
            description = f"{self.n_repeats} × {description}"
        if self.reference_on_all:
            description += ", reference fitted on all songs"
        return description

    def _limit_training_songs(self, corpus: Corpus, splits: Splits, recordings: np.ndarray) -> Splits:
        """Subsample each training set, the final one too, to about `songs_per_tag` original songs for each tag.

        Keep the augmented copies of the selected songs, which do not count. Leave the held-out songs unchanged.
        """
        order = np.random.default_rng([self.random_state, 1 << 16]).permutation(len(corpus))
        is_copy = np.array([bool(song.original) for song in corpus.songs])

        def limit_fold(fold: Fold) -> Fold:
            candidates = order[np.isin(order, fold.train) & ~is_copy[order]]
            originals = select_songs_per_tag(splits.labels, candidates, self.songs_per_tag or 0)
            copies = fold.train[is_copy[fold.train] & np.isin(recordings[fold.train], recordings[originals])]
            return replace(fold, train=np.union1d(originals, copies))

        folds = {name: limit_fold(fold) for name, fold in splits.folds.items()}
        return replace(splits, folds=folds, final=limit_fold(splits.final))


def find_artist_leakage(corpus: Corpus, folds: Collection[Fold], artists: np.ndarray) -> list[str]:
    """Return warnings if test songs in the `folds` of `corpus` share, or may share, an artist with training songs.

    `artists` has a group id for each song.
    """
    warnings = []
    test_rows = np.unique(np.concatenate([fold.test for fold in folds]))
    leaked_rows = [fold.test[np.isin(artists[fold.test], artists[fold.train])] for fold in folds]
    leaked_count = len(np.unique(np.concatenate(leaked_rows)))
    if leaked_count:
        warnings.append(
            f"{leaked_count} of {len(test_rows)} test songs share an artist with their training songs, so scores may "
            "be inflated by artist leakage. Training with protocol.by=artist keeps artists apart."
        )
    unknown_count, song_count = _count_unknown_artists(corpus)
    if 2 * unknown_count > song_count:
        warnings.append(
            f"{unknown_count} of {song_count} songs have no known artist, so one artist may be among both training "
            "and test songs, and scores may be inflated by artist leakage."
        )
    return warnings


def _create_predefined_splits(corpus: Corpus, labels: Labels, recordings: np.ndarray) -> Splits:
    """Use the dataset's train/valid/test split, or else its named folds. Without a test part, test on `valid`.

    Raise `DataError` if a fold has no training songs or no test songs.
    """
    final = get_predefined_split(corpus, recordings)
    if final:
        if not len(final.test):
            final = Fold(final.train, test=final.valid)
        folds = {"test": final}
        description = "the given split"
    else:
        final = Fold(np.arange(len(corpus)))
        song_folds = get_fold_names(corpus)
        names = sorted(set(song_folds.tolist()) - {""}, key=lambda name: (len(name), name))
        folds = {name: make_fold_from_test_rows(np.flatnonzero(song_folds == name), recordings) for name in names}
        description = f"{len(folds)} given folds"
    if not all(len(fold.train) and len(fold.test) for fold in folds.values()):
        raise DataError("the given folds leave nothing to train or to test on; set protocol.by=artist")
    return Splits(labels, labels.groups, folds, final, description, has_random_folds=False)


def _find_single_artist_tags(corpus: Corpus, labels: Labels) -> list[str]:
    """Return a list of one warning that names the tags with three or more songs all in one group, or else []."""
    tags = [
        tag
        for tag, has_tag in zip(corpus.tags, labels.task.get_support_mask(labels.y_true).T, strict=True)
        if has_tag.sum() > 2 and len(np.unique(labels.groups[has_tag])) == 1
    ]
    if not tags:
        return []
    return [
        f"Folds by artist cannot learn or test a tag that only one artist has: {format_truncated_list(tags, 8)}. "
        "Label other artists too, or, to tag more songs by the same artists, set protocol.by=song."
    ]


def _count_unknown_artists(corpus: Corpus) -> tuple[int, int]:
    """Return the number of songs without an artist and the number of all songs, both without augmented copies."""
    songs = [song for song in corpus.songs if not song.original]
    unknown_count = sum(not make_artist_key(song.artist) and not make_artist_key(song.album_artist) for song in songs)
    return unknown_count, len(songs)
