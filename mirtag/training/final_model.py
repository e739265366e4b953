"""Assembly of the final model: the last fit, calibrated on held-out scores and tested against chance."""

import logging

import numpy as np

from mirtag.core.arrays import compute_nan_mean, divide_or_nan
from mirtag.data.folds import Fold, make_inner_folds
from mirtag.data.labels import Labels
from mirtag.data.views import select_rows
from mirtag.features.summary import SPEECH_REASON
from mirtag.model import Model, SoundSpace
from mirtag.model.calibration import Calibration, fit_calibration
from mirtag.model.outliers import OutlierDetector
from mirtag.model.training_songs import LabelledSongs, TrainingSongs
from mirtag.training.fitting import Fitter, FoldResult, HeldOutScores
from mirtag.training.inputs import Inputs
from mirtag.training.tuning import get_best_settings

log = logging.getLogger(__name__)

_CALIBRATION_FOLD_COUNT = 3
_MIN_NON_MUSIC_SAMPLES = 3


def create_calibration_folds(labels: Labels, final: Fold, seed: int) -> list[Fold]:
    """Split the training songs of `final` into folds by `labels` and `seed`, unless it has a `valid` split."""
    if len(final.valid):
        return []
    folds = make_inner_folds(labels[final.train], _CALIBRATION_FOLD_COUNT, seed)
    return [fold.map_indices(final.train) for fold in folds]


def assemble_model(fitter: Fitter, final: Fold, final_result: FoldResult, fold_results: list[FoldResult]) -> Model:
    """Build a model from `final_result`, which `fitter` produced on the fold `final`.

    The model is calibrated on the `valid` scores of `final_result`, or else on the test scores of `fold_results`.
    """
    fitted = final_result.fitted
    assert fitted
    inputs = fitter.inputs
    corpus = inputs.corpus
    labels = fitter.labels
    held_out = [result.test for result in fold_results if result.test]
    if final_result.valid:
        held_out = [final_result.valid]
    tuned_settings = get_best_settings(final_result.trials)
    name = fitter.plan.pipeline.apply_settings(tuned_settings).full_name

    calibration, partial_calibrations = _fit_calibrations(fitter, held_out)
    first_repeat = _select_first_repeat(held_out)
    rows = np.concatenate([fold.rows for fold in first_repeat])
    z_score = compute_z_score([(fold.scores, labels[fold.rows].y_true) for fold in first_repeat], labels.groups[rows])
    has_learned = z_score >= labels.task.min_z_score
    if not has_learned:
        log.warning("within the margin of error, the model does no better than guessing on held-out songs")

    confidence = np.full(labels.counts.shape, np.nan)
    confidence[rows] = calibration.compute_confidence(np.vstack([fold.scores for fold in first_repeat]))
    labelled_songs = None
    if labels.task.is_classification:
        audio_hashes = list(inputs.audio_hashes[: len(labels)]) or [""] * len(labels)
        labelled_songs = LabelledSongs.from_held_out_confidence(audio_hashes, labels, confidence)
    training_vectors = select_rows(fitted.vectors, final.train)
    used_rows = np.concatenate([final.train, final.valid])
    if fitter.reference_on_all:
        used_rows = np.arange(len(labels))
    knows_noise, knows_speech = _detect_labelled_non_music(inputs, labels)
    return Model(
        tags=corpus.tags,
        extractor=inputs.extractor,
        reference=fitted.reference,
        tagger=fitted.tagger,
        calibration=calibration,
        sound_space=SoundSpace.fit(training_vectors),
        inputs=list(inputs.songs),
        frame_width=inputs.frame_width,
        name=f"{name} (tuned)" if tuned_settings else name,
        synthetic=corpus.synthetic,
        task=fitter.plan.task,
        partial_calibrations=partial_calibrations,
        synonyms={tag: corpus.synonyms[tag] for tag in corpus.tags if tag in corpus.synonyms},
        fields={tag: corpus.fields[tag] for tag in corpus.tags if tag in corpus.fields},
        has_learned=has_learned,
        familiarity=OutlierDetector.fit(training_vectors, labels.groups[final.train]) if inputs.extractor else None,
        knows_noise=knows_noise,
        knows_speech=knows_speech,
        labelled=labelled_songs,
        array_layout=corpus.array_layout,
        training_songs=TrainingSongs.from_songs(
            inputs.get_identity_keys(used_rows), inputs.get_artist_keys(used_rows), inputs.get_landmarks(used_rows)
        ),
    )


