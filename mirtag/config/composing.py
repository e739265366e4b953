"""Compose configs with Hydra, and run multiruns through its sweeper and launcher."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override, read_write
from omegaconf.errors import OmegaConfBaseException

from mirtag.config.overrides import (
    get_override_key,
    move_password_to_environment,
    register_plugin_dirs,
    reject_unused_overrides,
    translate_override,
)
from mirtag.config.run_spec import RunSpec
from mirtag.core import registry
from mirtag.core.credentials import redact_credentials
from mirtag.errors import UsageError

_CONFIG_NAME = "config"
JobResult = TypeVar("JobResult")


class MultirunRequiredError(UsageError):
    """The overrides select a preset that sweeps."""


class PluginSearchPath(SearchPathPlugin):
    """A Hydra plugin that makes the config groups of mirtag's plugins available."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        """Append each plugin's config directory to `search_path`."""
        for source, directory in registry.list_config_directories()[1:]:
            search_path.append(source, f"file://{directory}")


def compose_run_spec(overrides: Iterable[str]) -> RunSpec:
    """Compose the specification of one run from `overrides`, or raise `MultirunRequiredError`."""
    prepared = _prepare_overrides(overrides)
    with _initialize_hydra():
        try:
            config = _compose_config(prepared)
        except HydraException:  # several values for one key are valid if a preset sweeps
            swept_keys = _find_swept_keys(prepared)
            fixed_overrides = [override for override in prepared if get_override_key(override) not in swept_keys]
            config = _compose_config(fixed_overrides)
            if not _is_sweep(config):
                raise
        if _is_sweep(config):
            raise MultirunRequiredError("this preset is a sweep; start it with `mirtag run`")
        reject_unused_overrides(prepared, r"hydra\.(callbacks|job\.env_\w+)", "it applies only to a sweep (-m)")
        if config.hydra.job.chdir:  # a preset may set it too
            reject_unused_overrides(["hydra.job.chdir=true"], "hydra", "runs keep the working directory")
        return RunSpec.from_config(config, config.hydra, config.hydra.run.dir)


def launch_multirun(
    overrides: Iterable[str],
    run_job: Callable[[RunSpec], JobResult],
    reserve_directory: Callable[[Path], AbstractContextManager[Path]],
) -> list[JobResult]:
    """Call `run_job` for each combination of `overrides`, in this process or in the launcher's workers.

    `reserve_directory` takes the directory that Hydra assigns to a job, and yields the one that the job uses.
    """
    prepared = _prepare_overrides(overrides, sweep=True)
    launch_directory = Path.cwd()

    def run_task(config: DictConfig) -> JobResult:
        hydra_config = HydraConfig.get()
        assert isinstance(hydra_config, DictConfig)
        # Unresolved, since a directory's name may look like an interpolation.
        requested = OmegaConf.to_container(hydra_config.runtime)["output_dir"]  # type: ignore[call-overload, index]
        # Undoes hydra.job.chdir: the database, the cache and all path settings are relative to the launch directory.
        with chdir(launch_directory), reserve_directory(Path(requested)) as output_directory:
            with read_write(hydra_config):
                hydra_config.runtime.output_dir = str(output_directory)
            spec = RunSpec.from_config(config, hydra_config, str(output_directory))
            _remove_credentials(Path(hydra_config.sweep.dir, "multirun.yaml"))
            presets = [f"{key}={values}" for key, values in (hydra_config.sweeper.get("params") or {}).items()]
            swept_keys = _find_swept_keys([*presets, *prepared])
            swept_values = {key: spec.override_values[key] for key in swept_keys if key in spec.override_values}
            return run_job(replace(spec, swept_values=swept_values, sweep_overrides=tuple(prepared)))

    with _initialize_hydra():
        # The documented route, `hydra.main`, reads `sys.argv`, discards the jobs' results and exits on an error.
        application = GlobalHydra.instance().hydra
        assert application
        batches = application.multirun(_CONFIG_NAME, run_task, [*prepared, "hydra.mode=MULTIRUN"])
    return [job.return_value for batch in batches or () for job in batch]


def format_config(overrides: Iterable[str], section: str, *, resolve: bool) -> str:
    """Return `section` (`job`, `hydra` or `all`) of the config for `overrides` as YAML; `resolve` interpolates."""
    prepared = _prepare_overrides(overrides)
    with _initialize_hydra():
        config = _compose_config(prepared)
        OmegaConf.set_readonly(config.hydra, None)
        if resolve:
            OmegaConf.resolve(config)
    values: Any = OmegaConf.to_container(config)
    if section == "job":
        del values["hydra"]
    elif section == "hydra":
        values = {"hydra": {key: value for key, value in values["hydra"].items() if not key.endswith("help")}}
    return redact_credentials(OmegaConf.to_yaml(values))


def _prepare_overrides(overrides: Iterable[str], *, sweep: bool = False) -> list[str]:
    """Translate `overrides` to Hydra's syntax, after moving passwords to the environment and registering plugins."""
    sanitized = list(map(move_password_to_environment, overrides))
    register_plugin_dirs(sanitized)
    return [translate_override(override, sweep=sweep) for override in sanitized]


