"""The training plan: every data-dependent choice, resolved once and shared by all folds and the final model."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mirtag.core import registry
from mirtag.data.labels import Labels
from mirtag.data.views import INPUT_NAMES, Views
from mirtag.errors import DataError, MirtagError, UsageError, require
from mirtag.references import Reference
from mirtag.taggers import KnownCells, Tagger
from mirtag.taggers.adapter import get_fit_parameters, supports_unknown_labels
from mirtag.taggers.base import Problem
from mirtag.tasks import Task
from mirtag.training.pipeline import ComponentSpec, PipelineSpec
from mirtag.training.tuning import Dimension

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A pipeline whose components have been resolved for one training set."""

    pipeline: PipelineSpec
    space: dict[str, Dimension]
    """The search space; empty if nothing is tuned."""
    songs: Views
    """Used only for its input types and column names, never for its values."""
    labels: Labels
    """The labels of the training set."""
    problem: Problem
    reference: Reference
    """Never fitted, and neither is `tagger`: `create_components` copies them."""
    tagger: Tagger
    choices: list[str]
    """A line for each choice that the components made."""

    @property
    def task(self) -> Task:
        """Return the task of the labels."""
        return self.problem.task

    @property
    def seed(self) -> int:
        """Return the run's random seed."""
        return self.pipeline.tagger.seed

    def create_components(self, settings: Mapping[str, object] | None = None) -> tuple[Reference, Tagger]:
        """Return a new unfitted reference and tagger. They are resolved again only for a trial's `settings`."""
        if not settings:
            return copy.deepcopy((self.reference, self.tagger))
        trial_plan = create_plan(self.pipeline.apply_settings(settings), self.songs, self.labels, self.problem.tags)
        return trial_plan.reference, trial_plan.tagger


def select_pipeline(
    pipeline: PipelineSpec, songs: Views, labels: Labels, tags: Sequence[str]
) -> tuple[PipelineSpec, tuple[str, ...]]:
    """Return `pipeline` with a reference that suits `songs`, and the input types that it reads.

    `songs` may be a preview, so that whatever cannot work with `labels` and `tags` fails before any file is decoded.
    """
    _check_labels(labels)
    _check_task(pipeline.tagger, labels.task)
    pipeline = replace(pipeline, reference=_select_reference(pipeline, songs, labels.task), fallback_references=())
    plan = create_plan(pipeline, songs, labels, tags)
    _check_search_space(pipeline, plan.space)
    input_types = [input_type for view in plan.problem.views.values() for input_type in view.inputs]
    return pipeline, tuple(dict.fromkeys(input_types))


def create_plan(pipeline: PipelineSpec, songs: Views, labels: Labels, tags: Sequence[str]) -> Plan:
    """Resolve the components of a selected `pipeline` for `songs`, and the training set's `labels` and `tags`."""
    _check_labels(labels)
    _check_task(pipeline.tagger, labels.task)
    space = pipeline.tuner.create_search_space(pipeline.configs)
    pipeline.tuner.select_metric(labels.task)  # rejects a metric of another task
    reference, views, reference_choices, absent_views = pipeline.reference.build().plan(songs)
    artist_count = len(np.unique(labels.groups))
    problem = Problem(labels.task, len(labels), len(tags), artist_count, views, absent_views, tuple(tags))
    tagger, tagger_choices = pipeline.tagger.build().plan(problem)
    choices = [*reference_choices, *tagger_choices]
    if "valid" in get_fit_parameters(tagger):
        choices.append("it validates on the `valid` split, or else on a fifth of its artists")
    if not labels.known.all() and not supports_unknown_labels(tagger):
        tagger = KnownCells(tagger=tagger)
        choices.append("each tag is learned from the songs of which it is known")
    return Plan(pipeline, space, songs, labels, problem, reference, tagger, choices)


def _check_labels(labels: Labels) -> None:
    """Raise `DataError` if no tag's known values differ between songs."""
    if not (np.fmax.reduce(labels.y_true) > np.fmin.reduce(labels.y_true)).any():
        hint = ""
        if not labels.known.all():
            hint = "; `?` and `NaN` are unknown, and 0 says that a song lacks a tag"
        raise DataError(f"every song has the same labels, so there is nothing to learn. Add other songs{hint}")


