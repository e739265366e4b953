"""Fit the pretrained model's heads and calibration: python scripts/fit_heads.py DATA.

DATA holds speech/, and gtzan/ with genres.csv (path, artist, title, split, genre). GTZAN's `test` clips are not read.
The result replaces mirtag/features/musicnn/heads.json.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mirtag.core.workers import Workers
from mirtag.data.views import Columns
from mirtag.features import Summariser
from mirtag.features.musicnn import vocabulary
from mirtag.features.musicnn.heads import COEFFICIENTS_FILE, DESCRIPTORS, Head, apply_head, select_head_inputs
from mirtag.features.store import open_song_store
from mirtag.model.training_songs import hash_keys, make_file_key, make_title_key
from mirtag.taggers.pretrained import BROAD_GENRE_ODDS_FACTOR
from mirtag.tasks import pooling

# Sums of standardised logits, chosen by meaning. `energy` is the first sum, standardised in turn.
COMBINATIONS = {
    "energy": {"mtt:loud": 1, "mtt:fast": 1, "mtt:slow": -1, "mtt:soft": -1, "mtt:quiet": -1},
    "valence": {"msd:happy": 1, "msd:sad": -0.5, "msd:metal": -0.5},
    "danceability": {"msd:dance": 1, "msd:party": 1, "mtt:dance": 1, "mtt:beat": 1, "mtt:slow": -1},
    "happy": {"msd:happy": 1, "energy": 1, "msd:metal": -0.5},
    "sad": {"msd:sad": 1, "energy": -1},
    "aggressive": {"energy": 1, "msd:metal": 0.5, "msd:happy": -0.5},
    "relaxed": {"energy": -1, "msd:chill": 0.5, "msd:sad": -0.5},
    "party": {"msd:party": 1, "msd:dance": 0.5, "energy": 0.5},
    "mellow": {"msd:Mellow": 1, "energy": -1},
    "vocals": {"mtt:vocal": 1, "mtt:vocals": 1, "mtt:singing": 1, "mtt:no vocals": -1, "msd:instrumental": -1},
}
MOOD_FRACTIONS = {"happy": 0.3, "sad": 0.32, "aggressive": 0.25, "relaxed": 0.28, "party": 0.25, "mellow": 0.33}
"""The fraction of the clips that pass each mood's threshold. Fewer get sad, relaxed and mellow, which compete."""
MOOD_SLOPE = 3.0
INSTRUMENTAL_GENRES = ["classical", "jazz"]
"""GTZAN has no labels for vocals. Most clips of these genres have none, and most of the others do."""

# For each genre of the msd network that GTZAN has: its label, and the labels for which it is neither right nor wrong.
# That network was not trained on classical music, where the head for `classical` takes precedence.
NETWORK_GENRES = {
    "blues": ("blues", ["classical"]),
    "country": ("country", ["classical"]),
    "hip-hop": ("hiphop", ["classical"]),
    "jazz": ("jazz", ["classical"]),
    "metal": ("metal", ["classical"]),
    "pop": ("pop", ["classical", "disco"]),
    "rock": ("rock", ["classical", "metal"]),
}
# Each genre is a tenth of GTZAN. The calibration is corrected to these assumed fractions of a general collection.
GTZAN_PRIOR = 0.1
SPECIFIC_GENRE_PRIOR = 0.033
RARE_GENRE_PRIORS = {"indian": 0.005, "opera": 0.01}
HEAD_PRIORS = {"reggae": 0.05, "disco": 0.02, "classical": 0.02}
INVERSE_PENALTY = 0.03
GENRE_OFFSET_SCALE = 0.3
"""The prior standard deviation of a genre's own offset from the shared one."""

# Scores of moods and vocals are compressed to the networks' range, so that they do not fill every ranking of tags.
SCORE_SLOPE = 4.0
SCORE_BIAS = float(logit(0.03))


def read_summaries(paths: list[Path]) -> Columns:
    """Return the summaries of the files at `paths`."""
    summariser = Summariser()
    summariser.prepare()
    with Workers(-1) as workers:
        songs = open_song_store().iter_features(list(map(str, paths)), summariser.analyzers, workers)
        rows = [song.join_rows(summariser.analyzers) for song in songs]
    return Columns(np.array(rows, float), summariser.feature_names)


