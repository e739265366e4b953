"""`mirtag.evaluate` on saved models and on score tables."""

import numpy as np
import pandas
import pytest
import soundfile
from sklearn.metrics import average_precision_score, roc_auc_score

import mirtag
from mirtag.errors import MirtagError

SYNONYMS = "dataset.synonyms={jazz: [bebop]}"


def approximate_metrics(result):
    return pytest.approx(result.metrics, abs=1e-12)


def test_predictions_csv_reproduces_the_run_and_joins_its_leaderboard(
    trained_result, fast_overrides, working_directory
):
    scored = mirtag.evaluate(trained_result.folder / "predictions.csv", *fast_overrides[:2])
    assert scored.metrics == approximate_metrics(trained_result)
    assert scored.baseline == pytest.approx(trained_result.baseline)
    (board,) = mirtag.compare(trained_result.folder, scored.run_id)
    assert len(board.standings) == 2


@pytest.fixture
def table(working_directory):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 10))
    pandas.DataFrame(X).to_csv("x.csv", index_label="id")
    genres = np.array(["Hip-Hop", "=rock", "jazz"])[X[:, :3].argmax(axis=1)]
    labels = pandas.DataFrame({"genre": genres, "split": ["train", "train", "test"] * 30, "valence": X[:, 0]})
    labels.to_csv("y.csv", index_label="id")
    return "dataset=table", "dataset.path=y.csv", "dataset.features_path=x.csv", "n_jobs=1"


@pytest.mark.parametrize("extra", [(), ("protocol=random", "protocol.n_repeats=2"), ("dataset.columns=[valence]",)])
def test_predictions_csv_reproduces_metrics_of_splits_repeats_and_ratings(table, extra):
    run = mirtag.run(*table, *extra, "tagger=logistic")
    dataset_overrides = [override for override in extra if override.startswith("dataset")]
    assert mirtag.evaluate(run.folder / "predictions.csv", *table, *dataset_overrides).metrics == approximate_metrics(
        run
    )


def test_saved_model_warns_of_leakage_only_when_scored_on_its_training_songs(table, captured_log):
    run = mirtag.run(*table, "tagger=logistic")
    assert mirtag.evaluate(run.folder, *table).metrics == approximate_metrics(run)
    assert "was trained on" not in captured_log.text
    scored = mirtag.evaluate(run.run_id, *table, "protocol=random")
    assert "trained on 60 of the 90 test songs" in captured_log.text
    assert "(trained on test songs)" in scored.name
    assert mirtag.load().name == run.name


