"""Precision and coverage of the tags that are given by default: python benchmarks/tagging.py DATA [SECTION ...]

DATA holds gtzan/, emotify/ and speech/. `danceability` needs ONNX Runtime, and Essentia's
danceability-msd-musicnn-1.onnx in the directory that ESSENTIA_MODELS names.
"""

import logging
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas
from measuring import print_row
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

import mirtag
from mirtag.config.composing import compose_run_spec
from mirtag.corpus import Corpus, Song
from mirtag.data.names import make_tag_key
from mirtag.data.views import Columns
from mirtag.features.musicnn.heads import apply_head
from mirtag.model import Model, Tagging

BEST = {group: compose_run_spec(["experiment=best"]).build(group) for group in ("features", "reference", "tagger")}
FITTING = runpy.run_path(str(Path(__file__).parents[1] / "scripts/fit_heads.py"))
FIRST_SEED = 1000  # the constants were chosen with smaller seeds
MOODS = ("happy", "sad", "aggressive", "relaxed", "party", "mellow")
DISTINCT_GENRES = {"blues", "classical", "country", "electronic", "hiphop", "jazz", "metal", "reggae"}
# The labels for which a pretrained genre is right, besides its own name. Every other pair is wrong.
PARENT_LABELS = {
    "rock": ["metal"],
    "hard rock": ["rock", "metal"],
    "punk": ["rock", "metal"],
    "classic rock": ["rock"],
    "progressive rock": ["rock"],
    "alternative": ["rock"],
    "indie": ["rock", "pop"],
    "opera": ["classical"],
    "ambient": ["electronic"],
    "house": ["electronic"],
    "dance": ["electronic", "disco"],
}


def read_gtzan(data_directory: Path) -> pandas.DataFrame:
    table = pandas.read_csv(data_directory / "gtzan/genres.csv", keep_default_na=False)
    table["artist"] = table.artist.where(table.artist != "", table.path)
    return table.assign(path=[str(data_directory / "gtzan" / path) for path in table.path])


def read_emotify(data_directory: Path) -> pandas.DataFrame:
    """Return Emotify's table. Every other artist is in the split `test`, on which nothing was chosen."""
    table = pandas.read_csv(data_directory / "emotify/votes.csv")
    paths = [data_directory / "emotify" / path for path in table.path]
    split = np.where(pandas.factorize(table.artist)[0] % 2, "test", "train")
    return table.assign(path=list(map(str, paths)), genre=[path.parent.name for path in paths], split=split)


def read_tables(data_directory: Path) -> dict[str, pandas.DataFrame]:
    return {"GTZAN": read_gtzan(data_directory), "Emotify": read_emotify(data_directory)}


def tag_songs(model: Model, table: pandas.DataFrame) -> list[Tagging]:
    return list(mirtag.Library(model).tag(table.path))


def train_model(table: pandas.DataFrame, labels: list[str], task: str) -> Model:
    """Train `experiment=best` on the songs of `table`, each with one of `labels`; an empty one is unlabelled."""
    songs = [
        Song(path, {label: 1} if label else {}, Path(path), artist=artist)
        for path, artist, label in zip(table.path, table.artist, labels, strict=True)
    ]
    return mirtag.train(Corpus(songs, sorted(set(labels) - {""})), task=task, **BEST)


def evaluate_long_tail(data_directory: Path) -> None:
    """Train on 160 labels whose genres follow Zipf's law, and test on equally frequent genres by other artists."""
    print_row("Songs", "Labels", "Tags that are right", "Songs with a tag")
    for name, table in read_tables(data_directory).items():
        pool = table[table.split != "test"]
        test = table[table.split == "test"]
        for kind in ("clean", "5% wrong", "35% a second true genre"):
            counts = []
            for seed in range(FIRST_SEED, FIRST_SEED + 10):
                rng = np.random.default_rng(seed)
                genres = list(rng.permutation(table.genre.unique()))
                weights = 1 / (pool.genre.map(genres.index) + 1) ** 1.2 / pool.groupby("genre").genre.transform("size")
                sample = pool.loc[rng.choice(pool.index, 160, replace=False, p=weights / weights.sum())]
                styles = {genre: f"style {index // 2}" for index, genre in enumerate(genres)}  # shared by two genres
                labels = sample.genre.to_numpy(object, copy=True)
                if kind == "5% wrong":
                    labels[:8] = [rng.choice([genre for genre in genres if genre != label]) for label in labels[:8]]
                elif kind != "clean":
                    labels = np.where(rng.random(160) < 0.35, sample.genre.map(styles), labels)
                songs = tag_songs(train_model(sample, list(map(str, labels)), "classes"), test)
                pairs = [(tag, genre) for song, genre in zip(songs, test.genre, strict=True) for tag in song.tags]
                counts.append([sum(tag in (genre, styles[genre]) for tag, genre in pairs), len(pairs)])
            right_count, tag_count = np.sum(counts, axis=0)
            print_row(name, kind, f"{right_count / tag_count:.0%}", f"{tag_count / 10 / len(test):.0%}")


def evaluate_examples(data_directory: Path) -> None:
    """Learn a genre from eight examples in a collection, and count the collection's other songs that get the tag."""
    print_row("Songs", "Genres", "Tags that are right", "Mean confidence", "Songs of the genre found")
    tables = read_tables(data_directory)
    tables["GTZAN"] = tables["GTZAN"].query("split == 'test'")
    for name, table in tables.items():
        rows = []
        for genre in table.genre.unique():
            for seed in range(FIRST_SEED, FIRST_SEED + (6 if name == "GTZAN" else 10)):
                examples = table[table.genre == genre].sample(8, random_state=seed).index
                model = train_model(table, list(np.where(table.index.isin(examples), "mine", "")), "examples")
                unlabelled = table.drop(examples)
                for song, is_right in zip(tag_songs(model, unlabelled), unlabelled.genre == genre, strict=True):
                    rows.append((genre in DISTINCT_GENRES, bool(song.tags), is_right, song.confidence["mine"]))
        results = pandas.DataFrame(rows, columns=["is_distinct", "is_tagged", "is_right", "confidence"])
        for is_distinct, group in results.groupby("is_distinct"):
            tagged = group[group.is_tagged]
            figures = tagged.is_right.mean(), tagged.confidence.mean(), tagged.is_right.sum() / group.is_right.sum()
            print_row(name, "distinct" if is_distinct else "the others", *(f"{value:.0%}" for value in figures))


