import json

import numpy as np
import pandas
import pytest

from mirtag.datasets import Table
from mirtag.errors import FileError

pytestmark = pytest.mark.usefixtures("in_temporary_directory")


def load_rows(rows):
    pandas.DataFrame(rows, columns=["path", "tags"]).to_csv("labels.csv", index=False)
    return Table(path="labels.csv").load()


def test_sample_with_list_cells_loads(data):
    assert Table(path=str(data / "cases/list_cells.csv")).load().tags == ["loud", "rock", "soft"]


@pytest.mark.parametrize("convert", [list, tuple, set, np.array, json.dumps, lambda names: list(np.array(names))])
def test_list_cell_is_split_into_items(convert):
    names = ["rock 'n' roll", "chanson française", "slow, sad", '12"', *(f"long name {n}" for n in range(9))]
    assert set(load_rows([("a.mp3", convert(names))]).tags) == set(names)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[21, 76]", ["21", "76"]),
        ("[rock, hip hop]", ["hip hop", "rock"]),
        ('{rock,"hip hop"}', ["hip hop", "rock"]),
        ('c("rock", "pop")', ["pop", "rock"]),
        ("['rock', None, nan]", ["rock"]),
        ("[demo]; [live]", ["[demo]", "[live]"]),
        ("(live)", ["(live)"]),
    ],
)
def test_bracketed_cell_is_parsed(cell, expected):
    assert load_rows([("a.mp3", cell)]).tags == expected


@pytest.mark.parametrize("cell", ["{'rock': 3}", "[['rock', 100]]", "['a' ... 'z']", r"['\x']"])
def test_nested_or_malformed_list_is_rejected(cell):
    with pytest.raises(FileError, match=r"labels\.csv: line 2"):
        load_rows([("a.mp3", cell)])


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("valence_mean, valence_std, valence_ max_mean, valence_min_std", ["valence_mean"]),
        ("mean_arousal,std_arousal,Valence(mean),Valence(std)", ["mean_arousal", "Valence(mean)"]),
        ("C,C min,tempo_std,energy", ["C", "C min", "tempo_std", "energy"]),
    ],
)
def test_secondary_statistics_are_not_targets(tmp_path, header, expected):
    (tmp_path / "labels.csv").write_text(f"path,{header}\na.mp3,1.5,1.5,1.5,1.5\n")
    assert Table(path="labels.csv").load().tags == expected
