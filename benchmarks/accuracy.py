"""Every accuracy figure in the docs: python benchmarks/accuracy.py DATA [SECTION ...] [--out DIR]

DATA holds emotify/, gtzan_mini/, majorminer/, cal500/, msd/ and lyrics/, laid out as docs/datasets.md describes.
Each section prints Markdown, and leaves its runs and plots under --out.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

PARALLEL = ("-m", "hydra/launcher=joblib")
FOUR_SYSTEMS = ("tagger=cba,lmsa", "reference=codebook,gmm")
SAMPLED_FRAME_COUNT = 380


def run_cli(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "mirtag", *arguments], check=True)


def run_sweep(name: str, *overrides: str, parallel: bool = True) -> None:
    """Run a sweep into the directory `name`. Sweeps in one directory share a leaderboard."""
    part = len(list(Path(name).glob("part*")))
    command = ["run", *(PARALLEL if parallel else ["-m"]), *overrides, f"hydra.sweep.dir={name}/part{part}"]
    with open(f"{name}.log", "a") as log:
        subprocess.run([sys.executable, "-m", "mirtag", *command], stdout=log, stderr=log, check=True)


def print_leaderboard(name: str, *metrics: str, plot: bool = False) -> None:
    print(f"\n## {name}\n", flush=True)
    flags = [f"--metric={metric}" for metric in metrics] + ([f"--plot={name}.png"] if plot else [])
    run_cli("compare", name, "--format=markdown", *flags)


def get_emotify_overrides(data_directory: Path) -> tuple[str, ...]:
    return "dataset=table", f"dataset.path={data_directory}/emotify/votes.csv"


def generate_majorminer_frames(data_directory: Path) -> tuple[str, ...]:
    """Sample each clip's frames from the Gaussian of its MFCCs, since the audio is unavailable; return overrides."""
    directory = Path("sampled-frames")
    if not directory.exists():
        (directory / "frames").mkdir(parents=True)
        clips, rng = np.load(data_directory / "majorminer/mfcc_gaussians.npz"), np.random.default_rng(0)
        for name, mean, covariance in zip(clips["id"], clips["mean"], clips["cov"], strict=True):
            frames = rng.multivariate_normal(mean, covariance, SAMPLED_FRAME_COUNT, check_valid="ignore")
            np.save(directory / "frames" / f"{name}.npy", frames.astype(np.float32))
        (directory / "tags.tsv").write_bytes((data_directory / "majorminer/tags.tsv").read_bytes())
    return "dataset=majorminer", f"dataset.path={directory}"


def evaluate_paper_systems(data_directory: Path) -> None:
    run_sweep("emotify", *get_emotify_overrides(data_directory), *FOUR_SYSTEMS)
    run_sweep("emotify", *get_emotify_overrides(data_directory), "tagger.smoothing=0.1", "reference=gmm,codebook")
    run_sweep("emotify", *get_emotify_overrides(data_directory), "reference=joint_gmm", parallel=False)
    run_sweep("emotify", *get_emotify_overrides(data_directory), "features=librosa,essentia", parallel=False)
    print_leaderboard("emotify", "tag_roc_auc", "clip_roc_auc")


def evaluate_figure2(data_directory: Path) -> None:
    for name, dataset in {
        "figure2-emotify": get_emotify_overrides(data_directory),
        "figure2-majorminer": generate_majorminer_frames(data_directory),
    }.items():
        run_sweep(name, *dataset, "experiment=figure2")
        print_leaderboard(name, "f_measure", "clip_roc_auc", "tag_roc_auc", plot=True)
    run_sweep(
        "majorminer-by-artist",
        *generate_majorminer_frames(data_directory),
        *FOUR_SYSTEMS,
        "protocol.by=artist",
        "protocol.n_folds=3",
    )
    print_leaderboard("majorminer-by-artist", "f_measure", "clip_roc_auc", "tag_roc_auc")


def evaluate_clusters(data_directory: Path) -> None:
    """Print the tag clusters. CAL500 has no frames, so a song's row of Mulan's features is its only frame."""
    from mirtag.datasets import CAL500

    corpus, directory = CAL500(path=str(data_directory / "cal500/cal500.arff")).load(), Path("cal500-rows")
    directory.mkdir(exist_ok=True)
    for song in corpus.songs:
        np.save(directory / f"{song.id}.npy", np.atleast_2d(song.vector))
    rows = "".join(f"{song.id}.npy\t{';'.join(song.tags)}\n" for song in corpus.songs)
    (directory / "labels.tsv").write_text("path\ttags\n" + rows, encoding="utf-8")
    cal500 = "dataset=table", f"dataset.path={directory}/labels.tsv", "reference.frame_fraction=1.0"
    for name, dataset in {
        "clusters-majorminer": generate_majorminer_frames(data_directory),
        "clusters-cal500": cal500,
    }.items():
        run_sweep(name, *dataset, "experiment=clusters", parallel=False)
        report = json.loads(max(Path(name).rglob("clusters.json")).read_text("utf-8"))
        members = {cluster["pattern"]: cluster["tags"] for cluster in report["clusters"]}
        print(f"\n## {name}\n\n| Pattern | Top six tags | Cluster |\n|---|---|---|")
        for pattern in report["patterns"]:
            cluster_tags = members.get(pattern["pattern"], [])
            print(f"| {pattern['pattern']} | {', '.join(pattern['top_tags'])} | {', '.join(cluster_tags)} |")


