"""A model's results for one song: the raw prediction, and the selected tags."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mirtag.features.musicnn.heads import DESCRIPTORS

OUTLIER_REASON = "nothing that the model learned from"
"""The rejection reason of a song that is unlike the training songs."""


class SongPrediction(NamedTuple):
    """A model's output for one song, before any tag is selected.

    Attributes
    ----------
    scores
        (tags,), affinities or ratings.
    embedding
        The song's unit vector in the sound space.
    rejection_reason
        Why the song must get no tags; empty if it is not rejected.
    audio_hash
        The hash of the encoded audio, if the song is a file.
    descriptors
        The values of `DESCRIPTORS`, in that order; empty if the model's extractor computes none.
    """

    scores: np.ndarray
    embedding: np.ndarray
    rejection_reason: str = ""
    audio_hash: str = ""
    descriptors: Sequence[float] = ()

    @property
    def is_noise(self) -> bool:
        """Return True if the song was rejected as non-music, and not merely as an outlier."""
        return self.rejection_reason not in ("", OUTLIER_REASON)


@dataclass
class Tagging:
    """The selected tags of one song, with the score and confidence of every tag."""

    path: str | None
    """The song's file, or None for an array."""
    tags: list[str] = field(default_factory=list)
    """The selected tags, highest affinity first."""
    scores: dict[str, float] = field(default_factory=dict)
    """Every tag's affinity, or every rating. Empty for silence."""
    confidence: dict[str, float] = field(default_factory=dict)
    """Every tag's probability of being right. For a rating, the approximate fraction of training songs rated lower;
    for a mood of the pretrained model, a rank that is 0.5 where the mood starts to be given."""
    groups: dict[str, list[str]] = field(default_factory=dict)
    """The selected tags by group, such as genre or mood, if the model has groups."""
    reason: str = ""
    """Why the song was rejected regardless of its scores, such as that it is speech; empty if it was not."""
    descriptors: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(DESCRIPTORS))
    """`energy`, `valence` and `danceability`, from 0 to 1. None for silence, and if the model does not use musicnn."""

    @property
    def silent(self) -> bool:
        """Return True if the audio was silent, and so has no scores."""
        return not self.scores

    def at_least(self, confidence: float) -> "Tagging":
        """Return a copy without the selected tags whose confidence is below `confidence`, from 0 to 1."""
        tags = [tag for tag in self.tags if self.confidence[tag] >= confidence]
        groups = {group: [tag for tag in members if tag in tags] for group, members in self.groups.items()}
        return replace(self, tags=tags, groups={group: members for group, members in groups.items() if members})


def group_tags(tags: list[str], groups: dict[str, str]) -> dict[str, list[str]]:
    """Return `tags` by their group in `groups`, in that mapping's order and without empty groups."""
    tags_by_group = {group: [tag for tag in tags if groups[tag] == group] for group in dict.fromkeys(groups.values())}
    return {group: members for group, members in tags_by_group.items() if members}
