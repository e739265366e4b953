"""A Numba kernel for ranking metrics under many weightings of the songs, as resampling methods need."""

import numpy as np

from mirtag.core.jit import compile_kernel


@compile_kernel
def compute_ranking_metrics(
    scores: np.ndarray, is_positive: np.ndarray, order: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute (2, draws): one tag's ROC-AUC and average precision under each weighting, with NaN where undefined.

    Parameters
    ----------
    scores, is_positive
        (songs,) predictions and boolean labels. Tied scores are one threshold, as in scikit-learn.
    order
        The indices of the songs to score, by descending score.
    weights
        (songs, draws): each song's weight in each resample.
    """
    n_draws = weights.shape[1]
    # The weighted counts of true and false positives, at the current and the previous threshold.
    tp, fp, previous_tp, previous_fp = np.zeros(n_draws), np.zeros(n_draws), np.zeros(n_draws), np.zeros(n_draws)
    result = np.zeros((2, n_draws))
    roc_auc, pr_auc = result[0], result[1]
    for rank in range(len(order)):
        song = order[rank]
        counts, song_weights = tp if is_positive[song] else fp, weights[song]
        for d in range(n_draws):
            counts[d] += song_weights[d]
        if rank + 1 == len(order) or scores[order[rank + 1]] != scores[song]:
            for d in range(n_draws):
                roc_auc[d] += (fp[d] - previous_fp[d]) * (tp[d] + previous_tp[d]) / 2
                pr_auc[d] += (tp[d] - previous_tp[d]) * tp[d] / (tp[d] + fp[d] + 1e-300)
                previous_tp[d], previous_fp[d] = tp[d], fp[d]
    for d in range(n_draws):
        is_defined = tp[d] > 0 and fp[d] > 0
        roc_auc[d] = roc_auc[d] / (tp[d] * fp[d]) if is_defined else np.nan
        pr_auc[d] = pr_auc[d] / tp[d] if is_defined else np.nan
    return result
