"""Metadata tags inside audio files: reading the user's labels, writing predicted tags, and undoing the writes."""

from mirtag.io.metadata.file import TaggedFile
from mirtag.io.metadata.writing import Change, repair_interrupted_write, undo_tags, write_fields, write_tags

__all__ = ["Change", "TaggedFile", "repair_interrupted_write", "undo_tags", "write_fields", "write_tags"]
