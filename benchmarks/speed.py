"""mirtag beside its peers, on real audio with equal threads: python benchmarks/speed.py DATA [SECTION ...]

DATA holds emotify/audio. Run it on an otherwise idle machine; it prints the rows of docs/speed.md.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from measuring import MIRTAG, Measurement, measure_process, print_row
from sides import GRID, RATE

from mirtag.features import MIRtoolbox
from mirtag.io.audio.decoding import decode_audio

SIDES = (sys.executable, Path(__file__).resolve().with_name("sides.py"))
PEERS = ("librosa", "essentia")
PAPER_FRAMES, PAPER_CLIPS = 235_000, 2472


def measure_side(*arguments: object) -> tuple[Measurement, dict[str, float]]:
    """Run sides.py with `arguments`, and return its measurement, with the time that it reports, and its figures."""
    measured = measure_process(*SIDES, *arguments)
    figures = json.loads(measured.output.splitlines()[-1])
    return measured._replace(seconds=figures["seconds"]), figures


def measure_fastest(sides: Callable[[int], list[Measurement]]) -> list[Measurement]:
    """Return each side's best of three rounds. Interleaving spreads changes in the machine's load over all sides."""
    return [min(rounds) for rounds in zip(*map(sides, range(3)), strict=True)]


def print_comparison(work: str, ours: Measurement, theirs: Measurement, note: str = "") -> None:
    cells = (f"{measurement.seconds:.2f} s, {measurement.megabytes:.0f} MB" for measurement in (ours, theirs))
    print_row(work, *cells, f"{theirs.seconds / ours.seconds:.2f}×", note)


def measure_table1(options: argparse.Namespace) -> None:
    np.save("clips.npy", [decode_audio(song, RATE)[: 29 * RATE] for song in options.songs[7::33]])
    ours, *peers = measure_fastest(
        lambda _: [measure_side("features", implementation, "clips.npy")[0] for implementation in ("mirtag", *PEERS)]
    )
    for name, peer in zip(PEERS, peers, strict=True):
        rate = f"{29 * len(options.songs[7::33]) / ours.seconds:.0f} s of audio a second"
        print_comparison(f"Table 1 from samples; {name}", ours, peer, rate)


def measure_extraction(options: argparse.Namespace) -> None:
    measure_process(*MIRTAG, "extract", options.songs[0], "--out=warm")
    one_core, two_core, peer = measure_fastest(
        lambda round_index: [
            *(
                measure_process(*MIRTAG, "extract", options.audio, f"--out=out{n}-{round_index}", f"n_jobs={n}")
                for n in (1, 2)
            ),
            measure_process(*SIDES, "librosa_extract", options.audio, "peer"),
        ]
    )
    print_comparison("`mirtag extract`, 400 MP3s; `librosa.load` and its features", one_core, peer)
    print_comparison("the same on two cores; on one", two_core, one_core)


def measure_references(options: argparse.Namespace) -> None:
    """Compare the GMM and the codebook with scikit-learn's. Held-out frames come from songs that are not fitted."""
    extractor, rng = MIRtoolbox(), np.random.default_rng(0)
    songs = [extractor.extract(decode_audio(options.songs[n], RATE)) for n in rng.permutation(len(options.songs))[:330]]
    np.save("train.npy", rng.permutation(np.vstack(songs[:300]))[:PAPER_FRAMES])
    np.save("held_out.npy", np.vstack(songs[300:]))
    for size in (2048, 256):
        (ours, figures), (theirs, peer) = (
            measure_side("mixture", implementation, size, options.frames) for implementation in ("mirtag", "peer")
        )
        note = f"held-out log-likelihood {figures['score']:.2f} against {peer['score']:.2f}"
        note += f"; {figures['iterations']} iterations against {peer['iterations']}"
        print_comparison(f"GMM fit, {options.frames:,} × 70, K={size}; `GaussianMixture`", ours, theirs, note)
    pair = [measure_side("posteriors", implementation)[0] for implementation in ("mirtag", "peer")]
    distance = np.abs(np.load("theta-mirtag.npy") - np.load("theta-peer.npy")).sum(axis=1).max()
    print_comparison("song posteriors, K=2048; `predict_proba`", *pair, f"θ within {distance:.0e} in L1")
    (ours, figures), (theirs, peer) = (
        measure_side("codebook", implementation, options.frames) for implementation in ("mirtag", "peer")
    )
    note = f"distortion {figures['distortion'] / peer['distortion'] - 1:+.2%}"
    print_comparison(f"codebook fit, {options.frames:,} × 70, K=2048; `KMeans`", ours, theirs, note)


