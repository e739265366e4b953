import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from taggers.synthetic import make_theta_and_counts

from mirtag.taggers import CBA, LMSA


@given(
    st.integers(0, 10_000), st.sampled_from([LMSA(tol=0, max_iter=30), LMSA(smoothing=0.5), CBA(tol=0, max_iter=30)])
)
def test_log_likelihood_never_decreases(seed, model):
    assert np.diff(model.fit(*make_theta_and_counts(seed)).log_likelihoods_).min() > -1e-6


@pytest.mark.parametrize("model", [LMSA(tol=0, max_iter=40), CBA(tol=0, max_iter=40)], ids=repr)
def test_em_with_unknown_labels_converges_to_complete_data_patterns(model):
    rng = np.random.default_rng(0)
    theta = np.eye(2)[rng.integers(2, size=4000)]
    counts = rng.poisson(theta @ [[0.2, 0.5, 1.3], [1.5, 0.3, 0.2]]).astype(float)
    expected = model.fit(theta, counts).components_
    counts[rng.random(counts.shape) < [0.7, 0.1, 0.3]] = np.nan
    np.testing.assert_allclose(model.fit(theta, counts).components_, expected, atol=0.04)
    assert np.diff(model.log_likelihoods_).min() > -1e-6
