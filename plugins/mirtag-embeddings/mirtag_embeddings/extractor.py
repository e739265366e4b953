"""The extractor whose frames are the hidden states of a pretrained audio encoder."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mirtag.core.arrays import concatenate_blocks, iter_chunks
from mirtag.data.frames import add_layer_prefixes
from mirtag.errors import UsageError, require
from mirtag.features.base import Extractor
from mirtag_embeddings.checkpoint import Checkpoint, export_checkpoint, resolve_checkpoint, summarize_error
from mirtag_embeddings.families import Family
from mirtag_embeddings.loading import check_device, choose_device, load_family, load_network


class Embeddings(Extractor):
    """Extractor of the hidden states of a Hugging Face audio encoder, run over a song window by window.

    Parameters
    ----------
    model
        A model name on the Hub, or a directory written by `save_pretrained`.
    revision
        A branch, tag or commit on the Hub.
    layer
        The index of the hidden state: 0 is the first layer's input, and -1 the encoder's output. `all` concatenates
        all of them.
    max_frame_rate
        Consecutive frames are averaged to at most this many per second. None disables the pooling.
    batch_size
        The number of windows per forward pass.
    device
        A PyTorch device, or `auto` for a GPU if there is one. A loaded model whose device is unavailable uses `auto`.
    sample_rate
        The rate of the input samples in Hz. They are resampled if the model needs a different rate.
    trim, normalize
        See `Extractor`.
    """

    libraries: ClassVar[tuple[str, ...]] = ("torch", "transformers", "soxr")
    not_in_key: ClassVar[tuple[str, ...]] = ("batch_size",)

    model: str = "laion/larger_clap_music_and_speech"
    revision: str = "main"
    layer: int | str = -1
    max_frame_rate: float | None = 10.0
    batch_size: int = 4
    device: str = "auto"
    sample_rate: int = 48000

    def __post_init__(self) -> None:
        # Not in `check`, which also runs for a model loaded on another machine. Loading skips the constructor.
        check_device(self.device)

    @property
    def feature_names(self) -> list[str]:
        """Return the column names, from `embedding_1` upwards, with layer prefixes if `layer` is `all`."""
        family = load_family(self._resolve_checkpoint())
        layers = self._get_layer_indices(family)
        names = [f"embedding_{column + 1}" for column in range(family.layer_widths[layers[0]])]
        if self.layer == "all":
            return add_layer_prefixes(names, len(layers))
        return names

    @property
    def frame_rate(self) -> float:
        """Return the number of frames per second after pooling."""
        family = load_family(self._resolve_checkpoint())
        return family.sample_rate / family.hop_length / self._get_pool_size(family)

    def cache_key(self) -> list[Any]:
        """Return what determines the frames besides the settings: the weights' identity, and trust in custom code."""
        checkpoint = self._resolve_checkpoint()
        return [checkpoint.source, checkpoint.commit, checkpoint.file_signatures, checkpoint.is_trusted]

    def state(self) -> dict[str, Any]:
        """Return the state to save, with `revision` pinned to its commit unless the allowlist names that revision."""
        checkpoint = self._resolve_checkpoint()
        if checkpoint.commit and not checkpoint.is_trusted:
            return super().state() | {"revision": checkpoint.commit}
        return super().state()

    def check(self) -> None:
        """Raise `UsageError` if a setting is invalid or the model is not a supported encoder."""
        super().check()
        require(self.batch_size >= 1, f"features.batch_size must be an integer >= 1, got {self.batch_size}")
        if self.max_frame_rate is not None:
            require(self.max_frame_rate > 0, f"features.max_frame_rate must be > 0 or null, got {self.max_frame_rate}")
        self._get_layer_indices(load_family(self._resolve_checkpoint()))

    def export_weights(self, folder: Path) -> None:
        """Copy or hard-link the model's files to the new directory `folder`."""
        export_checkpoint(self._resolve_checkpoint(), folder)

    def use_weights(self, folder: Path) -> None:
        """Load the model from `folder` instead of its original source."""
        self.model = str(folder)

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the (frames, features) pooled hidden states for the mono `samples`."""
        checkpoint = self._resolve_checkpoint()
        family = load_family(checkpoint)
        if family.sample_rate != self.sample_rate:
            samples = concatenate_blocks(_iter_resampled_chunks(samples, self.sample_rate, family.sample_rate))
        blocks = _iter_pooled_blocks(self._iter_window_frames(checkpoint, samples), self._get_pool_size(family))
        # The frames of a long recording are memory-mapped from a temporary file, like its samples.
        return concatenate_blocks(block.ravel() for block in blocks).reshape(-1, len(self.feature_names))

    def _iter_window_frames(self, checkpoint: Checkpoint, samples: np.ndarray) -> Iterator[np.ndarray]:
        import torch

        family = load_family(checkpoint)
        device = choose_device(self.device)
        network = load_network(checkpoint, device)
        for batch in _iter_batches(family, samples, self.batch_size):
            try:
                with torch.inference_mode():
                    inputs = {name: tensor.to(device) for name, tensor in family.prepare_inputs(batch).items()}
                    hidden_states = family.compute_hidden_states(network, inputs, self._get_layer_indices(family))
                    frames = torch.cat(hidden_states, dim=2).cpu().numpy()
            except torch.OutOfMemoryError as error:
                raise UsageError(f"{device} is out of memory; lower features.batch_size or n_jobs") from error
            except (RuntimeError, ValueError) as error:
                raise UsageError(f"features.model: cannot run {self.model}: {summarize_error(error)}") from error
            # Audio shorter than the receptive field still yields one frame.
            yield from frames[:, : max(1, family.count_valid_frames(len(batch[0])))]

    def _resolve_checkpoint(self) -> Checkpoint:
        return resolve_checkpoint(self.model, self.revision)

    def _get_layer_indices(self, family: Family) -> list[int]:
        count = len(family.layer_widths)
        if self.layer == "all":
            widths = sorted(set(family.layer_widths))
            require(len(widths) == 1, f"features.layer=all needs layers of one width, got {widths} for {self.model}")
            return list(range(count))
        require(
            isinstance(self.layer, int) and -count <= self.layer < count,
            f"features.layer must be `all` or from {-count} to {count - 1} for {self.model}, got {self.layer!r}",
        )
        return [int(self.layer) % count]

    def _get_pool_size(self, family: Family) -> int:
        if not self.max_frame_rate:
            return 1
        return max(1, math.ceil(family.sample_rate / family.hop_length / self.max_frame_rate))


def _iter_batches(family: Family, samples: np.ndarray, batch_size: int) -> Iterator[list[np.ndarray]]:
    """Yield batches of windows of equal length, since padding a window would change the output of wav2vec2."""
    chunks = enumerate(iter_chunks(samples, family.window_length, family.stride))
    windows = (np.array(chunk) for index, chunk in chunks if index == 0 or family.count_valid_frames(len(chunk)))
    for _, group in groupby(windows, len):
        while batch := list(islice(group, batch_size)):
            yield batch


def _iter_resampled_chunks(samples: np.ndarray, rate: int, target_rate: int) -> Iterator[np.ndarray]:
    import soxr

    stream = soxr.ResampleStream(rate, target_rate, 1, dtype="float32")
    yield from (stream.resample_chunk(np.ascontiguousarray(chunk)) for chunk in iter_chunks(samples))
    yield stream.resample_chunk(np.empty(0, np.float32), last=True)


def _iter_pooled_blocks(blocks: Iterable[np.ndarray], pool_size: int) -> Iterator[np.ndarray]:
    """Yield the mean of every `pool_size` frames, across the boundaries of `blocks`, then that of the remainder."""
    remainder = np.empty((0, 0), np.float32)
    for block in blocks:
        frames = np.concatenate([remainder, block]) if len(remainder) else block
        complete_frames, remainder = np.split(frames, [len(frames) - len(frames) % pool_size])
        yield complete_frames.reshape(-1, pool_size, frames.shape[1]).mean(1)
    if len(remainder):
        yield remainder.mean(0, keepdims=True)
