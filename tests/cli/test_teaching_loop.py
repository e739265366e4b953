import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile


@pytest.mark.slow
def test_named_playlist_model_works_from_any_directory(run_cli, tmp_path, monkeypatch):
    """Forty tunes, of which the first twelve are high and the playlist has eight."""
    monkeypatch.setenv("MIRTAG_HOME", str(tmp_path / "home"))
    music = tmp_path / "music"
    music.mkdir()
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    rng = np.random.default_rng(0)
    time = np.arange(5512) / 22050
    for index in range(40):
        pitches = (900 if index < 12 else 110) * 2 ** (rng.integers(0, 12, (12, 3)) / 12)
        notes = [np.sin(2 * np.pi * chord[:, None] * time).sum(axis=0) * np.exp(-9 * time) for chord in pitches]
        soundfile.write(music / f"{index}.wav", np.concatenate(notes) / 4, 22050)
    (tmp_path / "gym.m3u").write_text("".join(f"music/{index}.wav\n" for index in range(8)))

    overrides = "dataset=playlists", "dataset.path=gym.m3u", "dataset.music=music", "features.musicnn=false"
    process = run_cli("run", *overrides, "name=gym", "n_jobs=1", cwd=tmp_path)
    assert "It can give gym" in process.stdout
    [report] = tmp_path.glob("outputs/runs/*/report.html")
    assert report.read_text().index("It can give gym") < report.read_text().index("<h2>Results")
    assert "gym" in run_cli("list", cwd=elsewhere).stdout

    songs = json.loads(run_cli("tag", music, "--model", "gym", "--format", "json", cwd=elsewhere).stdout)
    tagged = {int(Path(song["path"]).stem) for song in songs if song["tags"]}
    assert tagged & set(range(8, 12))
    assert max(tagged) < 12

    options = "--model", "gym", "--top", 3, "--format", "csv", "--playlist", "next.m3u"
    rows = list(csv.DictReader(io.StringIO(run_cli("review", music, *options, cwd=elsewhere).stdout)))
    suggested = [int(Path(row["path"]).stem) for row in rows if row["kind"] == "unlabelled"]
    assert len(set(suggested)) == 3
    assert min(suggested) >= 8
    assert (elsewhere / "next.m3u").read_text().count(".wav") == len(rows)
