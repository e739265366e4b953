import pytest

from mirtag.data.names import make_tag_key, split_labels

LABEL_TABLE = "path,tags\na,Rock\nb,rock \nc,Rock; hard rock\nd,polka\ne,jazz\nf,JAZZ\ng,\n"


@pytest.fixture
def corpus(load_table):
    return load_table(LABEL_TABLE, synonyms={"Rock": ["Hard Rock"]}, min_songs=2)


def test_variants_and_synonyms_are_merged(corpus):
    assert corpus.tags == ["jazz", "Rock"]
    assert corpus.labels().counts.tolist() == [[0, 1]] * 3 + [[1, 0]] * 2


def test_rare_tag_and_its_songs_are_dropped(corpus):
    assert corpus.left_out == [("tag polka", "rare: 1 songs"), ("d", "only rare tags")]


def test_song_without_labels_is_unlabelled(corpus):
    assert [song.id for song in corpus.unlabelled] == ["g"]


def test_max_tags_retains_top_tags(load_table):
    assert load_table(LABEL_TABLE, max_tags=1).tags == ["Rock"]


@pytest.mark.parametrize(
    "names",
    [["Hip-Hop", "hip hop", "HIPHOP", "hip_hop"], ["R&B", "R & B", "RnB", "R'n'B"], ["Drum and Bass", "drum&bass"]],
)
def test_name_variants_have_the_same_key(names):
    assert len(set(map(make_tag_key, names))) == 1


def test_similar_names_have_distinct_keys():
    names = ["C", "C#", "C++", "3/4", "34", "1.5", "15", "-1", "1", "*", "**", "♥", "किताब", "कताब"]
    assert len(set(map(make_tag_key, names))) == len(names)


def test_comma_inside_genre_name_is_not_a_separator():
    text = "Rock, Folk, World, & Country, Techno (Peak Time, Driving)\\\\Pop"
    assert split_labels(text) == ["Rock", "Folk, World, & Country", "Techno (Peak Time, Driving)", "Pop"]


GENRE_TABLE = (
    "path,genre\na.mp3,Hip-Hop\nb.mp3,Hip-Hop\nc.mp3,Rap\nd.mp3,Electronica\ne.mp3,Electronica\nf.mp3,electronic\n"
)


@pytest.mark.parametrize(
    ("synonyms", "expected"),
    [
        ({}, ["Electronica", "Hip-Hop"]),
        ({"Rap": [], "Hip-Hop": []}, ["Electronica", "Hip-Hop", "Rap"]),
        ({"Urban": ["rap"], "Electronic": []}, ["Electronic", "Hip-Hop", "Urban"]),
    ],
)
def test_well_known_synonyms_are_merged_unless_listed(load_table, synonyms, expected):
    assert load_table(GENRE_TABLE, synonyms=synonyms).tags == expected


def test_columns_of_synonymous_tags_are_not_merged(load_table):
    assert load_table("path,rap,hip hop\na.mp3,1,0\nb.mp3,1,1\n").tags == ["rap", "hip hop"]
