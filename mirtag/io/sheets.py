"""Read a table from CSV, TSV, xlsx or an iTunes or Rekordbox XML library, and parse its numbers.

The header may follow a title, or span several rows as pandas writes a column MultiIndex. Numbers may be check marks or
percentages, and may have decimal commas and thousands separators.
"""

import csv
import io
import logging
import math
import plistlib
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from mirtag.core.files import check_regular_file
from mirtag.core.text import MAX_TEXT_BYTES, read_text
from mirtag.data.names import MISSING_NUMBER_CELLS, fold_case
from mirtag.errors import FileError

log = logging.getLogger(__name__)

CHECK_MARKS = frozenset({"x", "×", "✓", "✔", "✅"})
_TRUE_CELLS = CHECK_MARKS | {"y", "yes", "true", "☑", "ja", "oui", "wahr", "vrai"}
_FALSE_CELLS = frozenset({"n", "no", "false", "☐", "nein", "non", "falsch", "faux"})
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"([-+]?[1-9]\d{0,2}([ ,.'’])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d+)?")
_DECIMAL_NUMBER = re.compile(r"[-+−]?\d+([.,])\d+")
# Includes formats that are not parsed, such as `(3.5)`, so that they raise an error and are not treated as text.
_NUMBER_LIKE = re.compile(r"\(?[-+]?\d[\d.,]*[)-]?")

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
_MAX_HEADER_ROW = 50
_MAX_HEADER_LEVELS = 4
_SAMPLE_ROW_COUNT = 1_000
_SEPARATORS = "\t;,|"
_TOTAL_ROW_NAMES = frozenset({"total", "totals", "grandtotal", "sum", "summe", "gesamt"})
# iTunes and Rekordbox do not quote cells, so a title may start with a quotation mark.
_PLAYER_HEADER = re.compile(r"Name\tArtist\t|#\t(.*\t)?Track Title\t")
INDEX_COLUMNS = frozenset({"#", "no.", "nr", "nr.", "row", "index", "unnamed:0", "unnamed:0.1", "level0"})
_XML_KEYS = ["Location", "Name", "Artist", "Album Artist", "Album", "Genre", "Grouping", "Comments", "Label", "Year"]

Row = tuple[int, list[str]]
"""A line number and the cells of that line."""


@dataclass
class Sheet:
    """A table of text cells, with the source file and line numbers for error messages."""

    path: Path
    header: list[str]
    rows: list[Row]
    """Every row has as many cells as `header`."""
    has_decimal_comma: bool = False
    short_names: dict[str, str] = field(default_factory=dict)
    """For a multi-level header, maps each column name to its last level."""

    def find_column(self, *names: str) -> int | None:
        """Return the column index of the first of the normalized `names` that is in the header, or None."""
        keys = [normalize_column_name(name) for name in self.header]
        return next((keys.index(name) for name in names if name in keys), None)

    def require_columns(self, *names: str) -> list[int]:
        """Return the column index of each of `names`; raise `FileError` if one is missing."""
        columns = [self.find_column(normalize_column_name(name)) for name in names]
        if None in columns:
            raise FileError(self.path, f"expected a column {names[columns.index(None)]!r}, got {self.header[:12]}")
        return [column for column in columns if column is not None]

    def get_cells(self, column: int) -> list[str]:
        """Return the cell at index `column` of every row."""
        return [cells[column] for _, cells in self.rows]

    def parse_cell(self, cell: str) -> float | None:
        """Parse `cell` as a number; return NaN if it is empty, and None if it is text or ambiguous."""
        if not (self.has_decimal_comma and cell[-4:-3] == "."):  # with decimal commas, 1.234 may mean 1234
            try:
                return float(cell)
            except ValueError:
                pass
        if not self._decimal_mark and self.has_decimal_comma and "," in cell:
            return parse_number(cell, ",")
        return parse_number(cell, self._decimal_mark)

    @cached_property
    def _decimal_mark(self) -> str:
        """The mark of the unambiguous decimals, such as `0,5`; empty if there are none or they disagree."""
        sample = (cell for _, cells in self.rows[:_SAMPLE_ROW_COUNT] for cell in cells if len(cell) > 2)
        decimals = filter(None, map(_DECIMAL_NUMBER.fullmatch, sample))
        marks = {match[1] for match in decimals if not _AMBIGUOUS_NUMBER.fullmatch(match[0])}
        if len(marks) != 1:
            return ""
        return marks.pop()

    def is_numeric(self, column: int) -> bool:
        """Return whether at least half of the non-empty cells of `column` are numbers.

        One mistyped cell therefore raises an error later, and does not exclude the column silently.
        """
        counts = Counter(self.get_cells(column))
        del counts[""]
        text_cells = (cell for cell in counts if self.parse_cell(cell) is None and not _NUMBER_LIKE.fullmatch(cell))
        return 2 * sum(counts[cell] for cell in text_cells) <= counts.total()

    def make_cell_error(self, line: int, column_name: str, cell: str, expected: str) -> FileError:
        """Return the error for a `cell` at `line` and `column_name` that is not `expected`, such as "a count"."""
        reason = f"{cell!r} under {column_name!r} is not {expected}"
        if _NUMBER_LIKE.fullmatch(cell) and self.parse_cell(cell) is None:
            reason += "; write numbers plainly, as 1234 or -1.2340"
        return self.make_line_error(line, reason)

    def make_line_error(self, line: int, reason: str) -> FileError:
        """Return an error that names the file, the number of the `line` and the `reason`."""
        return FileError(self.path, f"line {line}: {reason}")


