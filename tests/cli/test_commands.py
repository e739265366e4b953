import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mutagen
import numpy as np
import pytest
import soundfile
from hypothesis import example, given
from hypothesis import strategies as st

import mirtag
from mirtag.cli import main
from mirtag.config.composing import compose_run_spec
from mirtag.errors import UsageError
from mirtag.features import MIRtoolbox
from mirtag.io.metadata import TaggedFile


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("rnu", 2, "Did you mean 'run'"),
        ("run tagger=lsma", 2, "Did you mean 'lmsa'"),
        ("run reference.n_component=3", 2, "Did you mean 'reference.n_components'"),
        ("run reference.n_components=many", 2, "reference.n_components must be .*, got 'many'"),
        ("run tagger=cba,lmsa", 2, "multirun"),
        ("run sede=1", 2, "sede"),
        ("run dataset=gtzan dataset.path=nowhere", 1, "train_filtered.txt"),
        ("tag a.mp3 --model nothing.mirtag", 1, "nothing.mirtag: No such file"),
    ],
)
def test_invalid_arguments_print_error_message(run_cli, working_directory, arguments, status, message):
    error = run_cli(*arguments.split(), cwd=working_directory, status=status).stderr
    assert re.search(message, error)
    assert "Error executing job" not in error


@pytest.mark.parametrize(
    "override",
    ["cache_dir=null", "tagger=null", "~dataset", "~seed", "tracking=3", "n_jobs=0", "diagnostics.pca=no",
     "+unlabelled.songs=3"],
)  # fmt: skip
def test_error_names_invalid_setting(override):
    with pytest.raises(UsageError, match=override.strip("+~").partition("=")[0]):
        compose_run_spec([override])


def test_help_does_not_import_numpy_or_hydra():
    code = "import sys; from mirtag.cli import main; main(['--help']); assert not {'numpy', 'hydra'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@given(st.text(st.sampled_from(list("aé日 ,()[]{}=$'\"#&:\\/1.!")), max_size=12).map("x{}x".format))
@example("2024")
@example("\\\\server\\Music")
@example("${oc.env:HOME}")
@example("a\\${b}")
def test_path_override_needs_no_quoting(path):
    assert compose_run_spec([f"dataset.path={path}"]).components["dataset"]["path"] == path


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("[R&B,Catégorie]", ["R&B", "Catégorie"]),
        ("[80's, hip hop ,'a,b',Live (1999)]", ["80's", "hip hop", "a,b", "Live (1999)"]),
        ("Catégorie", "Catégorie"),
    ],
)
def test_list_override_needs_no_quoting(value, expected):
    assert compose_run_spec([f"dataset.columns={value}"]).components["dataset"]["columns"] == expected


@pytest.mark.parametrize(("sizes", "job_count"), [("4", 2), ("4,8", 4)])
def test_overrides_narrow_sweep_of_preset(run_cli, working_directory, sizes, job_count):
    overrides = "experiment=figure2", "reference=gmm", f"reference.n_components={sizes}"
    # Without dataset.path, each job fails immediately.
    process = run_cli("run", *overrides, "dataset=table", cwd=working_directory, status=2)
    assert process.stderr.count("\nJob ") == job_count


def test_sweep_over_sweeping_preset_is_rejected(run_cli, working_directory):
    process = run_cli("run", "-m", "experiment=best,ablation", cwd=working_directory, status=2)
    assert "experiment=ablation is a sweep of its own" in process.stderr


def test_tag_finishes_batch_with_invalid_files(run_cli, trained_result, data):
    directory = data / "awkward"
    project_directory = trained_result.folder.parents[2]
    process = run_cli("tag", directory, "--format=json", "--top=2", cwd=project_directory, status=1, env={})
    songs = {Path(song["path"]).name: song for song in json.loads(process.stdout)}
    assert "newest run: outputs/runs/" in process.stderr
    assert "silence.flac is silent" in process.stderr
    assert all(f"{invalid.name}: " in process.stderr for invalid in directory.glob("bad_*"))
    assert set(songs) == {file.name for file in directory.iterdir() if not file.name.startswith("bad_")}
    assert songs.pop("silence.flac")["tags"] == []
    for song in songs.values():
        assert song["tags"] == sorted(song["scores"], key=song["scores"].get, reverse=True)[:2]


