"""Migration of a song store of format 1, whose rows were keyed by a hash of mirtag's source and libraries.

All releases that wrote format 1 computed the same values as version 1 of each analyzer, except for long files whose
excerpts were at wrong offsets. Those rows are deleted, and the others get their analyzer's name and version.
"""

import logging
import os
from pathlib import Path

from mirtag.core.database import Database, Statement
from mirtag.core.progress import track_progress
from mirtag.errors import FileError
from mirtag.io.audio.excerpts import are_excerpts_corrected

log = logging.getLogger(__name__)

_ANALYZER_NAMES = {"sound": "timbre", "musicnn": "musicnn", "landmarks": "landmarks"}
# These formats declare an exact duration and have short packets, so their excerpts were at the right offsets.
_EXACT_SUFFIXES = {".aif", ".aiff", ".flac", ".m4a", ".oga", ".ogg", ".opus", ".wav"}


def migrate_song_store(database: Database) -> None:
    """Convert the rows of format 1 in `database` to the current format, without decoding any audio."""
    # Only format 1 has the part `sound`, and the lookup is indexed.
    old_hashes = {row[0] for row in database.read_rows("SELECT audio FROM parts WHERE part = 'sound'", types=(str,))}
    if not old_hashes:
        return
    log.info("Upgrading the song store, once")
    paths: dict[str, str] = {}
    for path, audio_hash in database.read_rows("SELECT path, audio FROM files", types=(bytes, str)):
        if audio_hash in old_hashes and (audio_hash not in paths or os.path.exists(path)):
            paths[audio_hash] = os.fsdecode(path)

    statements: list[Statement] = []
    for audio_hash in track_progress(sorted(old_hashes), "Checking songs"):
        is_correct = audio_hash in paths and _has_correct_rows(Path(paths[audio_hash]))
        for part, name in _ANALYZER_NAMES.items():
            condition = "part = ? AND audio = ? AND length(version) = 12"
            if is_correct:
                statement = f"UPDATE OR REPLACE parts SET part = ?, version = '1' WHERE {condition}"
                statements.append((statement, (name, part, audio_hash)))
            else:
                statements.append((f"DELETE FROM parts WHERE {condition}", (part, audio_hash)))
    database.execute_transaction(statements)


def _has_correct_rows(path: Path) -> bool:
    """Return whether the releases that wrote format 1 read the excerpts of the file at `path` at the right offsets.

    If the file is unreadable, assume so for an MP3 and for `_EXACT_SUFFIXES` only.
    """
    suffix = path.suffix.lower()
    if suffix in _EXACT_SUFFIXES or (suffix == ".mp3" and _has_frame_count(path)):
        return True
    try:
        return not are_excerpts_corrected(path)
    except FileError:  # moved, or on a drive that is not mounted
        return suffix == ".mp3"


def _has_frame_count(path: Path) -> bool:
    """Return True if the MP3 has a Xing or VBRI header, which avoids reading all its packets."""
    from mutagen import MutagenError
    from mutagen.mp3 import MP3, BitrateMode

    try:
        return MP3(path).info.bitrate_mode != BitrateMode.UNKNOWN
    except MutagenError:
        return False
