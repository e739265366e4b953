import shlex

import numpy as np
import pytest

import mirtag
from mirtag.config.composing import compose_run_spec
from mirtag.corpus import Corpus, Song
from mirtag.evaluation.summary import summarize_result
from mirtag.evaluation.synonyms import OVERRIDE_PREFIX


def propose_merges(classes, **corpus_settings):
    """Return the parsed overrides for `classes`, which maps each name to its cluster and its number of songs."""
    rng = np.random.default_rng(0)
    songs = [
        Song(f"{name}{index}", {name: 1}, vector=rng.normal(4 * np.eye(4)[cluster]))
        for name, (cluster, song_count) in classes.items()
        for index in range(song_count)
    ]
    lines = summarize_result(mirtag.cross_validate(Corpus(songs, list(classes), list("wxyz"), **corpus_settings)))
    overrides = [shlex.split(line) for line in lines if line.startswith(OVERRIDE_PREFIX)]
    return [compose_run_spec(override).components["dataset"]["synonyms"] for override in overrides]


def test_misspelling_with_one_song_is_proposed():
    assert propose_merges({"Reggae": (0, 30), "Raggae": (0, 1), "Jazz": (1, 30)}) == [{"Reggae": ["Raggae"]}]


@pytest.mark.parametrize("name", ["Loud", "it's: 1:2, [é] ${x}"])
def test_class_with_the_same_sound_is_proposed_verbatim(name):
    assert propose_merges({"Metal": (0, 40), name: (0, 20), "Jazz": (1, 40), "Pop": (2, 40)}) == [{"Metal": [name]}]


def test_override_repeats_the_existing_synonyms():
    merges = propose_merges({"Reggae": (0, 30), "Regae": (0, 1), "Jazz": (1, 30)}, synonyms={"Jazz": ["jazz", "Bop"]})
    assert merges == [{"Reggae": ["Regae"], "Jazz": ["Bop"]}]


@pytest.mark.parametrize(
    ("first", "second", "count"), [("House", "Horse", 20), ("Electro", "Elektro", 20), ("1980s hits", "1990s hits", 2)]
)
def test_similar_names_with_other_sounds_or_numbers_are_not_proposed(first, second, count):
    assert propose_merges({first: (0, 30), second: (1, count), "Jazz": (2, 30)}) == []


def test_published_dataset_gets_no_proposals():
    assert propose_merges({"Reggae": (0, 30), "Raggae": (0, 1), "Jazz": (1, 30)}, credit="A paper.") == []
