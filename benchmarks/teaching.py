"""Few and messy labels: python benchmarks/teaching.py DATA [SECTION ...], where DATA holds emotify/.

Each draw halves the artists of Emotify's four genres. The model is that of `experiment=best`; it learns from one half,
and every figure but the doubts is from the other. The genres have names that the pretrained tags do not know, so
those give no hints. The rules were chosen with FIRST_DRAW=0 in the environment; the default draws are others.
"""

import csv
import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from measuring import print_row

import mirtag
from mirtag.config.composing import compose_run_spec
from mirtag.corpus import Corpus, Song
from mirtag.model import Model, Tagging

GENRES = [f"my_{name}_songs" for name in ("classical", "electronic", "pop", "rock")]
BEST = {part: compose_run_spec(["experiment=best"]).build(part) for part in ("features", "reference", "tagger")}
FIRST_DRAW = int(os.environ.get("FIRST_DRAW", 1000))


def read_songs(data: Path) -> list[Song]:
    with (data / "emotify/votes.csv").open() as file:
        rows = [(data / "emotify" / line["path"], line["artist"]) for line in csv.DictReader(file)]
    return [Song(str(path), {f"my_{path.parent.name}_songs": 1}, path, artist=artist) for path, artist in rows]


def get_genre(song: Song) -> str:
    return f"my_{Path(song.id).parent.name}_songs"


def iter_artist_splits(songs: list[Song], draws: int) -> Iterator[tuple[list[Song], list[Song], np.random.Generator]]:
    """Yield the shuffled training songs, the test songs and the generator of each of `draws` splits by artist."""
    for draw in range(FIRST_DRAW, FIRST_DRAW + draws):
        rng = np.random.default_rng(draw)
        artists = rng.permutation(sorted({song.artist for song in songs}))
        train_artists, shuffled = set(artists[::2]), [songs[index] for index in rng.permutation(len(songs))]
        yield (
            [song for song in shuffled if song.artist in train_artists],
            [song for song in shuffled if song.artist not in train_artists],
            rng,
        )


def train_model(songs: list[Song]) -> Model:
    tags = sorted({tag for song in songs for tag in song.tags})
    return mirtag.train(Corpus(songs, tags), **BEST)


def tag_songs(model: Model, songs: list[Song]) -> list[Tagging]:
    return list(mirtag.Library(model).tag([song.id for song in songs]))


def select_genre(songs: list[Song], genre: str) -> list[Song]:
    return [song for song in songs if get_genre(song) == genre]


def evaluate_label_noise(songs: list[Song]) -> None:
    """Measure how many flipped labels `review` flags among all `songs`, with and without known artists."""
    for has_artists in (True, False):
        is_detected = []
        for _, _, rng in iter_artist_splits(songs, 10):
            flipped = rng.permutation(len(songs))[: len(songs) // 20]
            messy = [song if has_artists else replace(song, artist="") for song in songs]
            for index in flipped:
                wrong = rng.choice([genre for genre in GENRES if genre != get_genre(songs[index])])
                messy[index] = replace(messy[index], tags={str(wrong): 1})
            suggestions = mirtag.Library(train_model(messy)).review([song.id for song in songs], top=len(songs) // 10)
            flagged = {suggestion.path for suggestion in suggestions if suggestion.kind == "doubted"}
            is_detected += [songs[index].id in flagged for index in flipped]
        print(f"Flipped labels among the 10% most doubted, artists known: {has_artists}: {np.mean(is_detected):.0%}")


def evaluate_calibration(songs: list[Song]) -> None:
    print_row("Labels", "Band", "Pairs of song and tag", "Stated", "Right")
    for size in (60, 200):
        pairs = [
            (confidences, name == get_genre(song))
            for train_songs, test_songs, _ in iter_artist_splits(songs, 10)
            for song, tagged in zip(test_songs, tag_songs(train_model(train_songs[:size]), test_songs), strict=True)
            for name, confidences in tagged.confidence.items()
        ]
        confidences, correct = np.transpose(pairs)
        for band in range(5):
            inside = np.minimum(confidences * 5 // 1, 4) == band
            print_row(
                size,
                f"from {band / 5}",
                inside.sum(),
                f"{confidences[inside].mean():.2f}",
                f"{correct[inside].mean():.2f}",
            )


def evaluate_warning(songs: list[Song]) -> None:
    print_row("Labels", "Runs that warn: shuffled labels", "real ones")
    for size in (40, 200):
        shuffled = real = 0
        for train_songs, _, rng in iter_artist_splits(songs, 40):
            train_songs = train_songs[:size]
            order = rng.permutation(len(train_songs))
            shuffled += not train_model(
                [replace(s, tags=train_songs[n].tags) for s, n in zip(train_songs, order, strict=True)]
            ).has_learned
            real += not train_model(train_songs).has_learned
        print_row(size, f"{shuffled} of 40", f"{real} of 40")


def evaluate_active_learning(songs: list[Song]) -> None:
    """Compare `review` with random sampling, from three songs a genre and eight more a round. Draws review.png."""
    from matplotlib.figure import Figure

    sizes, curves = range(12, 77, 8), {"mirtag review": [], "at random": []}
    for train_songs, test_songs, _ in iter_artist_splits(songs, 20):
        for rule, curve in curves.items():
            labelled = [song for genre in GENRES for song in select_genre(train_songs, genre)[:3]]
            curve.append([])
            for _ in sizes:
                model = train_model(labelled)
                top_tags = [next(iter(song.scores)) for song in tag_songs(model, test_songs)]
                curve[-1].append(np.mean(np.array(top_tags) == list(map(get_genre, test_songs))))
                if rule == "at random":
                    labelled += [song for song in train_songs if song not in labelled][:8]
                else:
                    suggestions = mirtag.Library(model).review([song.id for song in train_songs], top=8)
                    labelled += [
                        song
                        for song in train_songs
                        for suggestion in suggestions
                        if suggestion.path == song.id and not suggestion.label
                    ]
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    print_row("Labels", *sizes)
    for rule, curve in curves.items():
        mean, error = np.mean(curve, axis=0), np.std(curve, axis=0) / np.sqrt(len(curve))
        print_row(rule, *(f"{value:.3f}" for value in mean))
        axes.plot(sizes, mean, marker="o", label=rule)
        axes.fill_between(sizes, mean - error, mean + error, alpha=0.15)
    leads = np.subtract(*curves.values())[:, 1:].mean(axis=1)
    print(f"Mean lead {leads.mean():.3f}, standard error {leads.std(ddof=1) / np.sqrt(len(leads)):.3f}")
    axes.set(
        xlabel="Labelled songs", ylabel="Accuracy on other artists", title="Emotify's genres: mean ± standard error"
    )
    axes.legend(title="Songs chosen")
    figure.savefig("review.png", dpi=110)


SECTIONS = {
    "flips": evaluate_label_noise,
    "confidence": evaluate_calibration,
    "warning": evaluate_warning,
    "review": evaluate_active_learning,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    emotify = read_songs(Path(sys.argv[1]).absolute())
    for section in sys.argv[2:] or SECTIONS:
        SECTIONS[section](emotify)