def measure_grid(options: argparse.Namespace) -> None:
    """Time Figure 2 on overlapping ten-second cuts of the real clips, with random counts for 45 tags."""
    rng, lines = np.random.default_rng(0), ["path," + ",".join(f"tag{n}" for n in range(45))]
    Path("grid").mkdir()
    for index, song in enumerate(options.songs):
        samples = decode_audio(song, RATE)
        for cut, clip in enumerate(range(index, options.clips, len(options.songs))):
            soundfile.write(f"grid/{clip}.flac", np.resize(samples[3 * cut * RATE :], 10 * RATE).clip(-1, 1), RATE)
            counts = rng.poisson(0.1, 45) + 2 * (np.arange(45) == index * 45 // len(options.songs))
            lines.append(f"{clip}.flac," + ",".join(map(str, counts)))
    Path("grid/labels.csv").write_text("\n".join(lines))
    sizes = ",".join(map(str, GRID))
    ours = measure_process(
        *MIRTAG,
        "run",
        "dataset=table",
        "dataset.path=grid/labels.csv",
        "experiment=figure2",
        f"reference.n_components={sizes}",
    )
    print_comparison(
        f"Figure 2 at K={sizes}, {options.clips:,} clips of 10 s; a plain script",
        ours,
        measure_process(*SIDES, "plain_grid", "grid/labels.csv"),
    )


def measure_commands(options: argparse.Namespace) -> None:
    for genre in ("rock", "pop"):
        Path("few", genre).mkdir(parents=True)
        for song in sorted((options.audio / genre).iterdir())[:20]:
            shutil.copy(song, Path("few", genre))
    run = *MIRTAG, "run", "dataset=folders", "dataset.path=few"
    first, second = measure_process(*run, "hydra.run.dir=first"), measure_process(*run, "tagger=gba")
    repeated = "; ".join(line for line in second.output.splitlines() if line.startswith(("Frames:", "References:")))
    print_comparison("a second run with another tagger; the first", second, first, repeated)
    script = f"import librosa; librosa.feature.mfcc(y=librosa.load({str(options.songs[0])!r})[0])"
    tagged = min(
        measure_process(*MIRTAG, "tag", options.songs[0], "--model=first", f"--cache-dir=cache{n}") for n in range(3)
    )
    print_comparison(
        "`mirtag tag`, one 30 s MP3; `librosa.load` and `mfcc`",
        tagged,
        measure_process(sys.executable, "-c", script, repeats=3),
    )
    importing = measure_process(sys.executable, "-c", "import sklearn", repeats=3)
    for command in ("--help", "list"):
        print_comparison(
            f"`mirtag {command}`; `import sklearn`", measure_process(*MIRTAG, command, repeats=3), importing
        )


SECTIONS = {
    "table1": measure_table1,
    "extract": measure_extraction,
    "references": measure_references,
    "grid": measure_grid,
    "commands": measure_commands,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--frames", type=int, default=PAPER_FRAMES, help="scikit-learn needs 60 kB a frame")
    parser.add_argument("--clips", type=int, default=PAPER_CLIPS)
    arguments = parser.parse_args()
    arguments.audio = arguments.data.resolve() / "emotify/audio"
    arguments.songs = sorted(arguments.audio.rglob("*.mp3"))
    print_row("Work; peer", "mirtag", "Peer", "Ratio", "")
    print_row(*["---"] * 5)
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        for section in arguments.sections or SECTIONS:
            SECTIONS[section](arguments)
