"""Paths in the user's data directory, which all projects share and which holds the named models."""

import os
import re
from pathlib import Path

from mirtag.errors import require

PRETRAINED_MODEL_NAME = "musicnn"
_MODEL_SUFFIX = ".mirtag"


def get_data_directory() -> Path:
    """Return `MIRTAG_HOME` if it is set, and otherwise the platform's per-user data directory."""
    if os.environ.get("MIRTAG_HOME"):
        return Path(os.environ["MIRTAG_HOME"]).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("mirtag", appauthor=False)


def is_model_name(text: str) -> bool:
    """Return whether `text` is a valid name for a model. A path or a URI is not."""
    return bool(re.fullmatch(r"\w[\w &'+-]{0,60}", text))


def get_named_model_path(name: str) -> Path:
    """Return the path of the model called `name`, which may not exist. Raise `UsageError` if `name` is invalid."""
    require(is_model_name(name), f"{name!r} cannot name a model; use up to 61 letters, digits, spaces and dashes")
    require(name != PRETRAINED_MODEL_NAME, f"{name} is the pretrained model; choose another name")
    return get_data_directory() / "models" / f"{name}{_MODEL_SUFFIX}"


def list_named_models() -> list[str]:
    """Return the sorted names of the models in the data directory."""
    return sorted(file.stem for file in (get_data_directory() / "models").glob(f"*{_MODEL_SUFFIX}"))