def evaluate_genre_systems(data_directory: Path) -> None:
    msd = "dataset=msd_genre", f"dataset.path={data_directory}/msd/genre_subset.csv"
    run_sweep("genre-sound", *msd, "experiment=genre_sound", "protocol=random,cv")
    print_leaderboard("genre-sound")
    words = (
        f"dataset.path={data_directory}/lyrics/track_genres.tsv",
        f"dataset.lyrics_path={data_directory}/lyrics/mxm_615.txt",
    )
    run_sweep("genre-lyrics", "dataset=msd_genre", *words, "experiment=genre_lyrics")
    print_leaderboard("genre-lyrics")
    both = f"dataset.path={data_directory}/msd/sound_and_words_labels.csv"
    joined = "dataset=table", both, f"dataset.features_path={data_directory}/msd/sound_and_words_features.csv"
    repeated = "protocol=random", "protocol.n_repeats=3"
    run_sweep("genre-ensemble", *joined, *repeated, "tagger=forest,svm,kernel_ridge,bernoulli_nb,multinomial_nb")
    run_sweep("genre-ensemble", *joined, *repeated, "tagger=ensemble", "tagger.method=stacking,bma")
    print_leaderboard("genre-ensemble")


def evaluate_best_preset(data_directory: Path) -> None:
    run_sweep("best-emotify", *get_emotify_overrides(data_directory), "experiment=best,no_weights", parallel=False)
    run_sweep("best-emotify", *get_emotify_overrides(data_directory), *FOUR_SYSTEMS)
    run_sweep(
        "best-emotify",
        *get_emotify_overrides(data_directory),
        "features=musicnn",
        "features.layers=[embedding]",
        parallel=False,
    )
    print_leaderboard("best-emotify")
    run_sweep("ablation", *get_emotify_overrides(data_directory), "experiment=ablation", "protocol.by=artist", "seed=5")
    print_leaderboard("ablation")
    miner = "dataset=majorminer", f"dataset.path={data_directory}/majorminer"
    run_sweep("best-majorminer", *miner, "experiment=best", "tagger.cooccurrence=true,false")
    run_sweep("best-majorminer", *miner, "tagger=logistic", parallel=False)
    print_leaderboard("best-majorminer")
    genres = "dataset=folders", f"dataset.path={data_directory}/emotify/audio"
    run_sweep("best-genres", *genres, "experiment=best,no_weights", parallel=False)
    run_sweep("best-genres", *genres, *FOUR_SYSTEMS)
    run_sweep("best-genres", *genres, "reference=fingerprint", "tagger=forest,lda,qda,svm")
    print_leaderboard("best-genres")


def evaluate_neural_taggers(data_directory: Path) -> None:
    """Compare the taggers of mirtag-neural, which must be installed."""
    embeddings = *get_emotify_overrides(data_directory), "features=musicnn", "features.layers=[embedding]"
    run_sweep("neural", *embeddings, "tagger=attention,probe,lmsa", parallel=False)
    run_sweep("neural", *embeddings, "tagger=kernel_ridge", "reference=moments", parallel=False)
    run_sweep("neural", *get_emotify_overrides(data_directory), "tagger=cnn", parallel=False)
    print_leaderboard("neural")


def evaluate_transfer(data_directory: Path) -> None:
    """Evaluate a model of Emotify's four genres on GTZAN's clips."""
    run_cli(
        "run",
        "experiment=best",
        "dataset=folders",
        f"dataset.path={data_directory}/emotify/audio",
        "hydra.run.dir=genres",
    )
    for model in ("genres", "musicnn"):
        run_cli("evaluate", model, "dataset=folders", f"dataset.path={data_directory}/gtzan_mini")


def evaluate_ratings(data_directory: Path) -> None:
    overrides = *get_emotify_overrides(data_directory), "dataset.task=ratings"
    run_sweep("ratings", *overrides, "experiment=best", "tagger=kernel_ridge,svm,logistic", parallel=False)
    print_leaderboard("ratings", "r2", "pearson")


SECTIONS = {
    "papers": evaluate_paper_systems,
    "figure2": evaluate_figure2,
    "clusters": evaluate_clusters,
    "genre": evaluate_genre_systems,
    "best": evaluate_best_preset,
    "neural": evaluate_neural_taggers,
    "transfer": evaluate_transfer,
    "ratings": evaluate_ratings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda name: Path(name).resolve())
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--out", type=Path, default=Path("outputs/accuracy"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    for section in options.sections or SECTIONS:
        SECTIONS[section](options.data)
