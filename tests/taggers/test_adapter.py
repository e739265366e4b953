import numpy as np

from mirtag.data.labels import Labels
from mirtag.taggers import Tagger
from mirtag.taggers.adapter import fit_tagger, predict_scores


def test_missing_values_are_imputed_with_training_mean():
    inputs = []

    class RecordingTagger(Tagger):
        def fit(self, X, y):
            inputs.append(X)
            return self

        def predict_proba(self, X):
            inputs.append(X)
            return np.full((len(X), 2), 0.5)

    labels = Labels.from_array(np.eye(2)[[0, 1, 0]])
    tagger = fit_tagger(RecordingTagger(), np.array([[100, 1], [np.nan, 2], [140, 6]]), labels)
    predict_scores(tagger, np.array([[np.nan, 9], [60, np.nan]]), labels.task, 2)
    assert inputs[0].tolist() == [[100, 1], [120, 2], [140, 6]]
    assert inputs[1].tolist() == [[120, 9], [60, 3]]
