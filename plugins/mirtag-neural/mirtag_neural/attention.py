"""Attention pooling: each frame has a logit for each tag, and each tag learns a weighted mean over the frames.

After Q. Kong and others, Weakly labelled AudioSet tagging with attention neural networks (2019).
"""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from mirtag.data.frames import Frames
from mirtag_neural.network import Network


class Attention(Network):
    """A frame-level MLP with attention pooling. `Network` describes the training settings.

    Parameters
    ----------
    width
        The number of hidden units.
    max_frames
        The length of the random excerpt that a longer song is trained on. Prediction uses all frames.
    dropout
        The dropout probability of the input and of the hidden layer.
    """

    takes: ClassVar[tuple[str, ...]] = ("frames",)

    width: int = 256
    max_frames: int = 400
    dropout: float = 0.5

    def build(self) -> nn.Module:
        """Create the frame-level MLP and its attention pooling."""
        self._check_counts("width", "max_frames")
        return _AttentionPooling(len(self.columns_), self.width, self.n_tags_, self.dropout)

    def margins(self, network: nn.Module, X: Frames, rows: np.ndarray, rng: np.random.Generator | None) -> torch.Tensor:
        """Return the pooled logits of `network` for the songs of `X` at `rows`; with `rng`, for random excerpts."""
        if rng is None:  # one song at a time, so that a long song does not set the padded length of a whole batch
            return torch.cat([network(self.make_input_tensor(X[row][None]))[0] for row in rows])
        batch, mask = X.padded(rows, self.max_frames, rng)
        frames = self.make_input_tensor(batch)
        return network(frames, torch.as_tensor(mask, device=frames.device))[0]

    @torch.no_grad()
    def locate(self, frames: Frames) -> np.ndarray:
        """Return the (T, tags) attention weights of the one song in `frames`. Each tag's weights sum to 1."""
        _, weights = self.restore_network()(self.make_input_tensor(frames[0][None]))
        return weights[0].cpu().numpy()


class _AttentionPooling(nn.Module):
    def __init__(self, n_columns: int, width: int, n_tags: int, dropout: float) -> None:
        super().__init__()
        # These attribute names are `state_dict` keys in model files.
        self.hidden = nn.Sequential(nn.Dropout(dropout), nn.Linear(n_columns, width), nn.ReLU(), nn.Dropout(dropout))
        self.votes = nn.Linear(width, n_tags)
        self.sharpness = nn.Parameter(torch.zeros(n_tags))  # the log of the softmax's inverse temperature

    def forward(self, frames: torch.Tensor, mask: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the (songs, tags) logits and (songs, T, tags) weights of `frames`. `mask` is false for padding."""
        frame_logits = self.votes(self.hidden(frames))
        # The weights are tied to the logits, because free weights could equally attend to where a tag is absent.
        attention_logits = frame_logits * self.sharpness.exp()
        if mask is not None:
            attention_logits = attention_logits.masked_fill(~mask[..., None], -torch.inf)
        weights = attention_logits.softmax(dim=1)
        return (weights * frame_logits).sum(dim=1), weights
