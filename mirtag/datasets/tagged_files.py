"""A dataset whose labels are read from the metadata of audio files."""

import logging
from dataclasses import field
from typing import ClassVar

from mirtag.core.progress import track_progress
from mirtag.corpus import Song
from mirtag.data.names import make_tag_key
from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.reading.file_details import fill_metadata
from mirtag.datasets.reading.label_columns import DESCRIPTIVE_FIELDS, mark_empty_fields_unknown
from mirtag.errors import FileError
from mirtag.io.discovery import find_songs
from mirtag.io.metadata.editing import TagEditor
from mirtag.io.metadata.fields import normalize_field_name
from mirtag.io.metadata.writing import check_not_interrupted
from mirtag.tasks import EXAMPLES

log = logging.getLogger(__name__)


class TaggedFiles(Dataset):
    """Songs labelled by the tags in their files. Predictions that mirtag wrote there are not labels.

    Parameters
    ----------
    path
        The directory of the music collection.
    fields
        The metadata fields that hold labels. A song with no label in any of them is unlabelled.
    """

    layout: ClassVar[str] = "dataset.path is a directory of songs, some with labels in dataset.fields (default: genre)."
    merges_genres: ClassVar[bool] = True

    fields: list[str] = field(default_factory=lambda: ["genre"])

    def read(self) -> Listing:
        """Read the labels in `fields` from every audio file under `path`."""
        listing = Listing([])
        raw_fields = [self.fields] if isinstance(self.fields, str) else self.fields
        field_names = [normalize_field_name(str(name)) for name in raw_fields]
        for path, relative_path in track_progress(find_songs([self.root()]), "Reading tags"):
            song = Song(relative_path.as_posix(), path=path.absolute())
            try:
                check_not_interrupted(path)
                editor = TagEditor(path)
                labels = [(label, name) for name in field_names for label in editor.get_state(name).labels]
                if editor.record.fields or editor.history.has_searched_journal:
                    editor.history.store_record(editor.record)
            except FileError as error:
                listing.left_out.append((song.id, error.reason))
                continue
            song.tags = {label: 1 for label, _ in labels}
            listing.fields.update(labels)
            fill_metadata(song, editor.file)
            listing.add_song(song)
        if _is_positive_unlabelled(listing):
            listing.task = EXAMPLES
            return listing
        for name in mark_empty_fields_unknown(listing.songs, listing.fields):
            log.warning("songs without a %s count as lacking it; by itself, that field would be read as examples", name)
        return listing


def _is_positive_unlabelled(listing: Listing) -> bool:
    """Return whether the labels are only positive examples, as when `grouping=gym` marks a few songs.

    That needs unlabelled songs, and either a single tag, or an unlabelled majority and no descriptive field.
    """
    has_single_tag = len({make_tag_key(label) for label, _ in listing.fields}) == 1
    is_descriptive = any(field_name in DESCRIPTIVE_FIELDS for _, field_name in listing.fields)
    is_mostly_unlabelled = len(listing.songs) < len(listing.unlabelled)
    return bool(listing.unlabelled) and (has_single_tag or (is_mostly_unlabelled and not is_descriptive))
