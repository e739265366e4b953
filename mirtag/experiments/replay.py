"""Repeat a run from its recorded config, and report how its code, data and predictions differ."""

import copy
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mirtag.config.composing import compose_run_spec
from mirtag.config.overrides import CHOICE_GROUPS
from mirtag.config.run_spec import COMPONENT_GROUPS, DiagnosticsConfig, RunSpec, UnlabelledConfig, load_section
from mirtag.core import registry
from mirtag.core.config_values import Config, get_parent_mapping, get_value
from mirtag.core.files import PathLike
from mirtag.core.text import read_text
from mirtag.errors import FileError, MirtagError, require
from mirtag.evaluation.provenance import CODE_DIRECTORY, SONGS_FILE, SongHashes, format_code_differences, hash_file
from mirtag.evaluation.record import CONFIG_FILE, PREDICTIONS_CSV, PREDICTIONS_FILE, RUN_FILE, Run
from mirtag.tracking.lookup import find_run_directories
from mirtag.tracking.store import Store

log = logging.getLogger(__name__)

_FILE_NAMES = (RUN_FILE, PREDICTIONS_FILE, PREDICTIONS_CSV, CONFIG_FILE, SONGS_FILE, CODE_DIRECTORY)
_REPLAYED_KEYS = (*COMPONENT_GROUPS, "seed", "unlabelled", "diagnostics")
# The current import paths of the classes that configs of earlier releases name.
_MOVED_TARGETS = {
    "mirtag.evaluation.tuning.Tuner": "mirtag.training.tuning.Tuner",
    "mirtag.datasets.Library": "mirtag.datasets.TaggedFiles",
    "mirtag.analysis.Summariser": "mirtag.features.Summariser",
}


@dataclass(frozen=True)
class Replay:
    """A finished run whose recorded settings are to be run again."""

    name: str
    """The directory or MLflow id by which the user identified the run."""
    original: Run
    config: Config
    deleted_keys: tuple[str, ...]
    """The keys that `~key` overrides remove from `config`."""

    @classmethod
    def load(cls, name: PathLike, overrides: Sequence[str]) -> "tuple[Replay, list[str]]":
        """Load the run with the directory or MLflow id `name`, and register its local plugins.

        Return the replay, and `overrides` without the `~key` deletions, which apply to the recorded config.
        """
        location_prefixes = ("tracking.", "cache_dir=", "plugin_dir=")
        location_overrides = [override for override in overrides if override.lstrip("+").startswith(location_prefixes)]
        original = Run.load(_fetch_run_directory(os.fspath(name), compose_run_spec(location_overrides)))
        require("evaluated" not in original.params, f"{name} trained nothing; repeat its `mirtag evaluate` instead")
        config = _read_config(original.folder / CONFIG_FILE)
        if not registry.get_plugin_dirs():
            _register_plugins(original, config.get("plugin_dir"))
        deleted_keys = tuple(override[1:].partition("=")[0] for override in overrides if override.startswith("~"))
        assignments = [override for override in overrides if not override.startswith("~")]
        return cls(os.fspath(name), original, config, deleted_keys), assignments

    def restore_spec(self, spec: RunSpec) -> RunSpec:
        """Return `spec` with the original run's settings, except those that its overrides change."""
        overridden = spec.override_values
        require("experiment" not in overridden, "experiment= cannot be set in a replay, which has recorded settings")
        config = {key: self.config[key] for key in _REPLAYED_KEYS}
        config |= {group: spec.components[group] for group in COMPONENT_GROUPS if group in overridden}
        config = copy.deepcopy(config)
        for key, value in overridden.items():
            if key.partition(".")[0] in config and key not in COMPONENT_GROUPS:
                parent, name = get_parent_mapping(config, key, create=True)
                parent[name] = value
        for key in self.deleted_keys:
            parent, name = get_parent_mapping(config, key)
            require(name in parent, f"~{key}: that run had no such setting")
            del parent[name]
        choices = {group: self.original.params[group] for group in CHOICE_GROUPS if group in self.original.params}
        choices |= {group: name for group, name in spec.choices.items() if group in overridden}
        return replace(
            spec,
            seed=config["seed"],
            unlabelled=load_section(UnlabelledConfig, config["unlabelled"], "unlabelled."),
            diagnostics=load_section(DiagnosticsConfig, config["diagnostics"], "diagnostics."),
            components={group: config[group] for group in COMPONENT_GROUPS},
            choices=choices,
            fallback_references=(),
            overrides=(*spec.overrides, *(f"~{key}" for key in self.deleted_keys)),
            replayed=self.name,
        )

    def log_differences(self, provenance: dict[str, Any], song_hashes: SongHashes) -> None:
        """Log how the code's `provenance` and the data's `song_hashes` differ from those of the original run."""
        if not self.original.provenance or not (self.original.folder / SONGS_FILE).exists():
            log.warning("that run did not record its code and data, so they cannot be compared")
            return
        lines = format_code_differences(self.original.provenance, provenance)
        lines += song_hashes.format_differences(SongHashes.load(self.original.folder / SONGS_FILE))
        for line in lines:
            log.warning("%s", line)
        if not lines:
            log.info("Replay: the code, the libraries and the data are as they were")

    def compare_predictions(self, output_directory: Path) -> str:
        """Return a sentence that says whether the predictions in `output_directory` equal the original run's."""
        original_file = self.original.folder / PREDICTIONS_CSV
        if original_file.is_file() and original_file.read_bytes() == (output_directory / PREDICTIONS_CSV).read_bytes():
            return "The predictions are those of the original run, byte for byte."
        name, value = next(iter(self.original.metrics.items()), ("metric", float("nan")))
        return f"The predictions differ from those of the original run, which had {name} {value:.3f}."


