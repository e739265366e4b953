"""Inputs to the helpers of a training run that once gave a wrong result without an error."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from mirtag.core.config_values import redact_config
from mirtag.core.threads import get_thread_budget, limit_threads
from mirtag.core.workers import Workers
from mirtag.io.path_resolution import PathResolver
from mirtag.model import SoundSpace
from mirtag.taggers import Ensemble, KernelRidge
from mirtag.taggers.kernel_ridge import _get_last_word


def make_offset_vectors(shape):
    rng = np.random.default_rng(0)
    return rng.normal(2000, rng.uniform(1, 9, shape[1]), shape)


def test_missing_song_does_not_resolve_to_another_file_with_its_name(tmp_path):
    for name in ("01 Intro.mp3", "Abba/Greatest Hits/01.mp3", "lib/Queen/Jazz/02.mp3"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("-")
    names = (r"Live\01 Intro.mp3", r"Greatest Hits\01.mp3", r"Jazz\02.mp3")
    paths = [PathResolver(tmp_path).resolve_path(rf"C:\Music\Queen\{name}") for name in names]
    assert [path.exists() for path in paths] == [False, False, True]


def test_negated_tag_has_no_last_word():
    assert list(map(_get_last_word, ["acid jazz", "no piano", "Non vocal"])) == ["jazz", "", ""]


def test_hints_of_ensemble_members_are_restricted_to_the_selected_tags():
    ensemble = Ensemble(members={"ridge": KernelRidge(hints={"known": [4, 5, 6]}), "removed": None})
    assert ensemble.for_tags(np.array([2])).members["ridge"].hints == {"known": [6]}


@pytest.mark.parametrize("shape", [(200, 80), (70, 90)])
def test_sound_space_equals_normalized_pca(shape):
    X = make_offset_vectors(shape)
    embeddings = SoundSpace.fit(X).compute_embeddings(X)
    expected = PCA(64, svd_solver="full").fit_transform(scale(X))
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embeddings @ embeddings.T, expected @ expected.T, atol=1e-3)


def test_sound_space_mean_ignores_missing_values():
    X = make_offset_vectors((70, 90))
    X[::2, 0] = np.nan
    assert SoundSpace.fit(X).mean[0] == pytest.approx(np.nanmean(X[:, 0]))


def test_caller_thread_budget_is_restored_between_worker_results():
    with limit_threads(2):
        results = Workers(1).map(lambda _: get_thread_budget(), [0, 1])
        budgets = [(worker_budget, get_thread_budget()) for worker_budget in results]
    assert budgets == [(1, 2)] * 2


def test_secrets_are_redacted_from_the_recorded_config():
    config = {"urls": ["https://me:pw@host/x"], "hf_token": "abc", "max_tokens": "5"}
    assert redact_config(config) == {"urls": ["https://host/x"], "hf_token": "***", "max_tokens": "5"}
