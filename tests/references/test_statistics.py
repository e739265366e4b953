import numpy as np

from mirtag.references import Harmony, Moments, Rhythm


def test_moments_are_means_then_variances(songs):
    expected = [[*frames.mean(axis=0), *frames.var(axis=0)] for frames in songs]
    np.testing.assert_allclose(Moments().fit_transform(songs), expected, rtol=1e-4)


def test_harmony_is_invariant_to_transposition():
    chroma = np.random.default_rng(0).random((300, 12)) * np.linspace(1, 2, 12)
    vectors = Harmony(columns=None).fit_transform([np.roll(chroma, shift, axis=1) for shift in range(12)])
    np.testing.assert_allclose(vectors, np.tile(vectors[0], (12, 1)), atol=1e-5)


def test_rhythm_estimates_tempo_of_click_track():
    frames = np.zeros((1200, 8))
    frames[::20] = 1
    assert Rhythm(columns=None).fit_transform([frames])[0, -1] == 120
