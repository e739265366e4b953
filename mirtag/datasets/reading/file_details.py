"""Complete songs from their files: artist, title and album from the file tags, and lyrics from text files."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mirtag.core.files import PathLike, expand_user_path
from mirtag.core.progress import track_progress
from mirtag.core.text import read_lines, read_text
from mirtag.corpus import Song
from mirtag.data.lyrics import LYRICS_SUFFIXES, count_stems
from mirtag.data.names import make_artist_key
from mirtag.data.views import Words
from mirtag.errors import FileError
from mirtag.io.array_files import is_precomputed
from mirtag.io.discovery import find_songs
from mirtag.io.metadata import TaggedFile

log = logging.getLogger(__name__)


def fill_from_file_tags(songs: Iterable[Song]) -> None:
    """Read the metadata of those `songs` that have no artist from their audio files, so folds can group by artist."""
    for song in track_progress([song for song in songs if not song.artist], "Reading artists"):
        if song.path and not is_precomputed(song.path):
            with suppress(FileError):
                fill_metadata(song, TaggedFile(song.path))


def fill_metadata(song: Song, file: TaggedFile) -> None:
    """Set the artist of `song` from the tags of `file`, and its album artist, title and album if they are empty."""
    with suppress(FileError):  # a corrupt title must not exclude the song
        song.artist = next(filter(make_artist_key, file.get("artist") + file.get("albumartist")), "")
        song.album_artist = song.album_artist or next(filter(make_artist_key, file.get("albumartist")), "")
        song.title = song.title or "; ".join(file.get("title"))
        song.album = song.album or "; ".join(file.get("album"))


def attach_lyrics(songs: Sequence[Song], paths: PathLike | Sequence[PathLike]) -> None:
    """Set the `words` of the non-empty `songs` from `paths`, each a musiXmatch file or a directory of text files."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    for path in map(expand_user_path, paths):
        if path.is_dir():
            lyrics = _read_lyrics_directory(path, songs)
        else:
            lyrics = read_musixmatch(path, {song.id for song in songs})
        if not lyrics:
            raise FileError(path, f"has lyrics for none of the songs (whose ids are like {songs[0].id!r})")
        for song in songs:
            song.words = lyrics.get(song.id, song.words)


def read_musixmatch(path: Path, track_ids: Collection[str] | None = None) -> dict[str, Words]:
    """Read the stem counts of `track_ids` (by default, of all tracks) from the musiXmatch file at `path`.

    After `#` comments, a `%` line lists the stems. Each further line is `track id,mxm id,stem number:count,...`.
    """
    vocabulary: dict[str, str] = {}
    lyrics = {}
    for line, text in read_lines(path):
        track_id, _, remainder = text.partition(",")
        if text.startswith("%"):
            vocabulary = {str(number): stem.strip() for number, stem in enumerate(text[1:].split(","), 1)}
        elif vocabulary and not text.startswith("#") and (track_ids is None or track_id in track_ids):
            try:
                mxm_id, *cells = remainder.split(",")
                if ":" in mxm_id:
                    raise ValueError("the musiXmatch id is missing")
                pairs = (cell.strip().split(":") for cell in cells if cell.strip())
                lyrics[track_id] = {vocabulary[number]: int(count) for number, count in pairs}
                if min(lyrics[track_id].values(), default=0) < 0:
                    raise ValueError("negative count")
            except (KeyError, ValueError) as error:
                raise FileError(path, f"line {line}: expected word number:count pairs ({error})") from error
    if not vocabulary:
        raise FileError(path, "not a musiXmatch file (no % line of words); for plain lyrics, give their directory")
    return lyrics


def _read_lyrics_directory(directory: Path, songs: Sequence[Song]) -> dict[str, Words]:
    """Return the word stem counts of the lyrics in `directory`, by song id. Skip unreadable files with a warning.

    Match `rock/a.txt` to `rock/a.mp3`; match by file stem alone if it is unique among both songs and texts.
    """
    lyrics_files = find_songs([directory], LYRICS_SUFFIXES)
    files = {relative_path.with_suffix("").as_posix(): path for path, relative_path in lyrics_files}
    files_by_stem: dict[str, list[Path]] = {}
    for path in files.values():
        files_by_stem.setdefault(path.stem, []).append(path)
    stems = [song.path.stem if song.path else song.id for song in songs]
    song_counts = Counter(stems)
    lyrics = {}
    for song, stem in zip(songs, stems, strict=True):
        file = files.get(song.id) or files.get(song.id.rpartition(".")[0])
        if file is None and len(files_by_stem.get(stem, ())) == song_counts[stem] == 1:
            file = files_by_stem[stem][0]
        if file:
            try:
                lyrics[song.id] = count_stems(read_text(file))
            except FileError as error:
                log.warning("skipped %s", error)
    return lyrics
