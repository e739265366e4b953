"""Low-dimensional song embeddings for similarity search."""

import math
from dataclasses import dataclass

import numpy as np

from mirtag.data.views import Vectors, Views, convert_to_dense, convert_to_matrices, select_rows
from mirtag.taggers.parts.preprocessing import compute_column_means, fill_missing_values

_MAX_DIMENSIONS = 64
_MAX_SAMPLE_SIZE = 2_000


@dataclass
class SoundSpace:
    """A PCA projection of standardized song vectors, in which each view has equal weight."""

    mean: np.ndarray
    """(columns,)"""
    axes: np.ndarray
    """(columns, dimensions), including the scaling of each column."""

    @classmethod
    def fit(cls, vectors: Vectors) -> "SoundSpace":
        """Fit up to 64 principal axes on at most 2,000 evenly spaced rows of `vectors`."""
        views = Views.from_vectors(vectors)
        rows = np.arange(0, views.n_songs, math.ceil(views.n_songs / _MAX_SAMPLE_SIZE))
        sample = convert_to_matrices(select_rows(views, rows))
        parts = [convert_to_dense(fill_missing_values(view, compute_column_means(view))) for view in sample.values()]
        scale = np.concatenate([(part.std(axis=0) + 1e-9) * np.sqrt(part.shape[1]) for part in parts])
        matrix = np.hstack(parts)
        scale[matrix.std(axis=0) < 1e-6] = np.inf
        mean = matrix.mean(axis=0)
        axes = _compute_principal_axes(((matrix - mean) / scale).astype(np.float32))
        return cls(mean, (axes / scale[:, None]).astype(np.float32))

    def compute_embeddings(self, vectors: Vectors) -> np.ndarray:
        """Project `vectors` to (songs, dimensions) with unit rows, so that a dot product is a cosine similarity."""
        centred = np.hstack([convert_to_dense(view) for view in convert_to_matrices(vectors).values()]) - self.mean
        points = np.nan_to_num(centred.astype(np.float32), copy=False) @ self.axes
        return (points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)).astype(np.float32)


def _compute_principal_axes(centred: np.ndarray) -> np.ndarray:
    """Return (columns, dimensions), from the eigenvectors of the smaller of the two Gram matrices of `centred`."""
    from scipy.linalg import eigh

    size = min(centred.shape)
    top_indices = (max(size - _MAX_DIMENSIONS, 0), size - 1)
    if len(centred) >= centred.shape[1]:
        return eigh(centred.T @ centred, subset_by_index=top_indices)[1]
    variances, eigenvectors = eigh(centred @ centred.T, subset_by_index=top_indices)
    return centred.T @ eigenvectors / np.sqrt(np.where(variances > 1e-5 * variances[-1], variances, np.inf))
