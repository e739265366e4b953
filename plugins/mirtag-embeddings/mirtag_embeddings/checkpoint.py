"""Resolution of a model name to versioned files, and the allowlist for models with custom code."""

import functools
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mirtag.errors import UsageError, require

TRUST_VARIABLE = "MIRTAG_TRUST_REMOTE_CODE"
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".py")


@dataclass(frozen=True)
class Checkpoint:
    """The identity of a model's files. Equal checkpoints load equal networks.

    Attributes
    ----------
    source
        A model name on the Hub, or the absolute path of a directory.
    commit
        The commit hash on the Hub; None for a directory.
    file_signatures
        The name, size, mtime and ctime of each model file in a directory; empty for the Hub.
    trust_entry
        The entry that `TRUST_VARIABLE` must contain for the model's custom code to run.
    is_trusted
        Whether `TRUST_VARIABLE` contains `trust_entry`.
    """

    source: str
    commit: str | None
    file_signatures: tuple[tuple[str, int, int, int], ...]
    trust_entry: str
    is_trusted: bool


def resolve_checkpoint(model: str, revision: str) -> Checkpoint:
    """Return the checkpoint of `model`, which is a directory, or a name on the Hub with the Git `revision`."""
    require(isinstance(model, str) and model, f"features.model must be a Hub name or a directory, got {model!r}")
    require(isinstance(revision, str) and revision, f"features.revision must be a string (quote it), got {revision!r}")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Otherwise loading a .bin checkpoint asks a service on the Hub to convert it.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    # Trust is never a setting, since settings can come from untrusted model files.
    allowlist = [entry.strip() for entry in os.environ.get(TRUST_VARIABLE, "").split(",")]
    if os.path.isdir(os.path.expanduser(model)):
        directory = os.path.realpath(os.path.expanduser(model))
        require(os.path.isfile(Path(directory, "config.json")), f"features.model: {model} has no config.json")
        trusted_paths = [os.path.realpath(path) for path in map(os.path.expanduser, allowlist) if os.path.isabs(path)]
        return Checkpoint(directory, None, _get_file_signatures(Path(directory)), directory, directory in trusted_paths)
    require(re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model), f"features.model: {model} is not a directory")
    # Anyone can add a revision to a repository by opening a pull request, so an entry covers only one revision.
    trust_entry = model if revision == "main" else f"{model}@{revision}"
    return Checkpoint(model, _resolve_commit(model, revision), (), trust_entry, trust_entry in allowlist)


def export_checkpoint(checkpoint: Checkpoint, directory: Path) -> None:
    """Copy the files of `checkpoint` to the new `directory`. Immutable Hub files are hard-linked if possible."""
    source = Path(checkpoint.source)
    if checkpoint.commit:
        from huggingface_hub import try_to_load_from_cache

        source = Path(str(try_to_load_from_cache(checkpoint.source, "config.json", revision=checkpoint.commit))).parent
    directory.mkdir(parents=True)
    for file in _list_model_files(source):
        with suppress(OSError):
            if checkpoint.commit:
                os.link(file.resolve(), directory / file.name)
                continue
        shutil.copyfile(file, directory / file.name)


def summarize_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _list_model_files(directory: Path) -> list[Path]:
    return [file for file in directory.iterdir() if file.suffix in _MODEL_SUFFIXES]


def _get_file_signatures(directory: Path) -> tuple[tuple[str, int, int, int], ...]:
    # The ctime detects a copy that preserves the mtime.
    statuses = sorted((file.name, file.stat()) for file in _list_model_files(directory) if file.exists())
    return tuple((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in statuses)


@functools.cache
def _resolve_commit(model: str, revision: str) -> str:
    """Return the commit hash of `revision`, preferring the local cache so that Hub updates do not change features."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the environment variable is read only at import time
    try:
        config = try_to_load_from_cache(model, "config.json", revision=revision)
        if not isinstance(config, str):
            config = hf_hub_download(model, "config.json", revision=revision)
    except Exception as error:  # the client and its HTTP library have no common exception type
        raise UsageError(
            f"features.model: {model} is not a directory, and its revision {revision} could not be fetched from the "
            f"Hugging Face Hub. Check the name and the connection; a gated model needs `hf auth login`. "
            f"({summarize_error(error)})"
        ) from error
    return Path(config).parent.name