def _check_task(tagger: ComponentSpec, task: Task) -> None:
    """Raise `UsageError` if `tagger` cannot learn `task`, listing the taggers that can."""
    if not task.is_supported_by(tagger.build().tasks):
        raise UsageError(
            f"tagger={tagger.name} cannot learn {task.name} ({task.description}). "
            f"These can: {', '.join(_find_taggers(task))}. If the labels are something else, say so with dataset.task."
        )


def _check_search_space(pipeline: PipelineSpec, space: dict[str, Dimension]) -> None:
    """Reject a setting in `space`, such as a misspelt one, that `pipeline` accepts at neither bound of its range."""
    for key, dimension in space.items():
        require(key.startswith(("reference.", "tagger.")), f"tune.space.{key} must name tagger.* or reference.*")
        try:
            pipeline.apply_settings({key: dimension.get_value(0)}).check()
        except UsageError:
            pipeline.apply_settings({key: dimension.get_value(1)}).check()


def _select_reference(pipeline: PipelineSpec, songs: Views, task: Task) -> ComponentSpec:
    """Return the first of the reference and the fallbacks of `pipeline` that suits its tagger and `songs`.

    With fallbacks, a tagger's preference for frames or words comes first. Raise `UsageError` if none suits.
    """
    requested = pipeline.reference
    tagger = pipeline.tagger.build()
    if pipeline.fallback_references and tagger.takes[0] == "frames" and "frames" in songs:
        frames = ComponentSpec.from_component("reference", "frames", requested.seed)
        return frames.apply_settings({"reference.columns": requested.config.get("columns")})
    fallbacks = [
        ComponentSpec.from_component("reference", name, requested.seed) for name in pipeline.fallback_references
    ]
    compatible = [spec for spec in (requested, *fallbacks) if _is_compatible(spec.build(), tagger, songs)]
    if tagger.prefers_words:
        compatible.sort(key=lambda spec: "words" not in spec.build().reads(songs))
    if compatible:
        return compatible[0]
    reference = requested.build()
    if reference.reads(songs):
        reason = f"it takes {' or '.join(tagger.takes)}, and that reference gives {reference.gives}"
    else:
        required = " or ".join(INPUT_NAMES[input_type] for input_type in reference.takes)
        available = " or ".join(INPUT_NAMES[input_type] for input_type in songs)
        reason = f"that reference needs {required}, and the songs have {available}"
    raise UsageError(
        f"tagger={pipeline.tagger.name} cannot work with reference={requested.name} here: {reason}. "
        f"What can:{_format_alternatives(songs, task)}"
    )


def _is_compatible(reference: Reference, tagger: Tagger, songs: Views) -> bool:
    """Return whether `reference` reads an input of `songs`, and gives an output type that `tagger` takes."""
    return bool(reference.reads(songs)) and reference.gives in tagger.takes


def _format_alternatives(songs: Views, task: Task) -> str:
    """List the combinations of reference and tagger that work for `songs` and `task`, one per line."""
    taggers = _find_taggers(task)
    references: dict[str, list[str]] = {}
    for name, reference in _build_registered("reference").items():
        tagger_names = [key for key, tagger in taggers.items() if _is_compatible(reference, tagger, songs)]
        if tagger_names and _has_required_columns(reference, songs):
            references.setdefault("|".join(tagger_names), []).append(name)
    return "".join(f"\n  reference={'|'.join(names)} with tagger={key}" for key, names in references.items())


def _has_required_columns(reference: Reference, songs: Views) -> bool:
    """Return whether `reference.plan` accepts `songs` without a `UsageError`."""
    try:
        reference.plan(songs)
    except UsageError:
        return False
    return True


def _find_taggers(task: Task) -> dict[str, Tagger]:
    """Return an instance of each registered tagger that can learn `task`, by name."""
    return {name: tagger for name, tagger in _build_registered("tagger").items() if task.is_supported_by(tagger.tasks)}


def _build_registered(group: str) -> dict[str, Any]:
    """Build every component of `group`, by name. Skip, with a warning, any that cannot be built."""
    components = {}
    for name in registry.find_entries(group):
        try:
            components[name] = ComponentSpec.from_component(group, name).build()
        except MirtagError as error:
            log.warning("%s=%s is broken: %s", group, name, error)
    return components
