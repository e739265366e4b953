import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from taggers.synthetic import compute_accuracy, make_blobs

from mirtag.core.registry import create_component
from mirtag.data.labels import Labels
from mirtag.data.views import Views, select_rows
from mirtag.tasks import pooling


@pytest.fixture(scope="module", params=["stacking", "bma"])
def fitted_ensemble(request):
    X, y = make_blobs(200)
    words = np.random.default_rng(1).poisson(1, (200, 10)) * (np.arange(200) % 2)[:, None]  # noise, on odd rows
    views = Views(columns=X, words=csr_matrix(words.astype(float)))
    member_views = {"svm": ["columns"], "ridge": ["columns"], "words": ["words"]}
    model = create_component("tagger", "ensemble", method=request.param, views=member_views)
    return model.fit(select_rows(views, np.arange(140)), Labels.from_array(y[:140])), views, y


def test_uninformative_member_has_low_weight(fitted_ensemble):
    model, _, _ = fitted_ensemble
    assert model.weights_["words"] < 0.3 * sum(model.weights_.values())


def test_songs_without_lyrics_are_predicted_by_remaining_members(fitted_ensemble):
    model, views, y = fitted_ensemble
    rows = np.arange(140, 200, 2)
    assert compute_accuracy(model.predict_proba(select_rows(views, rows)), y[rows]) > 0.8


def test_pool_of_one_member_equals_logistic_regression():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 1))
    presence = rng.random((5000, 1)) < 1 / (1 + np.exp(1 - 2 * logits))
    pool = pooling.fit_pool(logits[None], presence, False)
    expected = LogisticRegression().fit(logits, presence.ravel())
    np.testing.assert_allclose([*pool.weights, *pool.bias], [expected.coef_[0, 0], *expected.intercept_], atol=0.01)
