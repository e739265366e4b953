"""Probability calibration, fitted on a tagger's held-out scores, and the rule that selects tags from it."""

from dataclasses import dataclass

import numpy as np

from mirtag.core.arrays import NORMAL_CDF_SLOPE, compute_sigmoid
from mirtag.tasks import Task, pooling

MIN_CONFIDENCE = 0.5
"""The Bayes decision threshold: from here, a tag is more likely right than wrong."""

_MIN_SLOPE = 1e-3  # preserves the ranking when the held-out scores have no signal

# People give one of a song's genres, so a correct genre is the label with some probability, the label frequency.
_MIN_LABEL_FREQUENCY = 0.7
_MIN_OVERLAPPING_CLASSES = 5  # fewer classes are taken to be disjoint
_ANCHOR_FRACTION = 0.2

_MIXTURE_ITERATIONS = 100
_INITIAL_PREVALENCE = 0.1
_MAX_PREVALENCE = 0.4
# Scores have heavier tails than Gaussians, so the mixture's posterior is overconfident. Chosen on training clips.
_MIXTURE_TEMPERATURE = 3.5
_MIN_EXAMPLE_Z_SCORE = 1.65


class Calibration:
    """Base class of mappings from scores to confidence and decisions. Subclasses are dataclasses of arrays."""

    def compute_confidence(self, scores: np.ndarray) -> np.ndarray:
        """Return the confidence, from 0 to 1, for `scores` of shape (tags,) or (songs, tags)."""
        raise NotImplementedError

    def select_tags(self, confidence: np.ndarray, min_confidence: float | None = None) -> np.ndarray:
        """Return a mask of the tags whose `confidence` reaches `min_confidence`, by default the model's threshold."""
        return np.zeros(confidence.shape, bool)


@dataclass
class TagCalibration(Calibration):
    """Maps each tag's score to the probability that the tag is right: sigmoid(slope · logit(score) + offset)."""

    slopes: np.ndarray
    offsets: np.ndarray
    exclusive: bool | np.ndarray = False
    """Whether a song gets only its likeliest tag, or each tag's number of a group in which it does; 0 for none."""
    threshold: float = MIN_CONFIDENCE
    softmax_shift: float | None = None
    """If set, the link is a softmax of slope · log(score) + offset instead, and this is added to its log odds."""

    def compute_confidence(self, scores: np.ndarray) -> np.ndarray:
        """Return the calibrated probabilities for `scores` of shape (tags,) or (songs, tags)."""
        is_softmax = self.softmax_shift is not None
        logits = self.slopes * pooling.compute_logits(scores, exclusive=is_softmax) + self.offsets
        if self.softmax_shift is None:
            return compute_sigmoid(logits)
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
        shifted_weights = weights * np.exp(self.softmax_shift)
        return shifted_weights / (shifted_weights + weights.sum(axis=-1, keepdims=True) - weights)

    def select_tags(self, confidence: np.ndarray, min_confidence: float | None = None) -> np.ndarray:
        """Return a mask of the tags whose `confidence` reaches `min_confidence`, by default `threshold`."""
        threshold = self.threshold if min_confidence is None else min_confidence
        is_selected = confidence >= threshold
        indices = np.arange(confidence.shape[-1])
        for group in range(1, np.max(self.exclusive) + 1):
            is_member = self.exclusive == group
            likeliest = np.where(is_member, confidence, -1).argmax(axis=-1)[..., None]
            is_selected &= np.logical_not(is_member) | (indices == likeliest)
        return is_selected


@dataclass
class RatingCalibration(Calibration):
    """Maps a rating to its approximate quantile among the training songs. It selects no tags."""

    means: np.ndarray
    deviations: np.ndarray
    slope: float = NORMAL_CDF_SLOPE
    """Makes the sigmoid approximate the normal cumulative distribution function."""

    def compute_confidence(self, scores: np.ndarray) -> np.ndarray:
        """Return the approximate fraction of training songs that are rated lower than each of `scores`."""
        return compute_sigmoid(self.slope * (scores - self.means) / (self.deviations + 1e-12))


def get_calibration_type(task: Task) -> type[Calibration]:
    """Return the class that calibrates the scores of `task`."""
    return TagCalibration if task.is_classification else RatingCalibration


def fit_calibration(task: Task, scores: np.ndarray, y_true: np.ndarray) -> Calibration:
    """Fit the calibration of `task` on the (songs, tags) `scores` and labels `y_true` of held-out songs.

    `y_true` is NaN where a label is unknown. Gaussian priors shrink the estimates for small samples to the base rates.
    """
    if not task.is_classification:
        means = task.compute_baseline_scores(y_true)
        return RatingCalibration(means, np.sqrt(task.compute_baseline_scores(np.square(y_true - means))))
    if task.exclusive:
        return _fit_softmax_scaling(scores, y_true > 0)
    fit_tag = _fit_platt_scaling if task.has_negative_labels else fit_positive_unlabelled
    logits = pooling.compute_logits(scores, exclusive=False)
    is_known = ~np.isnan(np.asarray(y_true, float))
    parameters = [fit_tag(logits[rows, tag], y_true[rows, tag] > 0) for tag, rows in enumerate(is_known.T)]
    slopes, offsets = np.transpose(parameters)
    return TagCalibration(slopes, offsets)


