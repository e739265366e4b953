import pytest

from mirtag.errors import UsageError
from mirtag.io.playlists import read_playlist
from mirtag.library import write_playlist


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_pls_entries_are_read(tmp_path, encoding):
    text = "[playlist]\r\nFile1=a=é.mp3\r\nTitle1=File2=x\r\nLength1=3\r\nfile2=b.mp3\r\nNumberOfEntries=2\r\n"
    (tmp_path / "gym.pls").write_bytes(text.encode(encoding))
    assert read_playlist(tmp_path / "gym.pls") == ["a=é.mp3", "b.mp3"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_of_a_title_does_not_affect_the_paths(tmp_path, encoding):
    title = "#EXTINF:3,ラーメン\r".encode("shift_jis")
    (tmp_path / "gym.m3u").write_bytes(b"#EXTM3U\r" + title + "Björk.mp3\r".encode(encoding))
    assert read_playlist(tmp_path / "gym.m3u") == ["Björk.mp3"]


def test_playlist_written_by_mirtag_is_overwritten(tmp_path):
    write_playlist(tmp_path / "a.m3u", [tmp_path / "old.mp3"])
    write_playlist(tmp_path / "a.m3u", [tmp_path / "new.mp3"])
    assert (tmp_path / "a.m3u").read_text() == f"#EXTM3U\n{tmp_path / 'new.mp3'}\n"


@pytest.mark.parametrize("was_written_by_mirtag", [False, True])
def test_playlist_saved_by_user_is_not_overwritten(tmp_path, was_written_by_mirtag):
    path = tmp_path / "gym.m3u"
    if was_written_by_mirtag:
        write_playlist(path, ["old.mp3"])
    path.write_text("#EXTM3U\n/music/mine.mp3\n")
    with pytest.raises(UsageError, match="did not write this playlist"):
        write_playlist(path, ["new.mp3"])
    assert path.read_text() == "#EXTM3U\n/music/mine.mp3\n"
