"""Read a feature table: one row of numbers per song, and optionally lyrics. Columns that leak labels are excluded."""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mirtag.corpus import Song
from mirtag.data.lyrics import count_stems
from mirtag.data.names import make_tag_key, split_labels
from mirtag.data.views import Words
from mirtag.datasets.reading.label_columns import split_cell
from mirtag.datasets.reading.song_matching import MIN_MATCH_RATIO, match_songs
from mirtag.errors import FileError, format_truncated_list
from mirtag.io.sheets import INDEX_COLUMNS, Sheet, normalize_column_name, normalize_integer, read_sheet

log = logging.getLogger(__name__)

ID_COLUMNS = ("id", "trackid", "songid", "clipid")
PATH_COLUMNS = ("path", "filepath", "location", "file", "filename")
KEY_COLUMNS = (*ID_COLUMNS, *PATH_COLUMNS)
_METADATA_COLUMNS = ("path", "artist", "artistname", "title", "album", "fold", "split", "genre")
_NON_FEATURE_COLUMNS = frozenset({*ID_COLUMNS, *INDEX_COLUMNS, *_METADATA_COLUMNS})
_LABEL_LIKE_NAME = re.compile("label|genre|class|target|mood", re.IGNORECASE)
_MIN_INDICATOR_ROW_COUNT = 10
_TYPE_SAMPLE_ROW_COUNT = 100
_WORD_COLUMNS = ("words", "tags", "lyrics")


class LabelSource(NamedTuple):
    """The table that the labels were read from, with the names of its used columns and of its label columns."""

    path: Path
    used_columns: list[str]
    label_columns: list[str]


@dataclass
class FeatureTable:
    """The parsed contents of a feature table."""

    rows: dict[str, int]
    """Maps a normalized song id to its index in `values` and `words`."""
    names: list[str]
    values: np.ndarray
    """Shape (rows, names); NaN where a cell is empty."""
    words: list[Words] | None
    left_out: list[tuple[str, str]]

    def assign_features(self, song: Song) -> None:
        """Set the `vector` and `words` of `song` from its row, if it has one."""
        row = self.rows.get(normalize_integer(song.id))
        if row is not None:
            song.vector = None if np.isnan(self.values[row]).all() else self.values[row]
            song.words = self.words[row] if self.words else None


def read_feature_table(
    path: Path, songs: list[Song], unlabelled: list[Song], source: LabelSource | None
) -> FeatureTable:
    """Read the table at `path`, keyed by the ids of `songs` and `unlabelled`.

    To prevent label leakage, the columns that hold the labels of `songs` are excluded. `source` is the label table,
    which may be the same file.
    """
    sheet = _index_by_song_id(read_sheet(path, KEY_COLUMNS, requires_key=False), songs + unlabelled)
    label_columns = _find_label_columns(sheet, songs, source)
    table = parse_feature_table(sheet, label_columns)
    song_keys = ((song, normalize_integer(song.id)) for song in songs)
    song_rows = [(song, table.rows[key]) for song, key in song_keys if key in table.rows]
    columns = dict(zip(table.names, table.values.T, strict=True))
    leaking_names = find_leaking_columns(columns, song_rows, source.label_columns if source else ())
    if leaking_names:
        feature_columns = [column for column, name in enumerate(table.names) if name not in leaking_names]
        table.names = [table.names[column] for column in feature_columns]
        table.values = table.values[:, feature_columns]
    excluded_names = [sheet.header[column] for column in label_columns] + leaking_names
    if excluded_names:
        log.info("Not features, as they hold the labels: %s", format_truncated_list(excluded_names, 12))
    if not table.rows:
        raise FileError(path, "no rows below the header")
    if not table.names and table.words is None:
        if excluded_names:
            raise FileError(path, "no column of numbers besides the labels; name those with dataset.columns=[...]")
        raise FileError(path, "no column of numbers")
    return table


