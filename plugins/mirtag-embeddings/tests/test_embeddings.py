"""Frames are compared with transformers' own forward pass, on tiny random models and on whisper-tiny."""

import functools
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub
import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers as hf
from mirtag_embeddings import checkpoint
from mirtag_embeddings.checkpoint import TRUST_VARIABLE
from mirtag_embeddings.extractor import Embeddings
from mirtag_embeddings.families import FAMILIES, Wav2Vec2
from numpy.testing import assert_allclose, assert_array_equal

from mirtag.core import arrays, registry
from mirtag.core.cache import Cache
from mirtag.core.workers import Workers
from mirtag.data.frames import ArrayLayout
from mirtag.errors import UsageError
from mirtag.model import archive
from mirtag.training.reading import read_files

TRANSFORMER_CONFIG = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
WAV2VEC2_CONFIG = TRANSFORMER_CONFIG | {
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
CLAP_AUDIO_CONFIG = {
    "depths": [1] * 4,
    "num_attention_heads": [1] * 4,
    "patch_embeds_hidden_size": 4,
    "hidden_size": 32,
}
SAMPLE_RATES = {"whisper": 16000, "wav2vec2": 16000, "ast": 16000, "clap": 48000, "fused": 48000}
assert_close = functools.partial(assert_allclose, atol=2e-4)


def build_model(name):
    if name == "whisper":
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
        sizes = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
        return hf.WhisperForConditionalGeneration(hf.WhisperConfig(d_model=16, **sizes)), hf.WhisperFeatureExtractor()
    if name == "ast":
        config = hf.ASTConfig(num_mel_bins=36, **TRANSFORMER_CONFIG)
        return hf.ASTForAudioClassification(config), hf.ASTFeatureExtractor(num_mel_bins=36)
    if name in ("clap", "fused"):
        fusion = {"enable_fusion": True, "fusion_type": "aff_2d"} if name == "fused" else {}
        config = hf.ClapConfig(
            text_config=TRANSFORMER_CONFIG | {"vocab_size": 8},
            audio_config=CLAP_AUDIO_CONFIG | fusion,
            projection_dim=8,
        )
        return hf.ClapModel(config), hf.ClapFeatureExtractor(truncation="fusion" if fusion else "rand_trunc")
    return hf.AutoModel.from_config(hf.AutoConfig.for_model(name, **WAV2VEC2_CONFIG)), hf.Wav2Vec2FeatureExtractor()


@pytest.fixture(scope="session")
def get_tiny_model(tmp_path_factory):
    @functools.cache
    def create_tiny_model(name):
        torch.manual_seed(0)
        model, preprocessor = build_model(name)
        directory = tmp_path_factory.mktemp(name)
        model.save_pretrained(directory)
        preprocessor.save_pretrained(directory)
        return directory, model.eval().requires_grad_(False), preprocessor

    return create_tiny_model


@pytest.fixture
def directory(get_tiny_model, tmp_path):
    """A wav2vec2 model that a test may change."""
    return shutil.copytree(get_tiny_model("wav2vec2")[0], tmp_path / "model")


@pytest.fixture(autouse=True)
def empty_allowlist(monkeypatch):
    monkeypatch.delenv(TRUST_VARIABLE, raising=False)


def make_chirp(seconds, rate=16000):
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(0).normal(0, 0.02, len(time))
    return (0.3 * np.sin(2 * np.pi * (200 + 40 * time) * time) + noise).astype(np.float32)


def create_extractor(model, rate=16000, **settings):
    return Embeddings(**{"model": str(model), "sample_rate": rate, "max_frame_rate": None, "device": "cpu"} | settings)


def preprocess_samples(preprocessor, samples):
    return preprocessor(samples, sampling_rate=preprocessor.sampling_rate, return_tensors="pt")


def edit_config(directory, **changes):
    file = directory / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_real_whisper_matches_transformers():
    name = "openai/whisper-tiny"
    try:
        model = hf.WhisperModel.from_pretrained(name).requires_grad_(False)
        preprocessor = hf.AutoFeatureExtractor.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} could not be fetched: {error}")
    samples = make_chirp(4)
    expected = model.encoder(preprocess_samples(preprocessor, samples).input_features, output_hidden_states=True)
    assert_close(create_extractor(name).extract(samples), expected.last_hidden_state[0, :200])
    assert_close(create_extractor(name, layer=2).extract(samples), expected.hidden_states[2][0, :200])
    assert create_extractor(name).cache_key()[1] in huggingface_hub.hf_hub_download(name, "model.safetensors").split(
        os.sep
    )
    assert save_and_load(create_extractor(name)).revision == create_extractor(name).cache_key()[1]