def compute_z_score(folds: list[tuple[np.ndarray, np.ndarray]], groups: np.ndarray) -> float:
    """Return the z-score of held-out scores against chance, by a rank statistic: for one binary tag, Mann-Whitney's.

    `folds` has each fold's scores and true labels, both (songs, tags). `groups` has the artist group of each of those
    songs, in the same order.

    The statistic is the covariance of the labels with the scores' ranks within a fold. Its variance is the permutation
    variance, or the cluster-robust variance by artist if that is larger, since an artist's songs are correlated.
    """
    from scipy.stats import rankdata

    ranks = np.vstack([rankdata(scores, axis=0) / (len(scores) + 1) - 0.5 for scores, _ in folds])
    centred_labels = np.nan_to_num(np.vstack([y_true - compute_nan_mean(y_true) for _, y_true in folds]))
    products = ranks * centred_labels
    _, groups = np.unique(groups, return_inverse=True)
    group_sums = np.zeros((groups.max() + 1, products.shape[1]))
    np.add.at(group_sums, groups, products - products.mean(axis=0))
    null_covariance = (ranks.T @ ranks) * (centred_labels.T @ centred_labels) / max(len(ranks) - len(folds), 1)

    variance = max(null_covariance.sum(), np.square(group_sums.sum(axis=1)).sum())
    return float(np.nan_to_num(divide_or_nan(products.sum(), np.sqrt(variance))))


def _select_first_repeat(held_out: list[HeldOutScores]) -> list[HeldOutScores]:
    """Return the leading folds of `held_out` among which no song occurs twice."""
    visited_rows: set[int] = set()
    for index, fold in enumerate(held_out):
        if not visited_rows.isdisjoint(fold.rows.tolist()):
            return held_out[:index]
        visited_rows.update(fold.rows.tolist())
    return held_out


def _detect_labelled_non_music(inputs: Inputs, labels: Labels) -> tuple[bool, bool]:
    """Return whether several labelled songs are noise or tones, as for rain, and whether a tag is mostly speech."""
    if inputs.extractor is None:
        return False, False
    support = labels.task.get_support_mask(labels.y_true)
    rows = np.flatnonzero(support.any(axis=1))
    reasons = np.array(inputs.extractor.detect_non_music(select_rows(inputs.songs, rows)))
    is_speech = reasons == SPEECH_REASON
    noise_count = ((reasons != "") & ~is_speech).sum()
    speech_counts = support[rows[is_speech]].sum(axis=0)
    is_speech_tag = (speech_counts >= _MIN_NON_MUSIC_SAMPLES) & (2 * speech_counts > support.sum(axis=0))
    return bool(noise_count >= _MIN_NON_MUSIC_SAMPLES), bool(is_speech_tag.any())


def _fit_calibrations(
    fitter: Fitter, held_out: list[HeldOutScores]
) -> tuple[Calibration, dict[tuple[str, ...], Calibration]]:
    """Fit a calibration for all input types, and one for each subset of them, which has its own score range."""
    rows = np.concatenate([fold.rows for fold in held_out])
    y_true = fitter.labels[rows].y_true
    partial_calibrations = {}
    for input_types in held_out[0].partial_scores:
        scores = np.vstack([fold.partial_scores[input_types] for fold in held_out])
        has_input = fitter.inputs.songs.get_presence_mask(*input_types)[rows]
        if has_input.any():
            partial_calibrations[input_types] = fit_calibration(fitter.plan.task, scores[has_input], y_true[has_input])
    scores = np.vstack([fold.scores for fold in held_out])
    return fit_calibration(fitter.plan.task, scores, y_true), partial_calibrations
