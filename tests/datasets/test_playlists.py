import shutil
import unicodedata

import pytest

from mirtag.datasets import Playlists
from mirtag.errors import MirtagError

SONG = "Music/Band/Album/01 Été.mp3"
ENCODED_SONG = "Band/Album/01%20%C3%89t%C3%A9.mp3"


@pytest.fixture
def music(tmp_path, data):
    for name in ["a b.wav", "é.wav", *(f"{number}.wav" for number in range(18))]:
        (tmp_path / "Music/Album").mkdir(parents=True, exist_ok=True)
        shutil.copy(data / "drums.wav", tmp_path / "Music/Album" / name)
    (tmp_path / "lists").mkdir()
    return tmp_path / "Music"


def get_example_names(corpus, tag):
    return sorted(song.path.name for song in corpus.songs if tag in song.tags)


def load_examples(playlist, music):
    corpus = Playlists(path=str(playlist), music=str(music)).load()
    return [song.path for song in corpus.songs if song.tags]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "path_template",
    [
        "../Music/Album/{name}",
        "..\\Music\\Album\\{name}",
        "..\\..\\Elsewhere\\Album\\{name}",
        "D:\\Users\\Kim\\Music\\Album\\{name}",
        "{music}/Album/{name}",
        "file://{music}/Album/{quoted}",
        "file:///C:/Music/Album/{quoted}",
    ],
)
def test_exported_playlist_is_read_as_examples(music, path_template, encoding):
    names = {"a b.wav": "a%20b.wav", "é.wav": "%C3%A9.wav"}
    entries = [path_template.format(music=music, name=name, quoted=quoted) for name, quoted in names.items()]
    playlist = music.parent / "lists/gym.m3u"
    playlist.write_bytes("\r\n".join(["#EXTM3U", "#EXTINF:1,A - B", *entries, ""]).encode(encoding))
    corpus = Playlists(path=str(playlist), music=str(music)).load()
    assert get_example_names(corpus, "gym") == list(names)
    assert len(corpus) == 20
    assert corpus.left_out == []
    assert corpus.labels().task.name == "examples"


@pytest.fixture
def corpus(music):
    directory = music.parent / "lists"
    (directory / "gym.m3u").write_text("../Music/Album/1.wav\n../Music/Album/2.wav\nhttp://radio.invalid/x\ngone.mp3\n")
    (directory / "Sleep.M3U8").write_text("../Music/Album/2.wav\n")
    return Playlists(path=str(directory), music=str(music), max_unlabelled=5).load()


def test_playlist_name_is_the_tag(corpus):
    assert get_example_names(corpus, "gym") == ["1.wav", "2.wav"]
    assert get_example_names(corpus, "Sleep") == ["2.wav"]


def test_max_unlabelled_limits_the_background_sample(corpus):
    assert len(corpus) == 7


def test_streams_and_missing_entries_are_reported(corpus):
    assert dict(corpus.left_out) == {"http://radio.invalid/x": "a stream", "gone.mp3": "in gym.m3u, but not found"}


def test_music_setting_is_required(tmp_path):
    (tmp_path / "gym.m3u").write_text("1.wav\n")
    with pytest.raises(MirtagError, match=r"dataset\.music=DIRECTORY"):
        Playlists(path=str(tmp_path)).load()


@pytest.mark.parametrize("name", ["phone.m3u8", "sjis_title.m3u"])
def test_sample_playlist_is_resolved(tmp_path, create_files, data, name):
    create_files(tmp_path, "Band/Album/01.mp3", "Other/Album/01.mp3")
    assert load_examples(data / "cases" / name, tmp_path) == [tmp_path / "Band/Album/01.mp3"]


@pytest.mark.parametrize(
    ("playlist_directory", "entry"),
    [
        ("lists", f"../Music/{ENCODED_SONG}"),
        ("Music/Band", "Album/01%20%C3%89t%C3%A9.mp3"),
        ("Music/Band", "ALBUM\\01 éTÉ.MP3"),
        ("Music/Band/Album", unicodedata.normalize("NFD", "01 Été.mp3")),
        ("Music/Playlists", "Band/Album/01 Été.mp3"),
        ("lists", f"/storage/emulated/0/{SONG}"),
        ("lists", f"1A2B-3C4D/{SONG}"),
        ("lists", f"smb://nas/share/{ENCODED_SONG}"),
        ("lists", f"x-file-cifs://nas/{ENCODED_SONG}"),
        ("lists", f"http://nas.invalid:8080/{ENCODED_SONG}"),
        ("lists", "content://provider/tree/primary%3AMusic/document/primary%3A" + ENCODED_SONG.replace("/", "%2F")),
        ("lists", f"local:track:{ENCODED_SONG}"),
        ("lists", "\\\\nas\\share\\Band\\Album\\01 Été.mp3"),
        ("lists", "\\\\?\\D:\\Songs\\Band\\Album\\01 Été.mp3"),
    ],
)
def test_entry_is_resolved(tmp_path, create_files, playlist_directory, entry):
    create_files(tmp_path, SONG, "Music/Other/Album/01 Été.mp3", f"{playlist_directory}/gym.m3u8")
    playlist = tmp_path / playlist_directory / "gym.m3u8"
    playlist.write_text(f"#EXTM3U\n{entry}\n", "utf-8")
    assert load_examples(playlist, tmp_path / "Music") == [tmp_path / SONG]


def test_xspf_track_locations_are_resolved(tmp_path, create_files):
    create_files(tmp_path, SONG, "Music/A & B.mp3")
    (tmp_path / "gym.xspf").write_text(
        '<?xml version="1.0" encoding="UTF-8"?><playlist xmlns="http://xspf.org/ns/0/" version="1">'
        f"<location>gym.xspf</location><trackList><track><location>file:///C:/Songs/{ENCODED_SONG}</location></track>"
        "<track><location>Music/A%20&amp;%20B.mp3</location></track></trackList></playlist>"
    )
    assert load_examples(tmp_path, tmp_path / "Music") == [tmp_path / "Music/A & B.mp3", tmp_path / SONG]


def test_invalid_playlist_is_reported_and_skipped(tmp_path, create_files):
    create_files(tmp_path, SONG, "broken.xspf")
    (tmp_path / "gym.m3u").write_text(SONG, "utf-8")
    corpus = Playlists(path=str(tmp_path), music=str(tmp_path / "Music")).load()
    assert corpus.tags == ["gym"]
    assert "not a valid XSPF playlist" in dict(corpus.left_out)[str(tmp_path / "broken.xspf")]
