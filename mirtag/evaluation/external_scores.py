"""Evaluation of a system that is already trained: a saved or pretrained model, or another system's score table.

The system's tags are first matched to the dataset's. A score table has the layout of `predictions.csv`: `id`, an
optional `fold`, and a column for each tag.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from mirtag.core.cache import Cache
from mirtag.core.progress import track_progress
from mirtag.core.text import unescape_formula
from mirtag.core.workers import Workers
from mirtag.corpus import Corpus, Song
from mirtag.data.folds import Fold, make_fold_from_test_rows
from mirtag.data.names import make_tag_key
from mirtag.data.views import INPUT_NAMES, Views, select_rows
from mirtag.datasets.reading.feature_table import ID_COLUMNS
from mirtag.datasets.reading.song_matching import match_names
from mirtag.datasets.table import PATH_COLUMNS
from mirtag.errors import DataError, FileError, UsageError, format_truncated_list, require
from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.protocol import Protocol, Splits, find_artist_leakage
from mirtag.evaluation.scored import Scored
from mirtag.evaluation.summary import format_score_notes
from mirtag.features import MIRtoolbox
from mirtag.io.sheets import INDEX_COLUMNS, Sheet, normalize_column_name, read_sheet
from mirtag.model import Model
from mirtag.model.training_songs import make_file_key
from mirtag.tasks import TAGS
from mirtag.training.given_split import get_split_parts, normalize_fold_name, select_test_part
from mirtag.training.inputs import Inputs, preview_inputs, read_inputs

SCORE_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_KEY_COLUMNS = (*ID_COLUMNS, *PATH_COLUMNS)
_MAX_LISTED_TAGS = 30
_BATCH_SIZE = 512


@dataclass
class TagMatch:
    """The correspondence between a dataset's tags and a system's."""

    corpus: Corpus
    """The dataset, with only the tags that the system has."""
    columns: list[list[int]]
    """For each of those tags, the indices of the system's equivalent tags."""
    notices: list[str]

    def select_scores(self, scores: np.ndarray) -> np.ndarray:
        """Map the system's (rows, tags) `scores` to the dataset's tags, with the maximum over equivalent tags."""
        return np.column_stack([scores[:, columns].max(axis=1) for columns in self.columns])


@dataclass
class ScoreTable:
    """Another system's scores, read from a file."""

    path: Path
    tags: list[str]
    names: list[str]
    """The song id or path of each row."""
    folds: list[str] | None
    scores: np.ndarray
    """(rows, tags); NaN for an empty cell."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the table at `path`. Raise `FileError` if it has no scores, an invalid score or a duplicate tag."""
        sheet = read_sheet(path, dict.fromkeys(("id", "path", *_KEY_COLUMNS)))
        key_column = sheet.find_column(*_KEY_COLUMNS) or 0
        fold_column = sheet.find_column("fold")
        columns = [column for column in range(len(sheet.header)) if column not in (key_column, fold_column)]
        columns = [column for column in columns if _is_score_column(sheet, column)]
        if not columns or not sheet.rows:
            raise FileError(path, "no scores: expected a row for each song, and a column of numbers for each tag")
        tags = [unescape_formula(sheet.header[column]) for column in columns]
        if len(set(tags)) < len(tags):
            raise FileError(path, f"two columns are named {max(tags, key=tags.count)!r}")
        names = [unescape_formula(cells[key_column]) for _, cells in sheet.rows]
        folds = None
        if fold_column is not None:
            folds = [normalize_fold_name(cells[fold_column]) for _, cells in sheet.rows]
        scores = [_parse_scores(sheet, line, cells, columns) for line, cells in sheet.rows]
        return cls(path, tags, names, folds, np.array(scores))

    def find_song_indices(self, songs: Sequence[Song]) -> np.ndarray:
        """Return each row's index in `songs`, or -1 if it matches none."""
        names = match_names([song.id for song in songs], list(dict.fromkeys(self.names)))
        index_by_name = {names[song.id]: index for index, song in enumerate(songs) if song.id in names}
        if not index_by_name:
            examples = f"its ids are like {self.names[0]!r}, and the dataset's like {songs[0].id!r}"
            raise FileError(self.path, f"scores none of the songs: {examples}")
        return np.array([index_by_name.get(name, -1) for name in self.names])


