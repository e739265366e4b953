from hypothesis import given
from hypothesis import strategies as st

from mirtag.datasets import Folders
from mirtag.datasets.reading.file_details import read_musixmatch


@given(st.dictionaries(st.integers(1, 3), st.integers(1, 999)))
def test_musixmatch_counts_round_trip(tmp_path_factory, counts):
    path = tmp_path_factory.getbasetemp() / "mxm.txt"
    track_id = "TR" + "A" * 16
    stems = ["i", "día", "love"]
    pairs = ",".join(f"{number}:{count}" for number, count in counts.items())
    path.write_bytes(f"%{','.join(stems)}\n{track_id},1,{pairs}".encode())
    assert read_musixmatch(path) == {track_id: {stems[number - 1]: count for number, count in counts.items()}}


def test_lyrics_file_is_joined_only_to_the_song_it_names(tmp_path, create_files):
    create_files(tmp_path / "music", "pop/1.mp3", "pop/2.mp3", "rock/1.mp3")
    (tmp_path / "words/pop").mkdir(parents=True)
    (tmp_path / "words/pop/1.txt").write_text("Loving")
    (tmp_path / "words/2.lrc").write_text("[00:01]rain")
    corpus = Folders(path=tmp_path / "music", lyrics_path=tmp_path / "words").load()
    assert [song.words for song in corpus.songs] == [{"love": 1}, {"rain": 1}, None]
