"""Configs as plain nested dicts: flattening, redaction, and access by dotted key."""

import re
from typing import Any

from mirtag.core.credentials import is_secret, redact_credentials
from mirtag.errors import require

Config = dict[str, Any]
_RESERVED_KEYS = ("search", "named")
_UNFLATTENED_KEYS = ("synonyms", "space")


def flatten_config(config: Config, prefix: str = "") -> dict[str, object]:
    """Return the settings of `config` by dotted key, after `prefix`. A nested component's value is its class name."""
    settings: dict[str, object] = {}
    for key, value in config.items():
        if key == "_target_":
            if prefix.count(".") > 1:
                settings[prefix[:-1]] = value.rpartition(".")[2]
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            settings |= flatten_config({str(index): item for index, item in enumerate(value)}, f"{prefix}{key}.")
        elif isinstance(value, dict) and key not in _UNFLATTENED_KEYS + _RESERVED_KEYS:
            settings |= flatten_config(value, f"{prefix}{key}.")
        elif key not in _RESERVED_KEYS:
            settings[f"{prefix}{key}"] = value
    return settings


def redact_config(value: Any, key: str = "") -> Any:
    """Return a copy of `value`, the setting named `key`, without credentials at any depth."""
    if isinstance(value, dict):
        return {name: redact_config(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact_config(item, key) for item in value]
    if not isinstance(value, str):
        return value
    if is_secret(key):
        return "***"
    return redact_credentials(value)


def escape_interpolations(text: str) -> str:
    """Escape each `${` in `text`, so that OmegaConf reads it literally."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def get_value(config: Any, key: str) -> Any:
    """Return the value of the dotted `key` in `config`, or None if there is none."""
    for name in key.split("."):
        if not isinstance(config, dict):
            return None
        config = config.get(name)
    return config


def get_parent_mapping(config: Config, key: str, *, create: bool = False) -> tuple[Config, str]:
    """Return the dict in `config` that holds the dotted `key`, and the key's last name. `create` adds missing dicts."""
    *parent_names, last_name = key.split(".")
    for name in parent_names:
        if create:
            config.setdefault(name, {})
        require(
            isinstance(config.get(name), dict), f"{key}: {name} must be a group of settings, got {config.get(name)!r}"
        )
        config = config[name]
    return config, last_name
