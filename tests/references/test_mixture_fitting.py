import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans as ScikitKMeans

from mirtag.errors import DataError
from mirtag.references import GMM, Codebook, mixture_fitting
from mirtag.references.mixture_fitting import KMeans

DEGENERATE_SONGS = [np.zeros((100, 3)), np.tile([[1.0, 0, 5], [2, 0, 5]], (50, 1))]


def make_clustered_frames(width):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(300, width))
    return np.float32(centres[rng.integers(300, size=6000)] + rng.normal(size=(6000, width)))


@pytest.fixture(scope="module", params=[GMM, Codebook])
def degenerate_reference(request):
    """Fitted on silence and constant columns, with more components than distinct frames."""
    return request.param(n_components=16).fit(DEGENERATE_SONGS)


def test_degenerate_fit_outputs_distributions(degenerate_reference):
    theta = degenerate_reference.transform([*DEGENERATE_SONGS, np.full((2, 3), 1e6)])
    np.testing.assert_allclose(theta.sum(axis=1), 1, atol=1e-6)


def test_degenerate_fit_separates_silence_from_sound(degenerate_reference):
    silence, sound = degenerate_reference.transform(DEGENERATE_SONGS)
    assert silence @ sound < 1e-9


def test_degenerate_fit_has_finite_score(degenerate_reference):
    assert np.isfinite(degenerate_reference.score(DEGENERATE_SONGS))


def test_too_few_frames_error_suggests_remedy():
    with pytest.raises(DataError, match=r"Lower reference\.n_components"):
        GMM().fit([np.ones((10, 3))])


def test_kmeans_finds_separated_clusters():
    points = np.repeat(np.eye(4, dtype=np.float32) * 10, 50, axis=0)
    assert sorted(KMeans(n_clusters=4).fit(points).centres_.argmax(axis=1)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("distinct_count", "zero_count", "cluster_count"), [(200, 20_000, 201), (255, 1, 256), (9, 500, 64), (0, 9, 1)]
)
def test_kmeans_reaches_zero_distortion_with_a_cluster_per_distinct_frame(distinct_count, zero_count, cluster_count):
    distinct_frames = np.random.default_rng(0).normal(size=(distinct_count, 8))
    frames = np.vstack([distinct_frames, np.zeros((zero_count, 8))]).astype(np.float32)
    kmeans = KMeans(n_clusters=cluster_count).fit(frames)
    assert kmeans.centres_.shape == (cluster_count, 8)
    assert cdist(frames, kmeans.centres_).min(axis=1).max() < 1e-5
    assert kmeans.log_likelihoods_[-1] == pytest.approx(0, abs=1e-4)
    assert kmeans.n_iter_ < 4


@pytest.mark.parametrize("width", [2, 40])
def test_kmeans_distortion_matches_scikit_learn(width):
    frames = make_clustered_frames(width)
    initial = KMeans(n_clusters=80, tol=0, max_iter=1).fit(frames)
    actual = KMeans(n_clusters=80, tol=0, max_iter=33).fit(frames)
    expected = ScikitKMeans(80, init=initial.centres_, max_iter=32, tol=0).fit(frames)
    distortion = cdist(frames, actual.centres_, "sqeuclidean").min(axis=1).mean()
    assert distortion == pytest.approx(expected.inertia_ / len(frames), rel=5e-3)
    assert distortion == pytest.approx(-actual.log_likelihoods_[-1], rel=5e-3)


@pytest.mark.parametrize("width", [2, 8, 40])
def test_sparse_em_reaches_likelihood_of_dense_em(width, monkeypatch):
    songs = [make_clustered_frames(width)]
    mixture = GMM(n_components=100, frame_fraction=1, tol=0, max_iter=20)
    sparse_score = mixture.fit(songs).score(songs)
    assert np.diff(mixture.log_likelihoods_).min() > -1e-4
    monkeypatch.setattr(mixture_fitting, "_SHORTLIST_SIZE", 100)
    assert sparse_score == pytest.approx(mixture.fit(songs).score(songs), abs=0.01)
