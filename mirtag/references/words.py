"""A bag-of-words representation of lyrics."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from mirtag.data.lyrics import get_stop_stems
from mirtag.data.views import Words
from mirtag.errors import DataError
from mirtag.references.base import Reference


class WordCounts(Reference):
    """Sparse counts of the word stems in a song's lyrics.

    Parameters
    ----------
    stop_words
        Whether to exclude English stop words.
    max_words
        The maximum vocabulary size. The stems that occur in the most training songs are used.

    Attributes
    ----------
    vocabulary_
        The stems, in alphabetical order.
    """

    takes: ClassVar[tuple[str, ...]] = ("words",)
    gives: ClassVar[str] = "counts"

    stop_words: bool = True
    max_words: int = 5000

    def fit(self, songs: Sequence[Words | None], y: Any = None) -> Self:
        """Build the vocabulary from the stem counts in `songs`, where None means no lyrics. `y` is ignored."""
        excluded = get_stop_stems() if self.stop_words else frozenset()
        song_counts = Counter(word for words in songs for word in words or () if word not in excluded)
        if not song_counts:
            raise DataError("the training songs' lyrics contain only stop words")
        self.vocabulary_ = sorted(sorted(song_counts, key=lambda word: (-song_counts[word], word))[: self.max_words])
        return self

    def transform(self, songs: Sequence[Words | None]) -> Any:
        """Return the (songs, vocabulary) CSR matrix of the stem counts in `songs`."""
        from scipy.sparse import csr_matrix

        self._check_fitted()
        columns = {word: index for index, word in enumerate(self.vocabulary_)}
        entries = []
        row_starts = [0]
        for words in songs:
            entries += sorted((columns[word], count) for word, count in (words or {}).items() if word in columns)
            row_starts.append(len(entries))
        indices, counts = np.array(entries, dtype=np.int64).reshape(-1, 2).T
        return csr_matrix((counts.astype(float), indices, row_starts), shape=(len(row_starts) - 1, len(columns)))

    def output_names(self) -> list[str]:
        """Return the vocabulary."""
        return self.vocabulary_
