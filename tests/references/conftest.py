import numpy as np
import pytest


@pytest.fixture(scope="module")
def songs():
    """20 songs of (200, 5) frames, each drawn from 2 to 6 of the same clusters."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 2, (6, 5))
    return [100 + centres[rng.integers(0, 2 + song % 5, 200)] + rng.normal(size=(200, 5)) for song in range(20)]


@pytest.fixture(scope="module")
def standardized_frames(songs):
    frames = np.vstack(songs)
    return (frames - frames.mean(axis=0)) / frames.std(axis=0)


@pytest.fixture
def tag_counts():
    return np.eye(5)[np.arange(20) % 5]