def match_tags(
    corpus: Corpus, tags: Sequence[str], synonyms: Mapping[str, Sequence[str]], *, keep_task: bool
) -> TagMatch:
    """Match the tags of `corpus` to a system's `tags`: by name or the dataset's synonyms, or else by its `synonyms`.

    If the system lacks some classes, the rest are scored as tags, with the missing classes' songs as negatives. With
    `keep_task`, those songs are dropped instead.
    """
    matches = {tag: _find_tag_columns(tag, corpus, tags, synonyms) for tag in corpus.tags}
    matches = {tag: columns for tag, columns in matches.items() if columns}
    if not matches:
        raise DataError(
            f"none of its tags ({format_truncated_list(tags, 8)}) is among the dataset's "
            f"({format_truncated_list(corpus.tags, 8)}). Pair them with dataset.synonyms, as in "
            "'{name here: [name there]}'."
        )
    missing_tags = [tag for tag in corpus.tags if tag not in matches]
    notices = _format_match_notices(matches, tags, missing_tags)
    task = corpus.labels().task
    corpus = replace(corpus, tags=list(matches), task=task)
    corpus.left_out.extend((f"tag {tag}", "the system has no such tag") for tag in missing_tags)
    if missing_tags and task.exclusive and keep_task:
        unmatched_rows = (row for row, song in enumerate(corpus.songs) if matches.keys().isdisjoint(song.tags))
        corpus = corpus.without(dict.fromkeys(unmatched_rows, "of a class that the system lacks"))
    elif missing_tags and task.exclusive:
        corpus = replace(corpus, task=TAGS)
        notices.append("The classes are scored as tags, on all songs; dataset.task=classes takes only their own songs.")
    return TagMatch(corpus, list(matches.values()), notices)


def evaluate_model(
    model: Model, match: TagMatch, dataset: str, protocol: Protocol, cache: Cache, workers: Workers
) -> Scored:
    """Score `model` on all songs of `match` that `protocol` would test, as one test set.

    `dataset` is the dataset's registered name, for the leakage check. Files are read through `cache`, on `workers`.
    """
    if model.task.is_classification and not match.corpus.labels().task.is_classification:
        raise UsageError("this model gives tags, and the labels are ratings; dataset.task=tags reads them as votes")
    inputs = _read_model_inputs(model, match.corpus, cache, workers)
    splits = protocol.select_test_set(inputs.corpus, inputs.artist_groups)
    test_rows = splits.final.test
    batch_count = math.ceil(len(test_rows) / _BATCH_SIZE)
    batches = [select_rows(inputs.songs, rows) for rows in np.array_split(test_rows, batch_count)]
    batch_scores = workers.map(functools.partial(Model.scores_of, model), batches)
    scores = np.vstack(list(track_progress(batch_scores, "Scoring", batch_count)))
    name = model.name
    overlap = _format_training_overlap(model, inputs, test_rows, dataset)
    if overlap:
        name += " (trained on test songs)"
        splits.add_warnings([f"The model was trained on {overlap}, so scores are inflated by data leakage."])
    else:
        splits.add_warnings(_find_possible_leakage(model, inputs, test_rows))
    predictions = Predictions.from_fold_scores(inputs.corpus, splits, [match.select_scores(scores)])
    return _build_result(name, inputs.corpus, splits, predictions, match.notices)


