"""A dataset's predefined folds, or its split into `train`, `valid` and `test` (`protocol.by=given`)."""

from collections.abc import Iterable

import numpy as np

from mirtag.corpus import Corpus
from mirtag.data.folds import Fold
from mirtag.errors import DataError

_PART_BY_ALIAS = {"train": "train", "training": "train", "test": "test", "testing": "test", "eval": "test"}
_PART_BY_ALIAS |= dict.fromkeys(("valid", "validation", "val", "dev"), "valid")


def normalize_fold_name(name: str) -> str:
    """Return `name` stripped, in lower case, and without the `.0` of a number that was exported as a float."""
    return name.strip().lower().removesuffix(".0")


def get_fold_names(corpus: Corpus) -> np.ndarray:
    """Return the normalized predefined fold of each song in `corpus`; empty for a song that is never tested."""
    names = ["" if song.is_never_tested else normalize_fold_name(song.fold) for song in corpus.songs]
    for song, name in zip(corpus.songs, names, strict=True):
        if not name and not song.is_never_tested:
            raise DataError(f"{song.id} has no fold or split. Give every song one, or set protocol.by=artist.")
    return np.array(names)


def get_split_parts(folds: Iterable[str]) -> np.ndarray:
    """Map each name in `folds` to `train`, `valid` or `test`, or to an empty string if it is no alias of those."""
    return np.array([_PART_BY_ALIAS.get(normalize_fold_name(fold), "") for fold in folds])


def select_test_part(parts: np.ndarray) -> np.ndarray:
    """Return a mask of the `test` entries of `parts`; without any, of the `valid` entries; without those, of all."""
    for name in ("test", "valid"):
        if name in parts:
            return parts == name
    return np.ones(len(parts), bool)


def get_predefined_split(corpus: Corpus, recordings: np.ndarray) -> Fold | None:
    """Return the train, valid and test split of `corpus`, or None if it has none.

    Duplicates share an id in `recordings`. They are kept only in the last of those three parts that has any of them.
    """
    if not any(normalize_fold_name(song.fold) in _PART_BY_ALIAS for song in corpus.songs if not song.is_never_tested):
        return None
    names = [name or "train" for name in get_fold_names(corpus).tolist()]
    invalid_names = set(names) - _PART_BY_ALIAS.keys()
    if invalid_names:
        raise DataError(f"a song's split must be train, valid or test, got {min(invalid_names)!r}")
    parts = np.array([_PART_BY_ALIAS[name] for name in names])
    is_test = parts == "test"
    is_valid = (parts == "valid") & ~np.isin(recordings, recordings[is_test])
    is_train = ~np.isin(recordings, recordings[parts != "train"])
    if not is_train.any():
        raise DataError("the given split leaves nothing to train on; set protocol.by=artist")
    return Fold(np.flatnonzero(is_train), np.flatnonzero(is_test), np.flatnonzero(is_valid))
