"""The pretrained networks' tag predictions as song features."""

from typing import Any, ClassVar, Self

import numpy as np

from mirtag.data.frames import match_columns
from mirtag.data.names import make_tag_key
from mirtag.data.views import Columns, Views, ViewSpec
from mirtag.features.musicnn import vocabulary
from mirtag.references.base import Reference, ReferencePlan
from mirtag.tasks import pooling


class KnownTags(Reference):
    """The logit of each tag in the pretrained vocabulary. A tagger can use them as priors for its matching tags.

    Attributes
    ----------
    sources_
        For each tag, the network outputs that it is computed from.
    """

    takes: ClassVar[tuple[str, ...]] = ("summary",)

    def plan(self, songs: Views) -> ReferencePlan:
        """Check that the summary of `songs` has the networks' tags, and map each tag's synonyms to its column."""
        match_columns(songs["summary"].names, ["msd_tag_*", "mtt_tag_*"])
        tag_columns = {}
        for column, word in enumerate(vocabulary.WORDS):
            tag_columns.update({make_tag_key(name): column for name in vocabulary.list_synonyms(word)})
        return ReferencePlan(self, {"all": ViewSpec(self.takes, self.gives, tag_columns)}, [])

    def fit(self, songs: Any, y: Any = None) -> Self:
        """Record the current vocabulary. `songs` and `y` are ignored."""
        self.sources_ = vocabulary.get_word_sources()
        return self

    def transform(self, songs: Columns) -> np.ndarray:
        """Return the (songs, tags) logits, from the summary columns in `songs`."""
        return pooling.compute_logits(vocabulary.compute_word_probabilities(songs, self.sources_), exclusive=False)

    def output_names(self) -> list[str]:
        """Return the tags of the pretrained vocabulary."""
        return list(self.sources_)
