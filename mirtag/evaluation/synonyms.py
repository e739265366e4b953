"""Proposals to merge tags that probably mean the same, by their spelling and by held-out scores."""

import difflib
import json
import re
import shlex

import numpy as np

from mirtag.corpus import Corpus
from mirtag.data.names import make_tag_key
from mirtag.errors import format_truncated_list
from mirtag.tasks import Task, metrics

OVERRIDE_PREFIX = "'dataset.synonyms="

_MIN_SPELLING_SIMILARITY = 0.82
_MIN_SONGS = 5  # for a ROC-AUC between two tags to mean anything
_MAX_SAME_SOUND_ROC_AUC = 0.65
_MIN_DISTINCT_SOUND_ROC_AUC = 0.8
_MAX_LISTED_PAIRS = 12


def format_merge_proposals(corpus: Corpus, task: Task, scores: np.ndarray, y_true: np.ndarray) -> list[str]:
    """Return lines that propose merges of the tags of `corpus`, each followed by the override that applies it.

    `scores` and `y_true` are (songs, tags), of held-out songs. Only the classes of an exclusive `task` merge by sound.
    """
    if corpus.credit or not task.has_negative_labels:  # a published set's tags are deliberate, as are playlists' names
        return []
    song_counts = corpus.labels().presence.sum(axis=0)
    by_spelling = find_spelling_variants(corpus.tags, song_counts, scores, y_true > 0)
    by_sound = {}
    if task.exclusive:
        by_sound = find_indistinguishable_classes(song_counts, scores, y_true > 0)
    by_sound = {source: target for source, target in by_sound.items() if source not in by_spelling}
    lines = []
    if by_spelling:
        lines.append(f"These may be spellings of one tag: {_format_pairs(corpus, by_spelling)}. To merge them, add:")
        lines.append(_format_override(corpus, by_spelling))
    if by_sound:
        lines.append(
            f"It cannot tell these apart by sound: {_format_pairs(corpus, by_sound)}. "
            f"If they mean the same to you, add{' this instead' * bool(by_spelling)}:"
        )
        lines.append(_format_override(corpus, by_spelling | by_sound))
    return lines


def find_spelling_variants(
    tags: list[str], song_counts: np.ndarray, scores: np.ndarray, presence: np.ndarray
) -> dict[int, int]:
    """Map the index of each of `tags` to a similarly spelt tag with larger `song_counts`, if there is one.

    The two must have the same initial and digits, share no song in `presence`, and not be separated by `scores`.
    """
    variants = {}
    candidates: dict[tuple[str, ...], dict[str, int]] = {}
    for tag in np.argsort(-song_counts, kind="stable").tolist():
        key = make_tag_key(tags[tag])
        similar_tags = candidates.setdefault((key[:1], *re.findall(r"\d+", key)), {})
        for match in difflib.get_close_matches(key, similar_tags, 1, _MIN_SPELLING_SIMILARITY):
            target = similar_tags[match]
            margins = scores[:, target] - scores[:, tag]
            is_distinct = _compute_roc_auc(margins, presence[:, target], presence[:, tag]) > _MIN_DISTINCT_SOUND_ROC_AUC
            if not is_distinct and not (presence[:, tag] & presence[:, target]).any():
                variants[tag] = target
        similar_tags[key] = tag
    return variants


def find_indistinguishable_classes(song_counts: np.ndarray, scores: np.ndarray, presence: np.ndarray) -> dict[int, int]:
    """Map each class to one with larger `song_counts` whose `scores` are as high for its songs as for that class's own.

    Those scores must also separate its songs from all other classes'. `presence` holds the (songs, classes) labels.
    """
    pairs = {}
    order = np.argsort(-song_counts, kind="stable").tolist()
    for rank, tag in enumerate(order):
        is_member = presence[:, tag]
        if rank == 0 or is_member.sum() < _MIN_SONGS:
            continue
        target = order[scores[is_member].mean(axis=0)[order[:rank]].argmax()]
        is_target = presence[:, target]
        margins = scores[:, target] - scores[:, tag]
        separation = max(_compute_roc_auc(values, is_target, is_member) for values in (scores[:, target], margins))
        recognition = _compute_roc_auc(scores[:, target], is_member, ~is_member & ~is_target)
        if separation < _MAX_SAME_SOUND_ROC_AUC and recognition > _MIN_DISTINCT_SOUND_ROC_AUC:
            pairs[tag] = target
    return pairs


def _compute_roc_auc(values: np.ndarray, is_positive: np.ndarray, is_negative: np.ndarray) -> float:
    """Return the ROC-AUC of `values` between two sets of songs, or NaN if either is too small."""
    if min(is_positive.sum(), is_negative.sum()) < _MIN_SONGS:
        return np.nan
    rows = is_positive | is_negative
    y_true = is_positive[rows, None].astype(float)
    return metrics.compute_tag_ranking_metrics(values[rows, None], y_true, np.ones((rows.sum(), 1)))[0, 0, 0]


def _format_pairs(corpus: Corpus, merges: dict[int, int]) -> str:
    pairs = [f"{corpus.tags[source]} and {corpus.tags[target]}" for source, target in merges.items()]
    return format_truncated_list(pairs, _MAX_LISTED_PAIRS, "; ")


def _format_override(corpus: Corpus, merges: dict[int, int]) -> str:
    """Return the shell-quoted override that applies `merges`, and repeats those that `corpus` already has."""
    synonyms: dict[str, list[str]] = {}
    for index, tag in enumerate(corpus.tags):
        target = index
        while target in merges:
            target = merges[target]
        names = {make_tag_key(name): name for name in [*corpus.synonyms.get(tag, []), tag]}
        names.pop(make_tag_key(corpus.tags[target]), None)
        if names:
            synonyms.setdefault(corpus.tags[target], []).extend(names.values())
    return shlex.quote(f"dataset.synonyms={json.dumps(synonyms, ensure_ascii=False)}")
