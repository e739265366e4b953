"""Clean raw labels: merge variant tag names, distinguish ratings from votes, and drop rare tags."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from mirtag.corpus import Corpus, Song
from mirtag.data.names import make_tag_key
from mirtag.errors import DataError, format_truncated_list, require
from mirtag.tasks import RATINGS, Task, detect_ratings

log = logging.getLogger(__name__)

MAX_TAGS = 2_000
_MAX_LOGGED_MERGES = 20


def select_canonical_names(
    raw_names: Iterable[str], synonyms: Mapping[str, object], make_key: Callable[[str], str] = make_tag_key
) -> dict[str, str]:
    """Map each of `raw_names` to its tag: the key that lists it in `synonyms`, or else its most frequent variant.

    Variants are names with the same `make_key`. The result also maps the unused synonyms of those tags,
    so that queries can use them.
    """
    example = "{rock: [hard rock, rock and roll]}"
    require(isinstance(synonyms, dict), f"dataset.synonyms must be a mapping such as {example}, got {synonyms!r}")
    counts = Counter(raw_names)
    synonym_names = []
    synonym_tags: dict[str, str] = {}
    for tag, aliases in synonyms.items():
        alias_list = aliases if isinstance(aliases, list) else [aliases]
        for name in map(str, [tag, *alias_list]):
            first_tag = synonym_tags.setdefault(make_tag_key(name), str(tag))
            require(first_tag == str(tag), f"dataset.synonyms has {name!r} under both {first_tag!r} and {str(tag)!r}")
            synonym_names.append(name)
    unlisted_names = [name for name, _ in reversed(counts.most_common()) if make_tag_key(name) not in synonym_tags]
    tags_by_key = {make_key(name): " ".join(name.split()) for name in unlisted_names}
    tags_by_key |= {make_key(str(tag)): str(tag) for tag in synonyms}
    canonical_names = {name: synonym_tags.get(make_tag_key(name)) or tags_by_key[make_key(name)] for name in counts}
    merges = [f"{', '.join(names)} into {tag}" for tag, names in group_aliases(canonical_names).items()]
    if merges:
        log.info("Merged: %s", format_truncated_list(merges, _MAX_LOGGED_MERGES, "; "))
    tags = set(canonical_names.values())
    synonym_pairs = ((name, synonym_tags[make_tag_key(name)]) for name in synonym_names)
    return canonical_names | {name: tag for name, tag in synonym_pairs if tag in tags}


def group_aliases(canonical_names: dict[str, str]) -> dict[str, list[str]]:
    """Invert `canonical_names`: map each tag to the names, other than its own, that are merged into it."""
    aliases: dict[str, list[str]] = {}
    for name, tag in canonical_names.items():
        if name != tag:
            aliases.setdefault(tag, []).append(name)
    return aliases


def is_regression(task: Task | None) -> bool:
    """Return whether the labels of `task` are real-valued targets rather than votes; False for None."""
    return task is not None and not task.is_classification


def infer_ratings_task(songs: list[Song], task: Task | None, reason: str, min_share: float | None) -> Task | None:
    """Return `task` if it is set, else `RATINGS` if the labels of `songs` are ratings, else None.

    A non-empty `reason` says that the reader already detected ratings. `min_share` or listener counts rule them out.
    None means tags or classes, which only the cleaned labels can distinguish.
    """
    if is_regression(task):
        require(min_share is None, f"dataset.min_share must be null with dataset.task=ratings, got {min_share}")
    if task or min_share is not None or any(song.listeners for song in songs):
        return task
    reason = reason or detect_ratings(_collect_label_values(songs)[None], [])
    if reason:
        log.info("The labels are read as ratings, as %s; dataset.task=tags would read them as votes", reason)
        return RATINGS
    return None


def convert_to_votes(songs: list[Song], min_share: float | None) -> list[Song]:
    """Validate the labels of `songs` as votes. Fractions become the votes of one listener, so `min_share` applies."""
    for song in songs:
        if any(value < 0 for value in song.tags.values()):
            raise DataError(f"{song.id} has a negative value, but vote counts must be >= 0; try dataset.task=ratings")
    if any(song.listeners for song in songs):
        return songs
    values = _collect_label_values(songs)
    if (values > 1).any():
        expected = "labels from 0 to 1, or counts with a `listeners` column"
        require(min_share is None, f"dataset.min_share needs {expected}; got labels up to {np.nanmax(values):g}")
    elif (values % 1 > 0).any():
        return [replace(song, listeners=1) for song in songs]
    return songs


def merge_tags(song: Song, canonical_names: dict[str, str], *, are_ratings: bool) -> Song:
    """Return `song` with its labels renamed by `canonical_names`, and its NaN labels marked as unknown.

    Labels that map to one tag are averaged if `are_ratings`. Otherwise votes are summed, and binary labels stay 1.
    """
    values_by_tag: dict[str, list[float]] = {}
    unknown_tags = {canonical_names.get(name, name) for name in song.unknown}
    for name, value in song.tags.items():
        if math.isnan(value):
            unknown_tags.add(canonical_names[name])
        elif are_ratings or value > 0:
            values_by_tag.setdefault(canonical_names[name], []).append(value)
    if are_ratings:
        tags = {tag: sum(values) / len(values) for tag, values in values_by_tag.items()}
    elif song.listeners is not None or any(value > 1 for value in song.tags.values()):
        tags = {tag: sum(values) for tag, values in values_by_tag.items()}
    else:
        tags = dict.fromkeys(values_by_tag, 1)
    return replace(song, tags=tags, unknown=unknown_tags - tags.keys())


def drop_rare_tags(corpus: Corpus, min_songs: int, max_tags: int | None, source: object) -> Corpus:
    """Return `corpus` with only the `max_tags` most frequent tags that have at least `min_songs` songs.

    A song that loses all its tags is dropped too: it has a label, so it is not an example of having none.
    `source` names the dataset in errors.
    """
    are_ratings = is_regression(corpus.task)
    song_counts: Counter[str] = Counter()
    for song in corpus.songs:
        min_votes = corpus.min_share * (song.listeners or 0) - 1e-9
        song_counts.update([tag for tag, value in song.tags.items() if are_ratings or value >= min_votes])
    frequent_tags = {tag for tag, count in song_counts.most_common(max_tags) if count >= min_songs}
    if len(frequent_tags) > MAX_TAGS:
        advice = "Set dataset.min_songs or dataset.max_tags."
        raise DataError(f"{source}: {len(frequent_tags)} tags, and the limit is {MAX_TAGS}. {advice}")
    dropped = [(f"tag {tag}", f"rare: {song_counts[tag]} songs") for tag in corpus.tags if tag not in frequent_tags]
    tags = [tag for tag in corpus.tags if tag in frequent_tags]
    corpus = replace(corpus, tags=tags, left_out=corpus.left_out + dropped)
    rows = (row for row, song in enumerate(corpus.songs) if song.tags and frequent_tags.isdisjoint(song.tags))
    return corpus.without(dict.fromkeys(rows, "only rare tags"))


def _collect_label_values(songs: list[Song]) -> np.ndarray:
    return np.array([value for song in songs for value in song.tags.values()], float)
