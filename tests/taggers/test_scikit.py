import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from taggers.synthetic import compute_accuracy, make_blobs

from mirtag.core.registry import create_component
from mirtag.taggers import Classifier, scikit
from mirtag.taggers.parts import stored_estimators


@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(10, random_state=0)], ids=repr)
def test_classifier_matches_scikit_learn(estimator):
    X, y = make_blobs(60)
    actual = Classifier(estimator=estimator).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(actual, estimator.fit(X, y.argmax(axis=1)).predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("name", ["lda", "qda"])
def test_discriminant_learns_with_more_columns_than_songs_and_singleton_class(name):
    X, y = make_blobs(120, column_count=150)
    X[:, :30] += 2 * np.repeat(y, 10, axis=1)
    y = np.column_stack([y, np.zeros(120)])
    y[0] = [0, 0, 0, 1]
    scores = create_component("tagger", name).fit(X[:60], y[:60]).predict_proba(X[60:])
    assert compute_accuracy(scores, y[60:]) > 0.7


@pytest.mark.parametrize("name", ["logistic", "svm", "lda", "multinomial_nb"])
def test_balanced_class_weight_raises_recall_of_rare_class(name):
    rng = np.random.default_rng(0)
    is_rare = rng.random(400) < 0.1
    X = rng.poisson(3 + np.outer(is_rare, [1, 0, 0, 1]))
    y = np.column_stack([~is_rare, is_rare])
    unweighted = create_component("tagger", name, class_weight=None).fit(X, y).predict_proba(X)
    weighted = create_component("tagger", name, class_weight="balanced").fit(X, y).predict_proba(X)
    assert weighted[is_rare].argmax(axis=1).mean() > unweighted[is_rare].argmax(axis=1).mean() + 0.2


def test_large_svm_approximates_its_kernel(monkeypatch):
    X, y = make_blobs(400)
    exact = create_component("tagger", "svm").fit(X[:300], y[:300]).predict_proba(X[300:])
    monkeypatch.setattr(scikit, "_EXACT_SVM_SONGS", 100)
    monkeypatch.setattr(scikit, "_SVM_LANDMARKS", 80)
    model = create_component("tagger", "svm").fit(X[:300], y[:300])
    assert len(model.steps_) == 2
    assert (model.predict_proba(X[300:]).argmax(axis=1) == exact.argmax(axis=1)).mean() > 0.9


def test_topics_of_large_corpus_are_fitted_on_sample_of_all_genres(monkeypatch):
    monkeypatch.setattr(scikit, "_MAX_TOPIC_SONGS", 60)
    # The conversion would discard the word counts in `components_`.
    monkeypatch.setattr(stored_estimators, "convert_step_to_arrays", lambda step: step)
    genres = np.arange(300) // 100
    words = csr_matrix(np.random.default_rng(0).poisson(0.1 + 3 * np.eye(3).repeat(8, axis=1)[genres]))
    model = create_component("tagger", "topics").fit(words, np.eye(3)[genres])
    assert model.steps_[0].components_.sum() == pytest.approx(words.sum() / 5, rel=0.1)
    assert compute_accuracy(model.predict_proba(words), np.eye(3)[genres]) > 0.95
