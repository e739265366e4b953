"""Discovery of audio files under files and directories."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mirtag.core.files import PathLike

log = logging.getLogger(__name__)


def _parse_suffixes(names: str) -> frozenset[str]:
    """Convert space-separated extensions to suffixes with a leading dot."""
    return frozenset(f".{name}" for name in names.split())


AUDIO_SUFFIXES = _parse_suffixes(
    "aac ac3 aif aifc aiff alac ape au caf dsf flac m4a m4b mka mp2 mp3 mp4 mpc oga ogg opus snd tak tta w64 wav wave "
    "webm wma wv"
)
_UNSUPPORTED_AUDIO_SUFFIXES = _parse_suffixes(
    "3ga 3gp aa aa3 aax adts amr asf at3 awb bwf dff dsd dts eac3 ec3 gsm it la m4p m4r mid midi mlp mod mp1 mpa mpga "
    "mpp nsf ofr oma pcm qcp ra ram rf64 rm s3m shn sid spc spx thd voc vox vqf weba xm"
)
# Must not match artists such as ".38 Special" and "Recycler".
_SYSTEM_DIRECTORY_PATTERN = re.compile(
    r"\.[A-Za-z@_].*|RECYCLE[RD]|@GMT-.*|(?i:[$#@]recycle(\.bin)?|[#@~]snapshots?|@recently-snapshot|@sharesnap|@eadir"
    r"|@tmp|@__thumb|@transcode|__macosx|system volume information|network trash folder|recycle bin|lost\+found)"
)


class DiscoveredFile(NamedTuple):
    """A file that `find_songs` returns."""

    path: Path
    relative_path: Path
    """Relative to the searched directory, or the file name if the file was passed directly."""


def find_songs(paths: Iterable[PathLike], suffixes: Collection[str] = AUDIO_SUFFIXES) -> list[DiscoveredFile]:
    """Return each file in `paths`, and the files with one of `suffixes` under each directory in `paths`.

    Each file is returned once, and a directory's files are sorted by name. A directory that cannot be listed is
    returned like a file, so that the caller reports the error when it opens it.
    """
    files: dict[str, DiscoveredFile] = {}
    searched_suffixes = set(suffixes)
    if ".mp3" in suffixes:  # a search for audio also counts the unsupported formats, to warn of them
        searched_suffixes |= _UNSUPPORTED_AUDIO_SUFFIXES
    skipped_counts: Counter[str] = Counter()
    for root in map(Path, paths):
        if not os.path.isdir(root):
            files.setdefault(os.path.abspath(root), DiscoveredFile(root, Path(root.name)))
            continue
        for path in _iter_files(root, searched_suffixes):
            suffix = path.suffix.lower()
            if suffix in searched_suffixes and suffix not in suffixes:
                skipped_counts[suffix] += 1
            else:
                files.setdefault(os.path.abspath(path), DiscoveredFile(path, path.relative_to(root)))
    if skipped_counts:
        counts = ", ".join(f"{count} {suffix}" for suffix, count in skipped_counts.most_common())
        log.warning("passed over %d audio files for their extension: %s", skipped_counts.total(), counts)
    return list(files.values())


def is_system_directory(name: str) -> bool:
    """Return True if `name` is a hidden directory, or a desktop's or NAS's recycle bin, snapshots or thumbnails."""
    return bool(_SYSTEM_DIRECTORY_PATTERN.fullmatch(name))


def _iter_files(root: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Yield the files under `root` with one of `suffixes`, and each unreadable directory, depth first.

    Skip `._` files and system directories. Follow symlinks last, so that a directory is listed under its real name.
    """
    visited_paths: set[str] = set()
    ancestors = Path(os.path.realpath(root)).parents  # a symlink to an ancestor would include the siblings of `root`
    pending_directories = [root]

    def walk_directory(directory: Path) -> Iterator[Path]:
        real_path = os.path.realpath(directory)
        if real_path in visited_paths or Path(real_path) in ancestors:
            return
        visited_paths.add(real_path)
        try:
            children = sorted(os.scandir(directory), key=lambda entry: (entry.name.casefold(), entry.name))
        except OSError:
            yield directory
            return
        for child in children:
            if not os.path.isdir(child):
                if os.path.splitext(child.name)[1].lower() in suffixes and not child.name.startswith("._"):
                    yield Path(child.path)
            elif is_system_directory(child.name):
                continue
            elif child.is_symlink():
                pending_directories.append(Path(child.path))
            else:
                yield from walk_directory(Path(child.path))

    while pending_directories:
        yield from walk_directory(pending_directories.pop(0))