def read_sheet(path: Path, keys: Collection[str], *, is_ragged: bool = False, requires_key: bool = True) -> Sheet:
    """Read a CSV, TSV or xlsx table, detecting its separator and header row.

    Parameters
    ----------
    path
        The table file.
    keys
        Normalized names of key columns. The header is the first row with two or more cells that has one of them.
    is_ragged
        Append the cells beyond the last column to that column, separated by tabs.
    requires_key
        If False, a table without any of `keys` is accepted, and its first row is the header.
    """
    check_regular_file(path)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise FileError(path, f"the spreadsheet format {path.suffix} is not supported; save it as .xlsx or .csv")
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm") or zipfile.is_zipfile(path)
    iter_candidates = _iter_worksheets if is_workbook else _iter_text_candidates
    for separator, rows in iter_candidates(path):
        header = _find_header(path, rows, keys)
        if header:
            sheet = _read_body(path, header.names, header.remaining_rows, separator, is_ragged)
            sheet.short_names = dict(zip(header.names, header.short_names, strict=False))
            key_column = sheet.find_column(*keys) or 0
            if sheet.rows and normalize_column_name(sheet.rows[-1][1][key_column]).rstrip(":") in _TOTAL_ROW_NAMES:
                sheet.rows.pop()
            return sheet
    if not requires_key:
        for separator, rows in iter_candidates(path):
            _, cells = next(rows, (0, []))
            if sum(map(bool, cells)) > 1:
                return _read_body(path, cells, rows, separator, is_ragged)
    names = " or ".join(f"`{key}`" for key in list(keys)[:2])
    raise FileError(path, f"no header row was found: one column must be named {names}, with other columns beside it")


def read_xml_library(path: Path) -> Sheet:
    """Read the iTunes or Rekordbox library at `path`, one row per track. Streams and cloud tracks have no location."""
    if check_regular_file(path).st_size > MAX_TEXT_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_TEXT_BYTES >> 30} GB for a text file")
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, events=["start"]))
            file.seek(0)
            if root.tag == "plist":
                tracks = list(plistlib.load(file)["Tracks"].values())
            else:
                tracks = [track.attrib for track in ElementTree.parse(file).iterfind("COLLECTION/TRACK")]
            rows = [[str(track.get(key, "")).strip() for key in _XML_KEYS] for track in tracks]
    except Exception as error:  # the XML and plist parsers raise many exception types
        raise FileError(path, f"not a library exported by iTunes or Rekordbox ({error})") from error
    if not rows:
        raise FileError(path, "no tracks; expected a library exported by iTunes or Rekordbox")
    return Sheet(path, _XML_KEYS, list(enumerate(rows, 1)))


def normalize_column_name(name: str) -> str:
    """Case-fold `name` and remove its separators: `Track ID`, `track_id` and `trackID` all become `trackid`."""
    return re.sub(r"[\s_-]", "", fold_case(name))


