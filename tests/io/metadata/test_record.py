"""Which recorded predictions a model's write replaces."""

import shutil
from dataclasses import replace

import pytest

import mirtag
from mirtag.errors import UsageError
from mirtag.io.metadata import TaggedFile, write_tags
from mirtag.tasks import EXAMPLES, TAGS

PRETRAINED = mirtag.load("musicnn")


def create_model(tags, alias="", task=TAGS):
    return replace(PRETRAINED, tags=tags, alias=alias, task=task, synonyms={}, groups={})


GYM = create_model(["gym"], "gym", EXAMPLES)
SLEEP = create_model(["sleep"], "sleep", EXAMPLES)
GENRES = create_model(["Dub", "Ska", "Zouk"])


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([(GYM, ["gym"]), (SLEEP, ["sleep"])], ["gym", "sleep"]),
        ([(GYM, ["gym"]), (SLEEP, [])], ["gym"]),
        ([(GYM, ["gym"]), (SLEEP, ["sleep"]), (GYM, ["gym"])], ["gym", "sleep"]),
        ([(GYM, ["gym"]), (SLEEP, ["sleep"]), (GYM, [])], ["sleep"]),
        ([(GYM, ["gym"]), (create_model(["run"], "gym"), ["run"])], ["run"]),
        ([(GYM, ["gym"]), (create_model(["gym"], "other"), ["gym"]), (GYM, [])], ["gym"]),
        ([(replace(GYM, alias=""), ["gym"]), (replace(SLEEP, alias=""), ["sleep"])], ["gym", "sleep"]),
        ([(GENRES, ["Zouk"]), (create_model(["Dub", "Funk", "Ska"]), ["Funk"])], ["Funk"]),
        ([(PRETRAINED, ["rock"]), (GENRES, ["Dub"])], ["Dub"]),
        ([(PRETRAINED, ["rock"]), (GYM, ["gym"])], ["rock", "gym"]),
        ([(GYM, ["gym"]), (PRETRAINED, ["rock"]), (PRETRAINED, ["pop"])], ["gym", "pop"]),
        ([(create_model(["rock", "pop"]), ["rock"]), (PRETRAINED, ["jazz"])], ["rock"]),
        ([(GYM, ["gym"]), (None, ["jazz"])], ["jazz"]),
    ],
)
def test_field_contains_latest_prediction_per_model(tmp_path, create_song, writes, expected):
    path = create_song(tmp_path / "a.flac")
    for model, tags in writes:
        write_tags(path, tags, model=model)
    assert TaggedFile(path).get("genre") == expected


def test_model_without_tags_does_not_hide_labels(tmp_path, create_song):
    path = create_song(tmp_path / "a.flac", genres=["Rock"])
    write_tags(path, ["gym"], model=GYM, add=True)
    assert not write_tags(path, [], model=SLEEP, replace=True)


@pytest.mark.parametrize(
    ("model", "tags", "expected"),
    [(SLEEP, ["sleep"], "rock; gym; sleep"), (GYM, [], "rock"), (GENRES, ["Dub"], "Dub; gym")],
)
def test_model_replaces_only_version_2_predictions_in_its_vocabulary(tmp_path, data, model, tags, expected):
    path = shutil.copyfile(data / "records_v2/replaced.mp3", tmp_path / "a.mp3")
    write_tags(path, tags, model=model)
    assert TaggedFile(path).get("genre") == [expected]


def test_model_at_chance_level_is_refused(tmp_path, create_song):
    with pytest.raises(UsageError, match="no better than guessing"):
        write_tags(create_song(tmp_path / "a.flac"), ["gym"], model=replace(GYM, has_learned=False))