def _compose_config(overrides: list[str]) -> DictConfig:
    """Compose the config with `overrides`, including its `hydra` node, and set it as the global `HydraConfig`."""
    config = hydra.compose(_CONFIG_NAME, overrides, return_hydra_config=True)
    HydraConfig.instance().set_config(config)  # for `${hydra:...}` in a value
    return config


def _is_sweep(config: DictConfig) -> bool:
    """Return whether `config` is in multirun mode or has sweeper parameters."""
    return config.hydra.mode == RunMode.MULTIRUN or bool(config.hydra.sweeper.get("params"))


def _find_swept_keys(overrides: list[str]) -> list[str]:
    parsed = OverridesParser.create().parse_overrides(overrides)
    return [override.get_key_element().lstrip("+~") for override in parsed if override.is_sweep_override()]


@contextmanager
def _initialize_hydra() -> Iterator[None]:
    """Initialize Hydra on the built-in and plugin configs. A config error becomes a one-line `UsageError`."""
    import yaml

    Plugins.instance().register(PluginSearchPath)
    # The caller may be a Hydra application too.
    outer_application = GlobalHydra.instance().hydra
    outer_config = HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(registry.list_config_directories()[0][1]), "mirtag", version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        text = str(error) or str(error.__cause__)
        lines = [line.strip() for line in text.partition("Config search path")[0].splitlines() if line.strip()]
        boilerplate = ("See https", "To append", "object_type", "full_key")
        raise UsageError(" ".join(line for line in lines if not line.startswith(boilerplate))) from error
    finally:
        GlobalHydra.instance().hydra = outer_application
        HydraConfig.instance().cfg = outer_config


def _remove_credentials(file: Path) -> None:
    """Redact `file`, in which Hydra stores a sweep's config verbatim, including passwords from YAML files."""
    with suppress(FileNotFoundError):
        text = file.read_text("utf-8")
        if redact_credentials(text) != text:
            file.write_text(redact_credentials(text), "utf-8")


class CommandLineWins(Callback):
    """A Hydra callback that gives command-line overrides precedence over a preset's swept values.

    Hydra treats `key` and `++key` as distinct, and would repeat every job for each of the preset's values.
    """

    def on_multirun_start(self, config: Any, **_: Any) -> None:
        """Remove the keys that the command line overrides from `hydra.sweeper.params` in `config`."""
        overridden_keys = set(map(get_override_key, config.hydra.overrides.task))
        params = config.hydra.sweeper.get("params")
        if params:
            remaining = {key: params[key] for key in params if get_override_key(key) not in overridden_keys}
            with flag_override(config.hydra, ["readonly", "struct"], False):
                config.hydra.sweeper.params = remaining
