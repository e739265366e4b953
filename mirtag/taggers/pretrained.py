"""The tagger of the pretrained `musicnn` model."""

from dataclasses import field
from typing import ClassVar, Self

import numpy as np

from mirtag.core.arrays import compute_sigmoid
from mirtag.data.views import Columns
from mirtag.features.musicnn import heads, vocabulary
from mirtag.taggers.base import Tagger

BROAD_GENRE_ODDS_FACTOR = 1 / 3


class Pretrained(Tagger):
    """A fixed mapping from the musicnn networks' outputs to mirtag's vocabulary, with reduced odds for broad genres.

    Linear heads replace some of the networks' words, and add others.

    Parameters
    ----------
    names
        The names of the input columns, which include the networks' tags and embeddings.
    """

    takes: ClassVar[tuple[str, ...]] = ("vectors",)

    names: list[str] = field(default_factory=list)

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        """Store the current vocabulary, its odds factors and the heads. `X` and `y` are ignored."""
        self.sources_ = vocabulary.get_word_sources()
        is_broad = [name in vocabulary.BROAD_GENRES for name in vocabulary.WORDS]
        self.odds_ = np.where(is_broad, BROAD_GENRE_ODDS_FACTOR, 1)
        self.heads_ = heads.load_coefficients()["tags"]
        return self

    def get_tags(self) -> list[str]:
        """Return the tag of each output column."""
        return list(self.sources_ | self.heads_)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the (songs, vocabulary) probabilities of the (songs, `names`) matrix `X`."""
        summaries = Columns(X, self.names)
        probabilities = vocabulary.compute_word_probabilities(summaries, self.sources_)
        word_scores = self.odds_ * probabilities / (self.odds_ * probabilities + 1 - probabilities)
        columns = dict(zip(self.sources_, word_scores.T, strict=True))
        columns |= {tag: compute_sigmoid(heads.apply_head(head, summaries)) for tag, head in self.heads_.items()}
        return np.column_stack(list(columns.values()))
