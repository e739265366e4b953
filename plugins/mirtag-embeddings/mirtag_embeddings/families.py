"""Adapters for the supported encoder architectures: input preprocessing, and the time axis of the output."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from mirtag.errors import require


class Family:
    """Base class of the adapters, built from a model's transformers `config` and `preprocessor`.

    Attributes
    ----------
    window_length
        The number of samples in one input window.
    frame_count
        The number of frames that the encoder outputs for one window.
    hop_length
        The number of samples between consecutive frames.
    receptive_field
        The minimum number of samples for one frame.
    layer_widths
        The width of each hidden state, from the first layer's input to the last layer's output.
    encoder_path
        The dotted name of the submodule that is the audio encoder.
    model_class, attention
        The transformers class that loads the checkpoint, and its `attn_implementation`.
    """

    window_length: int
    frame_count: int
    hop_length: float
    receptive_field = 1
    layer_widths: list[int]
    encoder_path = ""
    model_class = "AutoModel"
    attention = "eager"

    def __init__(self, config: Any, preprocessor: Any) -> None:
        self.config = config
        self.preprocessor = preprocessor
        self.sample_rate: int = preprocessor.sampling_rate
        self._read_dimensions()

    @property
    def stride(self) -> int:
        """Return the number of samples between window starts for which all frames are evenly spaced."""
        return round(self.frame_count * self.hop_length)

    @property
    def last_layer(self) -> int:
        """Return the index of the encoder's output in `layer_widths`."""
        return len(self.layer_widths) - 1

    def count_valid_frames(self, sample_count: int) -> int:
        """Return the number of frames that cover audio rather than padding in a window of `sample_count` samples."""
        return max(0, min(self.frame_count, math.floor((sample_count - self.receptive_field) / self.hop_length) + 1))

    def prepare_inputs(self, windows: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return the network's keyword arguments for a batch of `windows` of equal length."""
        batch = self.preprocessor(list(windows), sampling_rate=self.sample_rate, return_tensors="pt")
        name = self.preprocessor.model_input_names[0]
        return {name: batch[name].float()}

    def compute_hidden_states(self, network: Any, inputs: dict[str, Any], layers: list[int]) -> list[Any]:
        """Run `network` on `inputs`, and return a (windows, frames, width) tensor for each of `layers`."""
        output = network(**inputs, output_hidden_states=layers != [self.last_layer], return_dict=True)
        return [
            output.last_hidden_state if layer == self.last_layer else output.hidden_states[layer] for layer in layers
        ]

    def _read_dimensions(self) -> None:
        raise NotImplementedError


class Whisper(Family):
    """Adapter for the encoder of Whisper, which takes 30 s windows."""

    encoder_path = "encoder"
    attention = "sdpa"

    def _read_dimensions(self) -> None:
        self.window_length = self.preprocessor.n_samples
        self.frame_count = self.config.max_source_positions
        self.hop_length = self.window_length / self.frame_count
        self.layer_widths = [self.config.d_model] * (self.config.encoder_layers + 1)
        self.preprocessor.dither = 0.0  # dither would make the features nondeterministic


class Wav2Vec2(Family):
    """Adapter for wav2vec2-style encoders. They need no padding; windows bound the quadratic cost of attention."""

    _WINDOW_SECONDS = 10

    def _read_dimensions(self) -> None:
        require(not getattr(self.config, "add_adapter", False), "features.model: add_adapter=true is not supported")
        hop_length = 1
        for kernel, stride in zip(self.config.conv_kernel, self.config.conv_stride, strict=True):
            self.receptive_field += (kernel - 1) * hop_length
            hop_length *= stride
        self.hop_length = hop_length
        self.frame_count = self._WINDOW_SECONDS * self.sample_rate // hop_length
        self.window_length = (self.frame_count - 1) * hop_length + self.receptive_field
        self.layer_widths = [self.config.hidden_size] * (self.config.num_hidden_layers + 1)

    def compute_hidden_states(self, network: Any, inputs: dict[str, Any], layers: list[int]) -> list[Any]:
        """Run `network` on `inputs`, and capture the hidden states of `layers` with forward pre-hooks.

        `output_hidden_states` returns none for a model whose custom code calls the encoder directly, such as MERT.
        """
        hidden_states: dict[int, Any] = {}

        def record_input(layer: int, _: Any, arguments: tuple[Any, ...]) -> None:
            hidden_states[layer] = arguments[0]

        with ExitStack() as hooks:
            for layer in set(layers) - {self.last_layer}:
                hooks.enter_context(
                    network.encoder.layers[layer].register_forward_pre_hook(partial(record_input, layer))
                )
            hidden_states[self.last_layer] = network(**inputs, return_dict=True).last_hidden_state
        return [hidden_states[layer] for layer in layers]


class AST(Family):
    """Adapter for the Audio Spectrogram Transformer."""

    attention = "sdpa"
    _MEL_LENGTH = 400  # samples, hard-coded in its preprocessor
    _MEL_HOP = 160

    def _read_dimensions(self) -> None:
        config = self.config
        self.window_length = (config.max_length - 1) * self._MEL_HOP + self._MEL_LENGTH
        self.receptive_field = (config.patch_size - 1) * self._MEL_HOP + self._MEL_LENGTH
        self.frame_count = (config.max_length - config.patch_size) // config.time_stride + 1
        self.hop_length = config.time_stride * self._MEL_HOP
        self.layer_widths = [config.hidden_size] * (config.num_hidden_layers + 1)

    def compute_hidden_states(self, network: Any, inputs: dict[str, Any], layers: list[int]) -> list[Any]:
        """Run `network` on `inputs`, and return the patch tokens of `layers`, averaged over frequency."""
        # The first two tokens (class and distillation) have no time position.
        hidden_states = super().compute_hidden_states(network, inputs, layers)
        return [tokens[:, 2:].unflatten(1, (-1, self.frame_count)).mean(1) for tokens in hidden_states]


class CLAP(Family):
    """Adapter for CLAP, whose input is a square image of `strip_count` vertically stacked spectrogram segments."""

    encoder_path = "audio_model.audio_encoder"

    def _read_dimensions(self) -> None:
        audio_config = getattr(self.config, "audio_config", self.config)
        if audio_config is self.config:  # a checkpoint without the text tower
            self.model_class = "ClapAudioModelWithProjection"
            if self.model_class not in (audio_config.architectures or ()):
                self.model_class = "ClapAudioModel"
                self.encoder_path = "audio_encoder"
        stage_count = len(audio_config.depths)
        patch_stride = audio_config.patch_stride
        if not isinstance(patch_stride, int):
            patch_stride = patch_stride[1]
        self.is_fused = audio_config.enable_fusion
        self.strip_count = audio_config.spec_size // audio_config.num_mel_bins
        self.window_length = self.preprocessor.nb_max_samples
        self.frame_count = self.strip_count * audio_config.spec_size // (patch_stride << (stage_count - 1))
        self.hop_length = self.window_length / self.frame_count
        self.layer_widths = [audio_config.patch_embeds_hidden_size << stage for stage in (0, *range(stage_count))]

    def prepare_inputs(self, windows: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return the mel spectrograms of `windows`, with none flagged for fusion."""
        import torch

        # Calling the preprocessor on a batch would flag one window at random as long, to be fused.
        truncation = "fusion" if self.is_fused else "rand_trunc"
        padding = self.preprocessor.padding
        compute_mel = self.preprocessor._get_input_mel
        mels = [compute_mel(window.astype(float), self.window_length, truncation, padding)[0] for window in windows]
        is_longer = torch.zeros(len(mels), 1, dtype=torch.bool)
        return {"input_features": torch.from_numpy(np.stack(mels)).float(), "is_longer": is_longer}

    def compute_hidden_states(self, network: Any, inputs: dict[str, Any], layers: list[int]) -> list[Any]:
        """Run `network` on `inputs`, and return the hidden state of the one stage in `layers`, pooled to frames."""
        [layer] = layers  # its stages differ in width, so `layer=all` is rejected
        is_last = layer == self.last_layer
        output = network(**inputs, output_hidden_states=not is_last, output_hidden_states_before_downsampling=True)
        if is_last:
            hidden_state = output.last_hidden_state.mean(2)
        else:
            hidden_state = output.hidden_states[layer].unflatten(2, (self.strip_count, -1)).mean(3).flatten(2)
        # Early stages have a higher time resolution, so every layer is pooled to that of the last.
        return [hidden_state.unflatten(2, (self.frame_count, -1)).mean(3).transpose(1, 2)]


FAMILIES: dict[str, type[Family]] = {
    "audio-spectrogram-transformer": AST,
    "clap": CLAP,
    "clap_audio_model": CLAP,
    "data2vec-audio": Wav2Vec2,
    "hubert": Wav2Vec2,
    "unispeech": Wav2Vec2,
    "unispeech-sat": Wav2Vec2,
    "wav2vec2": Wav2Vec2,
    "wav2vec2-conformer": Wav2Vec2,
    "wavlm": Wav2Vec2,
    "whisper": Whisper,
}
