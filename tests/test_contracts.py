import numpy as np
import pytest

from mirtag.config.composing import compose_run_spec
from mirtag.config.overrides import CHOICE_GROUPS
from mirtag.core import registry
from mirtag.taggers import Tagger
from mirtag.testing import check_component, check_tagger

FAST_SETTINGS = {"forest": {"n_estimators": 20}}
COMPONENT_GROUPS = [group for group in CHOICE_GROUPS if group != "experiment"]


def list_built_in_components(*groups):
    components = []
    for group in groups:
        components += [
            (group, name) for name, entry in registry.find_entries(group).items() if entry.source == "mirtag"
        ]
    return components


@pytest.mark.parametrize(("group", "name"), list_built_in_components("analyzer", "features", "reference", "tagger"))
def test_component_satisfies_contract(group, name, request):
    if name in ("musicnn", "summary"):
        request.getfixturevalue("weights")
    check_component(group, name, **FAST_SETTINGS.get(name, {}))


def test_dataset_satisfies_contract(demo_directory):
    check_component("dataset", "table", path=str(demo_directory / "votes.csv"))


def test_contract_rejects_constant_tagger():
    class ConstantTagger(Tagger):
        def fit(self, X, y):
            return self

        def predict_proba(self, X):
            return np.full((len(X), 4), 0.5)

    with pytest.raises(AssertionError, match="must learn"):
        check_tagger(ConstantTagger())


@pytest.mark.parametrize(("group", "name"), list_built_in_components(*COMPONENT_GROUPS))
def test_config_builds_its_component_and_search_space(group, name):
    spec = compose_run_spec([f"{group}={name}"])
    assert spec.choices[group] == name
    assert spec.build(group).get_params()
    tuner = compose_run_spec([f"{group}={name}", "tune=bayes"]).build("tune")
    tuner.create_search_space(spec.create_pipeline().configs)
