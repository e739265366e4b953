"""Export of frame-level features to one .npy or .csv file per song."""

import functools
import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from mirtag.core.cache import Cache
from mirtag.core.files import PathLike, get_file_signature, write_atomically
from mirtag.core.keys import compute_digest
from mirtag.core.progress import track_progress
from mirtag.core.workers import Workers
from mirtag.errors import FileError, Silent, require
from mirtag.features.base import Extractor
from mirtag.features.store import create_crash_error
from mirtag.io.audio.decoding import decode_audio
from mirtag.io.discovery import DiscoveredFile, find_songs

log = logging.getLogger(__name__)


def export_frames(
    paths: Iterable[PathLike], out: PathLike, extension: str, extractor: Extractor, *, cache: Cache, workers: Workers
) -> tuple[int, int]:
    """Write the frames of each audio file to its own file, unless an earlier call did and both files are unchanged.

    Parameters
    ----------
    paths
        Audio files, and directories to search for them.
    out
        The output directory.
    extension
        The output format: `npy` or `csv`.
    extractor
        Computes the frames.
    cache
        Records which output files are up to date.
    workers
        The processes that extract and write.

    Returns
    -------
    exported_count, skipped_count
        The number of files that are now up to date, and the number skipped because of an error.
    """
    extractor.check()
    songs = find_songs(paths)
    require(songs, "no audio files were found")
    extractor.prepare()
    output_directory = Path(out).absolute()
    output_directory.mkdir(parents=True, exist_ok=True)
    targets = [output_directory / f"{name}.{extension}" for name in _make_unique_names(songs)]
    jobs = [(song.path.absolute(), target) for song, target in zip(songs, targets, strict=True)]
    export_file = functools.partial(_export_file, extractor, compute_digest(extractor), cache)
    errors = workers.map(export_file, jobs, on_crash=create_crash_error, batch_size=4)
    skipped_count = 0
    for error in track_progress(errors, "Extracting", len(jobs)):
        if error:
            log.warning("skipped %s", error)
            skipped_count += 1
    return len(jobs) - skipped_count, skipped_count


def _make_unique_names(songs: list[DiscoveredFile]) -> list[str]:
    """Return each song's relative path without its suffix.

    Names that collide case-insensitively keep their suffix, and are numbered if they still collide.
    """
    stems = [str(song.relative_path.with_suffix("")) for song in songs]
    stem_counts = Counter(map(str.casefold, stems))
    used_names = {stem for stem, count in stem_counts.items() if count == 1}
    names = []
    for song, name in zip(songs, stems, strict=True):
        if stem_counts[name.casefold()] > 1:
            name = str(song.relative_path)
            numbers = itertools.count(2)
            while name.casefold() in used_names:
                name = f"{song.relative_path}.{next(numbers)}"
            used_names.add(name.casefold())
        names.append(name)
    return names


def _extract_frames(extractor: Extractor, path: Path) -> np.ndarray:
    """Return the frames of the file at `path`, even if it is silent."""
    try:
        return extractor.describe_file(path)
    except Silent:  # silence is exported too, although it is useless for training
        return extractor.extract(decode_audio(path, extractor.sample_rate))


def _export_file(extractor: Extractor, settings_key: str, cache: Cache, job: tuple[Path, Path]) -> FileError | None:
    """Export the (source, target) `job` as .npy or CSV, unless it is up to date. Return a read error, or None.

    Only the output's signature is cached, since caching the frames would double the disk usage.
    """
    source, target = job
    try:
        cache_key = compute_digest(os.fspath(source), get_file_signature(source), settings_key, os.fspath(target))
        with suppress(FileError):
            if cache.read_text("files", cache_key) == get_file_signature(target):
                return None
        frames = _extract_frames(extractor, source)
    except FileError as error:
        return error
    with write_atomically(target, durable=False) as temporary_path, temporary_path.open("wb") as file:
        if target.suffix == ".npy":
            np.save(file, frames)
        else:
            np.savetxt(file, frames, "%.9g", ",", header=",".join(extractor.feature_names), comments="")
    with suppress(OSError):  # the working directory need not be writable
        cache.write_bytes("files", cache_key, get_file_signature(target).encode())
    return None
