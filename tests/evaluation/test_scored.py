"""Reported metrics and their baselines."""

import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from sklearn import metrics as sk

from mirtag.corpus import Corpus, Song
from mirtag.evaluation.comparison import build_leaderboards
from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.protocol import Protocol
from mirtag.evaluation.record import PREDICTIONS_FILE, Run
from mirtag.evaluation.scored import Scored
from mirtag.tasks import CLASSES, EXAMPLES, METRICS, RATINGS, TAGS, Task

TAG_FREQUENCIES = np.array([0.45, 0.3, 0.2, 0.15, 0.1, 0.08, 0.05, 0.03])
RANKING_METRICS = ("tag_roc_auc", "tag_pr_auc", "clip_roc_auc", "f_measure", "top_fifth_recall")


def make_random_result(task: Task, song_count: int, repeat_count: int = 1) -> Scored:
    """Score long-tailed labels with uniform noise, in five folds by artist."""
    rng = np.random.default_rng(song_count)
    labels = rng.random((song_count, len(TAG_FREQUENCIES)))
    if task is CLASSES:
        labels = rng.multinomial(1, TAG_FREQUENCIES / TAG_FREQUENCIES.sum(), song_count)
    elif task is not RATINGS:
        labels = labels < TAG_FREQUENCIES
    tags = list("abcdefgh")
    artists = np.arange(song_count) // 3
    songs = [
        Song(str(index), dict(zip(tags, row * 1.0, strict=True)), artist=f"artist {artists[index]}")
        for index, row in enumerate(labels)
    ]
    corpus = Corpus(songs, tags, task=task)
    splits = Protocol(n_repeats=repeat_count).split(corpus, artists, np.arange(song_count))
    scores = [rng.random((len(fold.test), len(tags))) for fold in splits.folds.values()]
    predictions = Predictions.from_fold_scores(corpus, splits, scores)
    return Scored(name="noise", system="noise", corpus=corpus, splits=splits, out_of_fold=predictions)


def measure_baseline_gaps(result: Scored, scorer_count: int = 300) -> dict[str, float]:
    """Return the mean of seeded random scorers minus the baseline, for each ranking metric."""
    rng = np.random.default_rng(0)
    predictions = result.out_of_fold
    scorers = (replace(predictions, scores=rng.random(predictions.scores.shape)) for _ in range(scorer_count))
    metrics = [replace(result, out_of_fold=scorer).metrics for scorer in scorers]
    names = [name for name in RANKING_METRICS if name in result.metrics]
    return {name: np.mean([values[name] for values in metrics]) - result.baseline[name] for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("song_count", [60, 200, 2000])
@pytest.mark.parametrize("task", [TAGS, CLASSES, EXAMPLES], ids=lambda task: task.name)
def test_mean_of_random_scorers_matches_baseline(task, song_count):
    gaps = measure_baseline_gaps(make_random_result(task, song_count))
    assert max(map(abs, gaps.values())) < 0.02, gaps


def test_random_pr_auc_equals_mean_over_all_rankings():
    y_true = np.array([1, 0, 0, 1, 0])
    expected = np.mean([sk.average_precision_score(y_true, scores) for scores in permutations(range(5))])
    with_unknown_cell = np.append(y_true, np.nan)[:, None]
    assert METRICS["tag_pr_auc"].compute_chance_level(with_unknown_cell) == pytest.approx(expected)


def compute_macro_f1(y_true, scores):
    return sk.f1_score(y_true.argmax(axis=1), scores.argmax(axis=1), average="macro")


@pytest.mark.parametrize(
    ("task", "name", "reference"),
    [
        (TAGS, "tag_pr_auc", sk.average_precision_score),
        (CLASSES, "macro_f1", compute_macro_f1),
        (RATINGS, "rmse", sk.root_mean_squared_error),
        (RATINGS, "r2", sk.r2_score),
    ],
)
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_pooled_metric_equals_scikit_learn_on_all_folds_of_a_repeat(task, name, reference, repeat_count):
    result = make_random_result(task, 100, repeat_count)
    labels = np.split(result.out_of_fold.truth, repeat_count)
    scores = np.split(result.out_of_fold.scores, repeat_count)
    assert result.metrics[name] == pytest.approx(np.mean(list(map(reference, labels, scores))))


def test_per_tag_pr_auc_equals_scikit_learn_on_all_songs():
    result = make_random_result(TAGS, 100)
    expected = sk.average_precision_score(result.out_of_fold.truth, result.out_of_fold.scores, average=None)
    np.testing.assert_allclose(result.per_tag["pr_auc"], expected)


def test_table_keeps_the_frequency_baseline_where_it_beats_chance():
    table = make_random_result(TAGS, 200).table
    assert table["tag-frequency baseline"].dropna().index.tolist() == ["clip_roc_auc", "f_measure"]
    assert table.loc["clip_roc_auc", "tag-frequency baseline"] > 0.7


def test_format_2_run_is_ranked_on_the_pooled_metric(tmp_path):
    result = make_random_result(TAGS, 100)
    with (tmp_path / PREDICTIONS_FILE).open("wb") as file:
        result.out_of_fold.save(file)
    record_path = Run.from_result(result, tmp_path, {}).save()
    record = json.loads(record_path.read_text()) | {"format": 2}
    record["metrics"]["tag_pr_auc"] = np.mean([fold["tag_pr_auc"] for fold in result.fold_metrics])
    record_path.write_text(json.dumps(record))
    (board,) = build_leaderboards([Run.load(tmp_path)], ["tag_pr_auc"])
    expected = sk.average_precision_score(result.out_of_fold.truth, result.out_of_fold.scores)
    assert board.standings[0].value == pytest.approx(expected)
