"""The inputs of a training run: a corpus's features, tables and lyrics, with duplicates and artists grouped."""

import functools
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import xxhash

from mirtag.core.cache import Cache
from mirtag.core.keys import compute_digest
from mirtag.core.workers import Workers
from mirtag.corpus import Corpus, Song
from mirtag.data.folds import find_pairs_with_common_key, link_groups
from mirtag.data.names import make_artist_key
from mirtag.data.views import INPUT_NAMES, Columns, Views, Words
from mirtag.errors import DataError, format_truncated_list
from mirtag.features import Extractor
from mirtag.features.base import SongInput
from mirtag.io.array_files import is_precomputed
from mirtag.io.audio.landmarks import NO_LANDMARKS, find_duplicate_pairs
from mirtag.model.training_songs import make_title_key
from mirtag.training.reading import FileFeatures, read_files, select_extractor

log = logging.getLogger(__name__)

_NO_FILE = FileFeatures(SongInput(None, 0, ""))
_MAX_FILE_WARNINGS = 20
_MAX_LOGGED_TAGS = 12
# Equal table rows or lyrics identify a duplicate only if they have at least this many distinct values or words.
_MIN_DISTINCT_VALUES = 8
_MIN_DISTINCT_WORDS = 15


@dataclass
class Inputs:
    """The inputs of the corpus's labelled songs, followed by those of any unlabelled songs for the reference."""

    corpus: Corpus
    songs: Views
    checksums: list[str]
    """The checksum of each song's frames; empty for a song without frames."""
    duplicate_pairs: np.ndarray
    """(pairs, 2): the indices of songs that are the same recording."""
    extractor: Extractor | None = None
    """None if no song has audio."""
    frame_width: int = 0
    audio_hashes: Sequence[str] = ()
    """The hash of each song's encoded audio, if the songs were read from files."""
    landmarks: Sequence[np.ndarray] = ()
    """Each song's audio fingerprint, if the songs were read from files."""

    @classmethod
    def from_views(cls, corpus: Corpus, songs: Views) -> Self:
        """Create the inputs of `corpus` from `songs` that are already in memory."""
        frames = songs.get("frames", ())
        checksums = [compute_digest(song) for song in frames] or [""] * len(corpus)
        frame_width = frames[0].shape[1] if frames else 0
        return cls(corpus, songs, checksums, _find_equal_checksums(checksums), frame_width=frame_width)

    @functools.cached_property
    def key(self) -> str:
        """Return a cache key for the content of all songs."""
        frames = self.songs.get("frames")
        table = self.songs.get("vectors")
        return compute_digest(self.checksums, frames and frames.names, table and vars(table), self.songs.get("words"))

    @functools.cached_property
    def recording_groups(self) -> np.ndarray:
        """Return a group id for each song, shared by duplicates of its audio, table row or lyrics."""
        return link_groups(len(self.checksums), *self._recording_pairs)

    @functools.cached_property
    def artist_groups(self) -> np.ndarray:
        """Return a group id for each song, shared by duplicates and by songs with the same artist or album artist."""
        songs = self.corpus.songs + self.corpus.unlabelled
        artist_keys = ((make_artist_key(song.artist), make_artist_key(song.album_artist)) for song in songs)
        return link_groups(len(songs), *self._recording_pairs, find_pairs_with_common_key(artist_keys))

    @functools.cached_property
    def _recording_pairs(self) -> list[np.ndarray]:
        """Return the index pairs of duplicate audio, of augmented copies, and of equal table rows or lyrics."""
        originals = {song.original for song in self.corpus.songs}
        keys = ((song.id if song.id in originals else "", song.original) for song in self.corpus.songs)
        return [self.duplicate_pairs, find_pairs_with_common_key(keys), find_pairs_with_common_key(self._content_keys)]

    @functools.cached_property
    def _content_keys(self) -> list[tuple[str, str]]:
        """Return the hashes of each song's table row and lyrics; empty where those cannot identify a song."""
        row_keys = lyrics_keys = [""] * len(self.checksums)
        if "vectors" in self.songs:
            row_keys = _hash_rows(self.songs["vectors"].values)
        if "words" in self.songs:
            lyrics_keys = list(map(_hash_lyrics, self.songs["words"]))
        return list(zip(row_keys, lyrics_keys, strict=True))

    def get_identity_keys(self, rows: np.ndarray) -> list[list[str]]:
        """Return the keys that identify each of `rows` in another dataset: content hashes, and artist with title."""
        audio_hashes = self.audio_hashes or [""] * len(self.checksums)
        keys_by_song = []
        for row in rows.tolist():
            song = self.corpus.songs[row]
            keys = [audio_hashes[row], self.checksums[row], *self._content_keys[row]]
            keys.append(make_title_key(song.artist, song.title))
            keys_by_song.append(list(filter(None, keys)))
        return keys_by_song

    def get_artist_keys(self, rows: np.ndarray) -> list[set[str]]:
        """Return the keys of the known artist and album artist of each of `rows`."""
        songs = (self.corpus.songs[row] for row in rows)
        return [{make_artist_key(song.artist), make_artist_key(song.album_artist)} - {""} for song in songs]

    def get_landmarks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the landmarks of each of `rows`, which are empty for a song without audio."""
        landmarks = self.landmarks or [NO_LANDMARKS] * len(self.checksums)
        return [landmarks[row] for row in rows]


def preview_inputs(corpus: Corpus, extractor: Extractor) -> Views:
    """Return the views of `corpus` with placeholders for the output of `extractor`, without decoding any file.

    They have the real input types and column names, which is enough to plan a pipeline.
    """
    views = _create_table_and_lyrics_views(corpus, corpus.songs)
    paths = [song.path for song in corpus.songs if song.path]
    if not paths:
        return views
    for name, view in select_extractor(extractor, paths, corpus.array_layout).create_views([]).items():
        if isinstance(view, Columns):
            views[name] = replace(view, values=np.array([[0 if song.path else np.nan] for song in corpus.songs]))
        else:
            views[name] = replace(view, sources=[np.zeros((1, 1)) if song.path else None for song in corpus.songs])
    return views


def needs_extractor(corpus: Corpus, input_types: tuple[str, ...]) -> bool:
    """Return whether reading the `input_types` of `corpus` extracts features from audio."""
    return _needs_files(input_types) and any(song.path and not is_precomputed(song.path) for song in corpus.songs)


def read_inputs(
    corpus: Corpus, input_types: tuple[str, ...], extractor: Extractor, cache: Cache, workers: Workers
) -> Inputs:
    """Read the `input_types` of `corpus` on `workers`. Audio goes through `extractor` and `cache`.

    Songs that have none of the input types, or an unreadable file, are dropped.
    """
    empty_rows = np.flatnonzero(~preview_inputs(corpus, extractor).get_presence_mask(*input_types))
    corpus = corpus.without(dict.fromkeys(empty_rows.tolist(), f"has no {' or '.join(input_types)}"))
    paths = [song.path for song in corpus.songs + corpus.unlabelled if song.path and _needs_files(input_types)]
    paths = list(dict.fromkeys(paths))
    layout = corpus.array_layout
    files, reasons = read_files(paths, select_extractor(extractor, paths, layout), layout, cache, workers)
    corpus = _drop_unreadable_songs(corpus, reasons)
    labelled_checksums = {files[song.path].input.checksum for song in corpus.songs if song.path in files}
    new_paths = {path for path, file in files.items() if file.input.checksum not in labelled_checksums}
    corpus = replace(corpus, unlabelled=[song for song in corpus.unlabelled if song.path in new_paths])

    songs = corpus.songs + corpus.unlabelled
    song_files = [files.get(song.path or Path(), _NO_FILE) for song in songs]
    views = _create_table_and_lyrics_views(corpus, songs)
    if files:
        sources = [file.input.source for file in song_files]
        views |= select_extractor(extractor, list(files), layout).create_views(sources)
    checksums = [file.input.checksum for file in song_files]
    landmarks = [file.landmarks for file in song_files]
    return Inputs(
        corpus,
        views.select_views(input_types),
        checksums,
        np.vstack([_find_equal_checksums(checksums), find_duplicate_pairs(landmarks)]),
        extractor=None if all(map(is_precomputed, files)) else extractor,
        audio_hashes=[file.audio_hash for file in song_files],
        landmarks=landmarks,
        frame_width=max((file.input.width for file in song_files), default=0),
    )


def log_corpus_summary(corpus: Corpus) -> None:
    """Log the size, input types, tags and task of `corpus`, and what was left out of it."""
    artist_count = len({make_artist_key(song.artist) for song in corpus.songs} - {""}) or "unknown"
    inputs = ", ".join(f"{count} with {INPUT_NAMES[input_type]}" for input_type, count in corpus.inputs().items())
    tag_count = "1 tag" if len(corpus.tags) == 1 else f"{len(corpus.tags)} tags"
    log.info("Data: %s, %d songs (%s), %s, %s artists", corpus.name, len(corpus), inputs, tag_count, artist_count)
    labels = corpus.labels()
    song_counts = labels.task.get_support_mask(labels.y_true).sum(axis=0).tolist()
    ranked_tags = Counter(dict(zip(corpus.tags, song_counts, strict=True))).most_common()
    log.info("Tags: %s", format_truncated_list([f"{tag} {count}" for tag, count in ranked_tags], _MAX_LOGGED_TAGS))
    unknown_note = "" if labels.known.all() else f"; {1 - labels.known.mean():.0%} of the cells are unknown"
    log.info("Task: %s (%s)%s", labels.task.name, labels.task.description, unknown_note)
    items_by_reason: dict[str, list[str]] = {}
    for item, reason in corpus.left_out:
        items_by_reason.setdefault(reason, []).append(item)
    for reason, items in sorted(items_by_reason.items(), key=lambda pair: -len(pair[1]))[:10]:
        log.info("Left out (%s): %s", reason, format_truncated_list(items, 3))


def _needs_files(input_types: tuple[str, ...]) -> bool:
    """Return whether `input_types` includes frames or the summary, which are computed from the songs' files."""
    return "frames" in input_types or "summary" in input_types


