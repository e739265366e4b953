"""The run specification: a composed config, validated and resolved into one immutable value."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, ValidationError

from mirtag.config.overrides import CHOICE_GROUPS, format_shell_command, get_override_key, reject_unused_overrides
from mirtag.core import registry
from mirtag.core.config_values import Config, escape_interpolations, flatten_config, get_value, redact_config
from mirtag.core.credentials import redact_credentials
from mirtag.core.data_directory import get_named_model_path
from mirtag.core.threads import count_usable_cores
from mirtag.errors import UsageError, make_unknown_name_error, require
from mirtag.training.pipeline import SIZE_SETTING, ComponentSpec, PipelineSpec

COMPONENT_GROUPS = (*registry.GROUPS, "protocol", "tune")
_EVALUATION_GROUPS = ("dataset", "protocol")
_TRAINING_KEYS = r"features|reference|tagger|tune|experiment|name|unlabelled|diagnostics"
_TRAINING_KEYS += r"|protocol\.songs_per_tag|protocol\.reference_on_all"
_TITLE_PREFIXES = ("features", "reference.", "tagger.", "protocol.songs_per_tag", "seed")
_MAX_TITLE_LENGTH = 250
Schema = TypeVar("Schema")


@dataclass(frozen=True)
class GeneralConfig:
    """The schema of the top-level settings in `conf/config.yaml`."""

    name: str | None
    seed: int
    n_jobs: int | None
    dask: str | None
    cache_dir: str
    plugin_dir: str | None


_GENERAL_KEYS = tuple(GeneralConfig.__annotations__)


@dataclass(frozen=True)
class TrackingConfig:
    """The schema of the `tracking` section: where and what to log in MLflow."""

    uri: str | None
    experiment: str | int
    log_model: bool


@dataclass(frozen=True)
class UnlabelledConfig:
    """The schema of the `unlabelled` section: the unlabelled songs that the reference is also fitted on."""

    path: str | None
    max_songs: int | None


@dataclass(frozen=True)
class DiagnosticsConfig:
    """The schema of the `diagnostics` section: the optional plots of the report."""

    learning_curve: bool
    pca: bool


@dataclass(frozen=True)
class RunSpec(GeneralConfig):
    """Everything that determines one run, and where it is recorded."""

    tracking: TrackingConfig
    unlabelled: UnlabelledConfig
    diagnostics: DiagnosticsConfig
    components: dict[str, Config]
    """The config of each group's component."""
    choices: dict[str, str]
    """The name of the option selected in each group."""
    fallback_references: tuple[str, ...]
    output_directory: Path
    sweep_directory: Path | None
    overrides: tuple[str, ...]
    """In Hydra's grammar."""
    override_values: dict[str, Any]
    """The resolved value of each override, by key."""
    sweep_overrides: tuple[str, ...] = ()
    swept_values: dict[str, Any] = field(default_factory=dict)
    """This job's value of each swept setting."""
    replayed: str = ""
    """The run that this one repeats."""
    evaluated: str = ""
    """The model or table that is scored, in a run that trains nothing."""

    @classmethod
    def from_config(cls, config: DictConfig, hydra_config: DictConfig, output_directory: str) -> Self:
        """Resolve and validate `config`, composed as `hydra_config` records, for a run into `output_directory`."""
        job_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        values: Any = OmegaConf.to_container(job_config, resolve=True)
        for group in COMPONENT_GROUPS:
            require(isinstance(values.get(group), dict), f"choose a {group}=; `mirtag list {group}` shows the options")
        general = load_section(GeneralConfig, {key: values[key] for key in values if key in _GENERAL_KEYS})
        require(0 <= general.seed < 2**32, f"seed must be from 0 to 2**32 - 1, got {general.seed}")
        require(general.n_jobs != 0, "n_jobs must be a nonzero integer (-1 is one process per core), got 0")
        if general.plugin_dir:
            registry.add_plugin_dir(general.plugin_dir)
        if general.name is not None:
            get_named_model_path(general.name)  # rejects an invalid name
        if isinstance(values["dataset"].get("synonyms"), str):
            values["dataset"]["synonyms"] = _parse_synonyms(values["dataset"]["synonyms"])

        sweep_directory = None
        if hydra_config.mode is not None and hydra_config.mode.name == "MULTIRUN":
            require(general.name is None, f"name must be null in a sweep, which trains many models, got {general.name}")
            general = replace(general, n_jobs=_limit_job_cores(hydra_config.launcher, general.n_jobs))
            sweep_directory = Path(hydra_config.sweep.dir).absolute()
        overrides = tuple(hydra_config.overrides.task)
        if any(override.startswith("reference=") for override in overrides):
            values["fallback_references"] = ()
        all_choices = hydra_config.runtime.choices
        choices = {group: all_choices[group] for group in CHOICE_GROUPS if all_choices.get(group)}
        return cls(
            **vars(general),
            tracking=load_section(TrackingConfig, values.get("tracking"), "tracking."),
            unlabelled=load_section(UnlabelledConfig, values.get("unlabelled"), "unlabelled."),
            diagnostics=load_section(DiagnosticsConfig, values.get("diagnostics"), "diagnostics."),
            components={group: values[group] for group in COMPONENT_GROUPS},
            choices=choices,
            fallback_references=tuple(values["fallback_references"]),
            output_directory=Path(output_directory).expanduser().absolute(),
            sweep_directory=sweep_directory,
            overrides=overrides,
            override_values={key: choices.get(key, get_value(values, key)) for key in map(get_override_key, overrides)},
        )

    def build(self, group: str) -> Any:
        """Build a new component of `group`."""
        return self._get_component_spec(group).build()

    def create_pipeline(self) -> PipelineSpec:
        """Create the specification of what this run trains."""
        reference = self._get_component_spec("reference")
        return PipelineSpec(reference, self._get_component_spec("tagger"), self.build("tune"), self.fallback_references)

    def resolve_for_training(self, reference: ComponentSpec, *, reads_audio: bool) -> Self:
        """Return the specification to record, with the `reference` that suits the data and every default explicit.

        Overrides that have no effect are rejected, such as those of `features` unless the run `reads_audio`.
        """
        if reference.name != self.choices["reference"]:
            applied = {"reference": reference.config}
            discarded_keys = [key for key, value in self.override_values.items() if get_value(applied, key) != value]
            discarded = [override for override in self.overrides if get_override_key(override) in discarded_keys]
            reason = f"reference={reference.name} replaces {self.choices['reference']} unless a reference is selected"
            reject_unused_overrides(discarded, r"reference\..+", reason)
        if self.components["tune"].get("method") == "none":
            reject_unused_overrides(self.overrides, r"tune\..+", "nothing is tuned without tune=bayes, random or grid")
        if not reads_audio:
            reject_unused_overrides(self.overrides, "features", "this run reads no audio")
        return replace(
            self,
            components=_expand_defaults(self.components | {"reference": reference.config}),
            choices=self.choices | {"reference": reference.name},
        )

    def resolve_for_evaluation(self, evaluated: str) -> Self:
        """Return the specification to record for scoring the model or table `evaluated`, with nothing trained."""
        require("dataset" in self.override_values, "name the labelled songs, as in dataset=folders dataset.path=sorted")
        reject_unused_overrides(self.overrides, _TRAINING_KEYS, "`evaluate` trains nothing")
        return replace(
            self,
            components=_expand_defaults({group: self.components[group] for group in _EVALUATION_GROUPS}),
            choices={group: self.choices[group] for group in _EVALUATION_GROUPS},
            evaluated=evaluated,
        )

    def format_command(self, *, sweep: bool = False) -> str:
        """Return the command that repeats this run or, with `sweep`, the sweep that it is a job of."""
        if self.evaluated:
            return format_shell_command(["evaluate", self.evaluated, *self.overrides])
        replay_option = []
        if self.replayed:
            replay_option = ["--from", self.replayed]
        if sweep:
            return format_shell_command(["run", "-m", *replay_option, *self.sweep_overrides])
        return format_shell_command(["run", *replay_option, *self.overrides])

    def format_title(self, name: str) -> str:
        """Return the run's name in MLflow: its swept settings, or else `name` and the overrides of its pipeline."""
        words = [f"{key}={value}" for key, value in self.swept_values.items()]
        if not words:
            keys = [key for key in self.override_values if key.startswith(_TITLE_PREFIXES) and key != SIZE_SETTING]
            words = [name, *(f"{key}={self.override_values[key]}" for key in keys)]
        return redact_credentials(" ".join(words))[:_MAX_TITLE_LENGTH]

    def to_params(self) -> dict[str, object]:
        """Return the choices, then every setting that affects the result, by dotted key and without credentials."""
        config = self.components | {"seed": self.seed, "unlabelled": vars(self.unlabelled)}
        config |= {key: getattr(self, key) for key in ("name", "evaluated", "replayed") if getattr(self, key)}
        return self.choices | flatten_config(redact_config(config))

    def to_yaml(self) -> str:
        """Return the text of the run's `config.yaml`, without credentials."""
        import yaml

        values = asdict(self)
        config = {key: values[key] for key in (*_GENERAL_KEYS, "tracking", "unlabelled", "diagnostics")}
        return yaml.safe_dump(redact_config(config | self.components), sort_keys=False, allow_unicode=True)

    def _get_component_spec(self, group: str) -> ComponentSpec:
        return ComponentSpec(group, self.choices.get(group, ""), self.components[group], seed=self.seed)


