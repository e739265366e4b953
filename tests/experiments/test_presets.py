"""Every preset, end to end, on a few of the demo's songs."""

import json
import shutil
from pathlib import Path

import pandas
import pytest

import mirtag
from mirtag.cli import main
from mirtag.core import registry

# The additional overrides of each preset, and the number of systems that it trains.
PRESETS = {
    "best": ([], 1),
    "no_weights": ([], 1),
    "clusters": ([], 1),
    "ablation": ([], 8),
    "few_songs": (["tagger=logistic", "reference=moments"], 5),
    "figure2": (["reference.n_components=8,16", "protocol.n_repeats=2"], 8),
    "genre_sound": ([], 12),
    "genre_lyrics": (["dataset.lyrics_path=lyrics"], 4),
}


def test_all_built_in_presets_are_tested():
    entries = registry.find_entries("experiment")
    assert PRESETS.keys() == {name for name, entry in entries.items() if entry.source == "mirtag"}


@pytest.mark.parametrize(
    "name", ["best", *(pytest.param(name, marks=pytest.mark.slow) for name in PRESETS if name != "best")]
)
def test_preset_trains_model_that_tags_correctly(name, working_directory, demo_directory, request, capsys):
    if name in ("best", "ablation"):
        request.getfixturevalue("weights")
    votes = pandas.read_csv(demo_directory / "votes.csv")
    genres = votes[["rock", "hip hop", "80's", "r&b", "ambient"]].idxmax(axis=1)
    shutil.copytree(demo_directory, "music")
    votes[["path", "artist"]].assign(genre=genres).to_csv("music/genres.csv", index=False)
    Path("lyrics").mkdir()
    for path, genre in zip(votes["path"], genres, strict=True):
        Path("lyrics", path).with_suffix(".txt").write_text(f"song{len(genre)}{genre[0]} " * 5 + "love night")

    preset_overrides, system_count = PRESETS[name]
    overrides = "dataset=table", "dataset.path=music/genres.csv", "protocol.n_folds=2", "n_jobs=1", *preset_overrides
    assert main(["run", f"experiment={name}", *overrides, "hydra.run.dir=out/0", "hydra.sweep.dir=out"]) == 0
    [board] = mirtag.compare("out")
    assert len(board.standings) == system_count
    assert board.standings[0].value > 0.45  # chance is 0.2

    capsys.readouterr()
    song = "lyrics/song000.txt" if name == "genre_lyrics" else "music/song000.flac"
    assert main(["tag", song, f"--model={board.standings[0].run.folder}", "--top=1", "--format=json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["tags"] == [genres[0]]