def _read_config(path: Path) -> Config:
    """Read the config that `RunSpec.to_yaml` wrote to `path`, updating the `_target_` of classes that have moved.

    Raise `FileError` if it is invalid or incomplete.
    """
    import yaml

    try:
        config = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise FileError(path, f"not a readable config ({error})") from error
    if not isinstance(config, dict) or not config.keys() >= set(_REPLAYED_KEYS):
        raise FileError(path, f"not a complete run config; it must have the keys {', '.join(_REPLAYED_KEYS)}")
    for group in COMPONENT_GROUPS:
        target = get_value(config, f"{group}._target_")
        if target in _MOVED_TARGETS:
            config[group]["_target_"] = _MOVED_TARGETS[target]
    return config


def _fetch_run_directory(name: str, spec: RunSpec) -> Path:
    """Return the directory of the run `name`. A remote run is downloaded into `spec.cache_dir`.

    Raise `MirtagError` unless `name` identifies exactly one finished run.
    """
    with tempfile.TemporaryDirectory() as download_directory:
        directories = find_run_directories(name, _FILE_NAMES, Store(spec.tracking.uri), Path(download_directory))
        if len(directories) != 1:
            raise MirtagError(f"--from needs one finished run, and {name} has {len(directories)}")
        [directory] = directories
        if not directory.is_relative_to(download_directory):
            return directory.absolute()
        cached_directory = Path(spec.cache_dir, "replays", directory.name).expanduser().absolute()
        return shutil.copytree(directory, cached_directory, dirs_exist_ok=True)


def _register_plugins(original: Run, plugin_dir: object) -> None:
    """Register `plugin_dir` if its files have the hashes that `original` recorded, or else the run's copies."""
    hashes = original.provenance.get("local_files", {})
    files = {Path(str(plugin_dir), name.partition("/")[2]).expanduser(): digest for name, digest in hashes.items()}
    changed = [file for file, digest in files.items() if not file.is_file() or hash_file(file) != digest]
    if plugin_dir and not changed and os.path.isdir(os.path.expanduser(str(plugin_dir))):
        registry.add_plugin_dir(str(plugin_dir))
        return
    if plugin_dir and changed:
        log.warning("%s has changed or is missing, so the run's copy is used unless you set plugin_dir=", changed[0])
    for directory in (original.folder / CODE_DIRECTORY).glob("*"):
        registry.add_plugin_dir(directory)