def load_section(schema: type[Schema], values: Any, prefix: str = "") -> Schema:
    """Validate the resolved `values` against the dataclass `schema`. Errors put `prefix` before a setting's name."""
    require(isinstance(values, dict), f"{prefix.rstrip('.')} must be a group of settings, got {values!r}")
    names = schema.__annotations__
    for name in values.keys() - names:
        raise make_unknown_name_error("setting", f"{prefix}{name}", (prefix + known_name for known_name in names))
    escaped = {name: escape_interpolations(value) for name, value in values.items() if isinstance(value, str)}
    try:
        section: Any = OmegaConf.to_object(OmegaConf.merge(schema, values | escaped))
    except (ValidationError, MissingMandatoryValue) as error:
        reason = redact_credentials(str(error).splitlines()[0])
        raise UsageError(f"invalid {prefix}{error.full_key}: {reason}") from error
    for name, value in vars(section).items():  # OmegaConf coerces values, such as 2 to true
        require(value == values[name], f"{prefix}{name} must be of type {type(value).__name__}, got {values[name]!r}")
    return section


def _expand_defaults(components: Mapping[str, Config]) -> dict[str, Config]:
    return {group: registry.expand_config(group, config) for group, config in components.items()}


def _limit_job_cores(launcher: DictConfig, n_jobs: int | None) -> int | None:
    """Limit `n_jobs` to this job's share of the cores, if `launcher` runs jobs concurrently."""
    if "submitit" in launcher._target_:
        return min(launcher.cpus_per_task or 1, count_usable_cores(n_jobs))
    if "joblib" in launcher._target_:
        return min(count_usable_cores(), count_usable_cores(n_jobs))  # joblib has already limited its workers
    return n_jobs


def _parse_synonyms(text: str) -> object:
    """Parse `text` as YAML whose scalars stay strings and whose colons need no space; raise `UsageError` if invalid."""
    import yaml

    # YAML needs a space after a key's colon, which must not be added within a double-quoted name.
    spaced_text = re.sub(r'("(?:\\.|[^"])*")|:(?=\S)', lambda match: match[1] or ": ", text)
    try:
        return yaml.load(spaced_text, yaml.BaseLoader)  # keeps no, 1980 and null as strings
    except yaml.YAMLError as error:
        example = "{rock: [hard rock, rock and roll]}"
        raise UsageError(f"dataset.synonyms must be like {example!r}, got {text!r}") from error
