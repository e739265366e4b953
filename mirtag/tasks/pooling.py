"""Log-linear opinion pooling of several taggers' scores, fitted on their held-out predictions."""

from typing import NamedTuple

import numpy as np

_PROBABILITY_EPSILON = 1e-4
_BIAS_PENALTY = 1.0
_WEIGHT_PENALTY = 1.0
_COOCCURRENCE_PENALTY = 50.0


class Pool(NamedTuple):
    """The parameters of a log-linear pool. Model files store the field names."""

    weights: np.ndarray
    """(members,), all non-negative."""
    bias: np.ndarray
    """(tags,)."""
    mixing: np.ndarray
    """(tags, tags): the weight of the row's mean member logit in the column's logit. Zero without `cooccurrence`."""


def compute_logits(scores: np.ndarray, exclusive: bool) -> np.ndarray:
    """Convert the probabilities `scores` to log odds or, for `exclusive` classes, to centred log probabilities."""
    clipped = np.clip(scores, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON)
    log_scores = np.log(clipped)
    if exclusive:
        return log_scores - log_scores.mean(axis=-1, keepdims=True)
    return log_scores - np.log1p(-clipped)


def compute_log_probabilities(pool: Pool, member_logits: np.ndarray, exclusive: bool) -> np.ndarray:
    """Apply `pool` to (members, songs, tags) `member_logits`, and return (songs, tags) log probabilities.

    The logits of an absent member are 0. The link is a softmax for `exclusive` classes, and otherwise a sigmoid.
    """
    from scipy.special import log_expit, log_softmax

    logits = np.tensordot(pool.weights, member_logits, 1) + member_logits.mean(axis=0) @ pool.mixing + pool.bias
    if exclusive:
        return log_softmax(logits, axis=1)
    return log_expit(logits)


def compute_song_log_likelihoods(log_probabilities: np.ndarray, presence: np.ndarray, exclusive: bool) -> np.ndarray:
    """Compute each song's log-likelihood of the labels `presence` under `log_probabilities`, both (songs, tags).

    The likelihood is categorical for `exclusive` classes, and otherwise Bernoulli for each tag.
    """
    if exclusive:
        return (_compute_targets(presence, exclusive) * log_probabilities).sum(axis=1)
    log_complements = np.log(np.maximum(-np.expm1(log_probabilities), 1e-300))
    return np.where(presence, log_probabilities, log_complements).sum(axis=1)


def _compute_targets(presence: np.ndarray, exclusive: bool) -> np.ndarray:
    """Return `presence`, with each row normalized to sum to 1 for `exclusive` classes."""
    return presence / np.maximum(presence.sum(axis=1, keepdims=True), 1) if exclusive else presence


def fit_pool(member_logits: np.ndarray, presence: np.ndarray, exclusive: bool, *, cooccurrence: bool = False) -> Pool:
    """Fit a pool by maximum a posteriori estimation, with Gaussian priors against overfitting a small corpus.

    Parameters
    ----------
    member_logits
        (members, songs, tags): `compute_logits` of each member's held-out scores.
    presence
        (songs, tags) boolean labels.
    exclusive
        Whether the tags are mutually exclusive classes.
    cooccurrence
        Whether to fit `Pool.mixing` too.
    """
    from scipy.optimize import minimize

    n_members, _, n_tags = member_logits.shape
    smoothed_frequencies = (presence.sum(axis=0) + 1) / (len(presence) + 2)
    prior_logits = compute_logits(smoothed_frequencies, exclusive)
    targets = _compute_targets(presence, exclusive)
    sizes = [n_members, n_tags, n_tags**2 if cooccurrence else 0]
    penalties = np.repeat([_WEIGHT_PENALTY, _BIAS_PENALTY, _COOCCURRENCE_PENALTY], sizes)

    def unpack_parameters(parameters: np.ndarray) -> Pool:
        weights, bias, mixing = np.split(parameters, [n_members, n_members + n_tags])
        if not cooccurrence:
            mixing = np.zeros(n_tags**2)
        return Pool(weights, prior_logits + bias, mixing.reshape(n_tags, n_tags))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = compute_log_probabilities(unpack_parameters(parameters), member_logits, exclusive)
        residuals = np.exp(log_probabilities) - targets
        gradients = [np.tensordot(member_logits, residuals, 2), residuals.sum(axis=0)]
        if cooccurrence:
            gradients.append((member_logits.mean(axis=0).T @ residuals).ravel())
        log_likelihood = compute_song_log_likelihoods(log_probabilities, presence, exclusive).sum()
        return penalties @ parameters**2 / 2 - log_likelihood, np.concatenate(gradients) + penalties * parameters

    start = np.repeat([1 / n_members, 0, 0], sizes)
    bounds: list[tuple[float | None, float | None]] = [(0, None)] * n_members + [(None, None)] * n_tags
    if cooccurrence:
        limits = np.where(_select_mixing_entries(member_logits, presence), np.inf, 0).ravel()
        bounds += zip(-limits, limits, strict=True)
    options = {"maxiter": 200}
    result = minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpack_parameters(result.x)


def _select_mixing_entries(member_logits: np.ndarray, presence: np.ndarray) -> np.ndarray:
    """Return a (tags, tags) mask of the pairs of tags whose held-out logits both rise with their labels.

    Holding out a song lowers its tags' training frequency, so the logits of a tag without signal fall with its labels.
    Mixing weights would fit that artifact, and reverse the ranking.
    """
    covariances = (member_logits.mean(axis=0) * (presence - presence.mean(axis=0))).sum(axis=0)
    return np.outer(covariances > 0, covariances > 0)
