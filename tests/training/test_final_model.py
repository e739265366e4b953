"""The final model with few or noisy labels, on synthetic vectors whose true classes are known."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from sklearn.metrics import roc_auc_score

import mirtag
from mirtag.evaluation.summary import summarize_result
from mirtag.library.review import select_informative_songs
from mirtag.model import SongPrediction
from mirtag.model.outliers import OutlierDetector
from mirtag.training.final_model import compute_z_score


def make_clusters(sizes, seed=0, separation=4):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    vectors = np.random.default_rng(seed).normal(size=(len(classes), 8)) + separation * np.eye(8)[classes]
    return vectors, np.array(list("abcdefgh"))[classes]


def predict_labels(model, vectors):
    return model.calibration.select_tags(model.calibration.compute_confidence(model.predict(vectors=vectors)))


def test_z_score_of_one_tag_equals_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    y_true = rng.random(80) < 0.3
    scores = rng.normal(size=80) + y_true
    u_statistic = mannwhitneyu(scores[y_true], scores[~y_true]).statistic
    pair_count = y_true.sum() * (~y_true).sum()
    z_score = compute_z_score([(scores[:, None], y_true[:, None].astype(float))], np.arange(80))
    assert z_score == pytest.approx((u_statistic - pair_count / 2) / np.sqrt(pair_count * 81 / 12))


def test_unlabelled_songs_near_the_positive_examples_get_the_tag():
    vectors, classes = make_clusters([30, 60, 60])
    model = mirtag.train(vectors, (np.arange(150) < 8)[:, None].astype(int), task="examples", tags=["gym"])
    for songs, y_true in ((vectors[8:], classes[8:]), make_clusters([30, 60, 60], seed=1)):
        assert roc_auc_score(y_true == "a", model.predict(vectors=songs)[:, 0]) > 0.95
        y_pred = predict_labels(model, songs)[:, 0]
        assert y_pred[y_true == "a"].mean() > 0.3
        assert (y_true[y_pred] == "a").mean() > 0.8


def test_long_tail_of_classes_gives_one_mostly_correct_tag():
    sizes = np.array([70, 40, 20, 10, 5, 3, 2])
    model = mirtag.train(*make_clusters(sizes, separation=1.5))
    vectors, classes = make_clusters(10 * sizes, seed=1, separation=1.5)
    y_pred = predict_labels(model, vectors)
    assert y_pred.sum(axis=1).max() == 1
    assert (classes[:, None] == model.tags)[y_pred].mean() > 0.65


def test_model_of_random_labels_warns_and_predicts_no_tags(captured_log):
    vectors, classes = make_clusters([40, 40, 40])
    result = mirtag.cross_validate(vectors, np.random.default_rng(0).permutation(classes))
    assert "no better than guessing" in captured_log.text
    assert "learned nothing" in summarize_result(result)[0]
    prediction = SongPrediction(result.model.predict(vectors=vectors)[0], np.empty(0))
    assert result.model.tagging(None, prediction, min_confidence=0).tags == []


def test_model_of_separable_classes_is_above_chance():
    assert mirtag.train(*make_clusters([40, 40, 40])).has_learned


def test_summary_lists_predicted_rare_and_confused_classes():
    vectors, classes = make_clusters([60, 80])
    classes = np.where((classes == "b") & (np.arange(140) % 2 == 0), "c", classes)
    classes[[0, 70]] = "d"
    text = " ".join(summarize_result(mirtag.cross_validate(vectors, classes)))
    assert "It can give 3 of the 4 tags" in text
    assert "need more examples, by more artists: d (2)" in text
    assert "sound alike to it: b and c." in text


def test_flipped_labels_rank_above_rare_labels_as_errors():
    vectors, classes = make_clusters([60, 60, 6])
    classes[[3, 17]] = "b"
    classes[[70, 99]] = "a"
    assert set(mirtag.train(vectors, classes).labelled.rank_label_errors()[:4]) == {3, 17, 70, 99}


def test_only_vectors_far_from_the_training_set_are_outliers():
    detector = OutlierDetector.fit(make_clusters([60, 60])[0], np.arange(120))
    inliers, _ = make_clusters([200, 200], seed=1)
    assert detector.is_outlier(inliers).mean() < 0.05
    assert detector.is_outlier(inliers + 5).all()


def test_active_learning_selects_one_song_from_each_uncertain_cluster():
    points = np.repeat(np.eye(4), 5, axis=0)
    confidence = np.repeat([0.5, 0.5, 0.99, 0.5], 5)[:, None]
    selected = select_informative_songs(confidence, points, labelled_embeddings=points[15:16], count=2)
    assert {row // 5 for row in selected} == {0, 1}


def test_only_labels_that_are_less_likely_than_another_tag_are_errors():
    vectors, classes = make_clusters([60, 60, 60], separation=1.5)
    labelled = mirtag.train(vectors, classes, artists=np.arange(180) % 20).labelled
    label_confidence, other_confidence = labelled.confidence[labelled.rank_label_errors()].T
    assert len(label_confidence) > 10
    assert (label_confidence < other_confidence).all()