@pytest.fixture
def song_path(working_directory, demo_directory):
    return shutil.copy(demo_directory / "song000.flac", working_directory / "a.flac")


@pytest.fixture
def write_command(song_path, trained_result):
    return ["tag", str(song_path), "--model", str(trained_result.folder), "--top", "2", "--write", "--field", "mood"]


def test_dry_run_prints_change_and_leaves_file(write_command, song_path, capsys):
    original = song_path.read_bytes()
    assert main([*write_command, "--dry-run"]) == 0
    assert "would set mood: (empty) -> " in capsys.readouterr().out
    assert song_path.read_bytes() == original


def test_write_is_idempotent(write_command, song_path, trained_result):
    assert main(write_command) == 0
    assert TaggedFile(song_path).get("mood") == trained_result.model.tag(song_path, top=2).tags
    written = song_path.read_bytes()
    assert main(write_command) == 0
    assert song_path.read_bytes() == written


def test_model_that_learned_nothing_is_not_written(song_path, trained_result, capsys):
    replace(trained_result.model, has_learned=False).save("model.mirtag")
    original = song_path.read_bytes()
    assert main(["tag", str(song_path), "--model=model.mirtag", "--top=2", "--write"]) == 2
    assert "no better than guessing" in capsys.readouterr().err
    assert song_path.read_bytes() == original


def test_model_that_learned_nothing_is_not_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [f"{index},{rng.choice(['rock', 'jazz'])}" for index in range(60)]
    Path("labels.csv").write_text("\n".join(["id,genre", *rows]))
    Path("features.csv").write_text("\n".join(["id,x", *(f"{index},{rng.normal()}" for index in range(60))]))
    dataset = "dataset=table", "dataset.path=labels.csv", "dataset.features_path=features.csv"
    result = mirtag.run(*dataset, "tagger=logistic", "n_jobs=1", "tracking.log_model=false")
    assert not result.model.has_learned
    assert mirtag.load().name == "musicnn"


@pytest.fixture
def timeline_command(working_directory, trained_result, demo_directory):
    """The command that tags six seconds of rock followed by six of ambient."""
    rock, ambient = (soundfile.read(demo_directory / f"song{index:03}.flac")[0] for index in (0, 12))
    soundfile.write("both.wav", np.concatenate([rock, ambient]), 22050)
    return ["tag", "both.wav", "--model", str(trained_result.folder)]


def test_timeline_scores_follow_music(timeline_command, capsys):
    assert main([*timeline_command, "--window=3", "--format=csv", "--plot=t.png"]) == 0
    first, *_, last = csv.DictReader(capsys.readouterr().out.splitlines())
    assert float(last["end"]) == 12
    assert float(first["guitar"]) > float(last["guitar"])
    assert float(first["strings"]) < float(last["strings"])
    assert Path("t.png").exists()


def test_timeline_windows_overlap_by_half(timeline_command, capsys):
    assert main([*timeline_command, "--window=6"]) == 0
    assert [line[:9] for line in capsys.readouterr().out.splitlines()] == ["0:00-0:06", "0:03-0:09", "0:06-0:12"]


