import numpy as np

from mirtag.references import GMM, JointGMM

SETTINGS = {"n_components": 6, "max_iter": 8, "tol": 0}


def test_log_likelihood_is_non_decreasing(songs, tag_counts):
    assert np.diff(JointGMM(**SETTINGS).fit(songs, tag_counts).log_likelihoods_).min() > -1e-5


def test_zero_tag_weight_equals_gmm(songs, tag_counts):
    unweighted = JointGMM(**SETTINGS, tag_weight=0).fit(songs, tag_counts)
    np.testing.assert_allclose(unweighted.means_, GMM(**SETTINGS).fit(songs).means_, atol=1e-4)
