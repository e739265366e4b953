"""Search spaces and hyperparameter search."""

import math

import numpy as np
import pytest

from mirtag.core import registry
from mirtag.errors import UsageError
from mirtag.training.pipeline import ComponentSpec, PipelineSpec
from mirtag.training.tuning import Tuner, compute_expected_improvement, get_best_settings, parse_search_space

SPACE = parse_search_space(
    {"C": {"low": 1e-3, "high": 1e3, "log": True}, "k": {"low": 1, "high": 9}, "mode": ["valid", "invalid"]}
)


def compute_quadratic_objective(settings):
    if settings["mode"] == "invalid":
        raise ValueError("invalid mode")
    return -((math.log10(settings["C"]) - 1) ** 2) - (settings["k"] - 3) ** 2 / 4


@pytest.fixture(scope="module")
def bayes_trials():
    return Tuner(method="bayes").search(compute_quadratic_objective, SPACE)


def test_expected_improvement_matches_monte_carlo_estimate():
    samples = np.random.default_rng(0).normal(0.2, 0.5, 1_000_000)
    expected = np.maximum(samples - 0.4, 0).mean()
    assert compute_expected_improvement(np.array([0.2]), np.array([0.5]), 0.4)[0] == pytest.approx(expected, abs=1e-3)


def test_bayes_trials_are_distinct(bayes_trials):
    assert len({str(trial.settings) for trial in bayes_trials}) == 25


def test_failed_trial_records_its_error(bayes_trials):
    assert "ValueError: invalid mode" in {trial.error for trial in bayes_trials}


def test_bayes_finds_the_maximum_despite_failed_trials(bayes_trials):
    assert compute_quadratic_objective(get_best_settings(bayes_trials)) > -0.3


def test_integer_range_gives_integer_settings(bayes_trials):
    assert type(get_best_settings(bayes_trials)["k"]) is int


@pytest.mark.parametrize("method", ["bayes", "random", "grid"])
def test_small_space_is_searched_exhaustively_without_repeats(method):
    space = parse_search_space({"k": {"low": 1, "high": 4}})
    trials = Tuner(method=method).search(lambda settings: settings["k"], space)
    assert sorted(trial.settings["k"] for trial in trials) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": 3}, "range for each"),
        ({"metric": "auc"}, "tag_roc_auc"),
        ({"n_trials": 0}, "tune.n_trials must be an integer >= 1, got 0"),
    ],
)
def test_invalid_tuner_is_rejected_before_the_search(settings, message):
    with pytest.raises(UsageError, match=message):
        Tuner(method="bayes", **settings).create_search_space({})


@pytest.mark.parametrize("spec", [3, [], {"low": 2, "high": 1}, {"low": 0, "high": 1, "log": True}, {"low": 1}])
def test_invalid_range_error_names_the_setting(spec):
    with pytest.raises(UsageError, match=r"tagger\.C"):
        parse_search_space({"tagger": {"C": spec}})


@pytest.mark.parametrize("name", registry.find_entries("tagger"))
def test_default_search_space_has_only_valid_tagger_settings(name):
    configs = {"tagger": registry.find_entries("tagger")[name].load_config(), "reference": {"use": "moments"}}
    configs["tagger"].pop("defaults", None)
    space = Tuner(method="bayes").create_search_space(configs)
    reference = ComponentSpec.from_component("reference", "moments")
    pipeline = PipelineSpec(reference, ComponentSpec.from_component("tagger", name))
    for key, dimension in space.items():
        pipeline.apply_settings({key: dimension.get_value(1)}).check()
    assert all(key.startswith("tagger.") for key in space)


def test_removed_ensemble_member_is_not_searched():
    ensemble = registry.find_entries("tagger")["ensemble"].load_config() | {"members": {"svm": None}}
    assert list(Tuner(method="bayes").create_search_space({"tagger": ensemble})) == ["tagger.method"]
