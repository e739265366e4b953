import itertools

import numpy as np
from taggers.synthetic import make_theta_and_counts

from mirtag.taggers import CBA


def test_fit_matches_explicit_em_updates():
    theta, counts = make_theta_and_counts(1)
    y = counts > 0
    beta = np.tile(y.mean(axis=0), (4, 1))
    for _ in range(6):
        responsibilities = np.zeros((12, 3, 4))
        for n, m in itertools.product(range(12), range(3)):
            joint = theta[n] * np.where(y[n, m], beta[:, m], 1 - beta[:, m])
            responsibilities[n, m] = joint / joint.sum()
        beta = ((responsibilities * y[:, :, None]).sum(axis=0) / responsibilities.sum(axis=0)).T
    np.testing.assert_allclose(CBA(tol=0, max_iter=6).fit(theta, counts).components_, beta, rtol=1e-5)