def test_renamed_training_songs_are_detected(trained_result, demo_directory, working_directory, captured_log):
    for index in range(6):
        directory = working_directory / "sorted" / ["drums", "piano"][index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{index}.flac").write_bytes((demo_directory / f"song00{index}.flac").read_bytes())
    mirtag.evaluate(trained_result.folder, "dataset=folders", "dataset.path=sorted", "protocol.n_folds=2")
    assert "trained on 6 of the 6 test songs" in captured_log.text


@pytest.fixture
def synonym_scores(table):
    """Write shuffled scores with a respelt tag, a synonym and an extra tag, and return them with the test genres."""
    labels = pandas.read_csv("y.csv")
    scores = pandas.DataFrame(np.random.default_rng(1).normal(size=(90, 3)), columns=["hip hop", "bebop", "polka"])
    scores.assign(id=labels["id"]).sample(frac=1, random_state=0).to_csv("theirs.csv", sep=";", index=False)
    return labels["genre"][2::3], scores[2::3]


def test_matched_and_unmatched_tags_are_printed(table, synonym_scores, run_cli, working_directory):
    output = run_cli("evaluate", "theirs.csv", *table, SYNONYMS, cwd=working_directory).stdout
    assert "Hip-Hop = hip hop, jazz = bebop" in output
    assert "lacks them: =rock" in output
    assert "lacks: polka" in output


def test_tags_are_matched_by_normalized_name_and_synonym(table, synonym_scores):
    genres, scores = synonym_scores
    columns = {"Hip-Hop": "hip hop", "jazz": "bebop"}
    expected = np.mean([roc_auc_score(genres == tag, scores[column]) for tag, column in columns.items()])
    assert mirtag.evaluate("theirs.csv", *table, SYNONYMS).metrics["tag_roc_auc"] == pytest.approx(expected)


def test_explicit_classes_task_drops_songs_of_unmatched_classes(table, synonym_scores):
    genres, scores = synonym_scores
    is_correct = (scores["bebop"] > scores["hip hop"]) == (genres == "jazz")
    result = mirtag.evaluate("theirs.csv", *table, SYNONYMS, "dataset.task=classes")
    assert result.metrics["accuracy"] == pytest.approx(is_correct[genres != "=rock"].mean())


@pytest.mark.parametrize(
    ("text", "extra", "message"),
    [
        ("id,polka\n2,1\n", (), "none of its tags"),
        ("id,jazz\nx,1\n", (), "scores none of the songs"),
        ("id,jazz\n2,1\n2,0\n", (), "2 has two rows"),
        ("id,jazz,hiphop\n2,1,\n5,1,0\n", (), "2 has no score for Hip-Hop"),
        ("id,jazz\n2,1\n", ("tagger=svm",), "trains nothing"),
    ],
)
def test_invalid_score_table_is_rejected(table, working_directory, text, extra, message):
    (working_directory / "theirs.csv").write_text(text)
    with pytest.raises(MirtagError, match=message):
        mirtag.evaluate("theirs.csv", *table, *extra)


@pytest.mark.slow
def test_pretrained_model_scores_the_gtzan_genres_in_its_vocabulary(real_data, working_directory, mirtag_home):
    scored = mirtag.evaluate("musicnn", "dataset=folders", f"dataset.path={real_data / 'gtzan_mini'}")
    assert len(scored.per_tag) == 10
    assert scored.metrics["tag_roc_auc"] > 0.9
    assert "trained on 89 of the 100 test songs" in " ".join(scored.notices)


def test_score_table_edited_in_place_is_a_new_system(table, working_directory):
    for seed in (0, 1):
        scores = np.random.default_rng(seed).random((90, 3))
        pandas.DataFrame(scores, columns=["hip hop", "rock", "jazz"]).to_csv("mine.csv", index_label="id")
        mirtag.evaluate("mine.csv", *table, "tracking.experiment=improved")
    assert [len(standing.runs) for standing in mirtag.compare("improved")[0].standings] == [1, 1]


def write_random_scores(**columns):
    """Write scores of the songs in `y.csv` to `theirs.csv`, and return them with the true labels."""
    y_true = pandas.get_dummies(pandas.read_csv("y.csv")["genre"])
    scores = pandas.DataFrame(np.random.default_rng(1).random(y_true.shape), columns=y_true.columns)
    scores.assign(**columns).to_csv("theirs.csv", index_label="id")
    return y_true, scores


def replace_split(split):
    labels = pandas.read_csv("y.csv").drop(columns="split")
    if split:
        labels["split"] = split
    labels.to_csv("y.csv", index=False)


@pytest.mark.parametrize("split", [None, "test", ["1", "2", "3"] * 30])
def test_fixed_model_is_scored_on_the_entire_test_set(table, split):
    run = mirtag.run(*table, "tagger=logistic")
    replace_split(split)
    y_true = pandas.get_dummies(pandas.read_csv("y.csv")["valence"] > 0)
    pandas.read_csv("y.csv").assign(genre=np.where(y_true[True], "jazz", "Hip-Hop")).to_csv("y.csv", index=False)
    scores = run.model.predict_table(vectors=pandas.read_csv("x.csv", index_col="id"))[["Hip-Hop", "jazz"]]
    metrics = mirtag.evaluate(run.folder, *table).metrics
    assert metrics["tag_pr_auc"] == pytest.approx(average_precision_score(y_true, scores))
    assert metrics["tag_roc_auc"] == pytest.approx(roc_auc_score(y_true, scores))


@pytest.mark.parametrize("split", [None, "test"])
def test_score_table_without_folds_is_scored_as_one_test_set(table, split):
    replace_split(split)
    y_true, scores = write_random_scores()
    assert mirtag.evaluate("theirs.csv", *table).metrics["tag_roc_auc"] == pytest.approx(roc_auc_score(y_true, scores))


def test_training_rows_of_a_score_table_are_not_scored(table):
    y_true, scores = write_random_scores(fold=["train", "valid", "test"] * 30)
    expected = roc_auc_score(y_true[2::3], scores[2::3])
    assert mirtag.evaluate("theirs.csv", *table).metrics["tag_roc_auc"] == pytest.approx(expected)


@pytest.mark.slow
def test_partial_score_table_with_folds_reports_the_scored_songs(table, run_cli, working_directory):
    replace_split(None)
    write_random_scores(fold=0)
    pandas.read_csv("theirs.csv")[:12].to_csv("theirs.csv", index=False)
    output = run_cli("evaluate", "theirs.csv", *table, "hydra.run.dir=partial", cwd=working_directory).stdout
    assert " 12 test songs" in output
    assert "no test scores for 78 of the 90 test songs" in output
    assert "of which 12 were scored" in (working_directory / "partial/report.html").read_text()


def test_folds_without_a_score_are_reported(table):
    genres = pandas.read_csv("y.csv")["genre"]
    write_random_scores(fold=genres.where(genres.index >= 30, "mixed"))
    assert "ROC-AUC omits 3 of the 4 folds, where it is undefined." in mirtag.evaluate("theirs.csv", *table).notices


@pytest.mark.slow
def test_fixed_system_joins_all_leaderboards_of_its_songs_without_merging_them(table):
    replace_split(None)
    write_random_scores()
    results = [mirtag.run(*table, "tagger=logistic", f"protocol.n_folds={count}") for count in (2, 3)]
    results.append(mirtag.evaluate("theirs.csv", *table))
    boards = mirtag.compare(*(result.folder for result in results))
    assert [[standing.label for standing in board.standings] for board in boards] == [[results[0].name, "theirs"]] * 2


def test_reencoded_training_songs_are_detected(trained_result, demo_directory, working_directory, captured_log):
    for index in range(6):
        directory = working_directory / "sorted" / ["drums", "piano"][index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        samples, sample_rate = soundfile.read(demo_directory / f"song00{index}.flac")
        if index >= 4:  # reversed, it is another recording
            samples = samples[::-1]
        soundfile.write(directory / f"{index}.ogg", samples / 2, sample_rate)
    mirtag.evaluate(trained_result.folder, "dataset=folders", "dataset.path=sorted")
    assert "trained on 4 of the 6 test songs" in captured_log.text


def test_test_songs_by_training_artists_are_reported(table):
    pandas.read_csv("y.csv").assign(artist=[f"artist {row // 3}" for row in range(90)]).to_csv("y.csv", index=False)
    run = mirtag.run(*table, "tagger=logistic")
    assert "30 of 30 test songs are by artists that" in " ".join(mirtag.evaluate(run.folder, *table).notices)


def test_format_3_model_warns_that_it_cannot_detect_reencoded_songs(data, demo_directory, working_directory):
    for index in range(2):
        directory = working_directory / "sorted" / ["drums", "piano"][index]
        directory.mkdir(parents=True)
        soundfile.write(directory / "song.ogg", *soundfile.read(demo_directory / f"song00{index}.flac"))
    result = mirtag.evaluate(data / "models/format3_logistic.mirtag", "dataset=folders", "dataset.path=sorted")
    assert "has no audio fingerprints" in result.notices[-1]