def fit_positive_unlabelled(logits: np.ndarray, is_example: np.ndarray) -> tuple[float, float]:
    """Return the slope and offset that map `logits` to the log odds that an unlabelled song deserves the tag.

    A two-component Gaussian mixture estimates the slope, and the prevalence of the tag among the songs that
    `is_example` does not mark. The offset makes their mean confidence equal that prevalence (Ward et al., 2009).
    """
    from scipy.optimize import brentq

    examples = logits[is_example].astype(float)
    unlabelled = logits[~is_example].astype(float)
    if not len(examples) or not len(unlabelled):
        return _fit_platt_scaling(logits, is_example)
    # Without evidence that the examples score higher, only they are known to deserve the tag.
    slope = _MIN_SLOPE
    prevalence = min(float(is_example.mean()), _MAX_PREVALENCE)
    standard_error = logits.std() * np.sqrt(1 / len(examples) + 1 / len(unlabelled))
    if examples.mean() - unlabelled.mean() > _MIN_EXAMPLE_Z_SCORE * standard_error + 1e-9:
        mixture_slope, prevalence = _fit_score_mixture(examples, unlabelled)
        slope = max(mixture_slope / _MIXTURE_TEMPERATURE, _MIN_SLOPE)
    bound = np.abs(slope * unlabelled).max() + 20
    offset = brentq(lambda offset: compute_sigmoid(slope * unlabelled + offset).mean() - prevalence, -bound, bound)
    return slope, offset


def _fit_score_mixture(examples: np.ndarray, unlabelled: np.ndarray) -> tuple[float, float]:
    """Fit two Gaussians of equal variance by EM, with the logits of the `examples` assigned to the positive one.

    Return the slope of the posterior log odds, and the positive component's weight among the `unlabelled` logits.
    """
    prevalence = _INITIAL_PREVALENCE
    positive_mean = examples.mean()
    negative_mean = unlabelled.mean()
    logits = np.concatenate([examples, unlabelled])
    min_variance = 1e-3 * logits.var()
    variance = max(unlabelled.var(), min_variance)
    responsibilities = np.ones(len(logits))
    for _ in range(_MIXTURE_ITERATIONS):
        log_ratios = (positive_mean - negative_mean) / variance * (unlabelled - (positive_mean + negative_mean) / 2)
        responsibilities[len(examples) :] = compute_sigmoid(np.log(prevalence / (1 - prevalence)) + log_ratios)
        prevalence = np.clip(responsibilities[len(examples) :].mean(), 1e-3, _MAX_PREVALENCE)
        positive_mean = np.average(logits, weights=responsibilities)
        negative_mean = np.average(logits, weights=1 - responsibilities + 1e-12)
        positive_squares = responsibilities * (logits - positive_mean) ** 2
        negative_squares = (1 - responsibilities) * (logits - negative_mean) ** 2
        variance = max((positive_squares + negative_squares).mean(), min_variance)
    return (positive_mean - negative_mean) / variance, prevalence


def _fit_platt_scaling(logits: np.ndarray, is_positive: np.ndarray) -> tuple[float, float]:
    """Return the slope and offset of a logistic regression of `is_positive` on `logits`."""
    if not len(logits):
        return _MIN_SLOPE, -np.log(100)  # no evidence, so the tag is not selected
    mean = logits.mean()
    deviation = max(logits.std(), 1e-6)
    pool = pooling.fit_pool(((logits - mean) / deviation)[None, :, None], is_positive[:, None], exclusive=False)
    slope = max(pool.weights[0] / deviation, _MIN_SLOPE)
    return slope, pool.bias[0] - slope * mean


def _fit_softmax_scaling(scores: np.ndarray, presence: np.ndarray) -> TagCalibration:
    """Fit bias-corrected temperature scaling (Alexandari et al., 2020) of `scores` to the classes in `presence`.

    The log odds are then shifted, so that a confidence of 0.5 is half of the label frequency (Elkan and Noto, 2008).
    """
    logits = pooling.compute_logits(scores, exclusive=True)
    means = logits.mean(axis=0)
    deviation = max((logits - means).std(), 1e-6)
    pool = pooling.fit_pool(((logits - means) / deviation)[None], presence, exclusive=True)
    slopes = np.full(len(means), max(pool.weights[0] / deviation, _MIN_SLOPE))
    calibration = TagCalibration(slopes, pool.bias - slopes * means, exclusive=True, softmax_shift=0.0)
    if len(means) >= _MIN_OVERLAPPING_CLASSES:
        label_frequency = _estimate_label_frequency(calibration.compute_confidence(scores), presence)
        calibration.softmax_shift = float(np.log((2 - label_frequency) / label_frequency))
    return calibration


def _estimate_label_frequency(probabilities: np.ndarray, presence: np.ndarray) -> float:
    """Return how often the most confident predictions, which are taken to be right, are a label in `presence`."""
    anchors = np.argsort(-probabilities.max(axis=1), kind="stable")[: int(_ANCHOR_FRACTION * len(presence))]
    match_count = presence[anchors, probabilities[anchors].argmax(axis=1)].sum()
    return max((match_count + 1) / (len(anchors) + 1), _MIN_LABEL_FREQUENCY)
