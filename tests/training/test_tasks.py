"""Each type of label, from parsing a table to a finished run."""

import shutil

import numpy as np
import pandas
import pytest

import mirtag
from mirtag.cli import main
from mirtag.datasets import Table
from mirtag.errors import UsageError
from mirtag.model.calibration import fit_calibration
from mirtag.taggers import Classifier


@pytest.fixture
def run_case(working_directory, data):
    def run_table(labels, *overrides, features="features.csv"):
        paths = f"dataset.path={data / 'cases' / labels}", f"dataset.features_path={data / 'cases' / features}"
        return mirtag.run("dataset=table", *paths, "n_jobs=1", *overrides)

    return run_table


def load_table(directory, text, **settings):
    (directory / "labels.csv").write_text(text)
    return Table(path=str(directory / "labels.csv"), **settings).load()


def load_labels(directory, rows, header="a,b", **settings):
    lines = [f"path,{header}", *(f"{index}.mp3,{row}" for index, row in enumerate(rows))]
    return load_table(directory, "\n".join(lines), **settings).labels()


@pytest.mark.parametrize(
    ("tagger", "min_r2"), [("logistic", 0.8), ("kernel_ridge", 0.7), ("svm", 0.7), ("forest", 0.6)]
)
def test_ratings_are_predicted(run_case, data, tagger, min_r2):
    result = run_case("ratings.csv", f"tagger={tagger}")
    assert result.metrics["r2"] > min_r2
    assert result.baseline["r2"] < 0
    assert result.params["task"] == "ratings"
    assert (result.folder / "plots/ratings.svg").exists()
    ratings = pandas.read_csv(data / "cases/ratings.csv", index_col="id")
    features = pandas.read_csv(data / "cases/features.csv", index_col=0)
    predicted = mirtag.load(result.folder).predict_table(vectors=features)
    assert (predicted - ratings).abs().mean().max() < result.metrics["rmse"]


def test_regressor_from_yaml_is_tuned_and_ranked_by_its_error(run_case, working_directory):
    (working_directory / "tagger").mkdir()
    (working_directory / "tagger/ridge.yaml").write_text("# Ridge.\n_target_: sklearn.linear_model.Ridge\n")
    search = "tune=grid", "tune.metric=rmse", "tune.space.tagger.alpha=[1,1000]"
    tuned = run_case("ratings.csv", "plugin_dir=.", "tagger=ridge", *search)
    run_case("ratings.csv", "plugin_dir=.", "tagger=ridge", "tagger.alpha=1000")
    best, worst = mirtag.compare("outputs", metric="rmse", draws=100)[0].standings
    assert tuned.params["tuned.tagger.alpha"] == 1
    assert best.value == tuned.metrics["rmse"]
    assert worst.is_significantly_worse


@pytest.fixture
def audio_ratings(working_directory, demo_directory):
    votes = pandas.read_csv(demo_directory / "votes.csv")
    votes.assign(pace=(votes.fast - votes.slow) / 2)[["path", "artist", "pace"]].to_csv("r.csv", index=False)
    shutil.copytree(demo_directory, ".", dirs_exist_ok=True)
    return "dataset=table", "dataset.path=r.csv"


def test_tagger_without_ratings_support_is_rejected_before_extraction(audio_ratings, working_directory):
    with pytest.raises(UsageError, match=r"lmsa cannot learn ratings.*These can: .*forest, kernel_ridge, logistic"):
        mirtag.run(*audio_ratings)
    assert not (working_directory / "outputs/cache").exists()


def test_ratings_of_audio_are_printed_and_searched_but_not_written(audio_ratings, capsys):
    model = mirtag.run(*audio_ratings, "tagger=svm", "reference=moments", "n_jobs=1").model
    assert main(["tag", "song000.flac"]) == 0
    assert capsys.readouterr().out == f"song000.flac: pace {model.tag('song000.flac').scores['pace']:.3g}\n"
    library = mirtag.Library(model)
    assert library.search("pace", ".", top=1)[0].path == library.scores(".").pace.idxmax()
    assert main(["tag", "song000.flac", "--write"]) == 2


@pytest.mark.parametrize("tagger", ["logistic", "kernel_ridge"])
def test_unknown_cells_are_neither_trained_on_nor_scored(run_case, tagger):
    assert run_case("unknown.csv", f"tagger={tagger}").metrics["tag_roc_auc"] > 0.95


def test_valid_split_selects_settings_and_calibration_and_is_not_trained_on(run_case, data, monkeypatch):
    training_sets = []
    original_fit = Classifier.fit
    monkeypatch.setattr(Classifier, "fit", lambda self, X, y: training_sets.append(X) or original_fit(self, X, y))
    result = run_case("split.csv", "tagger=logistic", "tune=grid", "tune.space.tagger.C=[0.001,1]")
    labels = pandas.read_csv(data / "cases/split.csv")
    assert len(training_sets) == 3
    assert all(np.array_equal(X, result.vectors[labels.split == "train"]) for X in training_sets)
    is_valid = labels.split == "valid"
    scores = result.model.tagger.predict_proba(result.vectors[is_valid])
    y_true = labels[is_valid][result.model.tags].to_numpy(float)
    assert max(trial.score for trial in result.final.trials) == result.task.metrics[0](scores, y_true)
    expected_offsets = fit_calibration(result.task, scores, y_true).offsets
    np.testing.assert_array_equal(result.model.calibration.offsets, expected_offsets)


