"""Component registries: finding registered components, and building them from configs.

A component is registered by a YAML file, `<conf>/<group>/<name>.yaml`, whose first comment line describes it and whose
`_target_` names its class. Config directories come from mirtag itself, from each package with a `mirtag.plugins` entry
point, and from each local `plugin_dir`.
"""

import dataclasses
import functools
import inspect
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mirtag.core.files import PathLike
from mirtag.core.text import read_text
from mirtag.errors import FileError, MirtagError, UsageError, make_unknown_name_error

log = logging.getLogger(__name__)

GROUPS = ("dataset", "features", "reference", "tagger")
"""The registries from which a run selects one component each."""
ALL_GROUPS = (*GROUPS, "analyzer")
BUILT_IN = "mirtag"
"""The `Entry.source` of mirtag's components."""
PLUGIN_DIR_VARIABLE = "MIRTAG_PLUGIN_DIR"
"""The environment variable that lists the local plugin directories, so that worker processes inherit them."""
_RESERVED_KEYS = ("_target_", "defaults", "search", "named")
# For each annotation that is checked: the accepted types, and their description in errors.
_SCALAR_TYPES = {int: ((int,), "a whole number"), float: ((int, float), "a number"), bool: ((bool,), "true or false")}
_warn_once = functools.cache(log.warning)


@dataclasses.dataclass(frozen=True)
class Entry:
    """A registered component: its `name`, its YAML `file`, and the package or directory that is its `source`."""

    name: str
    file: Path
    source: str

    @functools.cached_property
    def text(self) -> str:
        """Return the content of the YAML file. An unreadable plugin file gives a warning and an empty string."""
        if self.source == BUILT_IN:
            return self.file.read_text("utf-8")
        try:
            return read_text(self.file)
        except FileError as error:  # not fatal, since saving or loading any model reads every entry
            _warn_once("a plugin's config is broken: %s", str(error))
            return ""

    @property
    def summary(self) -> str:
        """Return the first comment line of the YAML file, which describes the component."""
        comments = re.findall(r"^# (?!@package)(.*)", self.text, re.MULTILINE)
        return next(iter(comments), "").strip()

    @property
    def targets(self) -> list[str]:
        """Return every `_target_` in the YAML file, including those of nested components."""
        return re.findall(r"""_target_:\s*["']?([\w.]+)""", self.text)

    def load_config(self) -> dict[str, Any]:
        """Parse the YAML file into a dict, or raise `UsageError`."""
        from omegaconf import OmegaConf  # reads `1e-4` as a number, as Hydra does; PyYAML does not

        try:
            config: Any = OmegaConf.to_container(OmegaConf.create(self.text))
            return dict(config)
        except Exception as error:
            raise UsageError(f"{self.file}: not a valid config: {error}") from error


def add_plugin_dir(directory: PathLike) -> None:
    """Register the components in the local `directory`, for this process and its workers."""
    path = Path(directory).expanduser().resolve()
    if not path.is_dir():
        raise UsageError(f"plugin_dir must be an existing directory, got {directory}")
    os.environ[PLUGIN_DIR_VARIABLE] = os.pathsep.join(dict.fromkeys([*get_plugin_dirs(), str(path)]))


def get_plugin_dirs() -> list[str]:
    """Return the registered local plugin directories."""
    return [directory for directory in os.environ.get(PLUGIN_DIR_VARIABLE, "").split(os.pathsep) if directory]


def make_importable(directories: Iterable[str]) -> None:
    """Append each of `directories` to `sys.path`, unless it is already there."""
    sys.path.extend(directory for directory in directories if directory not in sys.path)


def list_config_directories() -> list[tuple[str, Path]]:
    """Return each source of components with its directory of config groups, and make local plugins importable."""
    package = Path(__file__).parents[1]
    built_in = next(path for path in (package / "conf", package.parent / "conf") if (path / "config.yaml").is_file())
    make_importable(get_plugin_dirs())
    directories = [(BUILT_IN, built_in), *_find_installed_plugins()]
    for source in get_plugin_dirs():
        subdirectory = Path(source, "conf")
        directories.append((source, subdirectory if subdirectory.is_dir() else Path(source)))
    return directories


