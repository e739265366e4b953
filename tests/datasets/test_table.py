import unicodedata

import openpyxl
import pytest

from mirtag.datasets import Table
from mirtag.errors import DataError, MirtagError, UsageError
from mirtag.io import sheets

EXPECTED_TAGS = {"a.mp3": {"rock": 1, "slow": 1}, "b.mp3": {"rock": 1}, "c.mp3": {"slow": 1}}


def get_tags_by_id(corpus):
    return {song.id: song.tags for song in corpus.songs}


@pytest.mark.parametrize(
    "text",
    [
        "path,rock,slow\na.mp3,1,1\nb.mp3,1,0\nc.mp3,0,1",
        "\ufeffMy songs;;\r\n;;\r\nFile Name;rock;slow\r\na.mp3;x;Yes\r\n;;\r\nb.mp3; X ;no\r\nc.mp3;;✓\r\n",
        "path\trock\tslow\ra.mp3\tTRUE\t1.0\rb.mp3\t1\tFALSE\rc.mp3\tn/a\t1\r".encode("utf-16"),
        "sep=;\npath;rock;slow;Total\na.mp3;1,0;1;2\nb.mp3;1;0;1\nc.mp3;0;1;1\nTotal:;2;2;4\n",
        ",Unnamed: 0,path,rock,slow\n0,0,a.mp3,1,1\n1,1,b.mp3,1,0\n2,2,c.mp3,0,1\n,,,2,2\n",
        'path,Genre,year\na.mp3,"rock, slow",1999\nb.mp3,rock ,2001\nc.mp3,slow;-,\nd.mp3,,1980\n',
        "path,tag,count\na.mp3,rock,1\na.mp3,slow,1\nb.mp3,rock,1\nb.mp3,slow,0\nc.mp3,slow,1\n",
        'path,notes,rock,slow\na.mp3,"two\n",1,1\nb.mp3,12" mix,1,0\nc.mp3,,0,1\n',
    ],
)
def test_csv_dialects_give_the_same_labels(load_table, text):
    corpus = load_table(text)
    assert (get_tags_by_id(corpus), corpus.tags) == (EXPECTED_TAGS, ["rock", "slow"])


def test_first_worksheet_with_a_key_column_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this book"])
    worksheet = workbook.create_sheet()
    for row in (["Songs"], [], ["path", "rock", "slow"], ["a.mp3", True, "x"], ["b.mp3", 1.0], ["c.mp3", None, 1]):
        worksheet.append([None, *row])
    workbook.save(tmp_path / "labels.xlsx")
    assert get_tags_by_id(Table(path=str(tmp_path / "labels.xlsx")).load()) == EXPECTED_TAGS


def test_row_number_column_is_not_a_tag(load_table):
    corpus = load_table("Pos,path,rock\n" + "".join(f"{n},{n}.mp3,1\n" for n in range(1, 7)))
    assert corpus.tags == ["rock"]
    assert "column Pos" in dict(corpus.left_out)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("song,rock\na.mp3,1\n", "named `path`"),
        ("path,artist\na.mp3,Al\n", "no labels"),
        ("path,rock\n", "no labelled songs"),
        ("id,rock\n1,1\n", "no audio, frames, features or lyrics"),
        ("path,rock\na.mp3,1\nb.mp3,o\nc.mp3,0\n", "line 3: 'o' under 'rock'"),
        ("path,rock\na.mp3,-1\n", "line 2: '-1'"),
        ("path;rock\na.mp3;1.200\n", "line 2: '1.200'.*plainly"),
        ('path,rock\na.mp3,"1,200"\n', "line 2: '1,200'.*plainly"),
        ("path,listeners,rock\na.mp3,1.500,1\n", "line 2: .*whole number"),
        ("path,rock,Rock \na.mp3,1,1\n", "two columns"),
        ("path,tags\na.mp3,rock,slow\n", "line 2: more cells"),
        ('path,tags\na.mp3,"rock', "line 2: a quotation mark"),
        ('path,tags\na.mp3,"rock\nb.mp3,12" mix\n', "line 2: a quotation mark"),
        ("id,path,tags\n1,a.mp3,rock\n1,b.mp3,jazz\n", "line 3: the id '1' has two paths"),
        (b"PK\5\6" + bytes(18), "xlsx"),
        pytest.param("path,tags\n" + "\n" * sheets.MAX_ROWS, "5,000,000 rows", id="rows"),
        pytest.param("path" + ",x" * sheets.MAX_COLUMNS, "limit is 20,000", id="columns"),
        pytest.param("path,tags\na.mp3," + ";".join(f"t{n}" for n in range(2001)), "max_tags", id="tags"),
    ],
)
def test_invalid_table_error_names_file_and_reason(load_table, text, reason):
    with pytest.raises(MirtagError, match=rf"(?s)labels\.csv: .*{reason}"):
        load_table(text)


@pytest.mark.parametrize("path", ["~nobody-here/labels.csv", "x" * 300, "a\0b"])
def test_missing_table_error_describes_layout(path):
    with pytest.raises(DataError, match=r"not found\. dataset\.path is"):
        Table(path=path).load()


@pytest.mark.parametrize("settings", [{"min_share": 30}, {"max_tags": 0}, {"columns": ["rok"]}, {"synonyms": ["a"]}])
def test_invalid_setting_is_rejected(load_table, settings):
    with pytest.raises(UsageError, match=r"dataset\.|Did you mean 'rock'"):
        load_table("path,rock\na.mp3,1\n", **settings)


@pytest.mark.parametrize("raw_path", ["rock\\Été.mp3", "C:\\Users\\Al\\Music\\Rock\\été.MP3", "/Users/al/rock/Été.mp3"])
def test_foreign_path_is_resolved(load_table, tmp_path, raw_path):
    path = tmp_path / "rock" / unicodedata.normalize("NFD", "Été.mp3")
    path.parent.mkdir()
    path.touch()
    assert [(song.id, song.path) for song in load_table(f"path,tags\n{raw_path},rock\n").songs] == [(raw_path, path)]


LISTENER_TABLE = "path,fold,listeners,calm,sad\na,1.0,10,3,2\nb,Test,20,5,6\nc,NaN,5,0,0\n"


def test_presence_depends_on_listener_count(load_table):
    assert load_table(LISTENER_TABLE).labels().presence.tolist() == [[True, False], [False, True], [False, False]]


def test_fold_names_are_normalized(load_table):
    assert [song.fold for song in load_table(LISTENER_TABLE).songs] == ["1", "test", ""]
