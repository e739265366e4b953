import shutil

import mutagen
import pytest
from mutagen import id3
from mutagen.wave import WAVE

from mirtag.datasets import TaggedFiles
from mirtag.library.query import Query


@pytest.fixture
def corpus(tmp_path, data, captured_log):
    for number, genre in enumerate(["Hip-Hop", "Hip-Hop", "hiphop", "Other", "<Unknown>"]):
        file = mutagen.File(shutil.copyfile(data / "cases/inverted_stereo.flac", tmp_path / f"{number}.flac"))
        file.update({"genre": genre, "mood": "calm" if number == 0 else ""})
        file.save()
    return TaggedFiles(path=str(tmp_path), fields=["genre", "mood"], synonyms={"Hip-Hop": ["rap"]}).load()


def test_source_field_of_tag_is_recorded(corpus):
    assert corpus.fields == {"calm": "mood", "Hip-Hop": "genre"}


def test_placeholder_genres_are_not_labels(corpus):
    assert len(corpus.unlabelled) == 2


def test_merged_names_are_logged(corpus, captured_log):
    messages = [record.getMessage() for record in captured_log.get_records("setup")]
    assert "Merged: hiphop into Hip-Hop" in messages


def test_variants_and_synonyms_are_valid_in_queries(corpus):
    assert Query.parse("rap, hip hop:2, -CALM", corpus.tags, corpus.synonyms).weights.tolist() == [-1, 3]


def test_sparse_field_is_read_as_examples(tmp_path, data):
    for number in range(20):
        shutil.copyfile(data / "drums.wav", tmp_path / f"{number}.wav")
    for number in range(3):
        file = WAVE(tmp_path / f"{number}.wav")
        file.add_tags()
        file.tags.add(id3.TIT1(text="gym"))
        file.save()
    corpus = TaggedFiles(path=str(tmp_path), fields=["grouping"]).load()
    assert corpus.labels().task.name == "examples"
    assert len(corpus) == 20
    assert sum("gym" in song.tags for song in corpus.songs) == 3