@functools.cache
def _find_installed_plugins() -> list[tuple[str, Path]]:
    """Return the name and `conf` directory of each `mirtag.plugins` entry point; skip a broken one with a warning."""
    from importlib.metadata import entry_points

    plugins = []
    for entry_point in entry_points(group="mirtag.plugins"):
        source = (entry_point.dist or entry_point).name
        try:
            directory = Path(import_module(entry_point.module).__path__[0], "conf")
            if not directory.is_dir():
                raise FileNotFoundError(f"{entry_point.module} has no conf directory")
            plugins.append((source, directory))
        except Exception as error:
            log.warning("the plugin %s is broken and was left out: %s: %s", source, type(error).__name__, error)
    return plugins


def find_entries(group: str) -> dict[str, Entry]:
    """Return the entries of the registry `group`, sorted by name. Raise `UsageError` if two have the same name."""
    entries: dict[str, Entry] = {}
    for source, directory in list_config_directories():
        for file in sorted((directory / group).glob("[!.]*.yaml")):
            if entry := entries.get(file.stem):
                raise UsageError(
                    f"two components are named {group}={file.stem}: one from {entry.source} ({entry.file}) "
                    f"and one from {source} ({file}). Rename one."
                )
            entries[file.stem] = Entry(file.stem, file, source)
    return dict(sorted(entries.items()))


def find_registered_classes() -> dict[str, str]:
    """Map the `_target_` of every registered component, except datasets, to the source that registers it."""
    entries = [entry for group in ALL_GROUPS[1:] for entry in find_entries(group).values()]
    entries.sort(key=lambda entry: entry.source == BUILT_IN)  # a plugin's YAML may reuse a built-in class
    # Model files store the source, so a local directory is reduced to its name.
    return {target: Path(entry.source).name for entry in entries for target in entry.targets}


def create_component(group: str, name: str, *, seed: int = 0, **settings: Any) -> Any:
    """Create the component `name` of `group`, with `settings` over its YAML's and `seed` as default `random_state`."""
    return build_component(group, {"use": name, **settings}, seed=seed)


def build_component(group: str, config: Mapping[str, Any], *, seed: int = 0) -> Any:
    """Build a component from its config.

    Parameters
    ----------
    group
        The registry in which `use` is looked up.
    config
        Either `_target_` and the settings, or `use` (a registered name) and overrides of its settings. A setting that
        is itself such a config is built too.
    seed
        The value of every `random_state` that is not set.

    Raises
    ------
    UsageError
        If the class cannot be imported, or a setting is unknown or has the wrong type.
    """
    config, cls = _resolve_class(group, config)
    settings = {key: _build_setting(group, value, seed) for key, value in config.items() if key not in _RESERVED_KEYS}
    parameters = inspect.signature(cls).parameters
    accepts_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for key, value in settings.items():
        if key in parameters:
            _check_type(f"{group}.{key}", value, parameters[key].annotation)
        elif not accepts_any_keyword:
            valid_keys = [f"{group}.{name}" for name in parameters]
            raise make_unknown_name_error(f"setting of {cls.__name__}:", f"{group}.{key}", valid_keys)
    if "random_state" in parameters:
        settings.setdefault("random_state", seed)
    try:
        return cls(**settings)
    except TypeError as error:
        raise UsageError(f"cannot create the {group} {cls.__name__}: {error}") from error