def evaluate_pretrained(data_directory: Path) -> None:
    model = mirtag.load("musicnn")
    tables = read_tables(data_directory)
    tables["GTZAN"] = tables["GTZAN"].query("split == 'test'")
    for name, table in tables.items():
        songs = tag_songs(model, table)
        rows = [
            (label in [make_tag_key(tag), *PARENT_LABELS.get(tag, [])], song.confidence[tag])
            for song, label in zip(songs, table.genre, strict=True)
            for tag in song.groups.get("genre", [])
        ]
        is_right, confidence = np.transpose(rows)
        print(f"{name}: {len(rows) / len(songs):.0%} get a genre, and {is_right.mean():.0%} of those are right")
        for low, high in ((0.5, 0.7), (0.7, 0.9), (0.9, 1)):
            is_inside = (confidence >= low) & (confidence < high)
            print(f"  {is_inside.sum()} shown at {low} to {high}: {is_right[is_inside].mean():.0%} right")
        for tag in (tag for tag in model.tags if make_tag_key(tag) in set(table.genre)):
            area = roc_auc_score(table.genre == make_tag_key(tag), [song.scores[tag] for song in songs])
            print(f"  ROC-AUC of {tag}: {area:.3f}")
        fractions = {tag: f"{np.mean([tag in song.tags for song in songs]):.0%}" for tag in MOODS}
        for label, tags in {"a mood": MOODS, "vocals or instrumental": ("vocals", "instrumental")}.items():
            fractions[label] = f"{np.mean([not set(tags).isdisjoint(song.tags) for song in songs]):.0%}"
        print(f"  {fractions}; refused: {sum(bool(song.reason) for song in songs)} of {len(songs)}")
        library = mirtag.Library(model)
        happy, sad = ({match.path for match in library.search(f"{mood}, rock", table.path)} for mood in MOODS[:2])
        print(f"  'happy, rock' and 'sad, rock' share {len(happy & sad)} of 20")


def evaluate_descriptors(data_directory: Path) -> None:
    """Correlate the descriptors and moods with the votes for Emotify's test artists."""
    table = read_emotify(data_directory).query("split == 'test'")
    votes = table.select_dtypes("number").div(table.listeners, axis=0)
    songs = tag_songs(mirtag.load("musicnn"), table)
    targets = {
        "energy": "power + joyful_activation + tension - calmness - tenderness - sadness",
        "valence": "joyful_activation + amazement - sadness - tension",
        "happy": "joyful_activation",
        "sad": "sadness",
        "aggressive": "power + tension",
        "relaxed": "calmness",
        "mellow": "tenderness",
    }
    for name, expression in targets.items():
        values = [(song.confidence | song.descriptors)[name] for song in songs]
        print_row(name, expression, f"{spearmanr(values, votes.eval(expression)).statistic:.2f}", len(songs))


def evaluate_danceability(data_directory: Path) -> None:
    import onnxruntime

    table = read_gtzan(data_directory).query("split == 'test'")
    summaries = FITTING["read_summaries"](list(table.path))
    embeddings = summaries.select_values([name for name in summaries.names if name.startswith("msd_embedding_")])
    session = onnxruntime.InferenceSession(Path(os.environ["ESSENTIA_MODELS"], "danceability-msd-musicnn-1.onnx"))
    expected = session.run(None, {session.get_inputs()[0].name: embeddings.astype(np.float32)})[0][:, 0]
    values = [song.descriptors["danceability"] for song in tag_songs(mirtag.load("musicnn"), table)]
    print(f"Spearman's correlation with Essentia's head: {spearmanr(values, expected).statistic:.2f}")


def evaluate_speech(data_directory: Path) -> None:
    """Refit the head for speech in five folds of the speech clips, since the shipped one was fitted on them all."""
    music = read_gtzan(data_directory).query("split != 'test'")
    speech_paths = sorted(map(str, (data_directory / "speech").iterdir()))
    clips = FITTING["read_summaries"]([*music.path, *speech_paths])
    sources = np.array([*music.artist, *speech_paths])
    is_speech = np.arange(len(sources)) >= len(music)
    is_refused = np.zeros(len(sources), bool)
    for train, test in GroupKFold(5).split(sources, groups=sources):
        head = FITTING["fit_embedding_head"](
            Columns(clips.values[train], clips.names), is_speech[train], sources[train]
        )
        is_refused[test] = apply_head(head, Columns(clips.values[test], clips.names)) > 0
    print(f"Refused: {is_refused[is_speech].sum()} of {is_speech.sum()} held-out speech clips")
    print(f"Refused: {is_refused[~is_speech].sum()} of {len(music)} held-out music clips")


SECTIONS = {
    "long_tail": evaluate_long_tail,
    "examples": evaluate_examples,
    "pretrained": evaluate_pretrained,
    "descriptors": evaluate_descriptors,
    "danceability": evaluate_danceability,
    "speech": evaluate_speech,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for section in sys.argv[2:] or SECTIONS:
        print(f"\n## {section}\n")
        SECTIONS[section](Path(sys.argv[1]).resolve())