def normalize_integer(cell: str) -> str:
    """Remove `.0` from an integer `cell`: pandas writes 7 as `7.0` in a column with missing values."""
    if cell.endswith(".0") and cell[:-2].isdecimal():
        return cell[:-2]
    return cell


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Parse `cell` as a number, a percentage or a boolean, with `decimal_mark` (".", "," or "" if unknown).

    Returns NaN for an empty cell, and None for text or, if `decimal_mark` is unknown, for `1,234` and `1.234`.
    """
    text = fold_case(cell).replace("−", "-").removesuffix("\ufe0f")
    if text in MISSING_NUMBER_CELLS:
        return math.nan
    if text in _TRUE_CELLS or text in _FALSE_CELLS:
        return float(text in _TRUE_CELLS)
    divisor = 1
    if text.endswith("%"):
        divisor = 100
        text = text[:-1].rstrip()
    is_ambiguous = _AMBIGUOUS_NUMBER.fullmatch(text)
    if is_ambiguous and not decimal_mark:
        return None
    match = _GROUPED_NUMBER.fullmatch(text)
    if match and not (is_ambiguous and decimal_mark in text):
        text = match[1].replace(match[2], "") + (match[3] or "")
    try:
        return float(text.replace(",", ".")) / divisor
    except ValueError:
        return None


class _Header(NamedTuple):
    names: list[str]
    short_names: list[str]
    remaining_rows: Iterator[Row]


def _find_header(path: Path, rows: Iterator[Row], keys: Collection[str]) -> _Header | None:
    """Find the header, a row with one of `keys`, in the first `_MAX_HEADER_ROW` non-empty `rows`.

    Return it with the remaining rows, or None if there is none or the rows before it cannot be parsed.
    """
    rows = (row for row in rows if any(row[1]))
    rows_above: list[list[str]] = []
    for _ in range(_MAX_HEADER_ROW):
        try:
            _, cells = next(rows)
        except (StopIteration, FileError):  # with the wrong separator, valid quoting fails to parse
            return None
        if sum(map(bool, cells)) > 1 and any(normalize_column_name(cell) in keys for cell in cells[:MAX_COLUMNS]):
            return _extend_header(path, [*rows_above, cells], rows, keys)
        names = _flatten_header(rows_above, cells, keys)
        if names:
            return _Header(*names, rows)
        rows_above.append(cells)
    return None


def _extend_header(path: Path, rows_above: list[list[str]], rows: Iterator[Row], keys: Collection[str]) -> _Header:
    """Return the last of `rows_above` as the header, or the flattened header if more levels follow it in `rows` (FMA).

    Raise `FileError` if a following row has one of `keys` in an unnamed column but does not validly end such a header.
    """
    header = rows_above[-1]
    rows_below = list(islice(rows, _MAX_HEADER_LEVELS))
    for index, (line, cells) in enumerate(rows_below):
        names = _flatten_header(rows_above, cells, keys)
        if names:
            return _Header(*names, chain(rows_below[index + 1 :], rows))
        for name, cell in zip(header, cells, strict=False):
            if not name and normalize_column_name(cell) in keys:
                reason = f"{cell!r} ends a header of several rows, so it must be alone in its row, in the first column"
                raise FileError(path, f"line {line}: {reason}")
        rows_above = [*rows_above, cells]
    return _Header(header, [], chain(rows_below, rows))


def _flatten_header(
    rows_above: list[list[str]], cells: list[str], keys: Collection[str]
) -> tuple[list[str], list[str]] | None:
    """Join the levels of a multi-level header: `track` above `genre_top` becomes `track_genre_top`.

    pandas ends such a header with a row that holds only the index name. Returns the joined names and the names of the
    last level, or None unless `cells` is such a row with one of `keys` and `rows_above` end in two or more levels.
    """
    if not cells or any(cells[1:]) or normalize_column_name(cells[0]) not in keys:
        return None
    levels = list(takewhile(lambda level: any(level[1:2]), reversed(rows_above)))
    if len(levels) < 2:
        return None
    last_level, *upper_levels = (level[1:] for level in levels)
    names = list(last_level)
    for level in upper_levels:
        prefix = ""
        padded_level = level + [""] * len(names)
        for column, name in enumerate(names):
            prefix = padded_level[column] or prefix  # a workbook merges equal cells
            names[column] = f"{prefix}_{name}".rstrip("_")
    return [cells[0], *names], [cells[0], *last_level]


def _is_comment(cells: list[str], column_count: int, separator: str) -> bool:
    """Return whether a row is a comment. A row of the table's width is data, and so is a file name: `# 1.mp3`."""
    if not cells[0].startswith("# ") or re.search(r"\.\w{2,5}$", cells[0]):
        return False
    if not any(cells[1:]):
        return True
    is_workbook = not separator  # its rows omit trailing empty cells
    return not is_workbook and (len(cells) < column_count or any(cells[column_count:]))


