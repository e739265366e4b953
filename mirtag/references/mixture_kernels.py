"""Numba kernels for the E-step of Gaussian mixtures and k-means."""

import numpy as np

from mirtag.core.jit import compile_kernel, find_min_max

_BLOCK_SIZE = 32


@compile_kernel
def find_indices_above(scores: np.ndarray, threshold: np.float32, indices: np.ndarray) -> int:
    """Fill `indices` with the indices of `scores` that are >= `threshold`, and return their count.

    A vectorized test skips the blocks that have none.
    """
    count = 0
    for start in range(0, len(scores), _BLOCK_SIZE):
        block, match_count = scores[start : start + _BLOCK_SIZE], np.float32(1)
        if len(block) == _BLOCK_SIZE:
            match_count = np.float32(0)
            for k in range(_BLOCK_SIZE):
                match_count += np.float32(block[k] >= threshold)
        for k in range(len(block) if match_count else 0):
            indices[count] = start + k
            count += block[k] >= threshold
    return count


@compile_kernel
def accumulate_statistics(scores: np.ndarray, cutoff: float, terms: np.ndarray, sums: np.ndarray) -> float:
    """Add each frame's `terms`, weighted by its posteriors (Eq. 3), to `sums`, and return the total log-likelihood.

    `scores` is (frames, components) of log joint densities, and `sums` is (components, terms). Only the few components
    within `cutoff` of a frame's maximum are visited.
    """
    indices, top_scores = np.empty(scores.shape[1] + 1, np.uint16), np.empty(scores.shape[1], np.float32)
    log_likelihood = 0.0
    for t in range(len(scores)):
        row = scores[t]
        max_score = find_min_max(row)[1]
        count = find_indices_above(row, max_score - np.float32(cutoff), indices)
        for i in range(count):
            top_scores[i] = row[indices[i]]
        log_likelihood += _accumulate_frame(terms[t], indices[:count], top_scores, max_score, sums)
    return log_likelihood


@compile_kernel
def fill_shortlists(scores: np.ndarray, margin: float, min_margin: float, shortlists: np.ndarray) -> int:
    """Fill each row of `shortlists` with a count, then the components within `margin` of that frame's top `scores`.

    The margin is narrowed until they fit in the row. Returns the number of frames whose margin fell below `min_margin`.
    """
    indices, capacity, overflow_count = np.empty(scores.shape[1] + 1, np.uint16), shortlists.shape[1] - 1, 0
    for t in range(len(scores)):
        row, frame_margin = scores[t], np.float32(margin)
        max_score = find_min_max(row)[1]
        count = find_indices_above(row, max_score - frame_margin, indices)
        while count > capacity and frame_margin > 0:
            frame_margin = frame_margin * np.float32(0.8) if frame_margin > 1e-4 else np.float32(0)
            count = _filter_indices_above(row, max_score - frame_margin, indices[:count])
        shortlists[t, 0] = min(count, capacity)
        for i in range(min(count, capacity)):
            shortlists[t, 1 + i] = indices[i]
        overflow_count += int(frame_margin < min_margin)
    return overflow_count


@compile_kernel
def _filter_indices_above(scores: np.ndarray, threshold: np.float32, indices: np.ndarray) -> int:
    """Move the `indices` whose score is at least `threshold` to the front, in place, and return their count."""
    count = 0
    for i in range(len(indices)):
        indices[count] = component = indices[i]
        count += scores[component] >= threshold
    return count


@compile_kernel
def accumulate_shortlist_statistics(
    coefficients: np.ndarray, shortlists: np.ndarray, cutoff: float, terms: np.ndarray, sums: np.ndarray
) -> float:
    """Do as `accumulate_statistics` with `cutoff`, `terms` and `sums`, scoring only the components in `shortlists`.

    `coefficients` is (components, terms).
    """
    indices, scores = np.empty(shortlists.shape[1], np.uint16), np.empty(shortlists.shape[1], np.float32)
    log_likelihood = 0.0
    for t in range(len(terms)):
        frame, shortlist = terms[t], shortlists[t, 1 : 1 + shortlists[t, 0]]
        max_score = np.float32(-np.inf)
        for i in range(len(shortlist)):
            scores[i] = _compute_dot_product(frame, coefficients[shortlist[i]])
            max_score = max(max_score, scores[i])
        count, threshold = 0, max_score - np.float32(cutoff)
        for i in range(len(shortlist)):
            indices[count], scores[count] = shortlist[i], scores[i]
            count += scores[i] >= threshold
        log_likelihood += _accumulate_frame(frame, indices[:count], scores, max_score, sums)
    return log_likelihood


@compile_kernel
def _compute_dot_product(left: np.ndarray, right: np.ndarray) -> float:
    total = left.dtype.type(0)
    for d in range(len(left)):
        total += left[d] * right[d]
    return total


@compile_kernel
def _accumulate_frame(
    frame: np.ndarray, components: np.ndarray, scores: np.ndarray, max_score: np.float32, sums: np.ndarray
) -> float:
    """Add `frame` to the sums of `components`, by softmax of `scores` (overwritten); return its log-likelihood."""
    mass = 0.0
    for i in range(len(components)):
        scores[i] = np.exp(scores[i] - max_score)
        mass += scores[i]
    for i in range(len(components)):
        posterior, component_sums = scores[i] / mass, sums[components[i]]
        for d in range(len(component_sums)):
            component_sums[d] += posterior * frame[d]
    return max_score + np.log(mass)
