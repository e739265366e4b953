import numpy as np
import pytest
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from mirtag.core.threads import limit_threads
from mirtag.references import GMM
from mirtag.taggers import LMSA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module", params=["diag", "full"])
def mixtures(request, songs, standardized_frames):
    """Our mixture and scikit-learn's, after 10 iterations from the same initial parameters."""
    settings = {"n_components": 8, "covariance_type": request.param, "reg_covar": 1e-3, "tol": 0}
    initial = GMM(**settings, frame_fraction=1, max_iter=1).fit(songs)
    precisions = 1 / initial.covariances_ if request.param == "diag" else np.linalg.inv(initial.covariances_)
    expected = GaussianMixture(
        **settings, max_iter=10, weights_init=initial.weights_, means_init=initial.means_, precisions_init=precisions
    )
    return GMM(**settings, frame_fraction=1, max_iter=11).fit(songs), expected.fit(standardized_frames)


def test_parameters_match_scikit_learn(mixtures):
    actual, expected = mixtures
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-3)


def test_transform_matches_mean_posterior_of_scikit_learn(mixtures, songs, standardized_frames):
    actual, expected = mixtures
    theta = expected.predict_proba(standardized_frames).reshape(20, 200, 8).mean(axis=1)
    assert np.abs(actual.transform(songs) - theta).sum(axis=1).max() < 1e-3


def test_score_matches_scikit_learn(mixtures, songs, standardized_frames):
    actual, expected = mixtures
    assert actual.score(songs) == pytest.approx(expected.score(standardized_frames), abs=1e-3)


def test_log_likelihood_is_non_decreasing(mixtures):
    actual, _ = mixtures
    assert np.diff(actual.log_likelihoods_).min() > -1e-5


def test_fit_is_invariant_to_thread_count():
    songs = list(np.random.default_rng(0).normal(size=(4, 10_000, 4)))
    means = []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            means.append(GMM(n_components=8, frame_fraction=1, max_iter=3).fit(songs).means_)
    np.testing.assert_array_equal(*means)


def test_gmm_works_in_scikit_learn_pipeline(songs, tag_counts):
    pipeline = make_pipeline(GMM(), LMSA()).set_params(gmm__n_components=4).fit(songs, tag_counts)
    np.testing.assert_allclose(pipeline.predict_proba(songs).sum(axis=1), 1)