def _read_body(path: Path, header: list[str], rows: Iterator[Row], separator: str, is_ragged: bool) -> Sheet:
    """Read the `rows` below `header`, dropping unnamed columns, empty rows, repeated headers and comments.

    Raise `FileError` for too many columns or cells; with `is_ragged`, join surplus cells into the last column instead.
    """
    columns = [column for column, name in enumerate(header) if name]
    if len(columns) > MAX_COLUMNS:
        raise FileError(path, f"{len(columns):,} columns; the limit is {MAX_COLUMNS:,}")
    sheet = Sheet(path, [header[column] for column in columns], [], has_decimal_comma=separator == ";")
    for line, cells in rows:
        if not any(cells) or cells == header:
            continue
        if _is_comment(cells, columns[-1] + 1, separator):
            if any(cells[1:]):
                log.warning("%s: line %d starts with '# ' and was skipped as a comment", path, line)
            continue
        if is_ragged:
            cells[columns[-1] :] = ["\t".join(filter(None, cells[columns[-1] :]))]
        if separator and any(cells[len(header) :]):
            reason = f"more cells than the header's {len(header)}; quote text that has a {separator!r}"
            raise sheet.make_line_error(line, reason)
        if len(cells) != len(header) or len(columns) != len(header):
            cells = [cells[column] if column < len(cells) else "" for column in columns]
        sheet.rows.append((line, cells))
    return sheet


def _iter_text_candidates(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yield each supported separator, with the rows of `path` split by it. Raise `FileError` above `MAX_ROWS` lines."""
    text = read_text(path).rstrip("\x1a\x00")
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise FileError(path, f"more than the limit of {MAX_ROWS:,} rows")
    lines = [*io.StringIO(text, newline=None), "\n"]  # the extra line exposes an unclosed quote in the last line
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))  # lyrics and biographies can exceed 128 KiB
    for separator in _SEPARATORS:
        yield separator, _iter_text_rows(path, lines, separator)


def _iter_text_rows(path: Path, lines: list[str], separator: str) -> Iterator[Row]:
    """Yield each row's first line number and stripped cells; raise `FileError` for an unclosed quote.

    Quotes are literal in a music player's tab-separated export.
    """
    is_player_export = separator == "\t" and _PLAYER_HEADER.match(lines[0])
    quoting: Literal[0, 3] = csv.QUOTE_NONE if is_player_export else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line:  # parse multi-line rows strictly, or an unpaired quote would merge songs
                list(csv.reader(lines[line - 1 : reader.line_num], reader.dialect, strict=True))
            yield line, list(map(str.strip, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"line {line}: a quotation mark is not closed ({error})") from error


def _iter_worksheets(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yield an empty separator and the rows of each worksheet of `path`, the visible ones first.

    Raise `FileError` if the workbook is unreadable, or unpacks to more than `MAX_TEXT_BYTES`.
    """
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise FileError(path, f"unpacks to more than the limit of {MAX_TEXT_BYTES >> 30} GB")
        with path.open("rb") as file:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for worksheet in sorted(workbook.worksheets, key=lambda worksheet: worksheet.sheet_state != "visible"):
                worksheet.reset_dimensions()  # the stored dimensions are often wrong
                rows = [(line, _format_cells(cells)) for line, cells in enumerate(worksheet.values, 1) if cells]
                yield "", iter(rows)
    except FileError:
        raise
    except Exception as error:  # openpyxl propagates the exceptions of its zip and XML parsers
        raise FileError(path, f"not a readable .xlsx workbook ({error})") from error


def _format_cells(cells: Iterable[object]) -> list[str]:
    """Convert `cells` to stripped strings, with "" for None."""
    return ["" if cell is None else str(cell).strip() for cell in cells]
