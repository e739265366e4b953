"""The 100 output tags of musicnn's two networks, merged into one vocabulary."""

from typing import NamedTuple

import numpy as np

from mirtag.data.views import Columns


class Word(NamedTuple):
    """An entry of the vocabulary.

    Attributes
    ----------
    sources
        The network outputs that map to the word, as a comma-separated list of `network:tag`.
    synonym
        An additional name of the word, or an empty string.
    """

    sources: str
    synonym: str = ""


# A genre that both networks predict is taken from `msd`, which was trained on commercial music. Subjective tags
# (beautiful, catchy, sexy, weird) and uninformative tags (beat, solo) are omitted.
VOCABULARY = {
    "genre": {
        "rock": Word("msd:rock"),
        "pop": Word("msd:pop"),
        "alternative": Word("msd:alternative, msd:alternative rock"),
        "indie": Word("msd:indie, msd:indie rock, msd:indie pop"),
        "electronic": Word("msd:electronic, msd:electronica, msd:electro", "techno"),
        "ambient": Word("msd:ambient", "new age"),
        "blues": Word("msd:blues"),
        "classic rock": Word("msd:classic rock"),
        "classical": Word("mtt:classical, mtt:classic"),
        "country": Word("msd:country"),
        "dance": Word("msd:dance"),
        "easy listening": Word("msd:easy listening"),
        "experimental": Word("msd:experimental"),
        "folk": Word("msd:folk"),
        "funk": Word("msd:funk"),
        "hard rock": Word("msd:hard rock"),
        "hip-hop": Word("msd:Hip-Hop", "rap"),
        "house": Word("msd:House"),
        "indian": Word("mtt:indian"),
        "jazz": Word("msd:jazz"),
        "metal": Word("msd:metal, msd:heavy metal"),
        "oldies": Word("msd:oldies"),
        "opera": Word("mtt:opera"),
        "progressive rock": Word("msd:Progressive rock", "prog"),
        "punk": Word("msd:punk"),
        "r&b": Word("msd:rnb"),
        "soul": Word("msd:soul"),
    },
    "mood": {
        "chill": Word("msd:chill, msd:chillout"),
        "fast": Word("mtt:fast"),
        "happy": Word("msd:happy"),
        "loud": Word("mtt:loud"),
        "mellow": Word("msd:Mellow", "calm"),
        "party": Word("msd:party"),
        "sad": Word("msd:sad"),
        "slow": Word("mtt:slow"),
        "soft": Word("mtt:soft, mtt:quiet"),
    },
    "instrument": {
        "acoustic": Word("msd:acoustic"),
        "cello": Word("mtt:cello"),
        "drums": Word("mtt:drums"),
        "flute": Word("mtt:flute"),
        "guitar": Word("mtt:guitar, msd:guitar"),
        "harp": Word("mtt:harp"),
        "harpsichord": Word("mtt:harpsichord"),
        "piano": Word("mtt:piano"),
        "sitar": Word("mtt:sitar"),
        "strings": Word("mtt:strings"),
        "synth": Word("mtt:synth", "synthesizer"),
        "violin": Word("mtt:violin"),
    },
    "voice": {
        "choir": Word("mtt:choir, mtt:choral"),
        "female vocals": Word(
            "msd:female vocalists, msd:female vocalist, mtt:female, mtt:woman, mtt:female vocal, mtt:female voice"
        ),
        "instrumental": Word("msd:instrumental, mtt:no vocals, mtt:no vocal, mtt:no voice"),
        "male vocals": Word("msd:male vocalists, mtt:male, mtt:man, mtt:male vocal, mtt:male voice"),
        "vocals": Word("mtt:vocal, mtt:vocals, mtt:singing, mtt:voice"),
    },
    "era": {decade: Word(f"msd:{decade}") for decade in ("60s", "70s", "80s", "90s", "00s")},
}
WORDS = {name: word for group in VOCABULARY.values() for name, word in group.items()}
BROAD_GENRES = ("rock", "pop", "alternative", "indie", "electronic")
"""Listeners apply these in addition to a song's specific genre, so they have a high prior probability."""
_HEAD_TAGS = {"genre": ["disco", "reggae"], "mood": ["aggressive", "relaxed"]}
PRETRAINED_GROUPS = {group: [*words, *_HEAD_TAGS.get(group, [])] for group, words in VOCABULARY.items()}
"""The tags of the pretrained model by group: the networks' words, and those that only its heads predict."""


WordSources = dict[str, tuple[list[str], bool]]
"""For each word, the summary columns that map to it, and whether they are combined by noisy-OR (else by maximum)."""


def get_word_sources() -> WordSources:
    """Return the mapping from each word of the vocabulary to the networks' tags. Fitted components store it."""
    word_sources = {}
    for name, word in WORDS.items():
        # Last.fm's listeners use the names of a specific genre as alternatives, so their probabilities accumulate.
        is_additive = name in VOCABULARY["genre"] and name not in BROAD_GENRES and "mtt:" not in word.sources
        word_sources[name] = (word.sources.replace(":", "_tag_").split(", "), is_additive)
    return word_sources


def compute_word_probabilities(summaries: Columns, word_sources: WordSources) -> np.ndarray:
    """Return (songs, words) probabilities from the columns of `summaries` that `word_sources` names."""
    columns = []
    for column_names, is_additive in word_sources.values():
        probabilities = summaries.select_values(column_names)
        if is_additive:
            columns.append(1 - (1 - probabilities).prod(axis=1))
        else:
            columns.append(probabilities.max(axis=1))
    return np.column_stack(columns)


def list_synonyms(name: str) -> list[str]:
    """Return the word `name`, followed by its source tags and its synonym, without duplicates."""
    word = WORDS[name]
    sources = (source.partition(":")[2] for source in word.sources.split(", "))
    return list(filter(None, dict.fromkeys([name, *sources, word.synonym])))


# The tags that each network was trained on, in the order of its outputs.
LABELS = {
    "msd": [
        "rock", "pop", "alternative", "indie", "electronic", "female vocalists", "dance", "00s", "alternative rock",
        "jazz", "beautiful", "metal", "chillout", "male vocalists", "classic rock", "soul", "indie rock", "Mellow",
        "electronica", "80s", "folk", "90s", "chill", "instrumental", "punk", "oldies", "blues", "hard rock",
        "ambient", "acoustic", "experimental", "female vocalist", "guitar", "Hip-Hop", "70s", "party", "country",
        "easy listening", "sexy", "catchy", "funk", "electro", "heavy metal", "Progressive rock", "60s", "rnb",
        "indie pop", "sad", "House", "happy",
    ],
    "mtt": [
        "guitar", "classical", "slow", "techno", "strings", "drums", "electronic", "rock", "fast", "piano", "ambient",
        "beat", "violin", "vocal", "synth", "female", "indian", "opera", "male", "singing", "vocals", "no vocals",
        "harpsichord", "loud", "quiet", "flute", "woman", "male vocal", "no vocal", "pop", "soft", "sitar", "solo",
        "man", "classic", "choir", "voice", "new age", "dance", "male voice", "female vocal", "beats", "harp",
        "cello", "no voice", "weird", "country", "metal", "female voice", "choral",
    ],
}  # fmt: skip
