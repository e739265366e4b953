import itertools

import numpy as np
import pytest
from taggers.synthetic import make_theta_and_counts

from mirtag.errors import NotConvergedWarning
from mirtag.taggers import LMSA


def test_fit_and_prediction_match_equations_9_to_11():
    theta, counts = make_theta_and_counts(0)
    beta = np.tile(counts.sum(axis=0) / counts.sum(), (4, 1))
    for _ in range(6):
        votes = np.zeros_like(beta)
        for n, m, k in itertools.product(range(12), range(3), range(4)):
            votes[k, m] += counts[n, m] * theta[n, k] * beta[k, m] / sum(theta[n, q] * beta[q, m] for q in range(4))
        beta = votes / votes.sum(axis=1, keepdims=True)
    model = LMSA(tol=0, max_iter=6).fit(theta, counts)
    np.testing.assert_allclose(model.components_, beta, rtol=1e-5)
    np.testing.assert_allclose(model.predict_proba(theta), theta @ beta, rtol=1e-5)


def test_em_stops_at_first_relative_gain_below_tol():
    model = LMSA(tol=1e-4).fit(*make_theta_and_counts(2))
    gains = np.diff(model.log_likelihoods_) / np.abs(model.log_likelihoods_[:-1])
    assert model.converged_
    assert gains[-1] < 1e-4 <= gains[:-1].min()


def test_em_warns_when_it_reaches_max_iter():
    with pytest.warns(NotConvergedWarning, match="LMSA stopped at max_iter=2"):
        LMSA(max_iter=2).fit(*make_theta_and_counts(2))


def test_unused_latent_class_keeps_tag_frequencies():
    model = LMSA().fit([[1, 0, 0], [0, 1, 0]], [[3, 0], [0, 1]])
    np.testing.assert_allclose(model.components_, [[1, 0], [0, 1], [0.75, 0.25]])