def combine_heads(terms: list[tuple[float, Head]], bias: float = 0) -> Head:
    """Return the head that computes `bias` plus the sum of `terms`, each a factor and a head."""
    weights: dict[str, float] = defaultdict(float)
    for factor, head in terms:
        bias += factor * head["bias"]
        for name, weight in head["weights"].items():
            weights[name] += factor * weight
    return {"bias": bias, "weights": dict(weights)}


def standardize_head(head: Head, clips: Columns) -> Head:
    """Return `head` scaled to a mean of 0 and a variance of 1 on `clips`."""
    outputs = apply_head(head, clips)
    return combine_heads([(1 / outputs.std(), head)], -outputs.mean() / outputs.std())


def create_tag_head(tag: str) -> Head:
    """Return the head that outputs the logit of a network's `tag`, such as `msd:rock`."""
    return {"bias": 0, "weights": {tag.replace(":", "_tag_"): 1}}


def calibrate_head(head: Head, outputs: np.ndarray, y_true: np.ndarray) -> Head:
    """Return `head` after the Platt scaling that fits its held-out `outputs` to `y_true`."""
    regression = LogisticRegression().fit(outputs[:, None], y_true)
    return combine_heads([(regression.coef_[0, 0], head)], regression.intercept_[0])


def fit_embedding_head(clips: Columns, y_true: np.ndarray, artists: np.ndarray) -> Head:
    """Fit a logistic regression of `y_true` on both embeddings of `clips`, calibrated on folds by `artists`."""
    names = [name for name in clips.names if "_embedding_" in name]
    X = select_head_inputs(clips, names)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=INVERSE_PENALTY, max_iter=1000))
    held_out = cross_val_predict(pipeline, X, y_true, groups=artists, cv=GroupKFold(10), method="decision_function")
    scaler, regression = pipeline.fit(X, y_true)
    weights = regression.coef_[0] / scaler.scale_
    head = {
        "bias": regression.intercept_[0] - weights @ scaler.mean_,
        "weights": dict(zip(names, weights, strict=True)),
    }
    return calibrate_head(head, held_out, y_true)


def fit_combinations(clips: Columns) -> dict[str, Head]:
    """Return the head of each of `COMBINATIONS`, standardised on `clips`."""
    heads: dict[str, Head] = {}
    for name, factors in COMBINATIONS.items():
        inputs = [standardize_head(heads.get(term) or create_tag_head(term), clips) for term in factors]
        heads[name] = standardize_head(combine_heads(list(zip(factors.values(), inputs, strict=True))), clips)
    return heads


def fit_genre_heads(clips: Columns, genres: np.ndarray, artists: np.ndarray) -> dict[str, Head]:
    """Return the heads of `HEAD_PRIORS`, fitted to the `genres` of `clips` and calibrated on folds by `artists`."""
    heads = {genre: fit_embedding_head(clips, genres == genre, artists) for genre in HEAD_PRIORS}
    # The head alone also accepts ambient music, which GTZAN lacks, so it is pooled with the network's own tag.
    tag_head = create_tag_head("mtt:classical")
    tag_head = calibrate_head(tag_head, apply_head(tag_head, clips), genres == "classical")
    heads["classical"] = combine_heads([(0.5, heads["classical"]), (0.5, tag_head)])
    prior_shifts = {genre: logit(prior) - logit(GTZAN_PRIOR) for genre, prior in HEAD_PRIORS.items()}
    return {genre: combine_heads([(1, head)], prior_shifts[genre]) for genre, head in heads.items()}