def evaluate_table(table: ScoreTable, match: TagMatch, protocol: Protocol) -> Scored:
    """Score `table` on the songs of `match`, in its own folds or else on the test set of `protocol`, without audio."""
    corpus = replace(match.corpus, unlabelled=[])
    song_indices = table.find_song_indices(corpus.songs)
    scores = match.select_scores(table.scores)
    song_indices[np.isnan(scores).all(axis=1) | corpus.labels().train_only[song_indices]] = -1
    for row, column in np.argwhere(np.isnan(scores) & (song_indices >= 0)[:, None]):
        raise FileError(table.path, f"{table.names[row]} has no score for {corpus.tags[column]}")
    notices = list(match.notices)
    unused = list(dict.fromkeys(table.names[row] for row in np.flatnonzero(song_indices < 0)))
    if unused:
        notices.append(f"Rows that are empty, or of no song that can be tested: {format_truncated_list(unused, 5)}.")

    views = Views()
    if corpus.vector_names:  # equal feature rows reveal duplicates
        views["vectors"] = corpus.stack_vectors(corpus.songs)
    inputs = Inputs.from_views(corpus, views)
    splits = protocol.select_test_set(corpus, inputs.artist_groups)
    expected_rows = splits.final.test
    rows_by_fold = _select_table_rows(table, song_indices, expected_rows)
    recordings = inputs.recording_groups
    folds = {name: make_fold_from_test_rows(song_indices[rows], recordings) for name, rows in rows_by_fold.items()}
    splits = _replace_folds(splits, folds)
    if any(len(fold.train) for fold in splits.folds.values()):
        splits.add_warnings(find_artist_leakage(corpus, splits.folds.values(), inputs.artist_groups))
    predictions = Predictions.from_fold_scores(corpus, splits, [scores[rows] for rows in rows_by_fold.values()])
    missing = [corpus.songs[row].id for row in np.setdiff1d(expected_rows, predictions.songs)]
    if missing:
        counts = f"{len(missing)} of the {len(expected_rows)} test songs"
        splits.add_warnings([f"{table.path} has no test scores for {counts}: {format_truncated_list(missing, 3)}."])
        corpus.left_out.extend((song, "no scores") for song in missing)
    name = table.path.stem
    if name in ("predictions", "scores"):
        name = "/".join(table.path.parts[-2:])
    return _build_result(name, corpus, splits, predictions, notices)


def _find_tag_columns(
    tag: str, corpus: Corpus, tags: Sequence[str], synonyms: Mapping[str, Sequence[str]]
) -> list[int]:
    """Return the indices of the system's `tags` that are equivalent to the dataset's `tag`.

    Prefer the exact name, then normalized names and the dataset's synonyms, then the system's `synonyms`.
    """
    if tag in tags:
        return [tags.index(tag)]
    keys = set(map(make_tag_key, [tag, *corpus.synonyms.get(tag, ())]))
    columns = [column for column, name in enumerate(tags) if make_tag_key(name) in keys]
    if columns:
        return columns
    return [column for column, name in enumerate(tags) if keys.intersection(map(make_tag_key, synonyms.get(name, ())))]


def _format_match_notices(matches: dict[str, list[int]], tags: Sequence[str], missing_tags: list[str]) -> list[str]:
    """List the matched, missing and unused tags. Return no notices if both vocabularies have the same names."""
    used_columns = set().union(*matches.values())
    unused_tags = [tag for column, tag in enumerate(tags) if column not in used_columns]
    pairs = []
    for tag, columns in matches.items():
        names = [tags[column] for column in columns]
        pairs.append(tag if names == [tag] else f"{tag} = {' or '.join(names)}")
    if not missing_tags and not unused_tags and pairs == list(matches):
        return []
    lists = {
        "Matched": pairs,
        "Not scored, as the system lacks them": missing_tags,
        "The system's tags that the dataset lacks": unused_tags,
    }
    return [f"{title}: {format_truncated_list(names, _MAX_LISTED_TAGS)}." for title, names in lists.items() if names]


def _is_score_column(sheet: Sheet, column: int) -> bool:
    """Return whether `column` is numeric, has a non-empty cell, and is not named as one of `INDEX_COLUMNS`."""
    if normalize_column_name(sheet.header[column]) in INDEX_COLUMNS:
        return False
    # The `tags` column of `mirtag tag --format csv` counts as numeric when it is empty.
    return sheet.is_numeric(column) and any(cells[column] for _, cells in sheet.rows)


def _parse_scores(sheet: Sheet, line: int, cells: Sequence[str], columns: list[int]) -> list[float]:
    """Parse `cells` at `columns`, with NaN for an empty cell. Raise `FileError` for text or infinity."""
    scores = []
    for column in columns:
        score = sheet.parse_cell(cells[column])
        if score is None or math.isinf(score):
            raise sheet.make_cell_error(line, sheet.header[column], cells[column], "a score")
        scores.append(score)
    return scores


def _build_result(name: str, corpus: Corpus, splits: Splits, predictions: Predictions, notices: list[str]) -> Scored:
    """Wrap `predictions` in a `Scored`, whose notices are `notices` followed by the notes on its scores."""
    result = Scored(name=name, system=name, corpus=corpus, splits=splits, out_of_fold=predictions)
    result.notices = notices + format_score_notes(result)
    return result


