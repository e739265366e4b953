import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from mirtag.data.lyrics import count_stems, get_stop_stems


def test_count_stems_expands_contractions_and_ignores_bracketed_markers():
    counts = count_stems("[Chorus]\n[00:12.50]I’m loving you, baby's LOVE; I can't")
    assert counts == {"i": 2, "am": 1, "love": 2, "you": 1, "babi": 1, "ca": 1, "not": 1}


def test_combining_accents_do_not_split_words():
    assert count_stems(unicodedata.normalize("NFD", "corazón día")) == {"corazón": 1, "día": 1}


def test_stop_words_are_stemmed():
    assert {"onli", "becaus", "the", "ca"} <= get_stop_stems()


def test_content_word_is_not_a_stop_word():
    assert "love" not in get_stop_stems()


@given(st.lists(st.text("abcdeé", min_size=1, max_size=8)), st.sampled_from([" ", ", ", "\r\n", "! "]))
def test_stem_counts_sum_to_word_count(words, separator):
    assert sum(count_stems(separator.join(words)).values()) == len(words)


def test_stems_match_musixmatch_vocabulary(real_data):
    lines = (real_data / "lyrics" / "mxm_reverse_mapping.txt").read_text("utf-8").splitlines()
    pairs = [line.split("<SEP>") for line in lines]
    assert sum(count_stems(word) == {stem: 1} for stem, word in pairs) > 0.97 * len(pairs)
