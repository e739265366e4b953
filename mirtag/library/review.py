"""Active learning and label error detection: which songs to label next, and which labels to check."""

from dataclasses import dataclass

import numpy as np

from mirtag.model import Model, SongPrediction

_SIMILARITY_EXPONENT = 2
_MAX_CANDIDATES = 3_000


@dataclass
class Suggestion:
    """A song to label, or one whose label to check."""

    path: str
    kind: str
    """`unlabelled`, or `doubted` for a likely label error."""
    label: str
    """The user's label that may be wrong; empty for an unlabelled song."""
    guess: str
    """The likeliest tag that the song does not have; empty if there is none."""
    confidence: float
    """The confidence in `guess`, or if that is empty, in `label`."""


def suggest_songs(model: Model, songs: dict[str, SongPrediction], count: int) -> list[Suggestion]:
    """Return up to `count` songs to label, then up to `count` likely label errors, each in order of priority.

    `songs` holds the predictions of `model` by path.
    """
    labelled = model.labelled
    assert labelled is not None
    paths = {song.audio_hash: path for path, song in reversed(songs.items())}  # the first of duplicate files wins
    labelled_hashes = {labelled.audio_hashes[row] for row in np.flatnonzero(labelled.label >= 0)}
    unlabelled_paths = [path for audio_hash, path in reversed(paths.items()) if audio_hash not in labelled_hashes]
    candidates = [path for path in unlabelled_paths if not songs[path].is_noise]

    suggestions = []
    if candidates:
        confidence = model.confidence_for(candidates, np.array([songs[path].scores for path in candidates]))
        embeddings = np.array([songs[path].embedding for path in candidates])
        labelled_rows = [songs[path].embedding for audio_hash, path in paths.items() if audio_hash in labelled_hashes]
        labelled_embeddings = np.array(labelled_rows).reshape(-1, embeddings.shape[1])
        for row in select_informative_songs(confidence, embeddings, labelled_embeddings, count):
            tag = model.tags[confidence[row].argmax()]
            suggestions.append(Suggestion(candidates[row], "unlabelled", "", tag, float(confidence[row].max())))
    if not model.has_learned:
        return suggestions
    music_hashes = {audio_hash for audio_hash, path in paths.items() if not songs[path].is_noise}
    error_rows = [row for row in labelled.rank_label_errors() if labelled.audio_hashes[row] in music_hashes]
    for row in error_rows[:count]:
        path = paths[labelled.audio_hashes[row]]
        label = model.tags[labelled.label[row]]
        suggestion = Suggestion(path, "doubted", label, "", float(labelled.confidence[row, 0]))
        if labelled.predicted_label[row] >= 0:
            suggestion.guess = model.tags[labelled.predicted_label[row]]
            suggestion.confidence = float(labelled.confidence[row, 1])
        suggestions.append(suggestion)
    return suggestions


def select_informative_songs(
    confidence: np.ndarray, embeddings: np.ndarray, labelled_embeddings: np.ndarray, count: int
) -> list[int]:
    """Return the indices of up to `count` songs to label, by greedy uncertainty-weighted facility location.

    Each selected song covers the most uncertainty among songs that are dissimilar to all labelled and selected ones.
    `confidence` is (songs, tags). The rows of `embeddings` and `labelled_embeddings` are unit vectors.
    """
    uncertainty = (confidence * (1 - confidence)).sum(axis=1)
    rows = np.argsort(-uncertainty, kind="stable")[:_MAX_CANDIDATES]
    similarity = np.maximum(embeddings[rows] @ embeddings[rows].T, 0) ** _SIMILARITY_EXPONENT
    coverage = np.maximum(embeddings[rows] @ labelled_embeddings.T, 0).max(axis=1, initial=0) ** _SIMILARITY_EXPONENT
    selected: list[int] = []
    for _ in range(min(count, len(rows))):
        gains = np.maximum(similarity - coverage, 0) @ uncertainty[rows] * uncertainty[rows]
        gains[selected] = -1
        selected.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarity[selected[-1]])
    return rows[selected].tolist()
