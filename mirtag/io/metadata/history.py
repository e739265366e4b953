"""Loading a file's record from the file or the journal, and keeping the journal up to date."""

import functools
import os
from pathlib import Path

from mirtag.errors import FileError
from mirtag.io.audio.decoding import compute_audio_hash
from mirtag.io.metadata import journal
from mirtag.io.metadata.fields import are_same_values, is_mirrored_copy, is_unedited_copy
from mirtag.io.metadata.file import TaggedFile
from mirtag.io.metadata.journal import JournalEntry
from mirtag.io.metadata.record import CorruptRecordError, Record, parse_record, read_record


class WriteHistory:
    """The write history of one file.

    The journal is keyed by audio hash, which all copies of a song share. So an entry of another path applies only to a
    file that may be that file moved or remuxed: one that the journal has not seen, that changed after the write, and
    that contains the values that were written.
    """

    def __init__(self, file: TaggedFile) -> None:
        self.file = file
        self.path = Path(os.path.realpath(file.path))
        self.latest_entry = journal.get_latest_entry(self.path)
        self.source_entry: JournalEntry | None = None
        """The entry from which the record was recovered, if the file has lost its record."""
        self.has_searched_journal = False
        """Whether the audio had to be hashed to look for the record; `store_record` avoids that next time."""

    @functools.cached_property
    def audio_hash(self) -> str:
        """Return the hash of the file's encoded audio."""
        return compute_audio_hash(self.path)

    @functools.cached_property
    def album(self) -> str:
        """Return the file's album, or an empty string if it cannot be read."""
        try:
            return "; ".join(self.file.get("album"))
        except FileError:
            return ""

    def load_record(self) -> Record:
        """Return the file's record, from the journal if another program has removed or truncated it."""
        try:
            record = read_record(self.file)
        except CorruptRecordError:
            record = self._recover_record()
            if self.source_entry is None:
                raise
            return record
        if record.fields:
            return record
        return self._recover_record()

    def store_record(self, record: Record) -> None:
        """Make `record` the journal's newest entry for this file, unless it already is."""
        text = record.format_json()
        if self.latest_entry and self.latest_entry.record == text:
            return
        audio_hash = self.audio_hash if text else ""
        source_text = self.source_entry.record if self.source_entry else text
        if source_text and not self._has_open_entry():
            self._adopt_entries_of_moved_file(source_text)
        journal.add_entry(self.path, audio_hash, self.album, text)
        self.latest_entry = journal.get_latest_entry(self.path)

    def _has_open_entry(self) -> bool:
        """Return True if the journal knows of a write to this path and audio that has not been undone."""
        entry = self.latest_entry
        return entry is not None and bool(entry.record) and entry.audio_hash == self.audio_hash

    def _adopt_entries_of_moved_file(self, record_text: str) -> None:
        """Move here the journal entries of a missing file with the same audio and `record_text`, unless undone."""
        for entry in journal.find_entries(self.audio_hash):
            if entry.record == record_text and entry.undone_at is None and not entry.path.exists():
                journal.move_entries(entry.path, self.path, self.audio_hash)
                return

    def _recover_record(self) -> Record:
        """Rebuild a lost record from the journal and set `source_entry`; return an empty record if none matches.

        Omit the fields that have their original values again, unless the record lists removed tags for them.
        """
        if self._has_open_entry():
            self.source_entry = self.latest_entry
        elif self.latest_entry is None or self.latest_entry.record:
            self.source_entry = self._find_entry_of_other_path()
        if self.source_entry is None:
            return Record()
        record = parse_record(self.source_entry.record, self.file)
        for name, field_record in list(record.fields.items()):
            # A field with its original values was restored from a backup; the user has not rejected the predictions.
            if not field_record.removed and are_same_values(self.file.get(name), field_record.before):
                del record.fields[name]
        return record

    def _find_entry_of_other_path(self) -> JournalEntry | None:
        """Return the best-ranked journal entry with this audio whose written values the file contains, or None.

        Raise `FileError` if equally ranked entries had different original labels.
        """
        status = self.path.stat()
        changed_at = max(status.st_mtime, status.st_ctime)
        first_write_time = journal.get_first_write_time()
        if first_write_time is None or changed_at < first_write_time:  # avoids hashing the audio
            return None
        self.has_searched_journal = True
        candidates: dict[Path, JournalEntry] = {}
        for entry in journal.find_entries(self.audio_hash):
            if entry.written_at <= changed_at <= (entry.undone_at or changed_at) and self._has_written_values(entry):
                candidates.setdefault(entry.path, entry)
        ranked = sorted(candidates.values(), key=self._compute_rank, reverse=True)
        best = [entry for entry in ranked if self._compute_rank(entry) == self._compute_rank(ranked[0])]
        labels = {self._format_original_labels(entry) for entry in best}
        if len(labels) > 1:
            reason = "it has lost its record, and copies of this song had different labels before mirtag wrote to them"
            raise FileError(self.file.path, f"{reason} ({' or '.join(sorted(labels))}); set the field yourself")
        return next(iter(best), None)

    def _has_written_values(self, entry: JournalEntry) -> bool:
        """Return True if a field contains what `entry` wrote there."""
        for name, field_record in parse_record(entry.record, self.file).fields.items():
            values = self.file.get(name)
            if not values or are_same_values(values, field_record.before):
                continue
            is_only_in_trailing_tag = not any(container.get_field_values(name) for container in self.file.writable)
            is_copy = is_mirrored_copy if is_only_in_trailing_tag else is_unedited_copy
            if is_copy(values, field_record.after):
                return True
        return False

    def _compute_rank(self, entry: JournalEntry) -> tuple[bool, ...]:
        """Return a sort key that is higher the more likely `entry` describes this file at an earlier path."""
        return (
            not entry.path.exists(),
            entry.album == self.album,
            entry.path.stem == self.path.stem,
            entry.path.parent.name == self.path.parent.name,
        )

    def _format_original_labels(self, entry: JournalEntry) -> str:
        """Format the values that the fields had before `entry` as `field: a; b, ...`, or return "none"."""
        fields = parse_record(entry.record, self.file).fields
        labels = [f"{name}: {'; '.join(fields[name].before)}" for name in sorted(fields) if fields[name].before]
        return ", ".join(labels) or "none"
