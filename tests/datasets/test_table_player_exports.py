"""`Table` reads the exports of iTunes, Rekordbox and Mp3tag."""

import plistlib
import shutil
from urllib.parse import quote

import pytest

from mirtag.datasets import Table

SONG = "Björk/Début 100%/01 a+b.mp3"
WINDOWS_PATH = "C:\\Users\\me\\Music\\" + SONG.replace("/", "\\")
URL = "file://localhost/C:/Music/" + quote(SONG)
DIRECTORY, _, FILE_NAME = WINDOWS_PATH.rpartition("\\")
EXPORTS = {
    "rekordbox.txt": f"#\tTrack Title\tArtist\tGenre\tBPM\tLabel\tLocation\n"
    f"1\tOne\tBjörk\tPop\t120.00\tWarp\t{WINDOWS_PATH}\n",
    "mp3tag.csv": f"Title;Artist;Genre;Length;Path;Filename;\nOne;Björk;Pop;214;{DIRECTORY}\\;{FILE_NAME};\n"
    "build on 1/2/2026 with Mp3tag v3.28 - the universal Tag editor",
    "rekordbox.xml": f'<DJ_PLAYLISTS><COLLECTION><TRACK Name="One" Artist="Björk" Genre="Pop" Label="Warp" '
    f'Location="{URL}"/></COLLECTION><PLAYLISTS><NODE><TRACK Key="1"/></NODE></PLAYLISTS></DJ_PLAYLISTS>',
    "itunes.xml": plistlib.dumps(
        {"Tracks": {"1": {"Name": "One", "Artist": "Björk", "Genre": "Pop", "Location": URL}, "2": {"Genre": "Talk"}}}
    ).decode(),
}


@pytest.fixture
def music(tmp_path, data):
    (tmp_path / SONG).parent.mkdir(parents=True)
    shutil.copyfile(data / "cases/two_lyrics.mp3", tmp_path / SONG)
    return tmp_path


@pytest.mark.parametrize(
    "location",
    [
        WINDOWS_PATH,
        "\\\\nas\\share\\" + SONG.replace("/", "\\"),
        "Macintosh HD:Users:me:Music:" + SONG.replace("/", ":"),
        "Macintosh HD/Users/me/Music/" + SONG,
        "file://localhost/C:/Users/me/Music/" + quote(SONG),
        "file:///Users/me/Music/" + quote(SONG.replace("ö", "o\u0308")),
        "file://nas/share/" + quote(SONG),
        "01 a+b.mp3",
    ],
)
def test_itunes_playlist_location_is_resolved(music, location):
    text = f'Name\tArtist\tGenre\tSize\tMy Rating\tLocation\r"Heroes\tBjörk\tPop\t12\t80\t{location}\r'
    (music / "list.txt").write_text(text, "utf-16", newline="")
    [song] = Table(path=str(music / "list.txt")).load().songs
    assert (song.path, song.tags, song.artist, song.title) == (music / SONG, {"Pop": 1}, "Björk", '"Heroes')


@pytest.mark.parametrize("name", EXPORTS)
def test_export_loads_unmodified(music, name, captured_log):
    (music / name).write_text(EXPORTS[name], "utf-8" if name.endswith("xml") else "utf-16")
    [song] = Table(path=str(music / name)).load().songs
    assert (song.path, song.tags, song.artist, song.title) == (music / SONG, {"Pop": 1}, "Björk", "One")
    assert "artist = Artist; " in captured_log.text
    assert "; labels = Genre; not read = " in captured_log.text