def _find_equal_checksums(checksums: list[str]) -> np.ndarray:
    """Return index pairs that link the songs with equal `checksums`."""
    return find_pairs_with_common_key([checksum] for checksum in checksums)


def _hash_lyrics(words: Words | None) -> str:
    """Hash the counts in `words`, or return "" if there are fewer than `_MIN_DISTINCT_WORDS` to identify a song."""
    if not words or len(words) < _MIN_DISTINCT_WORDS:
        return ""
    return compute_digest(sorted(words.items()))


def _hash_rows(values: np.ndarray) -> list[str]:
    """Hash each row of `values`; a row with fewer than `_MIN_DISTINCT_VALUES` distinct values gets ""."""
    distinct_counts = (np.diff(np.sort(values)) > 0).sum(axis=1) + 1
    hashes = [""] * len(values)
    for row in np.flatnonzero(distinct_counts >= _MIN_DISTINCT_VALUES):
        hashes[row] = xxhash.xxh3_128_hexdigest(values[row].tobytes())
    return hashes


def _drop_unreadable_songs(corpus: Corpus, reasons: dict[Path, str]) -> Corpus:
    """Drop the songs whose file is in `reasons`. Raise `DataError` if that is more than half of `corpus`."""
    failures = {row: reasons[song.path] for row, song in enumerate(corpus.songs) if song.path in reasons}
    if 2 * len(failures) > len(corpus):
        examples = "".join(f"\n  {path}: {reason}" for path, reason in list(reasons.items())[:5])
        raise DataError(f"{len(failures)} of {len(corpus)} songs cannot be read, which is more than half:{examples}")
    for row in list(failures)[:_MAX_FILE_WARNINGS]:
        log.warning("skipped %s: %s", corpus.songs[row].path, failures[row])
    return corpus.without(failures)


def _create_table_and_lyrics_views(corpus: Corpus, songs: list[Song]) -> Views:
    input_types = corpus.inputs()
    views = Views()
    if "vectors" in input_types:
        views["vectors"] = corpus.stack_vectors(songs)
    if "words" in input_types:
        views["words"] = [song.words for song in songs]
    return views
