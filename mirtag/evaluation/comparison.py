"""Leaderboards: ranking systems, and testing their differences for significance.

A system is a set of runs whose settings differ only in the seed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mirtag.core.threads import map_blocks
from mirtag.data.folds import find_pairs_with_common_key, link_groups
from mirtag.errors import require
from mirtag.evaluation.protocol import WHOLE_TEST_SET
from mirtag.evaluation.record import Run
from mirtag.evaluation.scored import format_html_table
from mirtag.evaluation.uncertainty import SIGNIFICANCE_LEVEL, RepeatedRuns, compute_influence_values, group_artists
from mirtag.tasks import Metric, get_metric
from mirtag.training.pipeline import SIZE_SETTING

if TYPE_CHECKING:
    import pandas

_PATH_PREFIXES = ("dataset.path", "dataset.audio_path", "dataset.music")
# Parameters that do not define a system: the seed, results of the run, and file locations.
_NON_SETTING_PREFIXES = ("seed", "name", "plan", "tuned.", "evaluated", "replayed", *_PATH_PREFIXES)
_LABELLED_GROUPS = ("features", "tune")
_PREFERRED_LABEL_KEYS = ("tagger", "reference", "evaluated", "dataset.path")
_HASH_PREFIXES = ("code.", "data.")


@dataclass
class Standing:
    """One system's entry on one leaderboard.

    Attributes
    ----------
    label
        The system's name, with the settings that distinguish it from the others.
    runs
        One run for each seed.
    value
        The metric's mean over the seeds.
    spread
        Its standard deviation over the seeds; None for a single run.
    interval
        The 95% confidence interval of `value`, over artists and seeds.
    behind
        The absolute difference between `value` and the best system's.
    behind_interval
        The 95% confidence interval of that difference.
    p_value
        The p-value of that difference, Bonferroni-corrected for all pairs of systems on the leaderboard.
    has_too_few_seeds
        Whether the difference is significant over artists, and only the variance between seeds leaves it undecided.
    """

    label: str
    runs: list[Run]
    value: float
    spread: float | None
    interval: tuple[float, float]
    behind: float
    behind_interval: tuple[float, float]
    p_value: float
    has_too_few_seeds: bool

    @property
    def run(self) -> Run:
        """Return the run with the lowest seed."""
        return self.runs[0]

    @property
    def is_significantly_worse(self) -> bool:
        """Return whether the difference from the best system is significant at the 5% level."""
        return self.p_value < SIGNIFICANCE_LEVEL


@dataclass
class Leaderboard:
    """A ranking of systems that were tested on the same songs and labels, with comparable folds.

    Attributes
    ----------
    dataset
        The dataset's name.
    description
        The dataset, the numbers of test songs and tags, and the split.
    metric
        The name of the metric by which the systems are ranked.
    standings
        One entry for each system, best first.
    """

    dataset: str
    description: str
    metric: str
    standings: list[Standing]

    @property
    def varied(self) -> list[str]:
        """Return the keys of the settings in which the systems differ."""
        return _find_varied_settings([standing.run for standing in self.standings])

    @property
    def table(self) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each system."""
        import pandas

        return pandas.DataFrame(self.get_rows()).set_index("run").astype({"sd_over_seeds": float})

    def get_rows(self) -> list[dict[str, object]]:
        """Return each row of `table` as a dict, with the system's label under `run`."""
        return [
            {
                "run": standing.label,
                "value": standing.value,
                "low": standing.interval[0],
                "high": standing.interval[1],
                "behind": standing.behind,
                "behind_low": standing.behind_interval[0],
                "behind_high": standing.behind_interval[1],
                "lead_is_real": standing.is_significantly_worse,
                "p_value": standing.p_value,
                "seeds": len(standing.runs),
                "sd_over_seeds": standing.spread,
                "too_few_seeds": standing.has_too_few_seeds,
            }
            for standing in self.standings
        ]

    def _repr_html_(self) -> str:
        return format_html_table(self.table, f"{self.metric}; {self.description}")


class Leaderboards(list[Leaderboard]):
    """A list of leaderboards that a notebook renders as tables."""

    def _repr_html_(self) -> str:
        return "".join(board._repr_html_() for board in self)


