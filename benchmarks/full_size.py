"""Time and memory at published sets' full size, on generated data: python benchmarks/full_size.py [SECTION ...]"""

import sys
from pathlib import Path

import numpy as np
from generated import RNG, generate_genre_table, generate_lyrics, generate_tag_matrix
from measuring import MIRTAG, measure_process, print_row, run_sections

GENRE_SONGS = 59_600
VECTOR_TAGGERS = ("logistic", "qda", "lda", "svm", "kernel_ridge", "forest")
LYRICS_TAGGERS = ("bernoulli_nb", "multinomial_nb", "topics", "topics100", "ensemble")
RELOAD = """import mirtag, pandas, sys
mirtag.load(sys.argv[1]).predict(vectors=pandas.read_csv("x.csv", nrows=9), words=[{"w1": 1}] * 9)"""


def measure_classifiers() -> None:
    """Measure two folds and the final fit in one process, then loading the model and predicting."""
    data, words = (*generate_genre_table(GENRE_SONGS), "protocol.n_folds=2"), generate_lyrics(GENRE_SONGS)
    for name in VECTOR_TAGGERS + LYRICS_TAGGERS:
        trained = measure_process(
            *MIRTAG, "run", *data, f"tagger={name}", f"hydra.run.dir={name}", *[words] * (name in LYRICS_TAGGERS)
        )
        loaded = measure_process(sys.executable, "-c", RELOAD, name)
        size = Path(name, "model.mirtag").stat().st_size / 1e6
        print_row(
            name,
            *(f"{measurement.seconds:.0f} s, {measurement.megabytes:.0f} MB" for measurement in (trained, loaded)),
            f"{size:.1f} MB",
        )


def measure_magnatagatune() -> None:
    """Measure 25,000 clips of 1,196 frames × 70 with 188 tags. Needs 4.2 GB of disk and mirtag-neural."""
    Path("frames").mkdir()
    noise, centres = RNG.normal(size=(100_000, 70)).astype(np.float32), RNG.normal(size=(300, 70)).astype(np.float32)
    paths = [f"frames/{clip}.npy" for clip in range(25_000)]
    for path, start in zip(paths, RNG.integers(98_000, size=len(paths)), strict=True):
        frames = noise[start : start + 1196] + centres[RNG.integers(300, size=4)].repeat(299, axis=0)
        np.save(path, frames.astype(np.float16))
    split = np.resize(["test", "test", "valid", *["train"] * 7], len(paths))
    generate_tag_matrix(len(paths), 188).assign(path=paths, split=split).to_csv("big.csv", index=False)
    for system in (["tagger=lmsa"], ["tagger=attention", "tagger.max_epochs=2"]):
        measurement = measure_process(*MIRTAG, "run", "dataset=table", "dataset.path=big.csv", *system, threads=2)
        print_row(f"{' '.join(system)}, two cores", f"{measurement.seconds:.0f} s", f"{measurement.megabytes:.0f} MB")


if __name__ == "__main__":
    run_sections(__doc__, classifiers=measure_classifiers, magnatagatune=measure_magnatagatune)
