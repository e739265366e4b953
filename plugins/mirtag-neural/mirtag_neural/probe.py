"""A small MLP on a frozen encoder's mean embedding, with learned weights over the encoder's layers.

After R. Yuan and others, MARBLE: music audio representation benchmark for universal evaluation (2023).
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from mirtag.data.frames import Frames, count_layers
from mirtag_neural.network import Network

_LAYER_LOGIT_SCALE = 10.0  # at the common learning rate, the layer weights would barely change before early stopping


class Probe(Network):
    """An MLP on time-averaged frames. Columns named `layer0_...`, `layer1_...` are mixed by a softmax over the layers.

    `Network` describes the training settings.

    Parameters
    ----------
    width
        The number of units in the one hidden layer.
    """

    takes: ClassVar[tuple[str, ...]] = ("frames", "distributions", "counts", "vectors")

    width: int = 512

    @property
    def layer_weights_(self) -> np.ndarray:
        """Return the weight of each encoder layer. The weights sum to 1."""
        return (_LAYER_LOGIT_SCALE * self.weights_["0.mixing"]).softmax(dim=0).numpy()

    def prepare(self, X: Any) -> np.ndarray:
        """Return `X` as a (songs, columns) matrix, averaging frames over time."""
        if isinstance(X, Frames):
            return np.array([frames.mean(axis=0) for frames in X])
        return X

    def build(self) -> nn.Module:
        """Create the layer mixture, followed by an MLP with one hidden layer."""
        self._check_counts("width")
        n_layers = count_layers(self.columns_)
        hidden = nn.Linear(len(self.columns_) // n_layers, self.width), nn.ReLU(), nn.Dropout(self.dropout)
        output = nn.Linear(self.width, self.n_tags_)
        return nn.Sequential(_LayerMixture(n_layers), nn.Dropout(self.dropout), *hidden, output)

    def margins(self, network: nn.Module, X: Any, rows: np.ndarray, rng: np.random.Generator | None) -> torch.Tensor:
        """Return the logits of `network` for the songs of `X` at `rows`. `rng` is ignored."""
        return network(self.make_input_tensor(X[rows]))


class _LayerMixture(nn.Module):
    def __init__(self, n_layers: int) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.zeros(n_layers))  # a `state_dict` key in model files

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Return the (songs, D) weighted mean over the layers of the (songs, layers × D) `embeddings`."""
        return (_LAYER_LOGIT_SCALE * self.mixing).softmax(dim=0) @ embeddings.unflatten(1, (len(self.mixing), -1))
