"""Read songs' labels from a sheet: select the label columns, and parse their cells as names, votes or ratings."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from mirtag.corpus import Song
from mirtag.data.names import BLANK_CELLS, fold_case, is_label, make_tag_key, split_labels
from mirtag.errors import FileError, UsageError, make_unknown_name_error
from mirtag.io.sheets import CHECK_MARKS, INDEX_COLUMNS, Sheet, normalize_column_name
from mirtag.tasks import detect_ratings

_STRING_LITERAL = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_LIST_ITEM = re.compile(
    rf"(?:np\.\w+\(|u)?(?P<string>{_STRING_LITERAL})\)?|(?:np\.\w+\()?(?P<number>-?\d+(?:\.\d+)?)\)?|None|null|nan"
)
_LIST_LITERAL = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((\s*['\"].*|\s*)\)|set\(()\)", re.DOTALL)

_BLANK_SENTINEL = -math.inf
_MIN_ZERO_FRACTION = 0.05
_MIN_COUNTER_ROW_COUNT = 5

_TEXT_LABEL_COLUMNS = ("tags", "tag", "genre", "genres", "labels", "label", "mood", "moods", "trackgenretop")
_NON_LABEL_COLUMNS = {"year", "date", "bpm", "duration", "length", "time", "track", "tracknumber", "disc", "discnumber"}
_NON_LABEL_COLUMNS |= {"bitrate", "samplerate", "size", "rating", "plays", "playcount", "total", "sum", *INDEX_COLUMNS}
_DISPERSION_WORDS = {"std", "stdev", "stddev", "sd", "var", "variance"}
_STATISTIC_WORDS = {"mean", "min", "max", *_DISPERSION_WORDS}
# Maps a label column to the metadata field that `--write` puts its tags in.
_FIELDS = {"genre": "genre", "genres": "genre", "mood": "mood", "moods": "mood", "grouping": "grouping"}
_FIELDS |= {"comment": "comment", "comments": "comment", "style": "style", "styles": "style", "trackgenretop": "genre"}

DESCRIPTIVE_FIELDS = {"genre", "mood", "style", "language"}
"""The fields that apply to every song, so that an empty value is missing rather than negative."""


class LabelColumns:
    """The label columns of a sheet, in any of three layouts: one column per tag, lists of names, or `tag` and `count`.

    Parameters
    ----------
    sheet
        The label table.
    reserved_columns
        The indices of the columns that have another role, such as `path`.
    column_names
        The label columns that the user selected, or None to detect them.
    are_ratings
        Whether numeric labels are ratings, or None to infer it from their values.
    """

    def __init__(
        self, sheet: Sheet, reserved_columns: set[int], column_names: list[str] | None, *, are_ratings: bool | None
    ) -> None:
        self.sheet = sheet
        self.fields: Counter[tuple[str, str]] = Counter()
        self._rating_counts: Counter[tuple[str, str]] = Counter()
        self.count_column = None
        if sheet.find_column("tag") is not None:
            self.count_column = sheet.find_column("count", "counts", "votes")
        if column_names:
            names = [column_names] if isinstance(column_names, str) else column_names
            columns = [self._resolve_column(str(name)) for name in names]
            self.numeric_columns = [column for column in columns if sheet.is_numeric(column)]
            self.text_columns = [column for column in columns if column not in self.numeric_columns]
        else:
            self._detect_columns({*reserved_columns, self.count_column})
        if not self.text_columns and not self.numeric_columns:
            raise FileError(sheet.path, "no labels: add a `tags` column, or name the columns in dataset.columns=[...]")
        for name, count in Counter(fold_case(sheet.header[column]) for column in self.numeric_columns).most_common(1):
            if count > 1:
                raise FileError(sheet.path, f"two columns are named {name!r}")
        self.matrix = LabelMatrix(sheet, self.numeric_columns, are_ratings=are_ratings)

    def _detect_columns(self, excluded_columns: set[int | None]) -> None:
        """Select the text columns with a conventional label name or, if there are none, the numeric columns."""
        sheet = self.sheet
        keys = dict(enumerate(map(normalize_column_name, sheet.header)))
        candidates = [column for column in keys if column not in excluded_columns]
        columns = [column for column in candidates if keys[column] in _TEXT_LABEL_COLUMNS]
        if any(keys[column].startswith("genre") for column in columns):  # as in a player's export
            columns = [column for column in columns if keys[column] != "label"]  # the record label
        # A numeric column named "mood" or "label" is a tag of that name.
        self.text_columns = [
            column for column in columns if keys[column].startswith(("tag", "genre")) or not sheet.is_numeric(column)
        ]
        if self.text_columns:
            self.numeric_columns = []
            return
        columns = [column for column in candidates if keys[column] not in _NON_LABEL_COLUMNS]
        columns = [column for column in columns if sheet.is_numeric(column) and not self._is_row_counter(column)]
        secondary_names = _find_secondary_statistics([sheet.header[column] for column in columns])
        self.numeric_columns = [column for column in columns if sheet.header[column] not in secondary_names]

    def _resolve_column(self, name: str) -> int:
        """Return the index of the column `name`, which may be only the last level of a multi-level header.

        Raise `UsageError` if `name` is unknown or ambiguous.
        """
        key = normalize_column_name(name)
        column = self.sheet.find_column(key)
        if column is not None:
            return column
        matches = [full for full, short in self.sheet.short_names.items() if normalize_column_name(short) == key]
        if not matches:
            raise make_unknown_name_error(f"column of {self.sheet.path}:", name, self.sheet.header)
        if len(matches) > 1:
            raise UsageError(f"dataset.columns: {name!r} is ambiguous in {self.sheet.path}: {', '.join(matches)}")
        return self.sheet.header.index(matches[0])

    def _is_row_counter(self, column: int) -> bool:
        """Return whether `column` holds consecutive integers from 0 or 1, in at least `_MIN_COUNTER_ROW_COUNT` rows."""
        rows = self.sheet.rows
        return len(rows) >= _MIN_COUNTER_ROW_COUNT and any(
            all(cells[column] == str(number) for number, (_, cells) in enumerate(rows, start)) for start in (0, 1)
        )

    @property
    def has_counts(self) -> bool:
        """Return whether labels have numbers. If not, a `listeners` column is popularity and not a count of voters."""
        return bool(self.numeric_columns) or self.count_column is not None

    @property
    def names(self) -> list[str]:
        """Return the names of the label columns."""
        return [self.sheet.header[column] for column in self.text_columns + self.numeric_columns]

    def parse_count(self, line: int, column_name: str, cell: str) -> float:
        """Parse `cell` as a finite number >= 0, or NaN if it is empty; errors name `line` and `column_name`."""
        value = self.sheet.parse_cell(cell)
        if value is None or value < 0 or math.isinf(value):
            raise self.sheet.make_cell_error(line, column_name, cell, "a count")
        return value

    def add_labels(self, song: Song, row: int) -> bool:
        """Add the labels of the row at index `row` to `song`; return whether the row has any known label."""
        line, cells = self.sheet.rows[row]
        is_labelled = bool(self.matrix.is_labelled[row])
        for tag, value in self.matrix.get_labels(row):
            if self.matrix.are_ratings:  # running mean: each row of a song is one rater
                self._rating_counts[song.id, tag] += 1
                mean = song.tags.get(tag, 0.0)
                song.tags[tag] = mean + (value - mean) / self._rating_counts[song.id, tag]
            else:
                song.tags[tag] = float(np.fmax(value, song.tags.get(tag, math.nan)))
        for column in self.text_columns:
            if self.count_column is None:
                names = list(filter(is_label, split_cell(self.sheet, line, cells[column])))
                song.tags |= dict.fromkeys(names, 1.0)
                is_labelled |= bool(names)
                field = _FIELDS.get(normalize_column_name(self.sheet.header[column]))
                if field:
                    self.fields.update((name, field) for name in names)
            elif cells[column]:
                count = self.parse_count(line, "count", cells[self.count_column] or "1")
                song.tags[cells[column]] = song.tags.get(cells[column], 0) + count
                is_labelled = True
        return is_labelled


class LabelMatrix:
    """The numeric label `columns` of `sheet`, one per tag. `are_ratings=None` infers their type from the values.

    Attributes
    ----------
    tags
        The column names.
    values
        Shape (rows, tags); NaN where a label is unknown.
    is_labelled
        Shape (rows,); whether the row has any known label.
    ratings_reason
        The reason that the values were inferred to be ratings; empty if they were not.
    """

    def __init__(self, sheet: Sheet, columns: list[int], *, are_ratings: bool | None) -> None:
        self.tags = [sheet.header[column] for column in columns]
        raw_values = np.empty((len(sheet.rows), len(columns)))
        check_mark_count = 0
        for index, column in enumerate(columns):
            cells = sheet.get_cells(column)
            values_by_cell = {cell: _parse_label_cell(sheet, column, cell) for cell in dict.fromkeys(cells)}
            raw_values[:, index] = [values_by_cell[cell] for cell in cells]
            check_mark_count += sum(cells.count(cell) for cell in values_by_cell if fold_case(cell) in CHECK_MARKS)
        is_blank = raw_values == _BLANK_SENTINEL
        self.values = np.where(is_blank, np.nan, raw_values)
        self.is_labelled: np.ndarray = (~np.isnan(self.values)).sum(axis=1) > 0
        self.ratings_reason = ""
        if are_ratings is None:
            if (self.values == -1).any() and np.isin(np.nan_to_num(self.values), (-1, 0, 1)).all():
                line, _ = sheet.rows[int((self.values == -1).any(axis=1).argmax())]
                reason = "'-1' could be no or unknown; write 0 or ?, or set dataset.task=ratings"
                raise sheet.make_line_error(line, reason)
            self.ratings_reason = detect_ratings(self.values[self.is_labelled], self.tags)
        self.are_ratings = bool(are_ratings or self.ratings_reason)
        uses_check_marks = 2 * check_mark_count > (self.values > 0).sum()
        if not self.are_ratings and (uses_check_marks or not _has_explicit_zeros(self.values, is_blank)):
            self.values[is_blank] = 0

    def get_labels(self, row: int) -> list[tuple[str, float]]:
        """Return the (tag, value) pairs at index `row`: the known ratings, or the non-zero votes including NaN."""
        if not self.is_labelled[row]:
            return []
        values = self.values[row]
        mask = ~np.isnan(values) if self.are_ratings else values != 0
        return [(self.tags[index], float(values[index])) for index in np.flatnonzero(mask).tolist()]


def split_cell(sheet: Sheet, line: int, cell: str) -> list[str]:
    """Return the names in `cell`: `rock; loud`, or a list as Python, NumPy, JSON or R print it.

    Errors name `sheet` and `line`. `ast.literal_eval` cannot parse the whole list: it would concatenate NumPy's
    `['rock' 'loud']` into one name.
    """
    match = _LIST_LITERAL.fullmatch(cell)
    if match is None:
        return split_labels(cell)
    content = "".join(match.groups(""))
    if not _LIST_ITEM.sub("", content).replace(",", "").strip():
        try:
            items = [item["number"] or _parse_string(item["string"] or "''") for item in _LIST_ITEM.finditer(content)]
        except (SyntaxError, ValueError) as error:
            raise sheet.make_line_error(line, f"the list {cell!r} has an invalid escape sequence") from error
        return [" ".join(item.split()) for item in items if item.strip()]
    if re.match(r"\s*['\"\[({]", content):
        raise sheet.make_line_error(line, f"{cell[:80]!r} is not a flat list of names; write them as rock; loud")
    if re.search(r"[\[\]{}]", content):  # as in "[live]; [demo]"
        return split_labels(cell)
    return [name.strip('"') for name in split_labels(content)]


def mark_empty_fields_unknown(songs: list[Song], label_fields: Iterable[tuple[str, str]]) -> list[str]:
    """Mark the labels of a descriptive field, such as `mood`, as unknown for the labelled `songs` where it is empty.

    `label_fields` has the (label, field) pairs that were read; nothing is marked if they have only one field.
    Returns the other fields, such as `grouping`, in which an empty value is a negative label.
    """
    labels_by_field: dict[str, set[str]] = {}
    for label, field in label_fields:
        labels_by_field.setdefault(field, set()).add(label)
    if len(labels_by_field) <= 1:
        return []
    flag_fields = []
    for field, labels in labels_by_field.items():
        if field in DESCRIPTIVE_FIELDS and len(set(map(make_tag_key, labels))) > 1:
            for song in songs:
                if song.tags and labels.isdisjoint(song.tags):
                    song.unknown |= labels
        else:
            flag_fields.append(field)
    return flag_fields


def _parse_string(literal: str) -> str:
    """Decode the quoted `literal` as JSON, or else as a Python literal."""
    try:
        return json.loads(literal)  # JSON has escapes that Python lacks: \/ and surrogate pairs
    except ValueError:
        return ast.literal_eval(literal)


def _parse_label_cell(sheet: Sheet, column: int, cell: str) -> float:
    """Parse `cell` as a number, or return `_BLANK_SENTINEL` if it is blank. Raise `FileError` for text or infinity."""
    if fold_case(cell) in BLANK_CELLS:
        return _BLANK_SENTINEL
    value = sheet.parse_cell(cell)
    if value is None or math.isinf(value):
        line = next(line for line, cells in sheet.rows if cells[column] == cell)
        raise sheet.make_cell_error(line, sheet.header[column], cell, "a count, x, yes or no")
    return value


def _has_explicit_zeros(values: np.ndarray, is_blank: np.ndarray) -> bool:
    """Return whether negative labels are written as 0, so that blank cells are unknown.

    A sheet of ones and blanks marks a song without tags by zeros across its row, or in one column. These do not count.
    """
    is_zero = values == 0
    has_tag = (values > 0).any(axis=1)
    zero_count = is_zero[has_tag].sum()
    partial_row_zeros = is_zero[~has_tag & is_blank.any(axis=1)]
    if partial_row_zeros.any(axis=0).sum() > 1:
        zero_count += partial_row_zeros.sum()
    return bool(zero_count > _MIN_ZERO_FRACTION * (~np.isnan(values)).sum())


def _find_secondary_statistics(names: list[str]) -> set[str]:
    """Return the columns that only qualify a mean, as DEAM's `valence_std` and `valence_max_mean` do `valence_mean`."""
    words = {name: frozenset(re.findall(r"[^\W_]+", fold_case(name))) for name in names}
    subjects = {column_words - {"mean"} for column_words in words.values()}
    secondary_names = set()
    for name, column_words in words.items():
        statistics = column_words & _STATISTIC_WORDS
        is_secondary = len(statistics) > 1 or not statistics.isdisjoint(_DISPERSION_WORDS)  # `C min` is a musical key
        if is_secondary and column_words - statistics in subjects:
            secondary_names.add(name)
    return secondary_names
