"""Bayesian against random search at 25 trials, on the SVM's C and gamma: python benchmarks/tuning.py DATA

Each seed holds out a third of the 450 songs with sound features, and searches within the rest.
"""

import sys
from pathlib import Path

import numpy as np
from measuring import print_row

import mirtag
from mirtag.core import registry
from mirtag.data.folds import Fold, make_inner_folds
from mirtag.datasets import Table
from mirtag.tasks import METRICS
from mirtag.training.tuning import get_best_settings

SEEDS = 10


def main(data: Path) -> None:
    files = data / "msd/sound_and_words_labels.csv", data / "msd/sound_and_words_features.csv"
    corpus = Table(path=str(files[0]), features_path=str(files[1])).load()
    X, labels, config = (
        corpus.stack_vectors(corpus.songs).values,
        corpus.labels(),
        registry.find_entries("tagger")["svm"].load_config(),
    )

    def compute_accuracy(settings: dict[str, float], fold: Fold) -> float:
        train, test = fold.train, fold.test
        tagger = registry.create_component(
            "tagger", "svm", **{key.removeprefix("tagger."): v for key, v in settings.items()}
        )
        scores = tagger.fit(X[train], labels.presence[train]).predict_proba(X[test])
        return METRICS["accuracy"](scores, labels.presence[test])

    def run_search(method: str, seed: int) -> tuple[float, float]:
        outer = make_inner_folds(labels, 3, seed)[0]
        inner, tuner = make_inner_folds(labels[outer.train], 3, seed), mirtag.Tuner(method=method, random_state=seed)
        trials = tuner.search(
            lambda settings: np.mean([compute_accuracy(settings, fold.map_indices(outer.train)) for fold in inner]),
            tuner.create_search_space({"tagger": config}),
        )
        return max(trial.score for trial in trials), compute_accuracy(get_best_settings(trials), outer)

    results = {method: np.array([run_search(method, seed) for seed in range(SEEDS)]) for method in ("bayes", "random")}
    print_row("Search", "Best inner accuracy", "Held-out accuracy")
    print_row(*["---"] * 3)
    for name, values in (results | {"difference": results["bayes"] - results["random"]}).items():
        print_row(name, *(f"{column.mean():.3f} ± {column.std(ddof=1) / np.sqrt(SEEDS):.3f}" for column in values.T))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