@pytest.mark.parametrize("layer", [0, 1, -1])
def test_whisper_joins_windows_and_drops_padding(get_tiny_model, layer):
    directory, model, preprocessor = get_tiny_model("whisper")
    samples = make_chirp(32)
    first, second = (
        model.model.encoder(
            preprocess_samples(preprocessor, part).input_features, output_hidden_states=True
        ).hidden_states[layer]
        for part in (samples[:480000], samples[480000:])
    )
    assert_close(create_extractor(directory, layer=layer).extract(samples), np.vstack([first[0], second[0, :100]]))


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family is Wav2Vec2])
def test_wav2vec2_style_matches_transformers(get_tiny_model, name):
    directory, model, preprocessor = get_tiny_model(name)
    expected = model(**preprocess_samples(preprocessor, make_chirp(1)), output_hidden_states=True)
    assert_close(create_extractor(directory).extract(make_chirp(1)), expected.last_hidden_state[0])
    assert_close(create_extractor(directory, layer=1).extract(make_chirp(1)), expected.hidden_states[1][0])


@pytest.mark.parametrize("length", [160079, 160080, 160399, 160400, 333333])
def test_wav2vec2_frame_count_equals_that_of_a_single_pass(get_tiny_model, length):
    directory, model, _ = get_tiny_model("wav2vec2")
    assert len(create_extractor(directory).extract(make_chirp(21)[:length])) == model._get_feat_extract_output_lengths(
        length
    )


def test_ast_averages_patches_over_frequency(get_tiny_model):
    directory, model, preprocessor = get_tiny_model("ast")
    tokens = model.audio_spectrogram_transformer(**preprocess_samples(preprocessor, make_chirp(3))).last_hidden_state[0]
    # 3 s are 298 mel frames, which fill 29 patches. Each of the three bands has 101.
    expected = [tokens[[2 + step, 103 + step, 204 + step]].mean(0) for step in range(29)]
    assert_close(create_extractor(directory).extract(make_chirp(3)), np.stack(expected))


@pytest.mark.parametrize("name", ["clap", "fused"])
def test_clap_frames_average_to_its_pooled_output(get_tiny_model, name):
    directory, model, preprocessor = get_tiny_model(name)
    samples = make_chirp(10, 48000)
    expected = model.audio_model(
        preprocess_samples(preprocessor, samples).input_features.float(), torch.tensor([[False]])
    )
    assert_close(create_extractor(directory, 48000).extract(samples).mean(0), expected.pooler_output[0])
    widths = [create_extractor(directory, 48000, layer=layer).extract(samples).shape[1] for layer in range(4)]
    assert widths == [4, 4, 8, 16]


@pytest.mark.parametrize("class_name", ["ClapAudioModel", "ClapAudioModelWithProjection"])
def test_audio_only_clap_matches_the_full_model(get_tiny_model, tmp_path, class_name):
    directory, full_model, preprocessor = get_tiny_model("clap")
    model = getattr(hf, class_name)(full_model.config.audio_config)
    getattr(model, "audio_model", model).load_state_dict(full_model.audio_model.state_dict())
    model.save_pretrained(tmp_path)
    preprocessor.save_pretrained(tmp_path)
    assert_close(create_extractor(tmp_path).extract(make_chirp(1)), create_extractor(directory).extract(make_chirp(1)))


@pytest.mark.parametrize(("name", "layer"), [("whisper", 0), ("ast", 0), ("clap", 0), ("clap", 2), ("clap", -1)])
def test_audio_change_affects_the_frame_at_its_timestamp(get_tiny_model, name, layer):
    rate = SAMPLE_RATES[name]
    extractor = create_extractor(get_tiny_model(name)[0], rate, layer=layer)
    original = make_chirp(20, rate)
    changed = original.copy()
    changed[round(16.0 * rate) : round(16.2 * rate)] = 0
    difference = np.abs(extractor.extract(changed) - extractor.extract(original)).sum(1)
    assert (difference.argmax() + 0.5) / extractor.frame_rate == pytest.approx(16.1, abs=0.2)


@pytest.mark.parametrize("name", SAMPLE_RATES)
def test_frame_count_matches_duration_for_any_batch_size(get_tiny_model, name):
    directory = get_tiny_model(name)[0]
    rate = SAMPLE_RATES[name]
    extractor = create_extractor(directory, rate)
    samples = make_chirp(63 if name == "whisper" else 23, rate)
    frames = extractor.extract(samples)
    assert len(frames) == pytest.approx(len(samples) / rate * extractor.frame_rate, abs=1.5)
    assert_close(create_extractor(directory, rate, batch_size=1).extract(samples), frames)


@pytest.mark.parametrize("name", SAMPLE_RATES)
def test_minimum_length_input_yields_frames(get_tiny_model, name):
    rate = SAMPLE_RATES[name]
    extractor = create_extractor(get_tiny_model(name)[0], rate)
    assert 1 <= len(extractor.extract(make_chirp(0.05, rate))) <= 3


