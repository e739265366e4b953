"""The forward pass of musicnn, for one patch at a time.

Each layer is a convolution or a dense product, then ReLU, then batch normalisation. The front end ends with max pooling
over frequency. With the sign of each normalisation's scale folded into its kernel, that pooling can be done first, so
that the bias, ReLU and normalisation apply to about 1/90 of the values.
"""

import functools
from typing import NamedTuple

import numpy as np

from mirtag.core.arrays import compute_sigmoid
from mirtag.features.musicnn.front_end import TimbreFilters, TimeFilters
from mirtag.features.musicnn.weights import Tensors, load_weights

_BATCH_NORM_EPSILON = 1e-3
_TAP_COUNT = 7


class Outputs(NamedTuple):
    """The activations of a network for one patch.

    Attributes
    ----------
    pooled
        (1506,): the maximum and mean over time of each feature of the front and middle layers.
    embedding
        (200,): the output of the penultimate dense layer.
    tags
        (50,): the tag probabilities.
    """

    pooled: np.ndarray
    embedding: np.ndarray
    tags: np.ndarray


class Normalisation(NamedTuple):
    """Batch normalisation at inference time, reduced to an affine transform."""

    scale: np.ndarray
    shift: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Scale and shift `values` along their last axis."""
        return values * self.scale + self.shift


class Layer(NamedTuple):
    """The parameters of a convolutional or dense layer, and the batch normalisation that follows it."""

    kernel: np.ndarray
    bias: np.ndarray
    normalise: Normalisation

    def apply_activation(self, products: np.ndarray) -> np.ndarray:
        """Add the bias to the kernel's outputs `products`, then apply ReLU and batch normalisation."""
        return self.normalise(np.maximum(products + self.bias, 0))


class Network:
    """One musicnn network, built from the checkpoint's `tensors`."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.input_normalisation = self._load_normalisation(0)
        self.front_layers = [self._load_layer("conv2d", index, index + 1) for index in range(5)]
        self.signs = [np.where(layer.normalise.scale < 0, -1, 1).astype(np.float32) for layer in self.front_layers]
        kernels = [layer.kernel[:, :, 0] * sign for layer, sign in zip(self.front_layers, self.signs, strict=True)]
        self.filters: list[TimbreFilters | TimeFilters] = [*map(TimbreFilters, kernels[:2])]
        self.filters += map(TimeFilters, kernels[2:])
        self.middle_layers = [self._load_layer("conv2d", index, index + 1) for index in range(5, 8)]
        self.pooled_normalisation = self._load_normalisation(9)
        self.dense = self._load_layer("dense", 0, 10)

    def __call__(self, patch: np.ndarray) -> Outputs:
        """Run the forward pass on a (187, 96) log-mel `patch`."""
        patch = self.input_normalisation(patch)
        front_outputs = []
        for layer, filters, sign in zip(self.front_layers, self.filters, self.signs, strict=True):
            front_outputs.append(layer.apply_activation(sign * filters.compute_max_responses(patch)))
        features = [np.hstack(front_outputs)]
        for index, layer in enumerate(self.middle_layers):
            output = layer.apply_activation(_convolve_in_time(features[-1], layer.kernel))
            if index > 0:
                output = output + features[-1]  # residual connection
            features.append(output)
        concatenated = np.hstack(features)
        pooled = np.column_stack([concatenated.max(axis=0), concatenated.mean(axis=0)]).ravel()
        embedding = self.dense.apply_activation(self.pooled_normalisation(pooled) @ self.dense.kernel)
        logits = embedding @ self.tensors["dense_1/kernel"] + self.tensors["dense_1/bias"]
        return Outputs(pooled, embedding, compute_sigmoid(logits))

    def _load_layer(self, layer_type: str, index: int, normalisation_index: int) -> Layer:
        kernel, bias = (self._get_tensor(layer_type, index, parameter) for parameter in ("kernel", "bias"))
        return Layer(kernel, bias, self._load_normalisation(normalisation_index))

    def _load_normalisation(self, index: int) -> Normalisation:
        """Fold the parameters of batch normalisation layer `index` into a scale and an offset."""
        parameters = ("gamma", "beta", "moving_mean", "moving_variance")
        gamma, beta, mean, variance = (self._get_tensor("batch_normalization", index, name) for name in parameters)
        scale = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON)
        return Normalisation(scale, beta - mean * scale)

    def _get_tensor(self, layer_type: str, index: int, parameter: str) -> np.ndarray:
        if index == 0:
            return self.tensors[f"{layer_type}/{parameter}"]
        return self.tensors[f"{layer_type}_{index}/{parameter}"]


@functools.cache
def load_network(name: str) -> Network:
    """Return the network `name` (`msd` or `mtt`), which is loaded once per process."""
    return Network(load_weights(name))


def _convolve_in_time(rows: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Cross-correlate `rows` with `kernel` along time, zero-padded so that the length is unchanged."""
    padded = np.pad(rows, ((_TAP_COUNT // 2, _TAP_COUNT // 2), (0, 0)))
    return sum(padded[tap : tap + len(rows)] @ kernel[tap, :, 0] for tap in range(_TAP_COUNT))  # type: ignore[return-value]
