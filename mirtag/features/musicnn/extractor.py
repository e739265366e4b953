"""The two pretrained musicnn networks as a frame-level extractor and as a song-level analyzer."""

import itertools
from dataclasses import field
from pathlib import Path

import numpy as np

from mirtag.errors import make_unknown_name_error, require
from mirtag.features.analyzer import Analyzer
from mirtag.features.base import Extractor
from mirtag.features.musicnn import patches, weights
from mirtag.features.musicnn.vocabulary import LABELS

_LAYER_WIDTHS = {"pooled": 1506, "embedding": 200}
_MAX_CLIP_PATCHES = 12


class Musicnn(Extractor):
    """Extractor of musicnn's activations, one row per 3 s patch, in columns such as `msd_embedding_1`.

    Parameters
    ----------
    networks
        Any of `msd` (Last.fm's genres, moods and decades) and `mtt` (MagnaTagATune's instruments and voices).
    layers
        Any of `pooled` (1,506 values), `embedding` (200 values) and `tags` (50 probabilities, in columns such as
        `mtt_tag_piano`).
    sample_rate
        Must be 16,000 Hz.
    trim, normalize
        See `Extractor`.

    Examples
    --------
    >>> len(Musicnn(networks=["msd"], layers=["embedding", "tags"]).feature_names)
    250
    """

    version = 1

    sample_rate: int = patches.SAMPLE_RATE
    networks: list[str] = field(default_factory=lambda: list(LABELS))
    layers: list[str] = field(default_factory=lambda: ["embedding", "tags"])

    @property
    def feature_names(self) -> list[str]:
        """Return the column names, ordered by network and then by layer."""
        names = []
        for network, layer in itertools.product(self.networks, self.layers):
            names += _list_feature_names(network, layer)
        return names

    @property
    def frame_rate(self) -> float:
        """Return the number of patches per second."""
        return patches.SAMPLE_RATE / patches.HOP / patches.PATCH_FRAMES

    def check(self) -> None:
        """Raise `UsageError` unless `sample_rate` is 16,000 and `networks` and `layers` are lists of known names."""
        rate = patches.SAMPLE_RATE
        require(self.sample_rate == rate, f"features.sample_rate must be {rate} for musicnn, got {self.sample_rate}")
        for setting, choices in {"networks": list(LABELS), "layers": [*_LAYER_WIDTHS, "tags"]}.items():
            names = getattr(self, setting)
            message = f"features.{setting} must be a non-empty list, such as [{choices[0]}], got {names!r}"
            require(isinstance(names, list) and names, message)
            for name in set(names) - set(choices):
                raise make_unknown_name_error(f"name in features.{setting}:", name, choices)

    def prepare(self) -> None:
        """Download the weights if they are missing."""
        for name in self.networks:
            weights.load_weights(name)

    def export_weights(self, folder: Path) -> None:
        """Copy the weights of `networks` to `folder`."""
        weights.export_weights(self.networks, folder)

    def use_weights(self, folder: Path) -> None:
        """Load the weights from `folder`."""
        weights.use_weights(folder)

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (patches, features) activations for the mono 16 kHz `samples`."""
        from mirtag.features.musicnn.network import load_network

        rows = []
        for patch in patches.iter_patches(samples):
            outputs = [load_network(name)(patch)._asdict() for name in self.networks]
            rows.append(np.concatenate([output[layer] for output in outputs for layer in self.layers]))
        return np.array(rows)


def _list_feature_names(network: str, layer: str) -> list[str]:
    if layer == "tags":
        return [f"{network}_tag_{label}" for label in LABELS[network]]
    return [f"{network}_{layer}_{index + 1}" for index in range(_LAYER_WIDTHS[layer])]


class MusicnnAnalyzer(Analyzer):
    """Analyzer of both musicnn networks' embeddings and tag probabilities, averaged over a song."""

    version = 1
    normalize = True
    dtype = np.float16

    @property
    def feature_names(self) -> list[str]:
        """Return the feature names of a default `Musicnn`."""
        return Musicnn().feature_names

    def prepare(self) -> None:
        """Download the weights if they are missing."""
        Musicnn().prepare()

    def export_weights(self, folder: Path) -> None:
        """Copy the weights into `folder`."""
        Musicnn().export_weights(folder)

    def use_weights(self, folder: Path) -> None:
        """Load the weights from `folder`."""
        weights.use_weights(folder)

    def compute_features(self, samples: np.ndarray) -> np.ndarray:
        """Run both networks on the patches of `samples`, and average their outputs."""
        import soxr

        from mirtag.features.musicnn.network import load_network

        all_patches = list(patches.iter_patches(soxr.resample(samples, self.sample_rate, patches.SAMPLE_RATE)))
        means = []
        for name in LABELS:
            selected_patches = all_patches
            # Genres come from `msd`, so for `mtt` every fourth patch of a long song is sufficient.
            if name == "mtt" and len(all_patches) > _MAX_CLIP_PATCHES:
                selected_patches = all_patches[2::4]
            outputs = [load_network(name)(patch) for patch in selected_patches]
            means.append(np.mean([output.embedding for output in outputs], axis=0))
            means.append(np.mean([output.tags for output in outputs], axis=0))
        return np.concatenate(means)