def parse_feature_table(sheet: Sheet, excluded_columns: Collection[int] = ()) -> FeatureTable:
    """Parse every numeric column of `sheet` as a feature, except the indices in `excluded_columns`.

    A `words` or `tags` column lists stems, and a `lyrics` column holds plain text.
    """
    id_column = sheet.find_column(*ID_COLUMNS) or 0
    candidates = (sheet.find_column(name) for name in _WORD_COLUMNS)
    word_column = next((column for column in candidates if column is not None and column not in excluded_columns), None)
    rows: dict[str, int] = {}
    for row, (line, cells) in enumerate(sheet.rows):
        if cells[id_column]:
            first_row = rows.setdefault(normalize_integer(cells[id_column]), row)
            if sheet.rows[first_row][1] != cells:
                raise sheet.make_line_error(line, f"the id {cells[id_column]!r} has two different rows")
    features = {}
    left_out = []
    for column, name in enumerate(sheet.header):
        if column == word_column or column in excluded_columns or not is_feature_name(name):
            continue
        column_values = _parse_numeric_column(sheet, column)
        if column_values is None:
            left_out.append((f"column {name}", "text, so not a feature"))
        else:
            features[name] = column_values
    for name, count in Counter(sheet.header).items():
        if count > 1 and name in features:
            raise FileError(sheet.path, f"two columns are named {name!r}")
    values = np.column_stack([np.empty((len(sheet.rows), 0)), *features.values()])
    values[np.isinf(values)] = np.nan
    return FeatureTable(rows, list(features), values, _parse_word_column(sheet, word_column), left_out)


def is_feature_name(name: str) -> bool:
    """Return whether a column called `name` may be a feature, rather than an id, an index or metadata."""
    return normalize_column_name(name) not in _NON_FEATURE_COLUMNS


def find_leaking_columns(
    columns: dict[str, np.ndarray], song_rows: list[tuple[Song, int]], label_names: Collection[str] = ()
) -> list[str]:
    """Return the names of the numeric `columns` that encode the songs' labels.

    `song_rows` pairs each song with its row index. `label_names` are the label columns of the label table.
    """
    songs = [song for song, _ in song_rows]
    rows = np.array([row for _, row in song_rows], int)
    tags = {tag for song in songs for tag in song.tags}
    label_keys = {"y", *map(make_tag_key, [*tags, *label_names])}
    leaking_names = []
    for name, column in columns.items():
        values = column[rows]
        has_label_name = make_tag_key(name) in label_keys or _LABEL_LIKE_NAME.search(name)
        if (has_label_name and _is_label_encoding(songs, values, name)) or _is_tag_indicator(songs, values):
            leaking_names.append(name)
    return leaking_names


def _index_by_song_id(sheet: Sheet, songs: list[Song]) -> Sheet:
    """Replace the text column that matches most `songs` by their ids, unless the id column matches about as many.

    Modify the rows of `sheet` in place. Raise `FileError` if there is neither an id column nor a matching one.
    """
    id_column = sheet.find_column(*ID_COLUMNS)
    matches: dict[str, str] = {}
    if id_column is not None:
        ids = set(map(normalize_integer, sheet.get_cells(id_column)))
        matches = {song.id: normalize_integer(song.id) for song in songs if normalize_integer(song.id) in ids}
    best_column = None
    max_match_count = min(len(songs), len(sheet.rows))
    sample = replace(sheet, rows=sheet.rows[:_TYPE_SAMPLE_ROW_COUNT])
    for column, name in enumerate(sheet.header):
        if len(matches) >= max_match_count:
            break
        if normalize_column_name(name) in PATH_COLUMNS or not sample.is_numeric(column):
            column_matches = match_songs(songs, sheet.get_cells(column))
            if len(column_matches) > len(matches) + MIN_MATCH_RATIO * max_match_count:
                best_column = column
                matches = column_matches
    if best_column is None:
        if id_column is None and max_match_count:
            reason = f"no column is named `id` or holds the songs' ids or paths, like {songs[0].id!r}"
            raise FileError(sheet.path, reason)
        return sheet
    song_ids = {name: song_id for song_id, name in matches.items()}
    for _, cells in sheet.rows:
        cells.insert(0, song_ids.get(cells.pop(best_column), ""))
    return replace(sheet, header=["id", *sheet.header[:best_column], *sheet.header[best_column + 1 :]])


