"""Synthetic training data for the taggers' tests."""

import numpy as np

from mirtag.tasks import METRICS

compute_accuracy = METRICS["accuracy"]


def make_theta_and_counts(seed):
    """Return the weights of 12 songs on 4 latent classes, and their counts of 3 tags."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(1, (12, 3)).astype(float)
    counts[0] += 1
    return rng.dirichlet(np.full(4, 0.5), 12), counts


def make_blobs(song_count, column_count=6, seed=0):
    """Return `song_count` vectors of `column_count` columns from three Gaussians, and their one-hot classes."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=song_count)
    X = rng.normal(size=(song_count, column_count)) + 2.5 * np.eye(3, column_count)[classes]
    return X, np.eye(3)[classes]
