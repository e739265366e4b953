"""Hyperparameter search: Bayesian optimisation (Snoek, Larochelle and Adams), random search and grid search."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mirtag.core.component import Component
from mirtag.errors import DataError, UsageError, make_unknown_name_error, require
from mirtag.tasks import Metric, Task, get_metric

METHODS = ("none", "bayes", "random", "grid")
_CANDIDATE_COUNT = 1000
_MAX_GRID_SIZE = 10_000


@dataclass
class Trial:
    """One evaluation of the objective. If it raised, `error` has the message and `score` is NaN."""

    settings: dict[str, Any]
    score: float = math.nan
    """Higher is better, so a loss such as RMSE is negated."""
    error: str = ""


@dataclass(frozen=True)
class Dimension:
    """The values of one hyperparameter: `choices`, or a range from `low` to `high`, of integers if both bounds are."""

    low: float = 0
    high: float = 1
    log: bool = False
    choices: list[Any] | None = None

    def get_value(self, position: float) -> Any:
        """Return the value at `position`, which is in [0, 1]."""
        if self.choices:
            return self.choices[min(int(position * len(self.choices)), len(self.choices) - 1)]
        if isinstance(self.low, int) and isinstance(self.high, int):
            # The margins make the bounds as likely as the integers between them.
            return round(self._interpolate_range(self.low - 0.49, self.high + 0.49, position))
        value = self._interpolate_range(self.low, self.high, position)
        return min(max(float(f"{value:.4g}"), self.low), self.high)

    def encode_value(self, value: Any) -> list[float]:
        """Encode `value` for the Gaussian process: one-hot for choices, and scaled to [0, 1] for a range."""
        if self.choices:
            return [float(value == choice) for choice in self.choices]
        scale: Callable[[float], float] = math.log if self.log else float
        return [(scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))]

    def _interpolate_range(self, low: float, high: float, position: float) -> float:
        """Return the value at `position` in [0, 1] from `low` to `high`, on a logarithmic scale if `log` is set."""
        if self.log:
            return low * (high / low) ** position
        return low + (high - low) * position


class Tuner(Component):
    """A hyperparameter search, which runs inside each training fold.

    Parameters
    ----------
    method
        `bayes` (a Gaussian process with expected improvement), `random`, `grid`, or `none` for no search.
    n_trials
        The maximum number of trials. A grid exceeds it if its choices and two values of each range need more.
    n_initial
        The number of random trials before `bayes` uses the Gaussian process.
    n_folds
        The number of inner folds on which a trial is scored, if there is no `valid` split.
    metric
        The metric to optimise. By default the task's first: tag ROC-AUC, accuracy or R².
    space
        Choices or a range for each dotted setting. They override the `search` of the reference and the tagger.
    random_state
        The seed of the inner folds and of the sampled settings.
    """

    method: str = "none"
    n_trials: int = 25
    n_initial: int = 6
    n_folds: int = 3
    metric: str | None = None
    space: dict[str, Any] = field(default_factory=dict)
    random_state: int = 0

    def create_search_space(self, configs: Mapping[str, Mapping[str, Any]]) -> dict[str, Dimension]:
        """Merge `space` over the `search` of each of the component `configs`. The result is empty for `none`."""
        if self.method not in METHODS:
            raise make_unknown_name_error("tune.method", self.method, METHODS)
        if self.method == "none":
            return {}
        require(self.n_trials >= 1, f"tune.n_trials must be an integer >= 1, got {self.n_trials}")
        require(self.n_folds >= 2, f"tune.n_folds must be an integer >= 2, got {self.n_folds}")
        if self.metric:
            get_metric(self.metric)  # rejects an unknown name
        defaults = parse_search_space({group: config.get("search") or {} for group, config in configs.items()})
        defaults = {key: dimension for key, dimension in defaults.items() if not _has_null_parent(key, configs)}
        space = {key: dimension for key, dimension in (defaults | parse_search_space(self.space)).items() if dimension}
        require(space, "nothing to tune: give ranges, such as 'tune.space.tagger.C={low:0.1,high:100.0,log:true}'")
        return space

    def select_metric(self, task: Task) -> Metric:
        """Return the metric to optimise for `task`. Raise `UsageError` if `metric` is not one of the task's."""
        if not self.metric:
            return task.metrics[0]
        metrics = {metric.name: metric for metric in task.metrics}
        if self.metric not in metrics:
            raise make_unknown_name_error(f"tune.metric for {task.name}:", self.metric, metrics)
        return metrics[self.metric]

    def search(self, objective: Callable[[dict[str, Any]], float], space: dict[str, Dimension]) -> list[Trial]:
        """Search `space` for the settings that maximise `objective`.

        Parameters
        ----------
        objective
            Returns the score of one trial's settings. If it raises anything but `OSError`, the trial is recorded as
            failed and the search continues.
        space
            The dimension of each setting, by dotted key.

        Returns
        -------
        trials
            All trials, in order. No two have the same settings.

        Raises
        ------
        DataError
            If every trial fails.
        """
        trials: list[Trial] = []
        proposals = self._iter_grid(space) if self.method == "grid" else self._iter_proposals(space, trials)
        for settings in proposals:
            try:
                trials.append(Trial(settings, float(objective(settings))))
            except OSError:
                raise
            except Exception as error:
                trials.append(Trial(settings, error=f"{type(error).__name__}: {error}"))
        if all(math.isnan(trial.score) for trial in trials):
            raise DataError(f"every trial failed; the first with {trials[0].error or 'an undefined metric'}")
        return trials

    def _iter_grid(self, space: dict[str, Dimension]) -> Iterator[dict[str, Any]]:
        """Combine all choices with as many evenly spaced values of each range as `n_trials` allows, at least two.

        Raise `UsageError` for more than `_MAX_GRID_SIZE` points.
        """
        choice_count = math.prod(len(dimension.choices) for dimension in space.values() if dimension.choices)
        range_count = sum(not dimension.choices for dimension in space.values())
        step_count = int((self.n_trials / choice_count) ** (1 / max(range_count, 1)) + 1e-9)
        positions = np.linspace(0, 1, max(2, step_count)).tolist()
        axes = [axis.choices or list(dict.fromkeys(map(axis.get_value, positions))) for axis in space.values()]
        size = math.prod(map(len, axes))
        require(size <= _MAX_GRID_SIZE, f"tune=grid allows at most {_MAX_GRID_SIZE} points, got {size}; use tune=bayes")
        return (dict(zip(space, values, strict=True)) for values in itertools.product(*axes))

    def _iter_proposals(self, space: dict[str, Dimension], trials: list[Trial]) -> Iterator[dict[str, Any]]:
        """Yield untried settings. The caller appends the result of each to `trials` before it asks for the next."""
        rng = np.random.default_rng(self.random_state)
        while len(trials) < self.n_trials:
            samples = [_decode_settings(space, row) for row in rng.random((_CANDIDATE_COUNT, len(space))).tolist()]
            tried = [trial.settings for trial in trials]
            candidates = [settings for settings in samples if settings not in tried]
            if not candidates:
                return
            scores = np.array([trial.score for trial in trials])
            if self.method == "random" or len(trials) < self.n_initial or np.isnan(scores).all():
                yield candidates[0]
                continue
            # A failed trial counts as the worst score so far, so that the search avoids its neighbourhood.
            scores = np.nan_to_num(scores, nan=np.nanmin(scores))
            tried_points = np.array([_encode_settings(space, settings) for settings in tried])
            candidate_points = np.array([_encode_settings(space, settings) for settings in candidates])
            yield candidates[_select_best_candidate(tried_points, scores, candidate_points)]


