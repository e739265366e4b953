"""Codebooks of whitened spectrogram patches at several time scales, pooled over the song.

After Coates and Ng's spherical k-means features, and Dieleman and Schrauwen's multiscale use of them for music.
"""

import math
from dataclasses import field
from typing import Any

import numpy as np

from mirtag.core.arrays import iter_chunks
from mirtag.data.frames import Frames
from mirtag.errors import require
from mirtag.references.base import FrameReference

_KMEANS_ITERATIONS = 8
_SECTION_SIZE = 32  # patches
_BATCH_SIZE = 32 * _SECTION_SIZE


class Patches(FrameReference):
    """Mean-pooled and max-pooled responses of a song's patches to each codeword, at each scale.

    Maxima are taken in sections of 32 patches, and averaged over the song.

    Parameters
    ----------
    columns
        Shell patterns of the frame columns to use. By default all.
    scales
        For each time scale, the number of frames that are averaged into one step of a patch.
    length
        The number of steps in a patch.
    n_components
        The number of codewords for each scale.
    n_whitened
        The number of principal components that PCA whitening keeps.
    max_patches
        The approximate number of training patches for each scale.
    random_state
        The seed for sampling patches and initializing codewords.
    """

    scales: list[int] = field(default_factory=lambda: [1, 2, 8])
    length: int = 8
    n_components: int = 256
    n_whitened: int = 96
    max_patches: int = 40_000
    random_state: int | None = 0

    def _learn(self, songs: Frames, y: Any) -> None:
        """Fit a codebook for each of `scales`, on about `max_patches` patches sampled from `songs`; `y` is ignored."""
        require(min(self.scales or [0]) >= 1, f"scales must be a non-empty list of integers >= 1, got {self.scales}")
        for name in ("length", "n_components", "n_whitened"):
            require(getattr(self, name) >= 1, f"{name} must be >= 1, got {getattr(self, name)}")
        rng = np.random.default_rng(self.random_state)
        rows = np.sort(rng.permutation(len(songs))[: self.max_patches // 10])
        patches_per_song = math.ceil(self.max_patches / len(rows))
        samples: list[list[np.ndarray]] = [[] for _ in self.scales]
        for frames in (songs[row] for row in rows):
            for sample, scale in zip(samples, self.scales, strict=True):
                patches = self._extract_patches(frames, scale)
                sample.append(_flatten_patches(patches[rng.permutation(len(patches))[:patches_per_song]]))
        self.codebooks_ = [self._fit_codebook(np.vstack(sample), rng) for sample in samples]

    def _fit_codebook(self, patches: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Fit PCA whitening and spherical k-means on flattened `patches`, which are centred in place."""
        from scipy.sparse import csr_array

        mean = patches.mean(axis=0)
        patches -= mean
        variances, axes = np.linalg.eigh((patches.T @ patches).astype(float) / len(patches))
        variances = np.maximum(variances[-self.n_whitened :], 0)
        deviations = np.sqrt(variances + 1e-4 * variances.mean() + 1e-12)
        whitening = (axes[:, -self.n_whitened :] / deviations).astype(np.float32)
        points = _normalize_rows(patches @ whitening)
        codewords = _normalize_rows(rng.normal(size=(self.n_components, points.shape[1])).astype(np.float32))
        for _ in range(_KMEANS_ITERATIONS):
            nearest = [(batch @ codewords.T).argmax(axis=1) for batch in iter_chunks(points, _BATCH_SIZE)]
            indices = (np.concatenate(nearest), np.arange(len(points)))
            assignments = csr_array((np.ones(len(points), np.float32), indices), shape=(len(codewords), len(points)))
            codewords = _normalize_rows(codewords + assignments @ points)
        return {"mean": mean, "whitening": whitening, "words": np.ascontiguousarray(codewords.T)}

    def _describe(self, frames: np.ndarray) -> np.ndarray:
        """Concatenate the pooled codeword responses of the patches of `frames` at each scale."""
        patches_by_scale = (self._extract_patches(frames, scale) for scale in self.scales)
        return np.concatenate(list(map(_pool_responses, patches_by_scale, self.codebooks_)))

    def _extract_patches(self, frames: np.ndarray, scale: int) -> np.ndarray:
        """Return a (patches, bands, steps) view. A song shorter than one patch is repeated."""
        if len(frames) < scale * self.length:
            frames = np.resize(frames, (scale * self.length, frames.shape[1]))
        steps = frames[: len(frames) // scale * scale].reshape(-1, scale, frames.shape[1]).mean(axis=1)
        return np.lib.stride_tricks.sliding_window_view(steps, self.length, axis=0)


def _flatten_patches(patches: np.ndarray) -> np.ndarray:
    """Reshape (patches, bands, steps) to (patches, steps × bands), with the bands varying fastest."""
    return patches.transpose(0, 2, 1).reshape(len(patches), -1)


def _pool_responses(patches: np.ndarray, codebook: dict[str, np.ndarray]) -> np.ndarray:
    """Return the mean rectified response to each codeword, followed by the mean of its section maxima."""
    sums = np.zeros(codebook["words"].shape[1])
    maxima = []
    for batch in iter_chunks(patches, _BATCH_SIZE):
        points = _normalize_rows((_flatten_patches(batch) - codebook["mean"]) @ codebook["whitening"])
        responses = np.maximum(points @ codebook["words"], 0)
        sums += responses.sum(axis=0)
        maxima += [section.max(axis=0) for section in iter_chunks(responses, _SECTION_SIZE)]
    return np.concatenate([sums / len(patches), np.mean(maxima, axis=0)], dtype=np.float32)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each of `rows` to unit L2 norm. A row of zeros stays zero."""
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + np.float32(1e-12))[:, None]
