"""Grouped and stratified cross-validation folds, in which no group is on both sides of a split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mirtag.data.labels import Labels
from mirtag.errors import DataError


def make_empty_indices() -> np.ndarray:
    """Return an empty integer array, which selects no rows."""
    return np.empty(0, int)


@dataclass(frozen=True)
class Fold:
    """The indices in a corpus of one split's training, test and validation songs."""

    train: np.ndarray
    test: np.ndarray = field(default_factory=make_empty_indices)
    valid: np.ndarray = field(default_factory=make_empty_indices)
    """The songs on which hyperparameters and thresholds are selected. They are not trained on."""

    def map_indices(self, rows: np.ndarray) -> "Fold":
        """Convert a fold that indexes the subset `rows` of a corpus into one that indexes the corpus."""
        return Fold(rows[self.train], rows[self.test], rows[self.valid])


def find_pairs_with_common_key(keys: Iterable[Iterable[str]]) -> np.ndarray:
    """Return (pairs, 2) indices that link each song to the first song with the same key.

    `keys` has the keys of each song. Empty keys are ignored.
    """
    first_rows: dict[str, int] = {}
    pairs = []
    for row, song_keys in enumerate(keys):
        pairs += [(row, first_rows.setdefault(key, row)) for key in song_keys if key]
    return np.array(pairs, int).reshape(-1, 2)


def link_groups(n_songs: int, *pairs: np.ndarray) -> np.ndarray:
    """Return a group id for each of `n_songs`: its connected component in the graph of the (edges, 2) `pairs`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.vstack([np.empty((0, 2), int), *pairs])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(n_songs, n_songs))
    return connected_components(graph, directed=False)[1]


def make_folds(labels: Labels, n_folds: int, seed: int | Sequence[int], *, stratify: bool = True) -> list[Fold]:
    """Split the songs of `labels` by group into `n_folds` folds, which test each song once unless it is `train_only`.

    `seed` shuffles groups of equal size. With `stratify`, the folds are balanced in their labels as well as in size.
    """
    testable_rows = np.flatnonzero(~labels.train_only)
    fold_ids = _assign_folds(labels[testable_rows], n_folds, seed, stratify)
    test_sets = [testable_rows[fold_ids == fold_id] for fold_id in np.unique(fold_ids)]
    return [make_fold_from_test_rows(test_rows, labels.groups) for test_rows in test_sets]


def make_fold_from_test_rows(test_rows: np.ndarray, groups: np.ndarray) -> Fold:
    """Return the fold that tests `test_rows`, and trains on every song whose id in `groups` has no test song."""
    return Fold(np.flatnonzero(~np.isin(groups, groups[test_rows])), test_rows)


def count_testable_groups(labels: Labels) -> int:
    """Count the groups in `labels` that have a song which is not `train_only`."""
    return len(np.unique(labels.groups[~labels.train_only]))


def _assign_folds(labels: Labels, n_folds: int, seed: int | Sequence[int], stratify: bool) -> np.ndarray:
    """Return each song's fold id. Greedily, largest first, a group joins the fold with the least of its strata.

    Raise `DataError` if there are fewer groups than `n_folds`.
    """
    _, groups, sizes = np.unique(labels.groups, return_inverse=True, return_counts=True)
    if len(sizes) < n_folds:
        raise DataError(f"{n_folds} folds need at least {n_folds} artists (or distinct songs), got {len(sizes)}")
    strata = labels.task.compute_strata(labels.y_true) if stratify else np.empty((len(labels), 0))
    # Each group's fraction of each stratum and, in the last column, of all songs.
    group_loads = np.zeros((len(sizes), strata.shape[1] + 1))
    group_loads[:, -1] = sizes
    np.add.at(group_loads[:, :-1], groups, strata)
    group_loads /= np.maximum(group_loads.sum(axis=0), 1)
    group_loads[:, -1] *= np.sqrt(group_loads.shape[1])  # size has the weight of all strata together
    order = np.random.default_rng(seed).permutation(len(sizes))
    fold_loads = np.zeros((n_folds, group_loads.shape[1]))
    fold_ids = np.empty(len(sizes), int)
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        fold_ids[group] = (fold_loads @ group_loads[group]).argmin()
        fold_loads[fold_ids[group]] += group_loads[group]
    return fold_ids[groups]


def make_inner_folds(labels: Labels, n_folds: int, seed: int) -> list[Fold]:
    """Call `make_folds` on a training set's `labels` and `seed`, with `n_folds` capped at its number of groups."""
    return make_folds(labels, max(2, min(n_folds, count_testable_groups(labels))), seed)


def select_songs_per_tag(labels: Labels, candidates: np.ndarray, count: int) -> np.ndarray:
    """Return a small sorted subset of the rows `candidates` of `labels` in which each tag has `count` songs.

    Tags take their next candidate in round-robin order, rarest first, until they have `count` songs or run out.
    Songs with no tag count as one more tag. If they are unlabelled rather than negative, they cost no annotation, and
    are all selected.
    """
    has_tag = labels.task.get_support_mask(labels.y_true[candidates])
    has_tag = np.column_stack([has_tag, ~has_tag.any(axis=1)])
    is_selected = has_tag[:, -1] & (not labels.task.has_negative_labels)
    selected_counts = has_tag[is_selected].sum(axis=0)
    tag_order = np.argsort(has_tag.sum(axis=0), kind="stable")
    remaining_rows = {tag: iter(np.flatnonzero(has_tag[:, tag])) for tag in tag_order}
    for target_count in range(1, min(count, len(has_tag)) + 1):
        for tag, rows in remaining_rows.items():
            if selected_counts[tag] < target_count:
                row = next((row for row in rows if not is_selected[row]), None)
                if row is not None:
                    is_selected[row] = True
                    selected_counts += has_tag[row]
    return np.sort(candidates[is_selected])