def expand_config(group: str, value: Any) -> Any:
    """Return a self-contained copy of the config `value`, with each `use` replaced by that config from `group`.

    Each class's defaults are written out too, if YAML can represent them.
    """
    if isinstance(value, list):
        return [expand_config(group, item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "use" not in value and "_target_" not in value:
        return {key: expand_config(group, item) for key, item in value.items()}
    config, cls = _resolve_class(group, value)
    uninherited = {key: value[key] for key in ("search", "named") if key in value}
    settings = {key: expand_config(group, item) for key, item in config.items() if key not in _RESERVED_KEYS}
    defaults = {key: item for key, item in _get_defaults(cls).items() if key not in settings and is_yaml_value(item)}
    return {"_target_": config["_target_"]} | settings | defaults | uninherited


def expand_names(group: str, names: object, setting: str) -> Mapping[str, Any]:
    """Return the configs of the components of `group` with these `names`, which are the value of `setting`.

    A mapping is returned as it is, except that each `use` in it is looked up in `group`.
    """
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = {name: {"use": name} for name in names}
    if not isinstance(names, Mapping):
        raise UsageError(f"{setting} must be a list of names, such as [NAME], got {names!r}")
    return {name: expand_config(group, config) for name, config in names.items()}


def is_yaml_value(value: object) -> bool:
    """Return whether `value` is equal to itself after a round trip through YAML. NaN and tuples are not."""
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) is list:
        return all(map(is_yaml_value, value))
    return value is None or (type(value) in (bool, int, float, str) and value == value)


def import_target(target: str) -> Any:
    """Import and return the object with the dotted name `target`, or raise `UsageError`."""
    module, _, name = target.rpartition(".")
    list_config_directories()  # makes local plugins importable
    try:
        return getattr(import_module(module), name)
    except MirtagError:
        raise
    except Exception as error:
        raise UsageError(f"cannot load {target}: {type(error).__name__}: {error}") from error


def _resolve_class(group: str, config: Mapping[str, Any]) -> tuple[Mapping[str, Any], Any]:
    """Return `config` merged over the configs that it inherits through `use`, and its class.

    Raise `UsageError` for an unknown or cyclic `use`, or an invalid `_target_`.
    """
    entries = find_entries(group) if "use" in config else {}
    while "use" in config:
        if config["use"] not in entries:
            raise make_unknown_name_error(group, config["use"], entries)
        overrides = {key: value for key, value in config.items() if key != "use"}
        config = entries.pop(config["use"]).load_config() | overrides  # popping makes a cycle an error
    target = config.get("_target_")
    if not isinstance(target, str):
        raise UsageError(f"the {group} config names no class: `_target_` must be a dotted name, got {target!r}")
    cls = import_target(target)
    if not callable(cls):
        raise UsageError(f"the {group} config's `_target_`, {target}, is not a class")
    expanded_settings = {
        key: expand_names(nested_group, config[key], f"{group}.{key}")
        for key, nested_group in getattr(cls, "component_lists", {}).items()
        if key in config
    }
    return {**config, **expanded_settings}, cls


def _get_defaults(cls: Any) -> dict[str, Any]:
    """Return the default of each setting of `cls` except `random_state`, which follows the run's seed."""
    parameters = inspect.signature(cls).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items() if name != "random_state"}
    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if field.default_factory is not dataclasses.MISSING and field.name in defaults:
                defaults[field.name] = field.default_factory()
    return defaults


def _build_setting(group: str, value: Any, seed: int) -> Any:
    """Return `value` with every component config in it, at any depth, replaced by the component."""
    if isinstance(value, list):
        return [_build_setting(group, item, seed) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "use" in value or "_target_" in value:
        return build_component(group, value, seed=seed)
    return {key: _build_setting(group, item, seed) for key, item in value.items()}


def _check_type(key: str, value: Any, annotation: Any) -> None:
    """Raise `UsageError`, naming `key`, if `value` does not match a scalar `annotation`. Ignore other annotations."""
    for scalar_type, (accepted_types, description) in _SCALAR_TYPES.items():
        is_expected = annotation is scalar_type or (annotation == scalar_type | None and value is not None)
        if is_expected and not isinstance(value, accepted_types):
            raise UsageError(f"{key} must be {description}, got {value!r}")
