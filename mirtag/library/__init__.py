"""Tagging, search, similarity and label review over a music collection, with cached predictions."""

from mirtag.io.playlists import write_playlist
from mirtag.library.library import Library, Match
from mirtag.library.review import Suggestion

__all__ = ["Library", "Match", "Suggestion", "write_playlist"]
