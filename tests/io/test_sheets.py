import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirtag.io import sheets


@given(st.integers(-(10**9), 10**9), st.integers(0, 4), st.sampled_from([",.", ".,", "\xa0,", "'."]))
def test_number_is_parsed_in_any_locale(units, decimal_count, separators):
    text = f"{units / 10**decimal_count:,.{decimal_count}f}".translate(str.maketrans(",.", separators))
    assert sheets.parse_number(text, separators[1]) == pytest.approx(units / 10**decimal_count)


@given(st.lists(st.lists(st.text('aé ,;\t"\n', max_size=6), min_size=2, max_size=2)), st.sampled_from(",;\t|"))
def test_csv_writer_output_round_trips(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["id", "a", "b"], *(["1", *row] for row in rows)])
    path.write_bytes(text.getvalue().encode())
    assert [cells[1:] for _, cells in sheets.read_sheet(path, ["id"]).rows] == [[a.strip(), b.strip()] for a, b in rows]