def test_label_columns_in_the_same_table_are_not_features(run_case):
    result = run_case("labels_among_features.csv", "experiment=best", features="labels_among_features.csv")
    assert result.model.inputs == ["vectors"]
    assert result.metrics["accuracy"] < 0.62


def test_labels_copied_into_the_feature_table_are_not_features(tmp_path):
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=50)
    names = np.array(["rock", "jazz", "loud"])[classes]
    features = {"loud": rng.random(50), "Rock": (classes == 0) * 1, "genre_id": classes, "tags": names}
    pandas.DataFrame(features).to_csv(tmp_path / "x.csv", index_label="id")
    labels = pandas.DataFrame({"genre": names}).to_csv(index_label="id")
    corpus = load_table(tmp_path, labels, features_path=str(tmp_path / "x.csv"))
    assert (corpus.vector_names, corpus.inputs()) == (["loud"], {"vectors": 50})


def test_one_hot_and_integer_coded_labels_are_not_features(tmp_path):
    genres = np.array(["rock", "jazz", "pop"] * 8)
    noise = np.random.default_rng(0).random(24)
    columns = {"y": np.arange(24) % 3, "is_pop": (genres == "pop") * 1, "major": np.arange(24) % 2, "x": noise}
    pandas.DataFrame(columns).to_csv(tmp_path / "x.csv", index_label="id")
    labels = pandas.DataFrame({"genre": genres}).to_csv(index_label="id")
    assert load_table(tmp_path, labels, features_path=str(tmp_path / "x.csv")).vector_names == ["major", "x"]


@pytest.mark.parametrize(
    ("rows", "settings", "task", "expected"),
    [
        (["-2,0", "3,"], {}, "ratings", [[-2, 0], [3, np.nan]]),
        (["0.2,0.9", "0.6,0"], {}, "ratings", [[0.2, 0.9], [0.6, 0]]),
        (["7,2", "1,9"] * 5, {}, "ratings", [[7, 2], [1, 9]] * 5),
        (["7,2", "1,0"], {"task": "ratings"}, "ratings", [[7, 2], [1, 0]]),
        (["7,2", "1,0"], {}, "tags", [[1, 1], [1, 0]]),
        (["0.2,0.9", "0.6,0.5"], {"min_share": 0.5}, "tags", [[0, 1], [1, 1]]),
        (["1,0", "?,1", ",0", "NaN,"], {}, "tags", [[1, 0], [np.nan, 1], [np.nan, 0]]),
        (["1,", ",1", "0,", ","], {}, "tags", [[1, 0], [0, 1], [0, 0]]),
        (["x,", ",x", "x,?"], {}, "tags", [[1, 0], [0, 1], [1, np.nan]]),
        (["x,", ",x"] * 5 + ["x,x"], {}, "classes", [[1, 0], [0, 1]] * 5 + [[1, 1]]),
    ],
)
def test_task_and_labels_are_inferred_from_cells(tmp_path, rows, settings, task, expected):
    labels = load_labels(tmp_path, rows, **settings)
    assert labels.task.name == task
    np.testing.assert_array_equal(labels.y_true, expected)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("path,a,b\n1.mp3,1,?\n2.mp3,0,1\n", {"task": "classes"}, [[1, 0], [0, 1]]),
        ("path,valence\n1.mp3,1\n1.mp3,2\n1.mp3,9\n2.mp3,5\n", {}, [[4], [5]]),
        ("path,valence,listeners\n1.mp3,7.5,10\n2.mp3,5,4\n", {"task": "ratings"}, [[7.5], [5]]),
        ("path,calm,listeners\n1.mp3,5,10\n2.mp3,1,4\n", {"task": "ratings"}, [[0.5], [0.25]]),
        ("path,genre,listeners\n1.mp3,a,1000\n2.mp3,b,50\n", {}, [[1, 0], [0, 1]]),
        ("path,genre,mood\n1.mp3,a,c\n2.mp3,b,d\n3.mp3,a,\n", {}, [[1, 0, 1, 0], [0, 1, 0, 1], [1, 0, np.nan, np.nan]]),
    ],
)
def test_table_layout_is_parsed_to_expected_labels(tmp_path, text, settings, expected):
    np.testing.assert_array_equal(load_table(tmp_path, text, **settings).labels().y_true, expected)


def test_votes_read_as_ratings_are_fractions_of_the_listeners(tmp_path):
    labels = load_labels(tmp_path, ["1,0,4", "3,6,6"], "a,b,listeners", task="ratings")
    assert labels.y_true.tolist() == [[0.25, 0], [0.5, 1]]


def test_min_share_without_effect_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="min_share needs"):
        load_labels(tmp_path, ["7,2", "1,0"], min_share=0.5)