def parse_search_space(space: Mapping[str, Any], prefix: str = "") -> dict[str, Dimension | None]:
    """Flatten the nested config `space` to dimensions by dotted key, after `prefix`. None marks a removed dimension."""
    require(isinstance(space, Mapping), f"a search space must have a range for each setting, got {space!r}")
    dimensions: dict[str, Dimension | None] = {}
    for name, spec in space.items():
        key = prefix + name
        if spec is None:
            dimensions[key] = None
        elif isinstance(spec, list) and spec:
            dimensions[key] = Dimension(choices=spec)
        elif isinstance(spec, Mapping) and not {"low", "high"} & spec.keys():
            dimensions |= parse_search_space(spec, f"{key}.")
        elif _is_valid_range(spec):
            dimensions[key] = Dimension(**spec)
        else:
            expected = "[a, b] or {low: 1, high: 100, log: true}"
            raise UsageError(f"the search space of {key} must be like {expected}, got {spec}")
    return dimensions


def get_best_settings(trials: list[Trial]) -> dict[str, Any]:
    """Return the settings of the best of `trials`, or an empty dict if there are none."""
    if not trials:
        return {}
    return trials[int(np.nanargmax([trial.score for trial in trials]))].settings


def compute_expected_improvement(mean: np.ndarray, deviation: np.ndarray, best: float) -> np.ndarray:
    """Compute E[max(0, f - `best`)] for a normal f with this `mean` and standard `deviation`."""
    from scipy.stats import norm

    z = (mean - best) / np.maximum(deviation, 1e-12)
    return (mean - best) * norm.cdf(z) + deviation * norm.pdf(z)


def _is_valid_range(spec: Any) -> bool:
    """Return whether `spec` maps only `low`, `high` and optionally `log`, with low < high, and low > 0 if `log`."""
    has_valid_keys = isinstance(spec, Mapping) and spec.keys() <= {"low", "high", "log"}
    is_numeric = has_valid_keys and all(isinstance(spec.get(bound), int | float) for bound in ("low", "high"))
    return is_numeric and spec["low"] < spec["high"] and (spec["low"] > 0 or not spec.get("log"))


def _has_null_parent(key: str, config: Any) -> bool:
    """Return whether the dotted `key` is under a null node of `config`, such as a removed ensemble member."""
    for name in key.split(".")[:-1]:
        if isinstance(config, Mapping):
            config = config.get(name, {})
    return config is None


def _decode_settings(space: dict[str, Dimension], positions: list[float]) -> dict[str, Any]:
    """Map `positions`, one in [0, 1] for each dimension of `space`, to the settings' values."""
    return {key: space[key].get_value(position) for key, position in zip(space, positions, strict=True)}


def _encode_settings(space: dict[str, Dimension], settings: dict[str, Any]) -> list[float]:
    """Return `settings` as numeric coordinates for the Gaussian process; a dimension may have several."""
    return [coordinate for key in space for coordinate in space[key].encode_value(settings[key])]


def _select_best_candidate(points: np.ndarray, scores: np.ndarray, candidates: np.ndarray) -> int:
    """Fit a Gaussian process to `scores` at `points`; return the candidate index of highest expected improvement."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    matern = Matern(np.full(points.shape[1], 0.5), (0.1, 10), nu=2.5)
    kernel = ConstantKernel(1, (0.1, 10)) * matern + WhiteKernel(0.01, (1e-6, 0.3))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process = GaussianProcessRegressor(kernel, normalize_y=True).fit(points, scores)
    mean, deviation = process.predict(candidates, return_std=True)
    return int(compute_expected_improvement(mean, deviation, scores.max()).argmax())
