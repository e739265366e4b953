"""Tag clusters from a tagger's latent patterns, as in Tables 2 to 4 of the LMSA paper."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

_TOP_TAG_COUNT = 6
_TYPICAL_SONG_COUNT = 3


class Cluster(TypedDict):
    """The tags whose weight is largest in one pattern."""

    pattern: int
    tags: list[str]


class Pattern(TypedDict):
    """One latent pattern: its mean weight over the songs, and the tags and songs that weigh most in it."""

    pattern: int
    weight: float
    top_tags: list[str]
    typical_songs: list[str]


class Clusters(TypedDict):
    """All tag clusters and patterns of one tagger."""

    clusters: list[Cluster]
    patterns: list[Pattern]


def summarize_patterns(patterns: np.ndarray, theta: np.ndarray, tags: Sequence[str], songs: Sequence[str]) -> Clusters:
    """Cluster `tags` by the pattern in which their β is largest (Eq. 12), and list each pattern's top tags and `songs`.

    `patterns` is β, (patterns, tags), and `theta` is (songs, patterns). Patterns are numbered from 1, as in the paper.
    A pattern to which no tag is assigned has no cluster.
    """
    assignments = patterns.argmax(axis=0)
    result = Clusters(clusters=[], patterns=[])
    for index, weights in enumerate(theta.T):
        tag_order = np.argsort(-patterns[index], kind="stable")
        members = [tags[column] for column in tag_order if assignments[column] == index]
        if members:
            result["clusters"].append(Cluster(pattern=index + 1, tags=members))
        top_tags = [tags[column] for column in tag_order[:_TOP_TAG_COUNT]]
        top_songs = [songs[row] for row in np.argsort(-weights)[:_TYPICAL_SONG_COUNT] if weights[row] > 0]
        pattern = Pattern(pattern=index + 1, weight=float(weights.mean()), top_tags=top_tags, typical_songs=top_songs)
        result["patterns"].append(pattern)
    return result
