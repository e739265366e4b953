import csv
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mirtag.core.text import MAX_TEXT_BYTES, read_lines, read_text, write_csv
from mirtag.errors import FileError

WORDS = ["Björk", "Beyoncé", "Åsa", "日本語", "Мумий", "🎵", "✓", "–", "€", "rock", "x", "charset=cp1252"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@given(words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=8))
@example(words=["Åsa.mp3", "Beyoncé\n日本語.mp3", "x"])
@example(words=["✓.mp3", "Beyoncé\n–.mp3", "rock"])
def test_read_text_detects_unicode_encodings(tmp_path_factory, encoding, words):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    text = "path,tags\n" + ",".join(words) + "\n"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_read_text_detects_windows_1252(tmp_path):
    (tmp_path / "a").write_bytes(b"path;artist\r\na.mp3;Bj\xf6rk \x96 live\r\n")
    assert read_text(tmp_path / "a") == "path;artist\r\na.mp3;Björk – live\r\n"


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_read_lines_skips_blank_lines_and_preserves_line_numbers(tmp_path, line_ending):
    (tmp_path / "a").write_bytes(line_ending.join([" one", "", "three ", "\x1a"]).encode())
    assert read_lines(tmp_path / "a") == [(1, "one"), (3, "three")]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("missing", "No such"),
        ("empty", "empty"),
        (".", "folder"),
        ("pipe", "regular"),
        ("oversized", "limit"),
        ("\0", "null"),
    ],
)
def test_unreadable_file_raises_error_with_path_and_reason(tmp_path, name, reason):
    (tmp_path / "empty").touch()
    (tmp_path / "oversized").touch()
    os.truncate(tmp_path / "oversized", MAX_TEXT_BYTES + 1)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileError) as error_info:
        read_text(tmp_path / name)
    assert reason in error_info.value.reason
    assert error_info.value.path == str(tmp_path / name)


def test_write_csv_escapes_formulas_but_not_negative_numbers(tmp_path):
    path = tmp_path / "new" / "a.csv"
    write_csv(path, [["=SUM(A1)", " @x", -1.5, "a,\nb"]])
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [["'=SUM(A1)", "' @x", "-1.5", "a,\nb"]]
