"""Synthetic datasets of any size, in each loader's layout. They say nothing about accuracy."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas
import soundfile

from mirtag.datasets.emotify import EMOTIONS

RNG = np.random.default_rng(0)
_GENRE_FRACTIONS = np.array([40, 22, 8, 7, 7, 5, 4, 3, 3, 1]) / 100


def generate_genre_table(song_count: int) -> tuple[str, ...]:
    """Write 30 features and ten overlapping, unequal classes like the Million Song genre set's; return overrides."""
    classes = RNG.choice(10, song_count, p=_GENRE_FRACTIONS)
    values = RNG.normal(size=(song_count, 30)) + RNG.normal(0, 0.3, (10, 30))[classes]
    pandas.DataFrame(values.round(4)).to_csv("x.csv", index_label="id")
    labels = pandas.DataFrame({"genre": [f"genre {genre}" for genre in classes], "artist": np.arange(song_count) // 12})
    labels.to_csv("y.csv", index_label="id")
    return "dataset=table", "dataset.path=y.csv", "dataset.features_path=x.csv"


def generate_lyrics(song_count: int) -> str:
    """Write lyrics for the songs of `generate_genre_table` in musiXmatch's format, and return the override."""
    words = (np.unique(RNG.zipf(1.2, 150) % 5000 + 1) for _ in range(song_count))
    lines = (f"{song},0," + ",".join(f"{word}:1" for word in song_words) for song, song_words in enumerate(words))
    Path("words.txt").write_text("%" + ",".join(f"w{n}" for n in range(5000)) + "\n" + "\n".join(lines))
    return "dataset.lyrics_path=words.txt"


def generate_tag_matrix(song_count: int, tag_count: int) -> pandas.DataFrame:
    return pandas.DataFrame((RNG.random((song_count, tag_count)) < 0.02) * 1).add_prefix("tag")


def _write_audio(root: Path, names: list[str]) -> list[str]:
    """Write tiny FLAC files with an artist and a genre, whatever their suffix."""
    with soundfile.SoundFile(body := io.BytesIO(), "w", 8000, 1, format="FLAC") as file:
        file.artist, file.genre = "band", "rock"
        file.write(np.zeros(800))
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(body.getvalue())
    return names


def _write_genre_directories(root: Path, song_count: int) -> Path:
    _write_audio(root, [f"genre{n % 10}/album{n // 120}/{n}.flac" for n in range(song_count)])
    return root


def _write_table(root: Path, song_count: int) -> Path:
    paths = _write_audio(root, [f"{n // 100}/{n}.flac" for n in range(song_count)])
    generate_tag_matrix(song_count, 188).assign(path=paths).to_csv(root / "labels.csv", index=False)
    return root / "labels.csv"


def _write_majorminer(root: Path, song_count: int) -> Path:
    _write_audio(root, [f"audio/{n}.flac" for n in range(song_count)])
    rows = "".join(f"{n}\tband{n // 8}\ttag{tag}\t2\n" for n in range(song_count) for tag in RNG.permutation(45)[:5])
    (root / "tags.tsv").write_text("id\tartist\ttag\tcount\n" + rows)
    return root


def _write_cal500(root: Path, song_count: int) -> Path:
    names = _write_audio(root, [f"audio/band{n}-song.mp3" for n in range(song_count)])
    (root / "songNames.txt").write_text("\n".join(Path(name).stem for name in names))
    (root / "vocab.txt").write_text("\n".join(f"tag{n}" for n in range(174)))
    generate_tag_matrix(song_count, 174).to_csv(root / "hardAnnotations.txt", index=False, header=False)
    return root


def _write_emotify(root: Path, vote_count: int) -> Path:
    """Write Emotify's layout. It has 400 songs at most, so only `vote_count` grows."""
    genres = np.array(["classical", "rock", "electronic", "pop"])
    _write_audio(root, [f"{genre}/{n + 1}.mp3" for genre in genres for n in range(100)])
    tracks, emotions = (
        RNG.integers(400, size=vote_count),
        pandas.DataFrame(RNG.integers(2, size=(vote_count, 9)), columns=EMOTIONS),
    )
    emotions.assign(**{"track id": tracks + 1, "genre": genres[tracks // 100]}).to_csv(root / "data.csv", index=False)
    return root


def _write_magnatagatune(root: Path, song_count: int) -> Path:
    paths = _write_audio(root, [f"{n % 16:x}/{n}.mp3" for n in range(song_count)])
    generate_tag_matrix(song_count, 188).assign(mp3_path=paths).to_csv(
        root / "annotations_final.csv", index_label="clip_id"
    )
    return root


def _write_jamendo(root: Path, song_count: int) -> Path:
    paths = _write_audio(root / "audio", [f"{n % 100:02}/{n}.mp3" for n in range(song_count)])
    rows = "".join(f"t{n}\ta{n // 8}\tb\t{path}\t200\tg{n % 50}\tm{n % 7}\n" for n, path in enumerate(paths))
    (root / "all.tsv").write_text("TRACK_ID\tARTIST_ID\tALBUM_ID\tPATH\tDURATION\tTAGS\n" + rows)
    return root / "all.tsv"


def _write_gtzan(root: Path, song_count: int) -> Path:
    names = _write_audio(root, [f"genre{n % 10}/{n}.wav" for n in range(song_count)])
    for start, part in enumerate(("train", "valid", "test")):
        (root / f"{part}_filtered.txt").write_text("\n".join(names[start::3]))
    return root


def _write_msd_genre(root: Path, song_count: int) -> Path:
    numbers = (",".join(map(str, row)) for row in RNG.normal(size=(song_count, 30)).round(6).tolist())
    rows = "".join(f"genre{n % 10},TR{n:016},band{n // 12},song,{row}\n" for n, row in enumerate(numbers))
    header = "%genre,track_id,artist_name,title," + ",".join(f"x{n}" for n in range(30))
    (root / "msd_genre_dataset.txt").write_text(f"{header}\n{rows}")
    return root


LAYOUTS: dict[str, tuple[Callable[[Path, int], Path], int, str]] = {
    "table": (_write_table, 2500, "songs × 188 tags"),
    "folders": (_write_genre_directories, 2500, "songs"),
    "library": (_write_genre_directories, 2500, "songs"),
    "majorminer": (_write_majorminer, 2500, "clips"),
    "cal500": (_write_cal500, 500, "songs"),
    "emotify": (_write_emotify, 8400, "votes"),
    "magnatagatune": (_write_magnatagatune, 2500, "clips"),
    "jamendo": (_write_jamendo, 5500, "tracks"),
    "gtzan": (_write_gtzan, 1000, "clips"),
    "msd_genre": (_write_msd_genre, 5960, "songs"),
}
"""For each loader: the function that fills a directory and returns `dataset.path`, the usual size, and its unit."""
