import numpy as np
from mirtag_knn.tagger import TagPropagation
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mirtag.testing import check_component


def test_tagger_satisfies_contract():
    check_component("tagger", "knn")


def test_predictions_match_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 6))
    y = rng.random((50, 3))
    X_test = rng.normal(size=(9, 6))
    expected = make_pipeline(StandardScaler(), KNeighborsRegressor(5, metric="cosine")).fit(X, y).predict(X_test)
    np.testing.assert_allclose(TagPropagation(n_neighbors=5).fit(X, y).predict_proba(X_test), expected)
