"""A dataset whose labels are in a table, with paths to audio or frames, or with ids that join a feature table."""

import logging
import math
import os
from pathlib import Path
from typing import ClassVar

from mirtag.core.files import expand_user_path
from mirtag.corpus import Song
from mirtag.data.names import fold_case, is_label
from mirtag.datasets.base import Dataset, Listing
from mirtag.datasets.cleaning import is_regression
from mirtag.datasets.reading.feature_table import ID_COLUMNS, PATH_COLUMNS, LabelSource
from mirtag.datasets.reading.file_details import fill_from_file_tags
from mirtag.datasets.reading.label_columns import LabelColumns, mark_empty_fields_unknown
from mirtag.datasets.reading.song_matching import match_names
from mirtag.errors import FileError, format_truncated_list
from mirtag.io.array_files import FRAME_SUFFIXES
from mirtag.io.discovery import AUDIO_SUFFIXES, find_songs
from mirtag.io.path_resolution import PathResolver
from mirtag.io.sheets import Sheet, normalize_integer, read_sheet, read_xml_library
from mirtag.tasks import get_task

log = logging.getLogger(__name__)

# The normalized column names for each text attribute of `Song`, and then for every other role of a column.
_METADATA_COLUMNS = {
    "artist": ("artist", "artistname"),
    "album_artist": ("albumartist",),
    "title": ("title", "tracktitle", "name"),
    "album": ("album", "albumtitle"),
    "fold": ("fold", "split", "setsplit"),
    "original": ("copyof", "augmentedfrom"),
}
_CONTROL_COLUMNS = {"path": PATH_COLUMNS, "id": ID_COLUMNS, "listeners": ("listeners",), "train_only": ("trainonly",)}
_MAX_LOGGED_COLUMNS = 8


class Table(Dataset):
    """Labels in a CSV, TSV or xlsx table, or in a music player's export. docs/datasets.md lists the columns.

    Parameters
    ----------
    path
        The table file, with a `path` or `id` column.
    audio_path
        The directory that paths are relative to; by default, the table's. For a table without paths, the directory
        that holds `<id>.mp3`.
    columns
        The names of the label columns. By default, they are detected.

    Examples
    --------
    >>> Table(path="labels.csv").load().tags
    ['fast', 'rock']
    """

    layout: ClassVar[str] = "dataset.path is a table (CSV, xlsx, a player's export) with `path` or `id`, and labels."
    merges_genres: ClassVar[bool] = True

    audio_path: str | None = None
    columns: list[str] | None = None

    def read(self) -> Listing:
        """Read the songs and labels of the table at `path`."""
        return self._read_table(self.root())

    def _read_table(self, path: Path) -> Listing:
        """Read the spreadsheet or XML library at `path`, and fill in songs without an artist from their file tags.

        Without a path column, match the files under `audio_path` to the songs by id.
        """
        keys = dict.fromkeys(("path", "id", *PATH_COLUMNS, *ID_COLUMNS))
        sheet = read_xml_library(path) if path.suffix.lower() == ".xml" else read_sheet(path, keys)
        audio_directory = self.existing(expand_user_path(self.audio_path)) if self.audio_path else path.parent
        listing = self._create_listing(sheet, audio_directory)
        if self.audio_path and sheet.find_column(*PATH_COLUMNS) is None:
            _assign_paths_by_id(listing.songs + listing.unlabelled, audio_directory.absolute())
        fill_from_file_tags(listing.songs)
        return listing

    def _select_columns(self, sheet: Sheet) -> tuple[dict[str, int], LabelColumns]:
        """Return the column index of each role that `sheet` has, such as `artist` or `path`, and the label columns."""
        matches = {role: sheet.find_column(*names) for role, names in (_METADATA_COLUMNS | _CONTROL_COLUMNS).items()}
        matches |= _find_split_path_columns(sheet)
        roles = {role: column for role, column in matches.items() if column is not None}
        are_ratings = None
        if self.task:
            are_ratings = is_regression(get_task(self.task))
        elif self.min_share is not None or "listeners" in roles:
            are_ratings = False
        labels = LabelColumns(sheet, set(roles.values()), self.columns, are_ratings=are_ratings)
        if not labels.has_counts:
            roles.pop("listeners", None)
        return roles, labels

    def _create_listing(self, sheet: Sheet, audio_directory: Path) -> Listing:
        """Create the labelled and unlabelled songs of `sheet`, merging rows with equal ids.

        Record rows without a path or id in `left_out`. Raise `FileError` if an id has two paths.
        """
        roles, labels = self._select_columns(sheet)
        used_columns = {*roles.values(), *labels.text_columns, *labels.numeric_columns, labels.count_column}
        unused_names = [name for column, name in enumerate(sheet.header) if column not in used_columns]
        _log_column_roles(sheet, roles, labels, unused_names)
        listing = Listing([], tag_order=labels.matrix.tags, fields=labels.fields)
        listing.ratings_reason = labels.matrix.ratings_reason
        used_names = [name for name in sheet.header if name not in unused_names]
        listing.label_source = LabelSource(sheet.path, used_names, labels.names)
        listing.left_out += [(f"column {name}", "not read as labels; see dataset.columns") for name in unused_names]
        resolver = PathResolver(audio_directory)
        songs: dict[str, Song] = {}
        raw_paths: dict[str, str] = {}
        labelled_ids = set()
        for row_index, (line, cells) in enumerate(sheet.rows):
            row = {role: cells[column] for role, column in roles.items()}
            raw_path = row.get("path")
            if raw_path and row.get("directory"):
                raw_path = row["directory"].rstrip("/\\") + "/" + raw_path
            song_id = row.get("id") or raw_path
            if not song_id:
                listing.left_out.append((f"line {line}", "no path or id"))
                continue
            song = songs.setdefault(song_id, Song(song_id))
            if raw_path:
                song.path = song.path or resolver.resolve_path(raw_path)
                first_path = raw_paths.setdefault(song_id, raw_path)
                if first_path != raw_path and resolver.resolve_path(raw_path) != song.path:
                    reason = f"the id {song_id!r} has two paths, {first_path!r} and {raw_path!r}"
                    raise sheet.make_line_error(line, reason)
            _assign_metadata(song, sheet, line, row)
            if row.get("listeners"):
                listener_count = labels.parse_count(line, "listeners", row["listeners"])
                song.listeners = listener_count if listener_count > 0 else None
                if (song.listeners or 0) % 1:
                    raise sheet.make_cell_error(line, "listeners", row["listeners"], "a whole number")
            if labels.add_labels(song, row_index) or song.listeners:
                labelled_ids.add(song_id)
        labelled_ids |= _link_copies(sheet, songs, raw_paths, labelled_ids)
        listing.row_ids = list(songs)
        listing.songs = [song for song in songs.values() if song.id in labelled_ids]
        listing.unlabelled = [song for song in songs.values() if song.id not in labelled_ids]
        mark_empty_fields_unknown(listing.songs, listing.fields)
        return listing


