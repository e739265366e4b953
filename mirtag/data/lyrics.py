"""Bag-of-words counts for lyrics, stemmed as in the musiXmatch dataset so that both sources have one vocabulary."""

import functools
import re
import unicodedata
from collections import Counter
from typing import Any

LYRICS_SUFFIXES = (".txt", ".lrc")
_CONTRACTIONS = {"n't": " not", "'m": " am", "'re": " are", "'ve": " have", "'d": " would", "'ll": " will", "'s": ""}
_CONTRACTION_PATTERN = re.compile(f"({'|'.join(_CONTRACTIONS)})\\b")


def count_stems(text: str) -> dict[str, int]:
    """Count the Porter2 stems in `text`, ignoring markers in square brackets such as [Chorus] or timestamps."""
    text = unicodedata.normalize("NFC", text).lower().replace("’", "'")
    text = re.sub(r"\[[^\[\]\n]*\]", " ", text)
    text = _CONTRACTION_PATTERN.sub(lambda match: _CONTRACTIONS[match[1]], text).replace("'", "")
    return dict(Counter(map(_stem_word, re.findall(r"[^\W_]+", text))))


@functools.cache
def get_stop_stems() -> frozenset[str]:
    """Return the stems of scikit-learn's English stop words, and of can't, won't and ain't."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset({*map(_stem_word, ENGLISH_STOP_WORDS), "ca", "wo", "ai"})


@functools.lru_cache(maxsize=1 << 17)
def _stem_word(word: str) -> str:
    return _get_stemmer().stemWord(word)


@functools.cache
def _get_stemmer() -> Any:
    import snowballstemmer

    return snowballstemmer.stemmer("english")
