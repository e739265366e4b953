"""A convolutional network on short chunks of a spectrogram.

After M. Won, A. Ferraro, D. Bogdanov and X. Serra, Evaluation of CNN-based automatic music tagging models (2020).
"""

from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from mirtag.data.frames import Frames
from mirtag.errors import require
from mirtag_neural.network import Network

_CHANNEL_MULTIPLIERS = (1, 1, 2, 2, 2, 2, 4)


class ShortChunkCNN(Network):
    """A CNN that trains on one random chunk per song and epoch, and predicts the mean logits of evenly spaced chunks.

    `Network` describes the training settings.

    Parameters
    ----------
    channels
        The number of channels in the first of seven layers. The paper has 128, which needs a GPU.
    chunk_seconds
        The duration of a chunk. A shorter song is repeated.
    max_chunks
        The maximum number of chunks per song at prediction time.
    """

    takes: ClassVar[tuple[str, ...]] = ("frames",)

    channels: int = 16
    chunk_seconds: float = 3.7
    max_chunks: int = 16

    def prepare(self, X: Frames) -> Frames:
        """Return the frames `X`, checking that their rate is known."""
        require(X.rate, f"tagger=cnn needs dataset.frame_rate to cut precomputed frames by seconds, got {X.rate}")
        return X

    def build(self) -> nn.Module:
        """Create the convolutional layers, followed by global max pooling and a two-layer head."""
        self._check_counts("channels", "max_chunks")
        sizes = [1, *(self.channels * multiplier for multiplier in _CHANNEL_MULTIPLIERS)]
        layers = []
        for in_channels, out_channels in pairwise(sizes):
            convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
            layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.GroupNorm(1, out_channels), nn.ReLU()]
        head = nn.Linear(sizes[-1], sizes[-1]), nn.ReLU(), nn.Dropout(self.dropout), nn.Linear(sizes[-1], self.n_tags_)
        return nn.Sequential(*layers, _GlobalMaxPool(), *head).to(memory_format=torch.channels_last)

    def margins(self, network: nn.Module, X: Frames, rows: np.ndarray, rng: np.random.Generator | None) -> torch.Tensor:
        """Return the mean logits of `network` over the chunks of each song of `X` at `rows`; with `rng`, one chunk."""
        size = max(1, round(self.chunk_seconds * (X.rate or 0)))
        chunks = [self._cut_chunks(X[row], size, rng) for row in rows]
        batch = self.make_input_tensor(np.concatenate(chunks))[:, None]
        logits = network(batch.contiguous(memory_format=torch.channels_last))
        return torch.stack([song_logits.mean(dim=0) for song_logits in logits.split(list(map(len, chunks)))])

    def _cut_chunks(self, frames: np.ndarray, size: int, rng: np.random.Generator | None) -> np.ndarray:
        if len(frames) < size:
            frames = np.resize(frames, (size, frames.shape[1]))
        last_start = len(frames) - size
        if rng:
            starts = rng.integers(last_start + 1, size=1)
        else:
            starts = np.linspace(0, last_start, min(self.max_chunks, round(len(frames) / size))).astype(int)
        return np.stack([frames[start : start + size] for start in starts])


class _GlobalMaxPool(nn.Module):
    def forward(self, feature_maps: torch.Tensor) -> torch.Tensor:
        """Return the maximum of the (batch, channels, time, frequency) `feature_maps` over time and frequency."""
        return feature_maps.amax(dim=(2, 3))
