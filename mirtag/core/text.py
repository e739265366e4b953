"""Text file I/O: encoding detection, JSON, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from mirtag.core.files import PathLike, check_regular_file, write_atomically
from mirtag.errors import FileError

MAX_TEXT_BYTES = 1 << 30


def write_text(path: PathLike, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_json(path: PathLike, value: Any) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    write_text(path, escape_surrogates(json.dumps(value, indent=2, ensure_ascii=False)) + "\n")


def escape_surrogates(value: object) -> str:
    """Return `value` as valid Unicode. The undecodable bytes of a file name become escapes that JSON reads back."""
    return str(value).encode(errors="backslashreplace").decode()


def write_csv(path: PathLike, rows: Iterable[Iterable[Any]]) -> None:
    """Write `rows` to `path` atomically, in the format of `print_csv`."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        print_csv(file, rows)


def print_csv(file: IO[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write `rows` to the open `file` as CSV, escaping the cells that a spreadsheet would evaluate as formulas."""
    for row in rows:
        buffer = io.StringIO()
        # The writer quotes cells that contain a character of the line terminator, so that must include CR and LF.
        csv.writer(buffer, lineterminator="\r\n").writerow(map(_escape_formula, row))
        file.write(buffer.getvalue().removesuffix("\r\n") + "\n")


def format_path_cell(path: str) -> str:
    """Prefix `path` with `./` if a spreadsheet would evaluate it as a formula, so that it stays a valid path."""
    if _is_formula(path):
        return os.path.join(os.curdir, path)
    return path


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `print_csv` put before a `cell` that looks like a formula."""
    if _is_formula(cell[1:]):
        return cell.removeprefix("'")
    return cell


def _escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _is_formula(cell) else cell


def _is_formula(cell: object) -> bool:
    """Return whether `cell` is a string that starts, after any spaces, with `=`, `+`, `-`, `@`, a tab or a CR."""
    return isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))


def read_text(path: PathLike) -> str:
    """Read the text file at `path`, which may be in UTF-8, UTF-16 or Windows-1252."""
    return decode_text(path, read_bytes(path))


def read_bytes(path: PathLike) -> bytes:
    """Read the text file at `path`, of at most `MAX_TEXT_BYTES`, without decoding it."""
    if check_regular_file(path).st_size > MAX_TEXT_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_TEXT_BYTES >> 30} GB for a text file")
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(path, error) from error


def decode_text(path: PathLike, data: bytes) -> str:
    """Decode `data` as UTF-8, UTF-16 or Windows-1252. `path` names its file in errors."""
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100, preemptive_behaviour=False)
    # Not `best()`, which prefers "BeyoncÃ©" in some short tables.
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None:
        raise FileError(path, "not readable as text; save it as UTF-8")
    return str(match)


def read_lines(path: PathLike) -> list[tuple[int, str]]:
    """Return the 1-based number and stripped text of each non-blank line at `path`, with any line ending."""
    lines = (line.strip().rstrip("\x1a\x00") for line in io.StringIO(read_text(path), newline=None))
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def replace_unprintable(text: str) -> str:
    """Replace each unprintable character of `text`, such as a line break, with a space."""
    return "".join(character if character.isprintable() else " " for character in text)
