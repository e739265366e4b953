"""Saving modified tags: a copy is written and verified, and only then replaces the original.

mirtag's own parser writes the copy, so Mutagen and FFmpeg verify it: they must read the same entries from the copy as
from the original, except for those that were changed deliberately.
"""

import functools
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from mirtag.core.data_directory import get_data_directory
from mirtag.core.files import PARTIAL_SUFFIX, get_file_signature
from mirtag.errors import FileError
from mirtag.io.audio.decoding import compute_audio_hash, probe_file
from mirtag.io.metadata import in_place
from mirtag.io.metadata.container import Container
from mirtag.io.metadata.fields import are_same_values
from mirtag.io.metadata.file import TaggedFile
from mirtag.io.metadata.mp4 import ItemList

_ABANDONED_AGE_SECONDS = 3600
_COPYFILE_ACL_AND_XATTR = 1 | 4  # from macOS's copyfile.h

_FFMPEG_FIELDS = ("title", "artist", "album", "composer", "copyright", "date", "genre")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other mirtag processes. A lock on the file would be lost when the file is replaced."""
    with ExitStack() as stack:
        try:
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except (ImportError, OSError):  # Windows, SMB and NFS cannot lock a directory
            from filelock import FileLock

            stack.enter_context(FileLock(get_data_directory() / "write.lock"))
        yield


def check_writable(file: TaggedFile, original: Path) -> None:
    """Raise `FileError` if `original`, the real path of `file`, is read-only or has hard links."""
    status = original.stat()
    if not status.st_mode & 0o222 or not os.access(original, os.W_OK):
        raise FileError(file.path, "the file is read-only")
    if status.st_nlink > 1:
        raise FileError(file.path, "the file has hard links, which a crash-safe write would break")


def recover_interrupted_write(original: Path) -> None:
    """Repair `original` if a write into it was interrupted, and delete leftover files. The caller holds the lock."""
    rescue = in_place.find_rescue_copy(original)
    if rescue:
        in_place.repair_file(original, rescue)
    in_place.remove_partial_files(original)
    _remove_abandoned_copies(original.parent)


def save_file(file: TaggedFile, original: Path, signature_when_read: str, audio_hash: str) -> None:
    """Write the tags of `file` to its real path `original`.

    Raise `FileError` if that would change `audio_hash`, or if the file on disk no longer has `signature_when_read`.
    """
    rescue = in_place.choose_rescue_path(original)
    copy = in_place.get_partial_path(rescue)
    try:
        copy.touch(mode=0o600, exist_ok=False)
        file.write_copy(original, copy)
        with copy.open("rb+") as copy_file:
            os.fsync(copy_file.fileno())
        can_replace = copy.parent == original.parent and _copy_attributes(original, copy)
        copy_signature = get_file_signature(copy)
        verify_copy(file, original, copy, audio_hash)
        # mirtag on another machine is not blocked by the lock, and uses the same path for its copy.
        if get_file_signature(original) != signature_when_read or get_file_signature(copy) != copy_signature:
            raise FileError(file.path, "another program changed the file meanwhile")
        if can_replace:
            copy.replace(original)
        else:
            in_place.overwrite_file(original, copy, rescue)
    except (FileError, OSError) as error:
        reason = FileError(file.path, getattr(error, "reason", error)).reason
        outcome = "run the command again to repair it" if rescue.exists() else "it was left as it was"
        raise FileError(file.path, f"{reason}; {outcome}") from error
    finally:
        copy.unlink(missing_ok=True)


def verify_copy(edited: TaggedFile, original: Path, copy: Path, audio_hash: str) -> None:
    """Raise `FileError` unless `copy` has `audio_hash`, and differs from `original` only by the changes in `edited`."""
    stored = {container.format_name: _get_raw_entries(container) for container in TaggedFile(copy).writable}
    if any(stored.get(container.format_name, []) != _get_raw_entries(container) for container in edited.writable):
        raise FileError(original, "the new tags do not read back")
    if compute_audio_hash(copy) != audio_hash:
        raise FileError(original, "writing tags would have changed its audio")

    changed_keys = {key for container in edited.containers for key in _find_changed_keys(container)}
    if "gnre" in changed_keys:  # Mutagen reports a numeric MP4 genre as a named one
        changed_keys.add("©gen")
    primary = edited.writable[0]
    if isinstance(primary, ItemList):  # Mutagen names a keyed item by its index
        indices = [index for index, key in primary.key_table.items() if key.casefold() in changed_keys]
        changed_keys.update(index.decode("latin-1") for index in indices)
    old_tags = _read_with_mutagen(original, original.name)
    new_tags = _read_with_mutagen(copy, original.name)
    differing_keys = [key for key in old_tags if old_tags[key] != new_tags.get(key)]
    lost_fields = [key for key in differing_keys if _normalize_mutagen_key(key) not in changed_keys]
    lost_fields += _find_fields_lost_in_ffmpeg(edited, original, copy, changed_keys)
    if lost_fields:
        raise FileError(original, f"writing tags would have changed its field {lost_fields[0]}")


def _copy_attributes(original: Path, copy: Path) -> bool:
    """Copy the owner, permissions and extended attributes of `original` to `copy`; return False on failure.

    Also return False where extended attributes cannot be verified, as on Windows. Set the times of `copy` to now.
    """
    status = original.stat()
    try:
        if hasattr(os, "chown"):
            os.chown(copy, status.st_uid, status.st_gid)
        shutil.copystat(original, copy)
        os.utime(copy)  # players rescan by modification time
    except OSError:
        return False
    if sys.platform == "darwin":  # where Python does not copy extended attributes
        import ctypes

        return ctypes.CDLL(None).copyfile(os.fsencode(original), os.fsencode(copy), None, _COPYFILE_ACL_AND_XATTR) == 0
    return hasattr(os, "listxattr") and _list_extended_attributes(original) <= _list_extended_attributes(copy)


def _list_extended_attributes(path: Path) -> set[str]:
    """Return the names of the extended attributes of `path`; empty if they cannot be listed."""
    with suppress(OSError):  # the file system has none
        return set(os.listxattr(path))
    return set()


@functools.cache
def _remove_abandoned_copies(directory: Path) -> None:
    """Delete partial files in `directory` older than `_ABANDONED_AGE_SECONDS`, once per process, ignoring errors."""
    with suppress(OSError):
        for copy in directory.glob(f".*{PARTIAL_SUFFIX}"):
            if time.time() - copy.lstat().st_ctime > _ABANDONED_AGE_SECONDS:
                copy.unlink()


def _find_fields_lost_in_ffmpeg(edited: TaggedFile, original: Path, copy: Path, changed_keys: set[str]) -> list[str]:
    """Return the unedited fields that FFmpeg reads correctly from `original`, and differently from `copy`."""
    old_metadata = probe_file(original).metadata
    new_metadata = probe_file(copy).metadata
    lost_fields = []
    for field in _FFMPEG_FIELDS:
        keys = [key.casefold() for container in edited.containers for key in container.get_keys(field)]
        old_value = old_metadata.get(field)
        if not old_value or old_value == new_metadata.get(field) or changed_keys.intersection(keys):
            continue
        # FFmpeg misreads some valid tags, such as unsynchronised ID3v2.3, and text in a legacy code page.
        is_decodable = all(container.has_known_encoding(field) for container in edited.containers)
        if is_decodable and are_same_values([old_value], edited.get(field)):
            lost_fields.append(field)
    return lost_fields


def _get_raw_entries(container: Container) -> list[bytes]:
    return [entry.raw for entry in container.entries]


def _find_changed_keys(container: Container) -> set[str]:
    """Return the casefolded keys whose entries were added, removed, changed or reordered since `container` was read."""
    original = Container(container.original_entries)
    keys = {entry.key.casefold() for entry in set(original.entries).symmetric_difference(container.entries)}
    for key, count in Counter(entry.key.casefold() for entry in original.entries).items():
        if count > 1 and original.find_entries(key) != container.find_entries(key):  # perhaps only reordered
            keys.add(key)
    return keys


def _normalize_mutagen_key(key: str) -> str:
    """Casefold `key`, and drop the language suffix of a COMM key."""
    if key.startswith("COMM:"):  # Mutagen appends the comment's language
        key = key.rpartition(":")[0]
    return key.casefold()


def _read_with_mutagen(path: Path, name: str) -> dict[str, Any]:
    """Return the tags and pictures that Mutagen reads from `path`; empty if it finds none or cannot open the file."""
    import mutagen
    from mutagen.id3 import ID3

    try:
        with path.open("rb") as file:
            parsed = mutagen.File(file, filename=name)  # it detects the format partly by the name
            if parsed is None or isinstance(parsed, mutagen.apev2.APEv2File):
                return {}
            if isinstance(parsed.tags, ID3):  # as stored: not converted to version 2.4, nor merged with ID3v1
                file.seek(0)
                parsed.load(file, translate=False, load_v1=False)
    except Exception:  # its parsers raise many exception types
        return {}
    tags = {key: repr(value) for key, value in (parsed.tags or {}).items()}
    pictures = enumerate(getattr(parsed, "pictures", []), 1)
    return tags | {f"picture {number}": picture.write() for number, picture in pictures}
