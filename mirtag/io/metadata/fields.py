"""Metadata fields: their keys in each format, as MusicBrainz Picard maps them, and the labels in their values."""

import re
from typing import NamedTuple

from mirtag.data.names import is_genre, is_label, make_tag_key, split_labels
from mirtag.errors import require

RECORD_FIELD = "mirtag_written"
"""The field in which mirtag records what it wrote and what that replaced."""

FIELD_ALIASES = {
    "album artist": "albumartist",
    "album_artist": "albumartist",
    "author": "artist",
    "disc": "discnumber",
    "track": "tracknumber",
    "wm/contentgroupdescription": "grouping",
    "wm/mood": "mood",
    "year": "date",
}
"""The names that APEv2, WMA and FFmpeg use for standard fields."""

_STRUCTURED_FIELD_PATTERN = re.compile(
    r"bpm|tempo|(original|release|recording)?(date|year|time)|(total)?(track|disc|movement)(s|number|total)?|length"
    r"|duration|rating|playcount|compilation|gapless|podcast|(initial)?key|isrc|barcode|asin|(musicbrainz|acoustid"
    r"|replaygain|r128|itun).*|(metadatablock)?picture|cover(art)?|cuesheet"
)

# Names that iTunes, Winamp, Discogs and music stores spell with a slash.
_NAMES_WITH_SLASH = (
    r"hip[ -]?hop ?/ ?rap",
    r"rap ?/ ?hip[ -]?hop",
    r"r&b ?/ ?soul",
    r"soul ?/ ?r&b",
    r"funk / soul",
    r"singer ?/ ?songwriter",
    r"pop/funk",
    r"christian ?/ ?gospel",
    r"jungle/drum[^/]*",
    r"idm/experimental",
    r"death metal/black metal",
    r"n/a",
)
# A slash with a space or a digit on both sides, or in brackets, is part of one name: "Indie Dance / Nu Disco", "3/4".
_SLASH_SEPARATED_NAME = re.compile(rf"(?:{'|'.join(_NAMES_WITH_SLASH)}| / |\d/\d|\([^()]*\)|[^/])+", re.IGNORECASE)


class FormatKeys(NamedTuple):
    """A field's key in each format. Empty if there is no standard key; ID3 and MP4 then use a user-defined one."""

    id3: str
    id3v22: str
    mp4: str = ""
    riff: str = ""


STANDARD_KEYS = {
    "album": FormatKeys("TALB", "TAL", "©alb", "IPRD"),
    "albumartist": FormatKeys("TPE2", "TP2", "aART"),
    "artist": FormatKeys("TPE1", "TP1", "©ART", "IART"),
    "bpm": FormatKeys("TBPM", "TBP"),
    "comment": FormatKeys("COMM:", "COM", "©cmt", "ICMT"),
    "composer": FormatKeys("TCOM", "TCM", "©wrt", "IMUS"),
    "conductor": FormatKeys("TPE3", "TP3"),
    "copyright": FormatKeys("TCOP", "TCR", "cprt", "ICOP"),
    "date": FormatKeys("TDRC", "TYE", "©day", "ICRD"),
    "discnumber": FormatKeys("TPOS", "TPA"),
    "encodedby": FormatKeys("TENC", "TEN", "©too", "IENC"),
    "encodersettings": FormatKeys("TSSE", "TSS", "", "ISFT"),
    "genre": FormatKeys("TCON", "TCO", "©gen", "IGNR"),
    "grouping": FormatKeys("TIT1", "TT1", "©grp"),
    "isrc": FormatKeys("TSRC", "TRC"),
    "label": FormatKeys("TPUB", "TPB"),
    "language": FormatKeys("TLAN", "TLA", "", "ILNG"),
    "lyricist": FormatKeys("TEXT", "TXT"),
    "mood": FormatKeys("TMOO", ""),
    "remixer": FormatKeys("TPE4", "TP4"),
    "subtitle": FormatKeys("TIT3", "TT3"),
    "title": FormatKeys("TIT2", "TT2", "©nam", "INAM"),
    "tracknumber": FormatKeys("TRCK", "TRK", "", "ITRK"),
}


def normalize_field_name(field: str) -> str:
    """Return `field` in lower case; raise `UsageError` if it is reserved, or some format cannot store it."""
    message = f"field must be a letter followed by letters, digits, spaces, _ or -, got {field!r}; try genre or mood"
    require(re.fullmatch(r"[A-Za-z][\w -]*", field, re.ASCII), message)
    require(field.lower() != RECORD_FIELD, f"{field} is reserved for mirtag's record; choose another field")
    return field.lower()


def validate_writable_field(field: str) -> str:
    """Return `field` normalised; raise `UsageError` if it stores structured data (a date or ID), not free text."""
    is_structured = _STRUCTURED_FIELD_PATTERN.fullmatch(re.sub(r"[ _-]", "", field.lower()))
    require(not is_structured, f"field {field!r} is not free text, and cannot store tags; try genre, mood or grouping")
    return normalize_field_name(field)


def extract_labels(field: str, values: list[str], *, split_slashes: bool) -> list[str]:
    """Return the labels in the `values` of `field`, without placeholders such as `Unknown`.

    `split_slashes` is for ID3v2.3, in which Picard and Mutagen join several values with a slash.

    >>> extract_labels("genre", ["Hip Hop/Rap/Pop; Other"], split_slashes=True)
    ['Hip Hop/Rap', 'Pop']
    """
    names = [name for value in values for name in split_labels(value)]
    if split_slashes and field != "comment":
        names = [part.strip() for name in names for part in _SLASH_SEPARATED_NAME.findall(name)]
    is_valid = is_genre if field == "genre" else is_label
    return [name for name in names if name and is_valid(name)]


def are_same_values(first: list[str], second: list[str]) -> bool:
    """Return True if the values `first` and `second` are equal, ignoring the separator that a program joined with."""
    return _split_values(first) == _split_values(second)


def is_unedited_copy(values: list[str], written_values: list[str]) -> bool:
    """Return True if `values` are the `written_values`, or only the first, which is all that some programs keep."""
    first_name = split_labels("".join(written_values[:1]))[:1]
    return any(are_same_values(values, variant) for variant in (written_values, written_values[:1], first_name))


def is_mirrored_copy(values: list[str], written_values: list[str]) -> bool:
    """Return True if `values` are some of the `written_values`, respelled or truncated as ID3v1 requires."""
    key = make_tag_key(" ".join(values))
    written_names = [name for value in written_values for name in split_labels(value)]
    is_prefix = make_tag_key(" ".join(written_values)).startswith(key)
    return bool(values) and (is_prefix or key in map(make_tag_key, written_names))


def _split_values(values: list[str]) -> list[str]:
    """Split `values` at semicolons, commas, slashes, backslashes, pipes and nulls into stripped, non-empty parts."""
    parts = [part.strip() for value in values for part in re.split(r"[;,/|\\\0]", value)]
    return [part for part in parts if part]