def build_leaderboards(runs: Sequence[Run], metrics: Sequence[str] = (), *, draws: int = 1000) -> Leaderboards:
    """Build a leaderboard for each set of comparable `runs` and each of `metrics`, by default the task's first.

    `draws` is the maximum number of artist groups in the jackknife.
    """
    require(draws >= 20, f"draws must be an integer >= 20, got {draws}")
    requested_metrics = list(map(get_metric, dict.fromkeys(metrics)))
    comparable_runs = _group_comparable_runs([run for run in runs if run.metrics])
    system_sets = list(map(_group_by_system, comparable_runs))
    label_sets = _label_systems(system_sets)
    boards = Leaderboards()
    for systems, labels in zip(system_sets, label_sets, strict=True):
        first_run = systems[0][0]
        for metric in requested_metrics or [get_metric(next(iter(first_run.metrics)))]:
            scored_systems = {
                label: repeats
                for label, repeats in zip(labels, systems, strict=True)
                if all(metric.name in run.metrics for run in repeats)
            }
            if scored_systems:
                _append_leaderboard(boards, _rank_systems(scored_systems, metric, draws))
    return boards


def format_run_label(run: Run, keys: Sequence[str], name: str) -> str:
    """Format `name` followed by `key=value` for each of `keys` that is set in `run`."""
    return " ".join([name, *(f"{key}={run.params[key]}" for key in keys if run.params.get(key) is not None)])


def is_setting_varied(key: str, run_settings: Sequence[dict[str, Any]]) -> bool:
    """Return whether `key` has different values among those of `run_settings` that selected the same component."""
    group, dot, _ = key.partition(".")
    values_by_component = defaultdict(set)
    for settings in run_settings:
        if key in settings:
            values_by_component[settings.get(group) if dot else None].add(str(settings[key]))
    return any(len(values) > 1 for values in values_by_component.values())


def _append_leaderboard(boards: Leaderboards, board: Leaderboard) -> None:
    """Append `board`, numbered if its description is taken, as it can be by other labels or other predefined folds."""
    descriptions = [previous.description for previous in boards if previous.metric == board.metric]
    duplicate_count = sum(description.partition(" (set ")[0] == board.description for description in descriptions)
    if duplicate_count:
        board.description += f" (set {duplicate_count + 1})"
    boards.append(board)


def _group_comparable_runs(runs: list[Run]) -> list[list[Run]]:
    """Group the runs that can be ranked together. A run without folds joins every group with its test songs."""
    fixed_runs = [run for run in runs if run.split_description == WHOLE_TEST_SET]
    groups = _group_by_folds([run for run in runs if run.split_description != WHOLE_TEST_SET])
    for run in fixed_runs:
        matches = [group for group in groups if group[0].test_set_hash == run.test_set_hash]
        if not matches:
            groups.append([run])
        for group in matches:
            group.append(run)
    return groups


def _group_by_folds(runs: list[Run]) -> list[list[Run]]:
    """Group runs with equal test folds, or with random folds from the same protocol. Training songs may differ."""
    keys = []
    for run in runs:
        prefix = f"{run.test_set_hash} {bool(run.params.get('protocol.reference_on_all'))}"
        protocol_key = f"{prefix} {run.split_description}" if run.has_random_folds else ""
        keys.append([f"{prefix} {run.folds_hash}", protocol_key])
    group_ids = link_groups(len(runs), find_pairs_with_common_key(keys))
    groups = defaultdict(list)
    for group_id, run in zip(group_ids, runs, strict=True):
        groups[group_id].append(run)
    return [groups[group_id] for group_id in sorted(groups)]