def _assign_paths_by_id(songs: list[Song], audio_directory: Path) -> None:
    """Assign each song the audio file under `audio_directory` named after its id; frame files if there is no audio."""
    files = find_songs([audio_directory]) or find_songs([audio_directory], FRAME_SUFFIXES)
    paths = {relative_path.as_posix(): path for path, relative_path in files}
    matches = match_names([song.id for song in songs], list(paths))
    for song in songs:
        if song.id in matches:
            song.path = paths[matches[song.id]]


def _assign_metadata(song: Song, sheet: Sheet, line: int, row: dict[str, str]) -> None:
    """Set the empty text attributes of `song`, and `train_only`, from `row`, which maps roles to cells."""
    row["fold"] = _normalize_fold(sheet, row.get("fold", ""))
    for attribute in _METADATA_COLUMNS:
        setattr(song, attribute, getattr(song, attribute) or row.get(attribute, ""))
    train_only = sheet.parse_cell(row.get("train_only", ""))
    if train_only is None:
        raise sheet.make_cell_error(line, "train_only", row["train_only"], "x, yes or no")
    song.train_only |= train_only > 0


def _link_copies(sheet: Sheet, songs: dict[str, Song], raw_paths: dict[str, str], labelled_ids: set[str]) -> set[str]:
    """Resolve each `copy_of` to a song id. Unlabelled copies inherit their original's labels; return their ids.

    Raise `FileError` if a `copy_of` is no row's id or path.
    """
    ids: dict[str, str] = {}
    for song_id, raw_path in raw_paths.items():
        ids[raw_path] = ids[os.path.normpath(raw_path)] = song_id
    for song_id in songs:
        ids[song_id] = ids[normalize_integer(song_id)] = song_id
    inheriting_ids = set()
    for song in (song for song in songs.values() if song.original):
        name = song.original
        original_id = ids.get(name) or ids.get(normalize_integer(name)) or ids.get(os.path.normpath(name), "")
        if not original_id and is_label(name):
            raise FileError(sheet.path, f"{song.id} is a copy of {name!r}, which is no row's id or path")
        song.original = original_id
        if original_id == song.id:
            song.original = ""
        if song.original in labelled_ids and song.id not in labelled_ids:
            song.tags = dict(songs[song.original].tags)
            song.listeners = songs[song.original].listeners
            inheriting_ids.add(song.id)
    return inheriting_ids


def _find_split_path_columns(sheet: Sheet) -> dict[str, int]:
    """Return the `directory` and `path` roles if paths span two columns, as Mp3tag's `Path` and `Filename` do."""
    directory_column = sheet.find_column("path", "folderpath", "directory")
    file_column = sheet.find_column("filename", "file")
    if directory_column is None or file_column is None:
        return {}
    roles = {}
    for directory, file_name in zip(sheet.get_cells(directory_column), sheet.get_cells(file_column), strict=True):
        if directory and file_name:
            has_file_suffix = os.path.splitext(directory)[1].lower() in AUDIO_SUFFIXES | FRAME_SUFFIXES
            if has_file_suffix or "/" in file_name or "\\" in file_name:
                return {}
            roles = {"directory": directory_column, "path": file_column}
    return roles


def _log_column_roles(sheet: Sheet, roles: dict[str, int], labels: LabelColumns, unused_names: list[str]) -> None:
    columns = roles | {"votes": labels.count_column}
    names_by_role = {role: [sheet.header[column]] for role, column in columns.items() if column is not None}
    names_by_role |= {"labels": labels.names, "not read": unused_names}
    texts = {role: format_truncated_list(names, _MAX_LOGGED_COLUMNS) for role, names in names_by_role.items() if names}
    log.info("Columns: %s", "; ".join(f"{role} = {text}" for role, text in texts.items()))


def _normalize_fold(sheet: Sheet, cell: str) -> str:
    """Return the fold name in `cell`: `1` and `1.0` are the same fold, and `NaN` is no fold."""
    number = sheet.parse_cell(cell)
    if number is None:
        return fold_case(cell)
    if math.isnan(number):
        return ""
    return f"{number:.15g}"
