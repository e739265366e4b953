"""Immutable specifications from which components, and pipelines of them, are built."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mirtag.core import registry
from mirtag.core.config_values import Config, get_parent_mapping
from mirtag.errors import make_unknown_name_error, require
from mirtag.taggers.adapter import get_fit_parameters
from mirtag.taggers.base import TARGET_TYPES, PretrainedTagger, Tagger
from mirtag.taggers.scikit import ensure_tagger
from mirtag.training.tuning import Tuner

SIZE_SETTING = "reference.n_components"
"""The one setting that is part of a pipeline's name, as K."""
_BASE_CLASSES = {
    "dataset": "mirtag.datasets.Dataset",
    "features": "mirtag.features.Extractor",
    "reference": "mirtag.references.Reference",
}


@dataclass(frozen=True)
class ComponentSpec:
    """The specification of one component of `group`: a `prototype` to copy, or else a `config` to instantiate."""

    group: str
    name: str
    config: Config = field(default_factory=dict)
    prototype: Any = None
    seed: int = 0

    @classmethod
    def from_component(cls, group: str, component: object, seed: int = 0) -> Self:
        """Create the specification of `component`, an object or a name registered in `group`, with `seed`."""
        if not isinstance(component, str):
            return cls(group, type(component).__name__, prototype=component, seed=seed)
        entries = registry.find_entries(group)
        if component not in entries:
            raise make_unknown_name_error(group, component, entries)
        config = entries[component].load_config()
        config.pop("defaults", None)
        return cls(group, component, config, seed=seed)

    def apply_settings(self, settings: Mapping[str, object]) -> Self:
        """Return a copy with those of the dotted `settings` that are in this group, such as `tagger.C`."""
        settings = {key: value for key, value in settings.items() if key.startswith(f"{self.group}.")}
        if not settings:
            return self
        if self.prototype is not None:
            parameters = {key.partition(".")[2].replace(".", "__"): value for key, value in settings.items()}
            return replace(self, prototype=copy.deepcopy(self.prototype).set_params(**parameters))
        config = copy.deepcopy(self.config)
        for key, value in settings.items():
            parent, name = get_parent_mapping({self.group: config}, key)
            parent[name] = value
        return replace(self, config=config)

    def build(self) -> Any:
        """Build a new component, and check that it implements its group's interface."""
        if self.prototype is None:
            component = registry.build_component(self.group, copy.deepcopy(self.config), seed=self.seed)
        else:
            component = copy.deepcopy(self.prototype)
        if self.group == "tagger":
            return _adapt_tagger(component)
        if self.group in _BASE_CLASSES:
            base_class = _BASE_CLASSES[self.group]
            is_subclass = isinstance(component, registry.import_target(base_class))
            require(is_subclass, f"{type(component).__name__} must subclass {base_class}")
        return component


@dataclass(frozen=True)
class PipelineSpec:
    """The specification of a pipeline: a reference, a tagger, and the search over their hyperparameters."""

    reference: ComponentSpec
    tagger: ComponentSpec
    tuner: Tuner = field(default_factory=Tuner)
    fallback_references: tuple[str, ...] = ()
    """The references to try if `reference` is a default that does not suit the input. Empty if it was selected."""

    def apply_settings(self, settings: Mapping[str, object]) -> Self:
        """Return a copy with the dotted `settings` of a tuning trial applied to the reference and the tagger."""
        reference = self.reference.apply_settings(settings)
        return replace(self, reference=reference, tagger=self.tagger.apply_settings(settings))

    def check(self) -> None:
        """Raise `UsageError` for an unknown setting or an untrainable tagger. No data is needed."""
        self.reference.build()
        name = self.tagger.name
        require(
            not isinstance(self.tagger.build(), PretrainedTagger),
            f"tagger={name} is pretrained, and learns nothing. Score it with `mirtag evaluate {name} dataset=...`",
        )

    @property
    def configs(self) -> dict[str, Config]:
        """Return the configs of the reference and the tagger, by group."""
        return {"reference": self.reference.config, "tagger": self.tagger.config}

    @property
    def name(self) -> str:
        """Return a name like `forest on moments`, or the name that the tagger's config gives this pair."""
        pair_names = self.tagger.config.get("named", {})
        return pair_names.get(self.reference.name) or f"{self.tagger.name} on {self.reference.name}"

    @property
    def full_name(self) -> str:
        """Return the name with the reference's size, if it has one: `LMSA K=256`."""
        size = self.reference.build().get_params(deep=False).get("n_components")
        if size:
            return f"{self.name} K={size}"
        return self.name


def _adapt_tagger(estimator: object) -> Tagger:
    """Return `estimator` as a `Tagger`. Reject an unknown `learns_from`, or an unsupported `fit` parameter."""
    tagger = ensure_tagger(estimator)
    if tagger.learns_from not in TARGET_TYPES:
        raise make_unknown_name_error("learns_from", tagger.learns_from, TARGET_TYPES)
    get_fit_parameters(tagger)  # rejects a `fit` parameter that cannot be supplied
    return tagger
