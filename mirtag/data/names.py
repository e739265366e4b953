"""Split and normalize the names of tags and artists, and recognize placeholders for a missing value."""

import functools
import re
import unicodedata

_NULL_MARKERS = frozenset({"?", "NA", "N/A", "n/a", "#N/A", "NULL", "nan", "NaN"})
BLANK_CELLS = frozenset({"", "-", "–", "—", "none"})
"""Case-folded cells that equal an empty one. In a tag's column they may mean "no", whereas a null marker is unknown."""
MISSING_NUMBER_CELLS = BLANK_CELLS | {marker.casefold() for marker in _NULL_MARKERS}
"""Case-folded cells that read as NaN in a numeric column."""
_MISSING_LABEL_CELLS = _NULL_MARKERS | {"-", "--", "??", "???"}  # case-sensitive, since "Na" or "None" may be a class

_GENRES_WITH_COMMAS = (
    r"folk, ?world,? ?(?:&|and) ?country",  # Discogs
    r"blues, ?country,? ?(?:&|and) ?folk",
    r"r&b, ?soul,? ?(?:&|and) ?funk",
    r"soul, ?funk,? ?(?:&|and) ?r&b",
    r"rock, ?pop,? ?(?:&|and) ?folk",
    r"film, ?tv,? ?(?:&|and) ?(?:stage|radio|games?)",
)
_PARENTHESIZED = r"\([^();|\n\r\0]*\)"  # as in "Techno (Peak Time, Driving)"
_LABEL_PATTERN = re.compile(rf"(?:{'|'.join(_GENRES_WITH_COMMAS)}|{_PARENTHESIZED}|[^;,|\n\r\0])+", re.IGNORECASE)
_NULL_LABELS = {"unknown", "unknowngenre", "genreunknown", "nogenre", "undefined", "unspecified", "untagged", "notset"}
_NULL_LABELS |= {"unbekannt", "inconnu", "desconocido", "sconosciuto", "onbekend", "desconhecido"}
# What rippers and players put in an empty genre field. Elsewhere these may be real classes, as in "gym" and "other".
_NULL_GENRES = {"other", "none", "null", "genre", "default", "255", "unclassifiable", "unclassified"}

# Names that stores, taggers and languages use for one genre. Subgenres and neighbouring genres are not synonyms.
_GENRE_SYNONYMS = (
    "hip-hop, rap, hip-hop/rap, rap/hip-hop, rap & hip-hop, hip-hop & rap",
    "electronic, electronica, electronic music, électronique, electrónica, elektronisch, elettronica",
    "r&b, rhythm & blues, rhythm'n'blues",
    "drum & bass, dnb, drums & bass",
    "rock & roll, rock'n roll",
    "classical, classical music, klassik, klassiek, classique, clásica, classica, música clásica",
    "alternative rock, alt rock",
    "alternative country, alt country",
    "progressive rock, prog rock, prog",
    "punk, punk rock",
    "country, country music, country & western",
    "folk, folk music",
    "world, world music, weltmusik, musiques du monde",
    "latin, latino, latin music, música latina",
    "pop, pop music",
    "rock, rock music",
    "soundtrack, soundtracks, ost, original soundtrack",
    "children's, children's music, children, kids",
    "christmas, xmas",
    "synthpop, synthie pop",
)
_GUEST_SEPARATOR_PATTERN = re.compile(
    r"[\s(\[]+(?:feat|ft|featuring|with|vs|versus|pres|presents|meets|and|x)\b\.?\s+|[\s(\[]+(?:feat|ft)\."
    r"|\s[&+×]\s|_\s|[,;]|(?<=\w{3})/|\s/\s|\s[(\[]"
)
_NULL_ARTIST_PATTERN = re.compile(
    r"(unknown|various|varios|verschiedene|diverse|divers|no)(artists?|artistas|interpreten)?|artist(es?|i)?(divers|inconnu"
    r"|vari)?|unbekannt(erinterpret)?|va|na|none|null|nan|ost|(original)?(motionpicture)?soundtrack|compilation"
)


def fold_case(name: str) -> str:
    """Return `name` in Unicode NFKC form, case-folded, and with runs of whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@functools.lru_cache(maxsize=1 << 16)
def make_tag_key(name: str) -> str:
    """Normalize the tag `name` into a key that ignores case, spacing and punctuation.

    Examples
    --------
    >>> make_tag_key("Hip-Hop") == make_tag_key("hip hop"), make_tag_key("R & B") == make_tag_key("RnB")
    (True, True)
    >>> make_tag_key("C") == make_tag_key("C#")
    False
    """
    text = re.sub(r"&|\band\b", "n", fold_case(name).replace("_", " "))
    # Significant punctuation is preserved: C#, 1.5, 3/4 and -1.
    significant_indices = {match.start() for match in re.finditer(r"#|(?<=\d)[.,/:-](?=\d)|^-(?=\d)", text)}
    characters = (
        character
        for index, character in enumerate(text)
        if index in significant_indices or unicodedata.category(character)[0] not in "PZ"
    )
    return "".join(characters) or fold_case(name)


def make_genre_key(name: str) -> str:
    """Return the tag key of `name`, or one that its well-known synonyms share.

    Examples
    --------
    >>> make_genre_key("Rap") == make_genre_key("Hip Hop"), make_genre_key("Rock") == make_genre_key("Hard Rock")
    (True, False)
    """
    key = make_tag_key(name)
    return _get_genre_keys().get(key, key)


@functools.cache
def _get_genre_keys() -> dict[str, str]:
    groups = [list(map(make_tag_key, names.split(", "))) for names in _GENRE_SYNONYMS]
    return {key: keys[0] for keys in groups for key in keys}


def split_labels(text: str) -> list[str]:
    """Split `text` into labels at semicolons, commas, vertical bars, line breaks or Mp3tag's two backslashes.

    Examples
    --------
    >>> split_labels("Hip Hop/Rap; Folk, World, & Country, Jazz")
    ['Hip Hop/Rap', 'Folk, World, & Country', 'Jazz']
    """
    parts = _LABEL_PATTERN.findall(text.replace("\\\\", ";"))
    return [" ".join(part.split()) for part in parts if part.strip()]


def is_label(name: str) -> bool:
    """Return False if `name` is a placeholder for a missing label, such as `Unknown`."""
    return name not in _MISSING_LABEL_CELLS and make_tag_key(name).strip("<>") not in _NULL_LABELS


def is_genre(name: str) -> bool:
    """Return False if `name` is a placeholder for a missing label, or a default genre of rippers such as `Other`."""
    return is_label(name) and make_tag_key(name) not in _NULL_GENRES


@functools.lru_cache(maxsize=1 << 16)
def make_artist_key(credit: str) -> str:
    """Normalize the artist `credit` into a key: the lead artist without guests, "the", accents or punctuation.

    The key is empty if `credit` is a placeholder, such as "Various Artists".

    Examples
    --------
    >>> {make_artist_key(name) for name in ("Nova", "NOVA feat. X", "Nova, The", "The Nóva & Friends")}
    {'nova'}
    >>> make_artist_key("V.A.")
    ''
    """
    text = fold_case(credit)
    lead_artist = re.sub(r"^the\s+", "", _GUEST_SEPARATOR_PATTERN.split(text)[0] or text)
    decomposed = unicodedata.normalize("NFKD", lead_artist)
    key = "".join(character for character in decomposed if character.isalnum())
    if not key and text.strip("?-–_ "):  # a name such as "!!!"
        return text
    return "" if _NULL_ARTIST_PATTERN.fullmatch(key) else key
