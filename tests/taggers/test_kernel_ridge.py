import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from taggers.synthetic import compute_accuracy, make_blobs

from mirtag.data.labels import Labels
from mirtag.data.views import Views
from mirtag.taggers import KernelRidge
from mirtag.tasks import METRICS


def test_nystroem_approximation_is_close_to_exact_kernel():
    X, y = make_blobs(500)
    exact = KernelRidge(max_landmarks=400).fit(X[:400], y[:400]).predict_proba(X[400:])
    approximate = KernelRidge(max_landmarks=100).fit(X[:400], y[:400]).predict_proba(X[400:])
    assert np.abs(exact - approximate).mean() < 0.04
    assert compute_accuracy(approximate, y[400:]) > 0.85


def test_ranking_is_correct_when_each_tag_has_one_artist():
    X, y = make_blobs(90)
    y = np.column_stack([y, y[:, 0] + y[:, 1]])
    labels = Labels(y, y > 0, y, y >= 0, groups=y[:, :3].argmax(axis=1), train_only=np.zeros(len(y), bool))
    scores = KernelRidge().fit(X[:60], labels[np.arange(60)]).predict_proba(X[60:])
    assert METRICS["tag_roc_auc"](scores, y[60:]) > 0.9


def test_informative_view_outweighs_noise_view_with_higher_prior():
    X, y = make_blobs(200)
    views = Views(noise=np.random.default_rng(1).normal(size=X.shape), signal=X)
    assert KernelRidge(view_priors={"noise": 4}).fit(views, y).weights_["signal"] > 0.7


@pytest.mark.parametrize("is_exclusive", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_training_songs_are_ranked_correctly_without_held_out_signal(seed, is_exclusive):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(40, 100))
    labels = rng.random((40, 4)) < 0.4
    if is_exclusive:
        labels = np.eye(2)[np.arange(40) % 2]
    scores = KernelRidge().fit(vectors, labels * 1.0).predict_proba(vectors)
    assert roc_auc_score(labels, scores, average=None).min() > 0.9
