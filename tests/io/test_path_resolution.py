import pytest

from mirtag.io.path_resolution import PathResolver


@pytest.mark.parametrize(
    ("files", "playlist_directory", "entry"),
    [
        (["Abba/Hits/01.mp3"], "..", "primary/Music/Queen/Hits/01.mp3"),
        (["Abba/Hits/01.mp3"], "..", "smb://nas/Queen/Hits/01.mp3"),
        (["Abba/Hits/01.mp3"], "..", "Hits/01.mp3"),
        (["Abba/Hits/CD1/01.mp3"], "..", "C:\\Music\\Queen\\Hits\\CD1\\01.mp3"),
        (["Abba/Live/1980/01.mp3", "Queen/02.mp3"], "..", "C:\\Music\\Queen\\Live\\1980\\01.mp3"),
        (["Abba/Hits/01.mp3", "Queen/Hits/02.mp3"], "Queen/Hits", "01.mp3"),
        (["Abba/Hits/01.mp3", "Queen/Hits/02.mp3"], "Queen/lists", "../Hits/01.mp3"),
        (["Hits/01.mp3", "Queen/Hits/02.mp3"], "Queen", "Hits/01.mp3"),
        (["Hits/01.mp3", "Queen/Hits/02.mp3"], "..", "C:\\Music\\Queen\\Hits\\01.mp3"),
        (["Hits/01.mp3"], "..", "Queen/Hits/01.mp3"),
        (["Hits/01.mp3", "../Queen/02.mp3"], "..", "C:\\Music\\Queen\\Hits\\01.mp3"),
        (["01 Intro.mp3"], "..", "C:\\Music\\Queen\\Hits\\01 Intro.mp3"),
    ],
)
def test_entry_does_not_match_file_of_different_artist(tmp_path, files, playlist_directory, entry):
    music = tmp_path / "Music"
    for name in files:
        (music / name).parent.mkdir(parents=True, exist_ok=True)
        (music / name).write_text("-")
    assert PathResolver(music).find_playlist_entry(entry, music / playlist_directory) is None
