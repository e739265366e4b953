import pytest
import soundfile

from mirtag.datasets import Demo


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Demo(path=str(tmp_path_factory.mktemp("demo")), n_songs=2).load()


def test_corpus_is_marked_synthetic(corpus):
    assert corpus.synthetic


def test_songs_are_six_seconds_long(corpus):
    assert soundfile.info(corpus.songs[0].path).duration == 6


def test_generation_is_deterministic(corpus, tmp_path):
    regenerated = Demo(path=str(tmp_path), n_songs=2).load()
    assert regenerated.fingerprint() == corpus.fingerprint()
    assert regenerated.songs[1].path.read_bytes() == corpus.songs[1].path.read_bytes()
