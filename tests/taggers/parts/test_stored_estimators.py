"""Estimators that are stored as arrays make the same predictions as scikit-learn's."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn import (
    decomposition,
    discriminant_analysis,
    ensemble,
    kernel_approximation,
    linear_model,
    naive_bayes,
    preprocessing,
    svm,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from taggers.synthetic import make_blobs

import mirtag
from mirtag.core.registry import create_component
from mirtag.model import archive
from mirtag.taggers import Classifier, Regressor
from mirtag.taggers.parts.stored_estimators import StoredModel

X, X_TEST = np.random.default_rng(0).poisson(1.5, (2, 150, 6)) * 1.0
STEPS = [preprocessing.StandardScaler(), kernel_approximation.Nystroem(n_components=30, random_state=0)]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("steps", "estimator"),
    [
        (STEPS[:1], linear_model.LogisticRegression()),
        (STEPS, linear_model.RidgeClassifier()),
        ([], discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1)),
        ([], discriminant_analysis.QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.5)),
        ([], naive_bayes.MultinomialNB()),
        ([], naive_bayes.BernoulliNB()),
        ([decomposition.LatentDirichletAllocation(4, random_state=0)], svm.LinearSVC(random_state=0)),
        ([discriminant_analysis.LinearDiscriminantAnalysis()], linear_model.LogisticRegression()),
        ([], svm.LinearSVC(random_state=0)),
        ([], svm.SVC(C=3)),
    ],
)
def test_stored_classifier_matches_scikit_learn(steps, estimator, n_classes):
    classes = X[:, :n_classes].argmax(axis=1)
    y = np.eye(n_classes)[classes]
    pipeline = clone(make_pipeline(*steps, estimator)).fit(X, classes)
    if hasattr(pipeline, "predict_proba"):
        expected = pipeline.predict_proba(X_TEST)
    else:
        margins = pipeline.decision_function(X_TEST)
        if n_classes == 2:
            margins = np.column_stack([0 * margins, margins])
        expected = softmax(margins, axis=1)
    tagger = archive.round_trip_value(Classifier(estimator=estimator, steps=steps).fit(X, y))
    assert isinstance(tagger.models_[0], StoredModel)
    for songs in (X_TEST, csr_matrix(X_TEST)):
        assert_allclose(tagger.predict_proba(songs), expected, atol=1e-8)
    assert_allclose(clone(tagger).fit(X, y).predict_proba(X_TEST), expected, atol=1e-8)


@pytest.mark.parametrize("estimator", [linear_model.RidgeCV(), svm.SVR()])
def test_stored_regressor_matches_scikit_learn(estimator):
    y = preprocessing.scale(X[:, :1] - X[:, 1:2] ** 2)
    tagger = archive.round_trip_value(Regressor(estimator=estimator).fit(X, y))
    assert_allclose(tagger.predict(X_TEST)[:, 0], clone(estimator).fit(X, y[:, 0]).predict(X_TEST), atol=1e-3)


def test_stored_multi_label_forest_matches_scikit_learn():
    train, y = make_blobs(80)
    test, _ = make_blobs(40, seed=1)
    y = np.column_stack([y, train[:, 4] > 0, np.zeros(80), np.ones(80)]).astype(int)
    forest = ensemble.RandomForestClassifier(15, min_samples_leaf=3, random_state=0)
    actual = Classifier(estimator=forest).fit(train, y).predict_proba(test)
    pairs = zip(forest.fit(train, y).predict_proba(test), forest.classes_, strict=True)
    expected = [probabilities @ classes for probabilities, classes in pairs]
    assert_allclose(actual, np.transpose(expected), atol=1e-6)


def test_stored_regression_forest_matches_scikit_learn():
    train, _ = make_blobs(80)
    test, _ = make_blobs(40, seed=1)
    y = 100 * train[:, :1] - 7
    forest = ensemble.RandomForestRegressor(15, min_samples_leaf=4, random_state=0)
    actual = Regressor(estimator=forest).fit(train, y).predict(test)
    forest.fit(train, (y[:, 0] - y.mean()) / y.std())
    assert_allclose(actual[:, 0], forest.predict(test) * y.std() + y.mean(), atol=1e-3)


def test_loaded_tagger_exposes_estimator_settings(tmp_path):
    mirtag.train(X, X[:, :3].argmax(axis=1), tagger="svm").save(tmp_path / "svm")
    assert mirtag.Model.load(tmp_path / "svm").tagger.estimator.C == 3


def test_built_in_classifiers_predict_without_importing_scikit_learn(tmp_path):
    settings = {"logistic": {}, "svm": {}, "forest": {"n_estimators": 5}, "qda": {}, "lda": {}}
    for name, overrides in settings.items():
        tagger = create_component("tagger", name, **overrides)
        mirtag.train(X, X[:, :3].argmax(axis=1), tagger=tagger).save(tmp_path / name)
    words = [f"road {'river ' * int(song[0])} {'whiskey ' * int(song[1])}" for song in X]
    mirtag.train(X, X[:, :2].argmax(axis=1), tagger="topics", words=words).save(tmp_path / "topics")
    code = f"import mirtag, sys\nfor name in {list(settings)}: mirtag.Model.load(name).predict(vectors=[[1] * 6])\n"
    code += "mirtag.Model.load('topics').predict(words=['river road'])\n"
    code += "assert not {'sklearn', 'skops'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
