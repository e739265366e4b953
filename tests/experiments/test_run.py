"""Single runs, end to end through the Python API."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
from sklearn.metrics import roc_auc_score

import mirtag
from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.data.views import Views
from mirtag.errors import DataError, UsageError
from mirtag.references import Moments
from mirtag.reports.leaderboard import format_leaderboards, plot_leaderboards
from mirtag.taggers import Classifier
from mirtag.tracking.store import Store
from mirtag.training.fitting import Fitter
from mirtag.training.pipeline import ComponentSpec, PipelineSpec
from mirtag.training.plan import select_pipeline

MOMENTS_OVERRIDES = ("reference=moments", "tagger=logistic")
TABLE_OVERRIDES = ("dataset=table", "dataset.path=labels.csv", "dataset.features_path=x.csv", "n_jobs=1")
# Syntax in spreadsheets, HTML, OmegaConf and mathtext, and non-Latin text.
SPECIAL_TAGS = ["=SUM(A1)", "<script>", "${oc.env:HOME}", "$x^2$", "日本語"]


def write_tables(*, shuffle_labels=False):
    """Write the tables of `TABLE_OVERRIDES`: 90 songs in five classes, named by `SPECIAL_TAGS`."""
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 5
    pandas.DataFrame(rng.normal(size=(90, 5)) + 3 * np.eye(5)[classes]).to_csv("x.csv", index_label="id")
    if shuffle_labels:
        classes = rng.permutation(classes)
    labels = pandas.DataFrame({"genre": np.array(SPECIAL_TAGS)[classes], "title": "<script>"})
    labels.to_csv("labels.csv", index_label="id")


@pytest.fixture
def table_dataset(working_directory):
    write_tables()


@pytest.fixture(scope="module")
def table_result(tmp_path_factory, trained_result):
    """A run on the feature table with all diagnostics. Its tables are in the parent of its directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("table"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{trained_result.folder.parents[1]}/mlflow.db")
        write_tables()
        overrides = "diagnostics.learning_curve=true", "diagnostics.pca=true", "dataset.synonyms={r&b: [no]}"
        return mirtag.run(*TABLE_OVERRIDES, "tagger=logistic", *overrides, "hydra.run.dir=run")


@pytest.fixture
def feature_table(table_result):
    return pandas.read_csv(table_result.folder.parent / "x.csv")


@pytest.fixture
def reference_fit_sizes(monkeypatch):
    """The number of songs in each fit of the `moments` reference."""
    sizes = []
    monkeypatch.setattr(Moments, "_learn", lambda self, songs, y: sizes.append(len(songs)))
    return sizes


def test_saved_metrics_match_saved_predictions(trained_result, demo_directory):
    predictions = pandas.read_csv(trained_result.folder / "predictions.csv", index_col="id")
    y_true = pandas.read_csv(demo_directory / "votes.csv", index_col="path")[trained_result.model.tags] >= 0.3 * 8
    fold_aucs = []
    for _, scores in predictions.groupby("fold"):
        columns = y_true.loc[scores.index].items()
        fold_aucs.append(np.mean([roc_auc_score(y, scores[tag]) for tag, y in columns if y.nunique() == 2]))
    metrics = json.loads((trained_result.folder / "metrics.json").read_text())
    assert metrics["tag_roc_auc"] == pytest.approx(np.mean(fold_aucs))
    assert metrics["tag_roc_auc_std"] == pytest.approx(np.std(fold_aucs))


def test_default_system_beats_baseline(trained_result):
    assert trained_result.metrics["tag_roc_auc"] > 0.8
    assert trained_result.baseline["tag_roc_auc"] == 0.5


def test_clusters_partition_tags(trained_result):
    clusters = json.loads((trained_result.folder / "clusters.json").read_text())["clusters"]
    assert sorted(tag for cluster in clusters for tag in cluster["tags"]) == sorted(trained_result.model.tags)


def test_random_labels_score_at_chance(working_directory):
    rng = np.random.default_rng(0)
    paths = [f"{index}.npy" for index in range(300)]
    for path in paths:
        np.save(path, rng.normal(rng.normal(size=3), 1, (30, 3)))
    pandas.DataFrame(rng.integers(2, size=(300, 8)), paths).to_csv("t.csv", index_label="path")
    result = mirtag.run("dataset=table", "dataset.path=t.csv", "reference.n_components=64", "n_jobs=1")
    assert abs(result.metrics["tag_roc_auc"] - 0.5) < 0.04
    assert result.training_metrics["tag_roc_auc"] > 0.65


def test_predictions_are_invariant_to_n_jobs(working_directory, fast_overrides, trained_result):
    result = mirtag.run(*fast_overrides, "reference.n_components=16", "n_jobs=2")
    assert (result.folder / "predictions.csv").read_bytes() == (trained_result.folder / "predictions.csv").read_bytes()


def test_runs_are_named_by_components_and_reuse_cached_reference(working_directory, fast_overrides):
    choices = ["tagger=cba"], ["reference=codebook"], ["tagger=cba", "reference=gmm"]
    results = [mirtag.run(*fast_overrides, "reference.n_components=8", *choice) for choice in choices]
    assert [result.name for result in results] == ["CBA K=8", "cwLMSA K=8", "GBA K=8"]
    assert any(fold.reference_was_fitted for fold in results[0].folds)
    assert not any(fold.reference_was_fitted for fold in results[1].folds)


@pytest.mark.parametrize("overrides", [["tune=random", "tune.n_trials=2", "diagnostics.learning_curve=true"], []])
def test_no_fit_uses_test_artists(working_directory, fast_overrides, monkeypatch, overrides):
    """Each fit's songs are identified by one feature, and recorded under the test rows of the current fold."""
    fits_by_test_rows = {}
    current_fits = None
    original_run = Fitter.run
    original_fit = Classifier.fit

    def record_fold(self, fold, **options):
        nonlocal current_fits
        current_fits = fits_by_test_rows.setdefault(tuple(fold.test), [])
        return original_run(self, fold, **options)

    def record_reference_fit(self, songs, y):
        current_fits.append([frames[:, 1].mean() for frames in songs])

    def record_tagger_fit(self, X, y):
        current_fits.append(X[:, 1])
        return original_fit(self, X, y)

    monkeypatch.setattr(Fitter, "run", record_fold)
    monkeypatch.setattr(Moments, "_learn", record_reference_fit)
    monkeypatch.setattr(Classifier, "fit", record_tagger_fit)
    result = mirtag.run(*fast_overrides, *MOMENTS_OVERRIDES, *overrides)
    artists = np.array([song.artist for song in result.corpus.songs])
    assert len(fits_by_test_rows) == 4
    for test_rows, fits in fits_by_test_rows.items():
        assert len(fits) >= 2
        for values in fits:
            rows = np.abs(np.subtract.outer(values, result.vectors[:, 1])).argmin(axis=1)
            assert len(set(rows)) == len(values)
            assert set(artists[rows]).isdisjoint(artists[list(test_rows)])


def test_paper_protocol_fits_reference_once_on_all_songs(working_directory, fast_overrides, reference_fit_sizes):
    mirtag.run(*fast_overrides, *MOMENTS_OVERRIDES, "protocol=paper", "protocol.n_repeats=2")
    assert reference_fit_sizes == [30]


def test_reference_is_fitted_on_unlabelled_songs_except_duplicates(
    working_directory, fast_overrides, demo_directory, data, reference_fit_sizes
):
    Path("extra").mkdir()
    for path in (data / "chords.wav", data / "drums.wav", demo_directory / "song000.flac"):
        shutil.copy(path, "extra")
    mirtag.run(*fast_overrides, *MOMENTS_OVERRIDES, "unlabelled.path=extra")
    assert max(reference_fit_sizes) == 32


def test_tuning_uses_only_training_folds_and_is_logged(table_dataset, monkeypatch):
    fitted_values = []
    original_fit = Classifier.fit

    def record_fit(self, X, y):
        fitted_values.append(set(X[:, 0]))
        return original_fit(self, X, y)

    monkeypatch.setattr(Classifier, "fit", record_fit)
    result = mirtag.run(*TABLE_OVERRIDES, "tagger=svm", "tune=bayes", "tune.n_trials=3", "protocol.n_folds=2")
    for number, fold in enumerate(result.splits.folds.values(), 1):
        fold_fits = fitted_values[10 * number : 10 * number + 10]  # three trials of three fits, and the refit
        assert set.union(*fold_fits) == set(result.vectors[fold.train, 0])
    client = Store().create_client()
    assert len(client.get_metric_history(result.run_id, "tune/score")) == 3
    assert float(client.get_run(result.run_id).data.params["tuned.tagger.C"]) == result.model.tagger.estimator.C


def test_report_escapes_tags_and_titles(table_result):
    report = (table_result.folder / "report.html").read_text()
    assert "<script" not in report
    assert "&lt;script&gt;" in report
    assert "${oc.env:HOME}" in report


def test_report_loads_no_remote_resources(table_result):
    assert "http" not in (table_result.folder / "report.html").read_text()[:3000]


def test_report_omits_uninformative_metrics(table_result):
    assert "f_measure" in table_result.metrics
    assert "f_measure" not in (table_result.folder / "report.html").read_text("utf-8")


def test_predictions_csv_escapes_formulas(table_result):
    with (table_result.folder / "predictions.csv").open() as file:
        assert "'=SUM(A1)" in next(csv.reader(file))


def test_svg_contains_tags_as_literal_text(table_result):
    svg = ElementTree.parse(table_result.folder / "plots/confusion.svg")
    assert set(SPECIAL_TAGS) <= set(svg.getroot().itertext())


def test_diagnostics_are_plotted(table_result):
    assert {path.stem for path in (table_result.folder / "plots").iterdir()} >= {"importances", "learning_curve", "pca"}


def test_confusion_matrix_matches_accuracy(table_result):
    assert table_result.confusion.trace() / 90 == pytest.approx(table_result.metrics["accuracy"], abs=0.02)


def test_saved_model_matches_table_columns_by_name(table_result, feature_table):
    scores = mirtag.load(table_result.folder).predict(vectors=feature_table.iloc[:5, ::-1])
    assert [table_result.model.tags[index] for index in scores.argmax(axis=1)] == SPECIAL_TAGS


def test_prediction_ignores_extra_table_columns(table_result, feature_table):
    scores = table_result.model.predict(vectors=feature_table.assign(title="a song"))
    predicted_tags = np.array(table_result.model.tags)[scores.argmax(axis=1)]
    assert (predicted_tags == np.resize(SPECIAL_TAGS, 90)).mean() > 0.9


def test_prediction_rejects_non_numeric_feature_column(table_result, feature_table):
    with pytest.raises(DataError, match="columns of numbers: 3"):
        table_result.model.predict(vectors=feature_table.assign(title="a song", **{"3": "1,5"}))


def test_feature_table_model_cannot_tag_audio(table_result, demo_directory, working_directory):
    with pytest.raises(UsageError, match="cannot tag audio: it learned from a feature table"):
        mirtag.Library(table_result.model).find(demo_directory)


def test_incompatible_pipeline_error_suggests_alternatives(table_dataset):
    with pytest.raises(UsageError, match=r"(?s)needs audio or frames.*reference=.*columns.*with tagger=.*forest"):
        mirtag.run(*TABLE_OVERRIDES)


def test_leaderboard_distinguishes_runs_by_features_path(table_dataset):
    shutil.copy("x.csv", "y.csv")
    for name in ("x.csv", "y.csv"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=logistic", "protocol.n_folds=2", f"dataset.features_path={name}")
    assert mirtag.compare("outputs", draws=20)[0].varied == ["dataset.features_path"]


def test_unreadable_files_are_skipped_unless_they_are_the_majority(working_directory, fast_overrides, demo_directory):
    paths = sorted(shutil.copytree(demo_directory, Path("music")).glob("song*.flac"))
    overrides = *fast_overrides, "dataset.path=music/votes.csv", *MOMENTS_OVERRIDES
    for path in paths[:2]:
        path.write_text("<html>")
    result = mirtag.run(*overrides)
    assert "song001.flac," in (result.folder / "left_out.csv").read_text()
    assert len(result.corpus) == 28

    for path in paths[2:16]:
        path.write_text("<html>")
    with pytest.raises(DataError, match="16 of 30 songs cannot be read"):
        mirtag.run(*overrides)


@pytest.fixture(scope="module")
def comparison(tmp_path_factory, trained_result):
    """The leaderboards of three runs on one dataset and a fourth on other labels, by MLflow experiment and by path."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("comparison"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{trained_result.folder.parents[1]}/mlflow.db")
        overrides = *TABLE_OVERRIDES, "tracking.experiment=compared", "protocol.n_folds=2"
        write_tables()
        mirtag.run(*overrides, "tagger=logistic")
        mirtag.run(*overrides, "tagger=logistic", "tagger.C=0.031")
        mirtag.run(*overrides, "tagger=svm", "tagger.gamma=1000.0")
        write_tables(shuffle_labels=True)
        mirtag.run(*overrides, "tagger=logistic")
        return {target: mirtag.compare(target) for target in ("compared", "outputs")}


def get_largest_board(boards):
    return max(boards, key=lambda board: len(board.standings))


@pytest.mark.parametrize("target", ["compared", "outputs"])
def test_runs_on_different_labels_are_ranked_separately(comparison, target):
    assert sorted(len(board.standings) for board in comparison[target]) == [1, 3]


@pytest.mark.parametrize("target", ["compared", "outputs"])
def test_only_large_difference_is_significant(comparison, target):
    standings = get_largest_board(comparison[target]).standings
    assert [standing.is_significantly_worse for standing in standings] == [False, False, True]


def test_accuracy_interval_matches_binomial_interval(comparison):
    best = get_largest_board(comparison["outputs"]).standings[0]
    binomial_width = 2 * 1.96 * np.sqrt(best.value * (1 - best.value) / 90)
    assert best.interval[1] - best.interval[0] == pytest.approx(binomial_width, rel=0.25)


@pytest.mark.parametrize(("style", "expected"), [("markdown", "tagger.C=0.031"), ("latex", r"\toprule")])
def test_leaderboard_is_formatted_in_requested_style(comparison, style, expected):
    assert expected in format_leaderboards([get_largest_board(comparison["outputs"])], style)


def test_leaderboard_csv_has_one_row_per_system(comparison):
    text = format_leaderboards([get_largest_board(comparison["outputs"])], "csv")
    assert len(list(csv.DictReader(text.splitlines()))) == 3


def test_leaderboard_is_plotted_against_requested_setting(comparison, tmp_path):
    plot_leaderboards(tmp_path / "plot.svg", [get_largest_board(comparison["outputs"])], "tagger.C")
    assert "tagger.C" in (tmp_path / "plot.svg").read_text()


def test_run_with_reference_fitted_on_test_songs_is_ranked_separately(table_dataset):
    for value in ("true", "false"):
        mirtag.run(*TABLE_OVERRIDES, "tagger=logistic", f"protocol.reference_on_all={value}")
    assert [len(board.standings) for board in mirtag.compare("outputs", draws=20)] == [1, 1]


@pytest.mark.slow
def test_codebook_lmsa_reaches_expected_roc_auc_on_emotify(working_directory, real_data):
    result = mirtag.run("dataset=table", f"dataset.path={real_data}/emotify/votes.csv", "reference=codebook")
    assert result.metrics["tag_roc_auc"] > 0.713


def test_predefined_split_trains_on_training_rows_and_scores_test_rows(table_dataset):
    labels = pandas.read_csv("labels.csv")
    labels.assign(split=["train"] * 70 + ["test"] * 20).to_csv("labels.csv", index=False)
    result = mirtag.run(*TABLE_OVERRIDES, "tagger=logistic")
    assert pandas.read_csv(result.folder / "predictions.csv")["id"].tolist() == list(range(70, 90))
    assert result.metrics["accuracy"] > 0.8
    np.testing.assert_allclose(result.model.tagger.imputation_values_, result.vectors[:70].mean(axis=0))


@pytest.mark.parametrize(
    ("key", "message"), [("tagger.smothing", r"mean 'tagger\.smoothing'"), ("smoothing", "must name")]
)
def test_unknown_search_key_is_rejected_before_extraction(working_directory, fast_overrides, key, message):
    with pytest.raises(UsageError, match=message):
        mirtag.run(*fast_overrides, "cache_dir=unused", "tune=random", f"tune.space.{key}=[0,1]")
    assert not (working_directory / "unused").exists()


@pytest.mark.parametrize(
    ("tagger", "fallback_references", "expected"),
    [
        ("multinomial_nb", ("columns", "words"), "words"),
        ("multinomial_nb", (), "gmm"),
        ("lmsa", ("columns", "words"), "gmm"),
    ],
)
def test_text_tagger_prefers_lyrics_unless_reference_is_selected(tagger, fallback_references, expected):
    pipeline = PipelineSpec(
        ComponentSpec.from_component("reference", "gmm"),
        ComponentSpec.from_component("tagger", tagger),
        fallback_references=fallback_references,
    )
    songs = Views(frames=Frames.from_arrays([np.ones((3, 2))] * 2), words=[{"love": 1}] * 2)
    selected, _ = select_pipeline(pipeline, songs, Labels.from_array(np.eye(2)), "ab")
    assert selected.reference.name == expected


def test_components_are_resolved_once_for_all_folds(working_directory, fast_overrides, monkeypatch):
    problems = []
    original_plan = Classifier.plan

    def record_plan(self, problem):
        problems.append(problem)
        return original_plan(self, problem)

    monkeypatch.setattr(Classifier, "plan", record_plan)
    result = mirtag.run(*fast_overrides, *MOMENTS_OVERRIDES)
    assert len(result.folds) == 3
    assert len(problems) == 2  # for the preview, and for the training set
    assert not hasattr(result.fitter.plan.tagger, "models_")