def _read_model_inputs(model: Model, corpus: Corpus, cache: Cache, workers: Workers) -> Inputs:
    """Read the inputs of `model` for the labelled songs of `corpus`. Raise `DataError` if they have none of them."""
    extractor = model.extractor or MIRtoolbox()
    available = preview_inputs(corpus, extractor)
    is_audio = "frames" in available and available["frames"].names == extractor.feature_names
    if not available.select_views(model.inputs) or ("frames" in model.inputs and is_audio and not model.extractor):
        names = dict(INPUT_NAMES)
        if not model.extractor:
            names["frames"] = "precomputed frames"
        required = " or ".join(names[input_type] for input_type in model.inputs)
        raise DataError(f"this model reads {required}, and the songs have none")
    return read_inputs(replace(corpus, unlabelled=[]), tuple(model.inputs), extractor, cache, workers)


def _format_training_overlap(model: Model, inputs: Inputs, test_rows: np.ndarray, dataset: str) -> str:
    """Describe the test songs that `model` was trained on. The result is empty if none is known."""
    if model.training_songs is None:
        return ""
    if dataset in model.training_songs.datasets:
        return "songs of this dataset"
    song_keys = inputs.get_identity_keys(test_rows)
    for keys, row in zip(song_keys, test_rows, strict=True):
        song = inputs.corpus.songs[row]
        keys.append(make_file_key(song.path or Path(song.id)))
    count = model.training_songs.match_songs(song_keys, inputs.get_landmarks(test_rows)).sum()
    return f"{count} of the {len(test_rows)} test songs" if count else ""


def _find_possible_leakage(model: Model, inputs: Inputs, test_rows: np.ndarray) -> list[str]:
    """Return at most one warning: that `model` records no training songs, has no fingerprints, or shares artists.

    Call it only if none of the songs at `test_rows` is a recorded training song.
    """
    training_songs = model.training_songs
    if training_songs is None:
        return ["The model's file does not record its training songs, so scores may be inflated by data leakage."]
    if training_songs.landmarks is None and len(training_songs.hashes) and model.extractor:
        return [
            "The model's file has no audio fingerprints, so re-encoded training songs among the test songs cannot be "
            "detected. Train the model again to record them."
        ]
    leaked_count = training_songs.match_artists(inputs.get_artist_keys(test_rows)).sum()
    if leaked_count:
        return [
            f"{leaked_count} of {len(test_rows)} test songs are by artists that the model was trained on, so scores "
            "may be inflated by artist leakage."
        ]
    return []


def _select_table_rows(table: ScoreTable, song_indices: np.ndarray, test_songs: np.ndarray) -> dict[str, np.ndarray]:
    """Return the rows of `table` to score, by fold and in corpus order. An unmatched row has a song index of -1.

    Raise an error if no test song is scored, or if a song has two rows in one fold.
    """
    if table.folds is None:
        fold_names = np.full(len(song_indices), "test")
        is_selected = np.isin(song_indices, test_songs)
    else:
        fold_names = np.array(table.folds)
        is_selected = (song_indices >= 0) & select_test_part(get_split_parts(table.folds))
    require(is_selected.any(), f"{table.path} scores none of the test songs")
    rows_by_fold = {}
    for name in dict.fromkeys(fold_names[is_selected].tolist()):
        rows = np.flatnonzero(is_selected & (fold_names == name))
        rows = rows[np.argsort(song_indices[rows], kind="stable")]
        for row in rows[np.flatnonzero(np.diff(song_indices[rows]) == 0)]:
            raise FileError(table.path, f"{table.names[row]} has two rows; tell repeats apart by a `fold` column")
        rows_by_fold[name] = rows
    return rows_by_fold


def _replace_folds(splits: Splits, folds: dict[str, Fold]) -> Splits:
    """Return `splits` with the table's `folds`. A single fold has only the dataset's predefined training songs."""
    if len(folds) > 1:
        final = Fold(np.arange(len(splits.labels)))
        return replace(splits, folds=folds, final=final, description=f"the {len(folds)} folds of its table")
    ((name, fold),) = folds.items()
    final = Fold(np.intersect1d(splits.final.train, fold.train), fold.test)
    return replace(splits, folds={name: final}, final=final)