def fit_network_calibration(clips: Columns, genres: np.ndarray) -> dict[str, list[float]]:
    """Return the slope and offset of each of the networks' words, from `NETWORK_GENRES` on `clips` and `genres`.

    All words share the slope. Their offsets share a mean, from which a genre of GTZAN may deviate.
    Instruments, voices and eras, which have no labels here, are treated like a specific genre.
    """
    words = list(vocabulary.WORDS)
    probabilities = vocabulary.compute_word_probabilities(clips, vocabulary.get_word_sources())
    logits = pooling.compute_logits(probabilities, exclusive=False)
    is_broad = np.isin(words, vocabulary.BROAD_GENRES)
    indicators = np.column_stack([is_broad, GENRE_OFFSET_SCALE * np.equal.outer(words, list(NETWORK_GENRES))])
    blocks = []
    labels = []
    for word, (label, ignored_labels) in NETWORK_GENRES.items():
        index = words.index(word)
        rows = np.flatnonzero(~np.isin(genres, ignored_labels))
        blocks.append(np.column_stack([logits[rows, index], np.tile(indicators[index], (len(rows), 1))]))
        labels.append(genres[rows] == label)
    regression = LogisticRegression().fit(np.vstack(blocks), np.concatenate(labels))
    slope = regression.coef_[0, 0]
    offsets = regression.intercept_[0] + indicators @ regression.coef_[0, 1:]
    offsets[is_broad] -= slope * np.log(BROAD_GENRE_ODDS_FACTOR)  # the tagger's scores include that factor
    priors = np.array([RARE_GENRE_PRIORS.get(word, SPECIFIC_GENRE_PRIOR) for word in words])
    offsets[~is_broad] += logit(priors[~is_broad]) - logit(GTZAN_PRIOR)
    return {word: [slope, offset] for word, offset in zip(words, offsets, strict=True)}


def hash_training_clips(table: pandas.DataFrame) -> list[int]:
    """Return the hashed file names and titles of the clips in `table`, by which `evaluate` recognises them."""
    keys = [[make_file_key(Path(clip.path)), make_title_key(clip.artist, clip.title)] for clip in table.itertuples()]
    return hash_keys(filter(None, clip_keys) for clip_keys in keys).tolist()


def fit_coefficients(data_directory: Path) -> dict[str, object]:
    """Return the contents of heads.json, fitted on the clips under `data_directory`."""
    table = pandas.read_csv(data_directory / "gtzan/genres.csv", keep_default_na=False).query("split != 'test'")
    music_paths = [data_directory / "gtzan" / path for path in table.path]
    speech_paths = sorted((data_directory / "speech").iterdir())
    clips = read_summaries(music_paths)
    genres = table.genre.to_numpy(str)
    artists = np.where(table.artist != "", table.artist, table.path).astype(str)

    combinations = fit_combinations(clips)
    log_odds = {}
    for mood, fraction in MOOD_FRACTIONS.items():
        boundary = np.quantile(apply_head(combinations[mood], clips), 1 - fraction)
        log_odds[mood] = combine_heads([(MOOD_SLOPE, combinations[mood])], -MOOD_SLOPE * boundary)
    vocals = combinations["vocals"]
    has_vocals = ~np.isin(genres, INSTRUMENTAL_GENRES)
    vocals = calibrate_head(vocals, apply_head(vocals, clips), has_vocals)
    # Each gets the lower of two priors, GTZAN's and one half, so that an ambiguous song gets neither.
    log_odds["vocals"] = combine_heads([(1, vocals)], -logit(has_vocals.mean()))
    log_odds["instrumental"] = combine_heads([(-1, vocals)])

    tag_heads = fit_genre_heads(clips, genres, artists)
    calibration = fit_network_calibration(clips, genres) | {genre: [1, 0] for genre in tag_heads}
    for tag, head in log_odds.items():
        tag_heads[tag] = combine_heads([(1 / SCORE_SLOPE, head)], SCORE_BIAS)
        calibration[tag] = [SCORE_SLOPE, -SCORE_SLOPE * SCORE_BIAS]

    is_speech = np.arange(len(music_paths) + len(speech_paths)) >= len(music_paths)
    sources = np.concatenate([artists, [path.name for path in speech_paths]])
    return {
        "descriptors": {name: combinations[name] for name in DESCRIPTORS},
        "speech": fit_embedding_head(read_summaries(music_paths + speech_paths), is_speech, sources),
        "tags": tag_heads,
        "calibration": calibration,
        "training_clips": hash_training_clips(table),
    }


if __name__ == "__main__":
    coefficients = fit_coefficients(Path(sys.argv[1]).resolve())
    rounded = json.loads(json.dumps(coefficients), parse_float=lambda text: float(f"{float(text):.5g}"))
    COEFFICIENTS_FILE.write_text(json.dumps(rounded) + "\n", "utf-8")
