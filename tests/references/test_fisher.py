import numpy as np
from scipy.stats import norm

from mirtag.references import FisherVector


def test_transform_matches_fisher_vector_equations(songs, standardized_frames):
    fisher = FisherVector(n_components=3).fit(songs)
    z_scores = (standardized_frames[:200, None] - fisher.means_) / np.sqrt(fisher.covariances_)
    joint = fisher.weights_ * (norm.pdf(z_scores) / np.sqrt(fisher.covariances_)).prod(axis=2)
    weights = (joint / joint.sum(axis=1, keepdims=True) / np.sqrt(fisher.weights_))[:, :, None]
    mean_gradient = (weights * z_scores).mean(axis=0)
    variance_gradient = (weights * (z_scores**2 - 1)).mean(axis=0) / np.sqrt(2)
    gradient = np.concatenate([mean_gradient, variance_gradient]).ravel()
    roots = np.sign(gradient) * np.sqrt(np.abs(gradient))
    np.testing.assert_allclose(fisher.transform(songs[:1])[0], roots / np.linalg.norm(roots), atol=2e-3)
