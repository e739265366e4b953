"""Sampling of the unlabelled songs on which an unsupervised reference is also fitted."""

import logging
from dataclasses import replace

import numpy as np

from mirtag.corpus import Corpus, Song
from mirtag.datasets.reading.file_details import fill_from_file_tags
from mirtag.errors import require
from mirtag.io.discovery import find_songs

log = logging.getLogger(__name__)


def sample_unlabelled_songs(corpus: Corpus, *, path: str | None, max_songs: int | None, seed: int) -> Corpus:
    """Return `corpus` with at most `max_songs` unlabelled songs, sampled with `seed`.

    They come from the directory `path` (500 by default), or else from the corpus's unlabelled songs (none by default).
    """
    if max_songs is None:
        max_songs = 500 if path else 0
    is_valid = isinstance(max_songs, int) and max_songs >= 0
    require(is_valid, f"unlabelled.max_songs must be an integer >= 0, got {max_songs!r}")
    if corpus.unlabelled:
        log.info("Without labels: %d songs", len(corpus.unlabelled))
    candidates = [song for song in corpus.unlabelled if song.path]
    if path:
        candidates = [Song(str(file), path=file.absolute()) for file, _ in find_songs([path]) if file.is_file()]
        require(candidates, f"unlabelled.path: no songs under {path}")
    rows = np.sort(np.random.default_rng(seed).permutation(len(candidates))[:max_songs])
    sample = [candidates[row] for row in rows]
    fill_from_file_tags(sample)
    return replace(corpus, unlabelled=sample)
