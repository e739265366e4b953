"""Common commands beside their peers, side by side in one run: python benchmarks/loop.py [SECTION ...]

EARLIER_MIRTAG names a checkout of mirtag 0.1.0, and MIRTAG_TEST_DATA a directory that holds emotify/audio.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas
import soundfile
import soxr
from generated import RNG
from measuring import MIRTAG, Measurement, measure_process, print_row, run_sections
from speed import measure_fastest, measure_side, print_comparison

from mirtag.features import MIRtoolbox
from mirtag.io.audio.decoding import decode_audio

TABLES = "dataset=table", "dataset.path=y.csv", "dataset.features_path=x.csv"


def get_baseline_command() -> tuple[str, ...]:
    return "env", f"PYTHONPATH={os.environ['EARLIER_MIRTAG']}", *MIRTAG


def list_clips(genre: str = "*") -> list[Path]:
    return sorted(Path(os.environ["MIRTAG_TEST_DATA"], "emotify/audio").glob(f"{genre}/*.mp3"))


def generate_tagged_table(songs: int, columns: int, tags: int) -> None:
    """Write tables whose tags are a nonlinear function of 20 latent factors, and whose columns are noisy mixtures."""
    artists = np.arange(songs) // 8
    factors = RNG.normal(size=(songs, 20)) + 0.5 * RNG.normal(size=(artists[-1] + 1, 20))[artists]
    values = factors @ RNG.normal(size=(20, columns)) + 3 * RNG.normal(size=(songs, columns))
    strength = np.abs(factors @ RNG.normal(size=(20, 30)) + 2) @ RNG.normal(size=(30, tags))
    strength += strength.std() / 2 * RNG.normal(size=strength.shape)
    pandas.DataFrame(values.round(3)).to_csv("x.csv", index_label="id")
    labels = pandas.DataFrame((strength > np.quantile(strength, 0.85, axis=0)) * 1).add_prefix("tag")
    labels.assign(artist=artists).to_csv("y.csv", index_label="id")


def run_both(*overrides: str) -> list[Measurement]:
    """Measure a run of this version and of the baseline. Each has its own database, which the first call creates."""
    for name in ("now", "earlier"):
        shutil.rmtree(name, ignore_errors=True)  # a finished run is never overwritten
    return [
        measure_process(
            *command, "run", *TABLES, *overrides, f"hydra.run.dir={name}", f"tracking.uri={name}.db", threads=2
        )
        for name, command in (("now", MIRTAG), ("earlier", get_baseline_command()))
    ]


def measure_small_run() -> None:
    generate_tagged_table(200, 30, 8)
    print_comparison("a `logistic` run on 200 rows, in a new project; 0.1.0", *run_both("tagger=logistic"))
    print_comparison("a later one", *measure_fastest(lambda _: run_both("tagger=logistic")))


def measure_kernel_ridge() -> None:
    generate_tagged_table(200, 30, 8)
    run_both("tagger=kernel_ridge")
    generate_tagged_table(12_000, 300, 20)
    times = run_both("tagger=kernel_ridge")
    now, before = (json.loads(Path(name, "metrics.json").read_text())["tag_roc_auc"] for name in ("now", "earlier"))
    print_comparison(
        "a `kernel_ridge` run on 12,000 × 300, 20 tags; 0.1.0", *times, f"ROC-AUC {now:.4f} against {before:.4f}"
    )


def write_long_song(path: str, parts: list[Path]) -> None:
    """Write four minutes of stereo MP3 at 44.1 kHz, joined from eight clips."""
    left = soxr.resample(np.concatenate([decode_audio(part, 22050) for part in parts]) / 2, 22050, 44100)
    with soundfile.SoundFile(path, "w", 44100, 2, compression_level=0.4, bitrate_mode="CONSTANT") as file:
        file.write(np.column_stack([left, np.roll(left, 9)]))


def measure_with_empty_store(work: Callable[[], Measurement]) -> Measurement:
    from mirtag.core.data_directory import get_data_directory

    (get_data_directory() / "songs.sqlite").unlink(missing_ok=True)
    return work()


def create_data_directory() -> None:
    """Create a MIRTAG_HOME with the weights fetched and the kernels compiled, as after a first command."""
    os.environ["MIRTAG_HOME"] = os.path.abspath("home")
    measure_process(*MIRTAG, "tag", list_clips()[0], "--model=musicnn")


def measure_one_song() -> None:
    create_data_directory()
    write_long_song("long.mp3", list_clips()[::50])
    script = "import librosa; librosa.feature.mfcc(y=librosa.load('long.mp3')[0])"
    pair = measure_fastest(
        lambda _: [
            measure_with_empty_store(lambda: measure_process(*MIRTAG, "tag", "long.mp3", "--model=musicnn", threads=2)),
            measure_process(sys.executable, "-c", script, threads=2),
        ]
    )
    print_comparison("`mirtag tag` of a new four-minute MP3, pretrained; `librosa.load` and `mfcc`", *pair)


def measure_classifiers() -> None:
    names = ("lmsa", "logistic", "svm", "forest", "qda", "lda", "topics")
    for name in names:
        measure_process(
            *MIRTAG, "run", f"tagger={name}", "dataset.n_songs=30", "protocol.n_folds=2", f"hydra.run.dir={name}"
        )
    song = "outputs/demo/song000.flac"
    for command in (["tag", song], ["search", "drums", "outputs/demo"], ["similar", song, "outputs/demo"]):
        times = measure_fastest(
            lambda _, words=command: [measure_process(*MIRTAG, *words, f"--model={name}") for name in names]
        )
        print_row(
            f"`{command[0]}`",
            *(f"{name} {measurement.seconds:.2f} s" for name, measurement in zip(names, times, strict=True)),
        )


def measure_mixture() -> None:
    """Compare GMM fits on 85 rock songs; 15 are held out."""
    songs = [MIRtoolbox().extract(decode_audio(song, 22050)) for song in RNG.permutation(list_clips("rock"))]
    np.save("train.npy", RNG.permutation(np.vstack(songs[:85]))[:100_000])
    np.save("held_out.npy", np.vstack(songs[85:]))
    (ours, figures), (theirs, peer) = (measure_side("mixture", who, 256, 100_000) for who in ("mirtag", "peer"))
    note = f"held-out log-likelihood {figures['score']:.2f} against {peer['score']:.2f}"
    print_comparison("GMM, K=256, on 100,000 frames of rock; `GaussianMixture`", ours, theirs, note)


def measure_table1() -> None:
    music = np.array([decode_audio(song, 22050)[: 29 * 22050] for song in list_clips()[7::33]])
    for name, samples in {"music": music, "noise": RNG.normal(0, 0.1, music.shape).astype(np.float32)}.items():
        np.save("clips.npy", samples)
        pair = measure_fastest(
            lambda _: [measure_side("features", who, "clips.npy")[0] for who in ("mirtag", "librosa")]
        )
        print_comparison(f"Table 1 on {name}; librosa's subset", *pair)


def measure_two_cores() -> None:
    """Compare two cores with one. Copies of eight songs are truncated differently, so that their hashes differ."""
    create_data_directory()
    Path("music").mkdir()
    for index in range(8):
        write_long_song("long.mp3", list_clips()[index::50])
        for copy in range(50):
            song = shutil.copy("long.mp3", f"music/{index}-{copy}.mp3")
            os.truncate(song, os.path.getsize(song) - 2000 * copy)
    one_core, two_core = (
        measure_with_empty_store(
            lambda n=n: measure_process(*MIRTAG, "tag", "music", "--model=musicnn", f"--n-jobs={n}", threads=n)
        )
        for n in (1, 2)
    )
    print_comparison("analysing 400 four-minute songs on two cores; on one", two_core, one_core)


if __name__ == "__main__":
    run_sections(
        __doc__,
        small_run=measure_small_run,
        kernel_ridge=measure_kernel_ridge,
        one_song=measure_one_song,
        classifiers=measure_classifiers,
        mixture=measure_mixture,
        table1=measure_table1,
        two_cores=measure_two_cores,
    )