def _group_by_system(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that differ only in seed, sorted by seed. Runs with equal seeds and metrics count once."""
    groups: dict[str, dict[str, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run.seed if isinstance(run.seed, int) else 0):
        system = repr((run.name, run.params.get("evaluated"), sorted(_get_settings(run).items())))
        groups[system].setdefault(repr((run.seed, run.metrics)), run)
    return [list(group.values()) for group in groups.values()]


def _rank_systems(systems: dict[str, list[Run]], metric: Metric, draws: int) -> Leaderboard:
    """Rank `systems` by their mean `metric` over seeds, with intervals and p-values against the best system."""
    # The artist groups come from a trained run if there is one, since a score table has no audio to link duplicates.
    all_runs = [run for runs in systems.values() for run in runs]
    base_run = min(all_runs, key=lambda run: ("evaluated" in run.params, run.split_description == WHOLE_TEST_SET))
    base_predictions = base_run.load_predictions()
    ids, first_rows = np.unique(base_predictions.ids, return_index=True)
    groups = group_artists(base_predictions.artists[first_rows], draws)

    def compute_run_influence(run: Run) -> np.ndarray:
        predictions = run.load_predictions()
        return compute_influence_values(predictions, groups[np.searchsorted(ids, predictions.ids)], metric)

    influence_values = iter(list(map_blocks(compute_run_influence, all_runs)))
    repeats = {}
    for label, runs in systems.items():
        seeds = tuple(run.seed for run in runs)
        values = np.array([run.metrics[metric.name] for run in runs])
        repeats[label] = RepeatedRuns(seeds, values, np.array([next(influence_values) for _ in runs]))
    ranking = sorted(repeats, key=lambda label: -metric.sign * repeats[label].mean)
    best = repeats[ranking[0]]
    standings = []
    for label in ranking:
        system = repeats[label]
        difference = abs(best.mean - system.mean)
        margin = best.compute_difference_margin(system)
        p_value = best.compute_p_value(system, system_count=len(ranking))
        p_value_over_artists = best.average_seeds().compute_p_value(system.average_seeds(), system_count=len(ranking))
        standing = Standing(
            label,
            systems[label],
            value=system.mean,
            spread=float(system.values.std(ddof=1)) if len(system.values) > 1 else None,
            interval=system.compute_interval(metric),
            behind=difference,
            behind_interval=(difference - margin, difference + margin),
            p_value=p_value,
            has_too_few_seeds=p_value_over_artists < SIGNIFICANCE_LEVEL <= p_value,
        )
        standings.append(standing)
    tag_count = base_predictions.truth.shape[1]
    description = f"{base_run.dataset}: {len(ids)} test songs, {tag_count} tags, {base_run.split_description}"
    return Leaderboard(base_run.dataset, description, metric.name, standings)


def _get_settings(run: Run) -> dict[str, Any]:
    """Return the parameters of `run` that define its system."""
    return {key: value for key, value in run.params.items() if not key.startswith(_NON_SETTING_PREFIXES)}


def _find_varied_settings(runs: Sequence[Run]) -> list[str]:
    """Return the keys in which `runs` differ, except for hashes and for what follows from the choice of component."""
    run_settings = list(map(_get_settings, runs))
    keys = sorted(key for key in set().union(*run_settings) if key in _LABELLED_GROUPS or "." in key)
    return [key for key in keys if not key.startswith(_HASH_PREFIXES) and is_setting_varied(key, run_settings)]


def _label_systems(system_sets: list[list[list[Run]]]) -> list[list[str]]:
    """Return a unique label for each system of each set. All sets are labelled by the same settings."""
    run_sets = [[repeats[0] for repeats in systems] for systems in system_sets]
    all_runs = [run for runs in run_sets for run in runs]
    keys = {key for key in _find_varied_settings(all_runs) if not key.startswith(("dataset.", "protocol."))}
    keys.update(*map(_find_varied_settings, run_sets))
    return [_create_unique_labels(runs, sorted(keys - {SIZE_SETTING})) for runs in run_sets]


def _create_unique_labels(runs: Sequence[Run], keys: list[str]) -> list[str]:
    """Label `runs` by `keys`. Equal labels get the first parameter that tells them apart, or else their directory."""
    labels = [format_run_label(run, keys, run.name) for run in runs]
    for name in {name for name in labels if labels.count(name) > 1}:
        duplicates = {index: run for index, run in enumerate(runs) if labels[index] == name}
        key = _find_distinguishing_key(list(duplicates.values()))
        for index, run in duplicates.items():
            if key:
                labels[index] = format_run_label(run, [key], name)
            else:
                labels[index] = f"{name} ({run.folder.parent.name}/{run.folder.name})"
    return labels


def _find_distinguishing_key(runs: list[Run]) -> str | None:
    """Return the first parameter that has a distinct value in every one of `runs`, or None if there is none.

    Try `_PREFERRED_LABEL_KEYS` first, then the settings in alphabetical order.
    """
    for key in (*_PREFERRED_LABEL_KEYS, *sorted(set().union(*map(_get_settings, runs)))):
        if len({str(run.params.get(key)) for run in runs}) == len(runs):
            return key
    return None