def _find_label_columns(sheet: Sheet, songs: list[Song], source: LabelSource | None) -> list[int]:
    """Return the columns that `source` already used, and the word columns that only list the tags of `songs`."""
    id_column = sheet.find_column(*ID_COLUMNS) or 0
    songs_by_id = {normalize_integer(song.id): song for song in songs}
    keyed_rows = ((normalize_integer(cells[id_column]), line, cells) for line, cells in sheet.rows)
    rows = [(songs_by_id[key], line, cells) for key, line, cells in keyed_rows if key in songs_by_id]
    used_keys = set()
    if source and os.path.samefile(source.path, sheet.path):
        used_keys = {*map(normalize_column_name, source.used_columns), "tags"}
    label_columns = []
    for column, name in enumerate(sheet.header):
        if column == id_column or not is_feature_name(name):
            continue
        key = normalize_column_name(name)
        if key in used_keys:
            label_columns.append(column)
        elif key in _WORD_COLUMNS:
            if key == "lyrics":  # free text, which may be in brackets
                song_words = [(song, split_labels(cells[column])) for song, _, cells in rows]
            else:
                song_words = [(song, split_cell(sheet, line, cells[column])) for song, line, cells in rows]
            if _are_label_lists(song_words):
                label_columns.append(column)
    return label_columns


def _are_label_lists(song_words: list[tuple[Song, list[str]]]) -> bool:
    """Return whether, for most songs, at least half of the words are its tags. Lyrics that mention "rock" are not."""
    match_count = 0
    for song, words in song_words:
        keys = set(map(make_tag_key, words))
        match_count += 0 < len(keys) <= 2 * len(keys.intersection(map(make_tag_key, song.tags)))
    return 2 * match_count > len(song_words)


def _is_tag_indicator(songs: list[Song], values: np.ndarray) -> bool:
    """Return whether `values` are binary and are 1 for exactly the `songs` that have one particular tag.

    Return False below `_MIN_INDICATOR_ROW_COUNT` rows, and if only one or all of `values` are 1.
    """
    if len(values) < _MIN_INDICATOR_ROW_COUNT or not np.isin(values, (0, 1)).all():
        return False
    if not 1 < values.sum() < len(values):
        return False
    candidate_tags = songs[int(values.argmax())].tags
    return any(np.array_equal(values, [song.tags.get(tag, 0) > 0 for song in songs]) for tag in candidate_tags)


def _is_label_encoding(songs: list[Song], values: np.ndarray, name: str) -> bool:
    """Return whether `values` copy the labels of the tag `name` for over 90% of `songs`, or are class codes."""
    equal_count = 0
    classes_by_code: dict[float, set[frozenset[str]]] = {}
    for song, code in zip(songs, np.nan_to_num(values).tolist(), strict=True):
        label = next((value for tag, value in song.tags.items() if make_tag_key(tag) == make_tag_key(name)), 0)
        equal_count += math.isnan(label) or code == label
        classes_by_code.setdefault(code, set()).add(frozenset(song.tags))
    is_categorical = 1 < len(classes_by_code) <= len(songs) / 2
    is_class_code = is_categorical and all(len(classes) == 1 for classes in classes_by_code.values())
    return is_class_code or equal_count > 0.9 * len(songs)


def _parse_numeric_column(sheet: Sheet, column: int) -> np.ndarray | None:
    """Parse `column` as float64, or return None if it is mostly text. Raise `FileError` for stray text in numbers."""
    cells = sheet.get_cells(column)
    if not sheet.has_decimal_comma:
        with suppress(ValueError):  # fast path for plain numbers: several times faster
            return np.array(cells, dtype=np.float64)
    values = list(map(sheet.parse_cell, cells))
    if None in values:
        if not sheet.is_numeric(column):
            return None
        row = values.index(None)
        raise sheet.make_cell_error(sheet.rows[row][0], sheet.header[column], cells[row], "a number")
    return np.array(values, dtype=np.float64)


def _parse_word_column(sheet: Sheet, column: int | None) -> list[Words] | None:
    """Return each row's word counts: stems for `lyrics`, else lower-cased list items. Return None for no `column`."""
    if column is None:
        return None
    if normalize_column_name(sheet.header[column]) == "lyrics":
        return list(map(count_stems, sheet.get_cells(column)))
    return [dict(Counter(map(str.lower, split_cell(sheet, line, cells[column])))) for line, cells in sheet.rows]