def test_extract_mirrors_directories_without_overwriting(working_directory, data):
    for name, source in {"a/x/s.wav": "chords", "a/s.wav": "chords", "a/S.flac": "drums", "b/s.wav": "drums"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(name, *soundfile.read(data / f"{source}.wav", dtype="int16"))
    Path("b/bad.mp3").write_text("nothing")
    assert main(["extract", "a", "b", "--out", "out", "n_jobs=1"]) == 1
    written = sorted(str(path.relative_to("out")) for path in Path("out").rglob("*.npy"))
    assert written == ["S.flac.npy", "s.wav.2.npy", "s.wav.npy", "x/s.npy"]
    expected = MIRtoolbox().extract(soundfile.read(data / "drums.wav")[0])
    np.testing.assert_array_equal(np.load("out/s.wav.2.npy"), expected)


def test_extract_writes_csv_without_rounding(working_directory, data):
    assert main(["extract", str(data / "drums.wav"), "--out", "text", "--format", "csv"]) == 0
    expected = MIRtoolbox().extract(soundfile.read(data / "drums.wav")[0])
    np.testing.assert_array_equal(np.loadtxt("text/drums.csv", np.float32, delimiter=",", skiprows=1), expected)


def test_cache_is_measured_and_cleared(working_directory, trained_result, capsys):
    shutil.copytree(trained_result.folder.parents[1] / "cache", "outputs/cache")
    assert main(["cache"]) == 0
    assert "features          30 entries" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert not list(working_directory.rglob("*.entry"))


def test_demo_model_is_used_only_when_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "dataset.n_songs=15", "reference=moments", "tagger=logistic", "n_jobs=1"]) == 0
    suggested_command = shlex.split(capsys.readouterr().out.split("`")[1])
    assert mirtag.load().name == "musicnn"
    assert main(suggested_command[1:]) == 0
    assert "song000.flac: " in capsys.readouterr().out


def test_write_routes_tags_to_fields_and_undo_restores_files(working_directory, trained_result, demo_directory, capsys):
    mood, genre = trained_result.model.tag(demo_directory / "song000.flac", top=2).tags
    replace(trained_result.model, fields={mood: "mood"}).save("model.mirtag")
    Path("my music").mkdir()
    unlabelled = shutil.copy(demo_directory / "song000.flac", Path("my music/a.flac"))
    labelled = shutil.copy(demo_directory / "song000.flac", Path("my music/b.flac"))
    tags = mutagen.File(labelled)
    tags.update({"genre": "Mine", "mood": "Mine"})
    tags.save()
    originals = unlabelled.read_bytes(), labelled.read_bytes()
    Path("my music/bad.mp3").write_text("nothing")

    command = ["tag", "my music", "--model", "model.mirtag", "--top", "2", "--write"]
    assert main(command) == 1
    *_, summary, _, undo_hint = capsys.readouterr().out.splitlines()
    assert summary == "Written: 1. Left alone: 1 (has your labels: 1). Failed: 1."
    assert mutagen.File(unlabelled)["mood"] == [mood]
    assert mutagen.File(unlabelled)["genre"] == [genre]
    assert main([*command, "--min-confidence", "1"]) == 1
    assert "genre" not in mutagen.File(unlabelled)
    assert main([*command, "--replace"]) == 1
    assert mutagen.File(labelled)["genre"] == [genre]

    undo_command = shlex.split(undo_hint)[3:]
    assert main([*undo_command, "--dry-run"]) == 0
    assert unlabelled.read_bytes() != originals[0]
    assert main(undo_command) == 0
    assert (unlabelled.read_bytes(), labelled.read_bytes()) == originals


def test_write_rejects_field_that_is_not_free_text(write_command, capsys):
    assert main([*write_command, "--field", "BPM"]) == 2
    assert "not free text" in capsys.readouterr().err


def test_csv_output_is_utf8_with_any_file_name(trained_result, demo_directory, tmp_path):
    names = ["-x.flac", "a\rb.flac", 'c"\nd,.flac', "日本語.flac"]
    for name in names:
        shutil.copy(demo_directory / "song000.flac", tmp_path / name)
    command = [sys.executable, "-m", "mirtag", "tag", ".", "--format=csv", f"--model={trained_result.folder}"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, env={"PYTHONIOENCODING": "cp1252"}).stdout
    rows = csv.DictReader(io.StringIO(output.decode(), newline=""))
    assert [row["path"] for row in rows] == ["./-x.flac", *names[1:]]
