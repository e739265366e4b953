import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mirtag.errors import FileError


@pytest.fixture
def corpus(load_table):
    features = "index;id;key;tempo;gain;words\n0;2;C;1.234,5;−3,5;love, love\n1;1;D;1.200;n/a;\n"
    return load_table("id,genre\n1,rock\n2,jazz\n3,pop\n", features)


def test_numeric_columns_are_joined_by_id(corpus):
    assert corpus.vector_names == ["tempo", "gain"]
    assert_array_equal(corpus.stack_vectors(corpus.songs).values, [[1200, np.nan], [1234.5, -3.5]])


def test_word_column_is_joined_by_id(corpus):
    assert corpus.songs[1].words == {"love": 2}


def test_text_column_and_song_without_row_are_reported(corpus):
    assert {"3", "column key"} <= set(dict(corpus.left_out))


def test_float_formatted_id_matches_integer_id(load_table):
    assert load_table("id,genre\n7,rock\n", "id,x\n7.0,0.5\n").songs[0].vector.tolist() == [0.5]


def test_label_list_is_not_read_as_words(load_table):
    corpus = load_table("id,tags\n1,a;b\n2,b;c\n", "id,x,tags\n1,0.5,['a' 'b']\n2,0.7,['b' 'c']\n")
    assert [song.words for song in corpus.songs] == [None, None]


@pytest.mark.parametrize(
    ("features", "reason"),
    [
        ("id,x\n01,2\n", "ids are like '01', and theirs like '1'"),
        ("id,x\n1,2\n1,3\n", "line 3: the id '1' has two"),
        ("id,x,y\n1,(2.5),1\n", r"line 2: '\(2.5\)'"),
        ("id;x;y;z\n1;0,5;0.5;1.200\n", "'1.200'"),
        ("id,x\n1,a\n", "no column of numbers"),
        ("id,x\n", "no rows"),
    ],
)
def test_invalid_feature_table_is_rejected(load_table, features, reason):
    with pytest.raises(FileError, match=rf"features\.csv: .*{reason}"):
        load_table("id,genre\n1,rock\n", features)
