"""Model loading and device selection. Models are cached here per process, since extractors are pickled and saved."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from mirtag.errors import MirtagError, UsageError, require
from mirtag_embeddings.checkpoint import TRUST_VARIABLE, Checkpoint, summarize_error
from mirtag_embeddings.families import FAMILIES, Family, Wav2Vec2


@functools.lru_cache(maxsize=16)
def load_family(checkpoint: Checkpoint) -> Family:
    """Return the adapter for `checkpoint`, with its config and preprocessor, without loading the weights."""
    with _use_transformers(checkpoint) as transformers:
        config_dict, _ = transformers.PreTrainedConfig.get_config_dict(checkpoint.source, revision=checkpoint.commit)
        family_class = FAMILIES.get(config_dict.get("model_type"))
        if family_class is None and "auto_map" in config_dict and "conv_stride" in config_dict:
            family_class = Wav2Vec2
            require(
                checkpoint.is_trusted,
                f"features.model: {checkpoint.source} needs custom Python code. If you have read and trust it, "
                f"set the environment variable {TRUST_VARIABLE}={checkpoint.trust_entry}",
            )
        if family_class is None:
            raise UsageError(
                f"features.model: {checkpoint.source} is of type {config_dict.get('model_type')!r}, which is not a "
                f"supported audio encoder. Supported: {', '.join(FAMILIES)}"
            )
        options = _get_load_options(checkpoint)
        config = transformers.AutoConfig.from_pretrained(checkpoint.source, **options)
        preprocessor = transformers.AutoFeatureExtractor.from_pretrained(checkpoint.source, **options)
        return family_class(config, preprocessor)


@functools.lru_cache(maxsize=2)
def load_network(checkpoint: Checkpoint, device: str) -> Any:
    """Load the audio encoder of `checkpoint` onto `device`, without any decoder or text tower."""
    family = load_family(checkpoint)
    with _use_transformers(checkpoint) as transformers:
        model, loading_info = getattr(transformers, family.model_class).from_pretrained(
            checkpoint.source,
            **_get_load_options(checkpoint),
            weights_only=True,
            dtype="float32",
            attn_implementation=family.attention,  # the config's value could name a kernel to download and run
            output_loading_info=True,
        )
        # transformers initialises missing weights randomly. The mask embedding is used only in training.
        encoder_keys = [key for key in loading_info["missing_keys"] if key.startswith(family.encoder_path)]
        missing_keys = sorted(key for key in encoder_keys if "masked_spec_embed" not in key)
        if missing_keys:
            details = f"{len(missing_keys)} encoder weights, such as {missing_keys[0]}"
            raise UsageError(f"features.model: {checkpoint.source} lacks {details}")
        return model.get_submodule(family.encoder_path).eval().to(device)


def check_device(name: str) -> None:
    """Raise `UsageError` unless PyTorch can compute on the device `name`."""
    if name in ("auto", "cpu"):
        return
    import torch

    try:
        torch.zeros(1, device=name).cpu()
    except Exception as error:  # the type depends on the backend
        raise UsageError(f"features.device={name} cannot be used: {summarize_error(error)}") from error


@functools.cache
def choose_device(name: str) -> str:
    """Return `name` if that device is available, and otherwise the first available of CUDA, MPS and the CPU."""
    import torch

    if name != "auto":
        with suppress(UsageError):
            check_device(name)
            return name
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def _get_load_options(checkpoint: Checkpoint) -> dict[str, Any]:
    # Always a bool: None would make transformers prompt the user.
    return {"revision": checkpoint.commit or "main", "trust_remote_code": checkpoint.is_trusted}


@contextmanager
def _use_transformers(checkpoint: Checkpoint) -> Iterator[Any]:
    """Yield the transformers module with its logs and progress bars disabled, and convert errors to `UsageError`."""
    import transformers

    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    # Even a disabled tqdm takes a semaphore, which a stopped worker would leak.
    previous_hook = logging.set_tqdm_hook(lambda _, args, options: logging.EmptyTqdm(*args, **options))
    try:
        with redirect_stdout(sys.stderr):  # a model's custom code may print, as MERT's does
            yield transformers
    except MirtagError:
        raise
    except Exception as error:  # JSON, safetensors, PyTorch and the Hub have no common exception type
        raise UsageError(f"features.model: cannot load {checkpoint.source}: {summarize_error(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)
