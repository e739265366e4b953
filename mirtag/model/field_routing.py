"""The metadata fields that a model's tags are written to, and the identity that is recorded with them."""

from collections.abc import Sequence

from mirtag.core.data_directory import PRETRAINED_MODEL_NAME
from mirtag.features.musicnn.vocabulary import PRETRAINED_GROUPS
from mirtag.io.metadata.record import PredictionSource
from mirtag.tasks import EXAMPLES, Task


def route_tags(
    tags: Sequence[str],
    requested_field: str | None,
    vocabulary: list[str],
    fields: dict[str, str],
    groups: dict[str, str],
) -> dict[str, list[str]]:
    """Return, for every field that a model writes, which of `tags` belong there.

    Parameters
    ----------
    tags
        A song's predicted tags.
    requested_field
        The field for all tags; if it is a group's name, for that group's tags only.
    vocabulary, fields, groups
        The model's `tags`, `fields` and `groups`.
    """
    requested_field = (requested_field or "").lower()
    if groups and not requested_field:
        requested_field = "genre"
    if requested_field and requested_field in groups.values():
        return {requested_field: [tag for tag in tags if groups[tag] == requested_field]}
    tag_fields = {tag: requested_field or fields.get(tag, "genre") for tag in vocabulary}
    return {field: [tag for tag in tags if tag_fields[tag] == field] for field in dict.fromkeys(tag_fields.values())}


def create_prediction_source(
    alias: str, task: Task, tags: list[str], synonyms: dict[str, list[str]]
) -> PredictionSource:
    """Return the identity under which a model with this `alias`, `task`, `tags` and `synonyms` writes tags."""
    vocabulary = tags + [name for names in synonyms.values() for name in names]
    if alias == PRETRAINED_MODEL_NAME or task == EXAMPLES:  # a playlist's tag is not a genre
        return PredictionSource(alias, vocabulary)
    return PredictionSource(alias, vocabulary, PRETRAINED_MODEL_NAME, list(PRETRAINED_GROUPS["genre"]))
