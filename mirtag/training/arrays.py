"""Conversion of in-memory labels to a corpus."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mirtag.corpus import Corpus, Song
from mirtag.datasets import cleaning
from mirtag.errors import DataError, UsageError, require
from mirtag.tasks import Task, detect_ratings, get_task


def create_corpus_from_arrays(
    songs: Any, labels: Any, task: str | None, tags: Sequence[str] | None, artists: Sequence[object] | None
) -> Corpus:
    """Create a corpus that holds `labels` and `artists`, but not the input arrays `songs`.

    A song's id is its pandas index value, or else its row number. `tags` names the columns of a label matrix. If
    `task` is None, it is inferred from the labels.
    """
    import pandas

    require(labels is not None, "labels is required when the songs are arrays, got None")
    requested_task = get_task(task) if task else None
    table = _convert_to_table(labels, requested_task)
    artist_names = [""] * len(table)
    if artists is not None:
        artist_names = ["" if pandas.isna(name) else str(name) for name in artists]
    if not len(songs) == len(table) == len(artist_names):
        raise DataError(f"there are {len(songs)} songs, {len(table)} rows of labels and {len(artist_names)} artists")
    indexes = [data.index for data in (songs, labels, artists) if isinstance(data, pandas.DataFrame | pandas.Series)]
    are_aligned = all(indexes[0].equals(index) for index in indexes[1:])
    require(are_aligned, "the songs, labels and artists have different indexes")
    has_column_names = not isinstance(table.columns, pandas.RangeIndex)
    require(tags is None or not has_column_names, f"tags must be None for labels with their own names, got {tags}")
    names = list(map(str, table.columns if tags is None else tags))
    require(len(set(names)) == table.shape[1], f"tags must be {table.shape[1]} different names, got {names}")

    values = table.to_numpy(float)
    ids = map(str, [*indexes, table.index][0])
    labelled_songs = [
        Song(song_id, dict(zip(names, row, strict=True)), artist=artist)
        for song_id, row, artist in zip(ids, values.tolist(), artist_names, strict=True)
    ]
    selected_task = cleaning.infer_ratings_task(labelled_songs, requested_task, detect_ratings(values, names), None)
    if not cleaning.is_regression(selected_task):
        labelled_songs = cleaning.convert_to_votes(labelled_songs, None)
    corpus = Corpus(labelled_songs, names, task=selected_task)
    if selected_task and selected_task.exclusive:
        _check_missing_classes(~corpus.labels().presence.any(axis=1))
    return replace(corpus, task=corpus.labels().task)


def _convert_to_table(labels: Any, task: Task | None) -> Any:
    """Convert a matrix, or one rating, class or list of tags for each song, to a (songs, tags) DataFrame.

    Without a `task`, one value for each song is a rating if any has a fractional part, and otherwise a class.
    """
    import pandas

    if isinstance(labels, pandas.DataFrame):
        try:
            return labels.astype(float)
        except (ValueError, TypeError):
            require(labels.shape[1] == 1, f"non-numeric labels must be in 1 column, got {labels.shape[1]} columns")
            labels = labels.iloc[:, 0]
    rows = list(labels)
    if all(np.ndim(row) == 0 and not isinstance(row, set) for row in rows):
        column = pandas.Series(labels)
        if cleaning.is_regression(task) or (task is None and column.dtype.kind == "f" and (column.dropna() % 1).any()):
            return column.to_frame(column.name or "rating")
        _check_missing_classes(column.isna().to_numpy())
        return pandas.get_dummies(column).rename(columns=str)
    for row in rows:
        if not isinstance(row, Collection):
            raise UsageError(f"labels must have a list of tags for each song, which may be empty, got {row!r}")
    if any(isinstance(row, set) or any(isinstance(name, str) for name in row) for row in rows):
        names = sorted({name for row in rows for name in row}, key=str)
        return pandas.DataFrame([[name in row for name in names] for row in rows], columns=list(map(str, names)))
    return pandas.DataFrame(np.asarray(labels, float))


def _check_missing_classes(is_missing: np.ndarray | np.bool_) -> None:
    """Raise `UsageError` if `is_missing` marks any song as having no class."""
    require(not is_missing.any(), f"labels has no class for {is_missing.sum()} songs; remove those songs")
