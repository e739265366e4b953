"""Tag propagation: a song receives the tags of its nearest neighbours in the training set."""

from typing import ClassVar, Self

import numpy as np

from mirtag.errors import require
from mirtag.taggers import Tagger


class TagPropagation(Tagger):
    """A k-nearest-neighbour tagger, by cosine similarity of standardised vectors.

    Parameters
    ----------
    n_neighbors
        The number of training songs whose vote fractions are averaged.
    """

    learns_from: ClassVar[str] = "shares"

    n_neighbors: int = 15

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Store the normalised (songs, columns) vectors `X` and their (songs, tags) vote fractions `y`."""
        require(self.n_neighbors >= 1, f"tagger.n_neighbors must be an integer >= 1, got {self.n_neighbors}")
        self.mean_ = X.mean(axis=0)
        self.scale_ = X.std(axis=0) + 1e-9
        self.songs_ = self._normalize_vectors(X)
        self.shares_ = y
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the (songs, tags) mean vote fractions of the nearest neighbours of each row of `X`."""
        neighbors = (np.argsort(-self.songs_ @ song)[: self.n_neighbors] for song in self._normalize_vectors(X))
        return np.array([self.shares_[rows].mean(axis=0) for rows in neighbors])

    def _normalize_vectors(self, X: np.ndarray) -> np.ndarray:
        standardised = (X - self.mean_) / self.scale_
        return standardised / (np.linalg.norm(standardised, axis=1, keepdims=True) + 1e-12)
