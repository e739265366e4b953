"""A model's records of its songs: their identities, to detect leakage, and their likely label errors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xxhash

from mirtag.data.folds import link_groups
from mirtag.data.labels import Labels
from mirtag.data.names import fold_case, make_artist_key
from mirtag.io.audio.landmarks import NO_LANDMARKS, find_duplicate_pairs
from mirtag.model.calibration import MIN_CONFIDENCE

# A song's smallest landmark hashes, which its duplicates also have. The limit adds at most 1.3 kB per song to a model.
MAX_LANDMARKS = 160
_PREDICTION_WEIGHT = 2.0  # a song's held-out prediction counts as much as this many other songs by its artist


@dataclass
class TrainingSongs:
    """The identities of a model's training songs. They are hashed, so a model file contains no names."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """The sorted hashes of all songs' identity keys."""
    datasets: list[str] = field(default_factory=list)
    """The training datasets of a pretrained model, whose individual songs are unknown."""
    artist_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    landmarks: np.ndarray | None = None
    """(landmarks, 2): the audio fingerprints of all songs, concatenated. None in model files before format 4."""
    landmark_counts: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The number of rows of `landmarks` for each song."""

    @classmethod
    def from_songs(
        cls, song_keys: Iterable[Iterable[str]], artist_keys: Iterable[Iterable[str]], landmarks: Sequence[np.ndarray]
    ) -> "TrainingSongs":
        """Record each song's `song_keys` (such as its audio hash), `artist_keys` and `landmarks`."""
        truncated = [song[:MAX_LANDMARKS] for song in landmarks if len(song)]
        return cls(
            hashes=hash_keys(song_keys),
            artist_hashes=hash_keys(artist_keys),
            landmarks=np.concatenate([NO_LANDMARKS, *truncated]),
            landmark_counts=np.array([len(song) for song in truncated], int),
        )

    def match_songs(self, song_keys: Iterable[Iterable[str]], landmarks: Sequence[np.ndarray]) -> np.ndarray:
        """Return a mask of the songs that are training songs or duplicates of one, by `song_keys` and `landmarks`.

        Landmarks match across encodings, levels and excerpts.
        """
        is_match = _match_keys(song_keys, self.hashes)
        if self.landmarks is None or not len(self.landmarks):
            return is_match
        stored = np.split(self.landmarks, np.cumsum(self.landmark_counts)[:-1])
        recordings = link_groups(len(stored) + len(landmarks), find_duplicate_pairs([*stored, *landmarks]))
        return is_match | np.isin(recordings[len(stored) :], recordings[: len(stored)])

    def match_artists(self, artist_keys: Iterable[Iterable[str]]) -> np.ndarray:
        """Return a mask of the songs that have one of their `artist_keys` in common with a training song."""
        return _match_keys(artist_keys, self.artist_hashes)


def make_title_key(artist: str, title: str) -> str:
    """Return the identity key of the song with this `artist` and `title`, or "" if either is unknown."""
    artist_key = make_artist_key(artist)
    if not artist_key or not title:
        return ""
    return f"{artist_key}\t{fold_case(title)}"


def make_file_key(path: Path) -> str:
    """Return the identity key of the file name of `path`. Only a published dataset's clips are recorded by it."""
    return f"file:{path.stem}"


def hash_keys(songs: Iterable[Iterable[str]]) -> np.ndarray:
    """Return the sorted, distinct hashes of all keys, where `songs` lists each song's keys."""
    return np.array(sorted({_hash_key(key) for keys in songs for key in keys}), np.uint64)


def _match_keys(songs: Iterable[Iterable[str]], hashes: np.ndarray) -> np.ndarray:
    hash_set = set(hashes.tolist())
    return np.array([not hash_set.isdisjoint(map(_hash_key, keys)) for keys in songs], bool)


def _hash_key(key: str) -> int:
    return xxhash.xxh3_64_intdigest(key.encode(errors="backslashreplace"))


@dataclass
class LabelledSongs:
    """The label error score of each labelled song. Songs are identified by audio hash, so a model contains no paths."""

    audio_hashes: list[str]
    label_error_score: np.ndarray
    """Positive if `label` is less likely for this song than its base rate; NaN if the song was never held out."""
    label: np.ndarray
    """The index of the song's tag with the highest error score, or -1 if it has no tags."""
    predicted_label: np.ndarray
    """The index of the likeliest tag that the song does not have, or -1."""
    confidence: np.ndarray
    """(songs, 2): the confidence in `label` and in `predicted_label`."""
    examples: np.ndarray | None = None
    """(songs, tags): a mask of each tag's examples, if the task is positive-unlabelled."""

    @classmethod
    def from_held_out_confidence(
        cls, audio_hashes: list[str], labels: Labels, confidence: np.ndarray
    ) -> "LabelledSongs":
        """Score the `labels` of the songs with `audio_hashes` against their held-out `confidence`.

        `confidence` is (songs, tags), with NaN for songs that were never held out. A score is relative to the tag's
        base rate, so that rarity alone does not raise it. If the task has negative labels, the labels of the artist's
        other songs also count.
        """
        is_present = labels.presence
        base_rates = (is_present.sum(axis=0) + 1) / (labels.known.sum(axis=0) + 2)
        probability = confidence
        if labels.task.has_negative_labels:
            positive_counts = _count_within_groups(is_present, labels.groups)
            known_counts = _count_within_groups(labels.known, labels.groups)
            probability = (positive_counts + _PREDICTION_WEIGHT * confidence) / (known_counts + _PREDICTION_WEIGHT)
        error_scores = np.where(is_present, np.log(base_rates / np.maximum(probability, 1e-6)), -np.inf)
        rows = np.arange(len(labels))
        label = error_scores.argmax(axis=1)
        predicted_label = np.where(is_present, -1, confidence).argmax(axis=1)
        return cls(
            audio_hashes,
            label_error_score=np.where(is_present.any(axis=1), error_scores[rows, label], np.nan),
            label=np.where(is_present.any(axis=1), label, -1),
            predicted_label=np.where(is_present[rows, predicted_label], -1, predicted_label),
            confidence=np.column_stack([confidence[rows, label], confidence[rows, predicted_label]]),
            examples=None if labels.task.has_negative_labels else is_present,
        )

    def rank_label_errors(self) -> list[int]:
        """Return the indices of the songs whose label the model disagrees with, by descending `label_error_score`.

        The score must be positive, and the label less likely than another tag or, if there is none, than its absence.
        """
        alternative = np.where(self.predicted_label >= 0, self.confidence[:, 1], MIN_CONFIDENCE)
        is_disputed = (self.label_error_score > 0) & (self.confidence[:, 0] < alternative)
        order = np.argsort(-self.label_error_score, kind="stable")
        return order[is_disputed[order]].tolist()

    def get_example_hashes(self, tag_mask: np.ndarray) -> set[str]:
        """Return the audio hashes of the examples of the tags in `tag_mask`; none unless positive-unlabelled."""
        if self.examples is None:
            return set()
        return {self.audio_hashes[row] for row in np.flatnonzero(self.examples[:, tag_mask].any(axis=1))} - {""}


def _count_within_groups(mask: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each song and tag, count the other songs in the song's group for which the (songs, tags) `mask` is True."""
    counts = np.zeros((groups.max() + 1, mask.shape[1]))
    np.add.at(counts, groups, mask)
    return counts[groups] - mask