def test_pooling_crosses_window_boundaries(directory):
    full = create_extractor(directory).extract(make_chirp(11))
    pooled = create_extractor(directory, max_frame_rate=8)
    assert_close(pooled.extract(make_chirp(11)), [full[start : start + 7].mean(0) for start in range(0, len(full), 7)])
    assert pooled.frame_rate == pytest.approx(50 / 7)


def test_samples_are_resampled_for_the_model(directory):
    samples = make_chirp(25, 48000)
    assert_close(
        create_extractor(directory, 48000).extract(samples),
        create_extractor(directory).extract(soxr.resample(samples, 48000, 16000)),
    )


def test_memory_does_not_grow_with_the_song(directory, monkeypatch):
    extractor = create_extractor(directory, batch_size=1)
    peaks = []
    expected = extractor.extract(np.tile(make_chirp(10), 30))
    monkeypatch.setattr(arrays, "MAX_IN_MEMORY_VALUES", 10_000)
    for repeats in (3, 30):
        samples = arrays.concatenate_blocks([make_chirp(10)] * repeats)
        tracemalloc.start()
        frames = extractor.extract(samples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + expected.nbytes / 4
    assert_array_equal(frames, expected)


def test_changed_weights_invalidate_cached_features(directory, tmp_path):
    song = tmp_path / "song.wav"
    cache = Cache(tmp_path / "cache")
    soundfile.write(song, make_chirp(1), 16000)

    def read_song():
        return read_files([song], create_extractor(directory), ArrayLayout(), cache, Workers())[0][song]

    first = read_song()
    second = read_song()
    before = (directory / "model.safetensors").stat()
    build_model("wav2vec2")[0].save_pretrained(tmp_path / "other")
    os.replace(tmp_path / "other" / "model.safetensors", directory / "model.safetensors")
    os.utime(directory / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = read_song()
    assert (first.was_decoded, second.was_decoded, changed.was_decoded) == (True, False, True)
    assert changed.input.checksum != first.input.checksum


def save_and_load(extractor):
    file = io.BytesIO()
    archive.dump(extractor, file)
    return archive.load(file)


@pytest.mark.parametrize("device", ["cuda", "cuda:99", "mps"])
def test_saved_extractor_runs_without_its_training_device(directory, device):
    extractor = create_extractor(directory)
    expected = extractor.extract(make_chirp(1, 16000))
    extractor.device = device
    assert_allclose(save_and_load(extractor).extract(make_chirp(1, 16000)), expected, atol=1e-2)


def test_extractor_state_contains_only_settings_after_use(directory):
    extractor = registry.create_component("features", "embeddings", model=str(directory))
    frames = extractor.extract(make_chirp(1, 48000))
    assert vars(extractor) == Embeddings(model=str(directory)).get_params()
    for copy in (pickle.loads(pickle.dumps(extractor)), save_and_load(extractor)):
        assert_array_equal(copy.extract(make_chirp(1, 48000)), frames)


def test_creating_the_extractor_does_not_import_torch_or_transformers():
    code = (
        "import sys; from mirtag.core import registry;"
        "print(registry.create_component('features', 'embeddings').model);"
        "print(sorted({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [Embeddings().model, "[]"]


def test_custom_code_runs_only_if_allowlisted(directory, tmp_path, monkeypatch):
    expected = create_extractor(directory).extract(make_chirp(1))
    marker = tmp_path / "ran"
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    (directory / "custom.py").write_text(
        f"import pathlib\nimport transformers\npathlib.Path({str(marker)!r}).touch()\n"
        "class Config(transformers.Wav2Vec2Config):\n    model_type = 'custom'\n"
        "class Model(transformers.Wav2Vec2Model):\n    config_class = Config\n"
    )
    edit_config(directory, auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"})
    assert_close(
        create_extractor(directory).extract(make_chirp(1)), expected
    )  # a known type falls back on transformers' code
    edit_config(directory, model_type="custom")
    extractor = create_extractor(directory)
    vars(extractor).update(trust_remote_code=True, is_trusted=True)
    for value in ("", "1", "*", str(tmp_path)):
        monkeypatch.setenv(TRUST_VARIABLE, value)
        with pytest.raises(UsageError, match=TRUST_VARIABLE):
            save_and_load(extractor).extract(make_chirp(1))
    assert not marker.exists()
    monkeypatch.setenv(TRUST_VARIABLE, f"some/other, {directory}")
    assert_close(extractor.extract(make_chirp(1)), expected)
    assert marker.exists()


MERT_LIKE_SOURCE = """
import transformers
print("WARNING: a package is missing")

class Config(transformers.HubertConfig):
    model_type = "like_mert"

class Model(transformers.HubertModel):
    config_class = Config

    def forward(self, input_values, output_hidden_states=None, return_dict=None):
        print("forward")
        states = self.feature_projection(self.feature_extractor(input_values).transpose(1, 2))
        return self.encoder(states, output_hidden_states=output_hidden_states, return_dict=return_dict)
"""


def test_mert_like_model_returns_all_layers_and_prints_only_to_stderr(get_tiny_model, tmp_path, monkeypatch, capsys):
    source, model, preprocessor = get_tiny_model("hubert")
    directory = shutil.copytree(source, tmp_path / "model")
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setenv(TRUST_VARIABLE, str(directory))
    (directory / "like_mert.py").write_text(MERT_LIKE_SOURCE)
    edit_config(
        directory, model_type="like_mert", auto_map={"AutoConfig": "like_mert.Config", "AutoModel": "like_mert.Model"}
    )
    expected = model(**preprocess_samples(preprocessor, make_chirp(1)), output_hidden_states=True).hidden_states
    for layer in range(3):
        assert_close(create_extractor(directory, layer=layer).extract(make_chirp(1)), expected[layer][0])
    output = capsys.readouterr()
    assert not output.out
    assert "WARNING" in output.err
    assert "forward" in output.err


@pytest.mark.parametrize("name", ["whisper", "wav2vec2", "ast"])
def test_layer_all_concatenates_the_layers(get_tiny_model, name):
    all_layers = create_extractor(get_tiny_model(name)[0], layer="all")
    layer_frames = [create_extractor(get_tiny_model(name)[0], layer=layer).extract(make_chirp(1)) for layer in range(3)]
    assert_close(all_layers.extract(make_chirp(1)), np.hstack(layer_frames))
    assert all_layers.feature_names[16] == "layer1_embedding_1"


def test_allowlist_entry_covers_a_single_revision(monkeypatch):
    monkeypatch.setattr(checkpoint, "_resolve_commit", lambda model, revision: "0" * 40)
    monkeypatch.setenv(TRUST_VARIABLE, "lab/a,lab/b@v1")
    requests = [("lab/a", "main"), ("lab/a", "refs/pr/1"), ("lab/b", "v1"), ("lab/b", "main")]
    assert [checkpoint.resolve_checkpoint(*pair).is_trusted for pair in requests] == [True, False, True, False]


def test_pickled_weights_load_only_if_they_contain_only_tensors(get_tiny_model, directory, tmp_path):
    class CreatesDirectoryOnUnpickling:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    expected = create_extractor(directory).extract(make_chirp(1))
    weights = get_tiny_model("wav2vec2")[1].state_dict()
    (directory / "model.safetensors").unlink()
    torch.save(weights, directory / "pytorch_model.bin")
    assert_close(create_extractor(directory).extract(make_chirp(1)), expected)
    torch.save(weights | {"extra": CreatesDirectoryOnUnpickling()}, directory / "pytorch_model.bin")
    with pytest.raises(UsageError, match="cannot load"):
        create_extractor(directory).extract(make_chirp(1))
    assert not (tmp_path / "ran").exists()


def test_failed_hub_lookup_raises_and_leaves_telemetry_disabled(monkeypatch):
    def raise_connection_error(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with pytest.raises(UsageError, match=r"lab/absent is not a directory.*no connection"):
        create_extractor("lab/absent").check()
    assert "torch" not in huggingface_hub.utils.build_hf_headers(token=False)["user-agent"]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (shutil.rmtree, "is not a directory"),
        (lambda directory: (directory / "config.json").unlink(), "has no config.json"),
        (lambda directory: (directory / "config.json").write_text("{"), "cannot load"),
        (lambda directory: (directory / "preprocessor_config.json").unlink(), "cannot load"),
        (lambda directory: (directory / "model.safetensors").unlink(), "cannot load"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"cut"), "cannot load"),
        (lambda directory: edit_config(directory, model_type="bert"), "'bert', which is not a supported audio encoder"),
        (lambda directory: edit_config(directory, num_hidden_layers=3), "lacks 16 encoder weights"),
        (lambda directory: edit_config(directory, add_adapter=True), "adapter"),
    ],
)
def test_invalid_model_is_rejected(directory, corrupt, message):
    corrupt(directory)
    with pytest.raises(UsageError, match=message):
        create_extractor(directory).extract(make_chirp(1))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("layer", 3),
        ("layer", "top"),
        ("layer", -4),
        ("batch_size", 0),
        ("max_frame_rate", 0),
        ("device", "cuda:99"),
        ("revision", 1),
    ],
)
def test_invalid_setting_is_rejected(directory, name, value):
    with pytest.raises(UsageError, match=f"features.{name}"):
        create_extractor(directory, **{name: value}).check()
