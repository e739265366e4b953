"""Song summaries, and their reuse from the song store by every model."""

import shutil
from pathlib import Path

import av
import mutagen
import numpy as np
import pytest
import soundfile
from scipy.signal import chirp, correlate

import mirtag
from mirtag.cli import main
from mirtag.features import Summariser
from mirtag.features.store import open_song_store
from mirtag.io.audio import excerpts
from mirtag.io.audio.decoding import decode_at_rates, decode_audio

RATE = 22050


def concatenate_songs(demo_directory, song_count):
    return np.concatenate([soundfile.read(demo_directory / f"song{index:03}.flac")[0] for index in range(song_count)])


def test_song_is_decoded_once_across_commands_retagging_and_moving(
    mirtag_home, working_directory, demo_directory, monkeypatch, capsys
):
    shutil.copytree(demo_directory, "music")
    assert main(["tag", "music", "--n-jobs=1", "--model=musicnn"]) == 0
    assert not Path("outputs").exists()
    monkeypatch.setattr(excerpts, "decode_at_rates", lambda *_: pytest.fail("decoded again"))
    mirtag.write_tags("music/song000.flac", ["mine"])
    shutil.move("music", "moved")
    for preset in ("best", "no_weights"):
        result = mirtag.run(f"experiment={preset}", "dataset=table", "dataset.path=moved/votes.csv", "n_jobs=1")
        assert result.metrics["tag_roc_auc"] > 0.85
        assert not list(working_directory.rglob("*.entry"))
        for command in (["tag", "moved"], ["search", "guitar"], ["similar", "moved/song001.flac"]):
            assert main([*command, "--n-jobs=1"]) == 0
    stored = next(mirtag.Library(result.model).tag("moved/song003.flac"))
    monkeypatch.setattr(excerpts, "decode_at_rates", decode_at_rates)
    assert stored.scores == pytest.approx(result.model.tag("moved/song003.flac").scores, abs=1e-4)
    max_bytes = 30 * 10_000 + 5 * 32768  # 10 kB per song, and one page per table and index
    assert (mirtag_home / "songs.sqlite").stat().st_size < max_bytes
    capsys.readouterr()
    assert main(["cache"]) == 0
    assert "songs             30 entries" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert open_song_store().count_songs() == 0


def test_edited_source_and_upgraded_decoder_keep_analysed_songs(mirtag_home, tmp_path, data, run_cli):
    package = shutil.copytree(Path(mirtag.__file__).parent, tmp_path / "mirtag", ignore=lambda *_: ["__pycache__"])
    if not (package / "conf").exists():
        shutil.copytree(Path(mirtag.__file__).parents[1] / "conf", package / "conf")
    list(mirtag.Library(mirtag.load("musicnn")).tag(data / "chords.wav"))
    with (package / "features/timbre.py").open("a") as file:
        file.write("TimbreAnalyzer.compute_features = None\n")
    (tmp_path / "av-99.dist-info").mkdir()
    (tmp_path / "av-99.dist-info/METADATA").write_text("Name: av\nVersion: 99\n")
    assert "piano" in run_cli("tag", data / "chords.wav", "--model=musicnn", cwd=tmp_path).stdout


def overwrite_summary_values(file_content, store):
    """Zero 100 values inside the stored musicnn part, which leaves the database well-formed."""
    [(data,)] = store.database.read_rows("SELECT numbers FROM parts WHERE part = 'musicnn'")
    values = data[-200:]
    assert values in file_content
    return file_content.replace(values, bytes(200))


@pytest.mark.parametrize("corrupt", [lambda *_: b"junk" * 9000, overwrite_summary_values])
def test_corrupt_store_and_changed_audio_trigger_recomputation(mirtag_home, tmp_path, data, corrupt):
    def compute_scores():
        return next(mirtag.Library(mirtag.load("musicnn")).tag(song)).scores

    song = shutil.copy(data / "chords.wav", tmp_path / "a.wav")
    original_scores = compute_scores()
    (mirtag_home / "songs.sqlite").write_bytes(corrupt((mirtag_home / "songs.sqlite").read_bytes(), open_song_store()))
    assert compute_scores() == original_scores
    shutil.copy(data / "drums.wav", song)
    assert compute_scores() != original_scores


@pytest.mark.parametrize("suffix", [".flac", ".mp3", ".ogg", ".wav", ".m4a"])
def test_excerpts_match_full_decode_without_decoding_the_entire_file(tmp_path, demo_directory, monkeypatch, suffix):
    samples = concatenate_songs(demo_directory, 20) / 2
    path = tmp_path / f"long{suffix}"
    if suffix == ".m4a":
        with av.open(path, "w") as container:
            stream = container.add_stream("aac", RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "fltp", "mono")
            frame.sample_rate = RATE
            container.mux([*stream.encode(frame), *stream.encode()])
    else:
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            for chunk in np.array_split(samples, 100):
                file.write(chunk)
    full_samples = decode_audio(path, RATE)
    monkeypatch.setattr(excerpts, "decode_at_rates", lambda *_: pytest.fail("decoded the entire file"))
    song_excerpts = excerpts.SongAudio(path, [RATE]).get_excerpts(RATE)
    assert len(song_excerpts) == 7
    assert song_excerpts[0].start < 9
    assert song_excerpts[-1].start > 100
    for start, excerpt_samples in song_excerpts:
        context = full_samples[round((start - 0.5) * RATE) :][: len(excerpt_samples) + RATE]
        aligned_samples = context[correlate(context, excerpt_samples, "valid").argmax() :][: len(excerpt_samples)]
        assert len(excerpt_samples) == round(8.976 * RATE)
        assert np.corrcoef(aligned_samples, excerpt_samples)[0, 1] > 0.98


@pytest.mark.parametrize("song_count", [2, 15])
def test_summary_is_invariant_to_gain_and_silence(tmp_path, demo_directory, song_count):
    samples = concatenate_songs(demo_directory, song_count)
    changed = np.insert(np.pad(samples / 4, 3 * RATE), (3 + 3 * song_count) * RATE, np.zeros(40 * RATE))
    soundfile.write(tmp_path / "changed.wav", changed, RATE, "FLOAT")
    summariser = Summariser(musicnn=False)
    expected = summariser.extract(samples)[0]
    actual = summariser.describe_file(tmp_path / "changed.wav")[0]
    assert np.median(np.abs(actual - expected) / (np.abs(expected) + 1e-3)) < 0.03


def test_noise_and_test_tones_are_rejected_with_a_reason(weights):
    model = mirtag.load("musicnn")
    time = np.arange(8 * RATE) / RATE
    white_noise = np.random.default_rng(0).normal(0, 0.1, len(time))
    frequencies = np.fft.rfftfreq(len(time), 1 / RATE)
    brown_noise = np.fft.irfft(np.fft.rfft(white_noise) / np.maximum(frequencies, 20)) * 100
    tones = np.sin(2000 * time) * (time % 1 < 0.5), chirp(time, 40, 8, 8000, "logarithmic"), np.sign(np.sin(900 * time))
    for samples in (white_noise, brown_noise, *tones):
        tagging = model.tag(samples / 2, sample_rate=RATE)
        assert tagging.tags == []
        assert tagging.reason


@pytest.fixture
def classical_song(mirtag_home, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copyfile(real_data / "emotify/audio/classical/1.mp3", "a.mp3")


def test_default_model_writes_tag_groups_to_their_fields(classical_song, capsys):
    assert main(["tag", classical_song, "--write", "--replace"]) == 0
    output = capsys.readouterr().out
    assert "a.mp3: genre: classical (" in output
    assert "; instrument: flute" in output
    genre = str(mutagen.File(classical_song)["TCON"])
    assert "Classical" in genre
    assert "flute" not in genre
    assert main(["tag", classical_song, "--write", "--field=instrument"]) == 0
    assert mutagen.File(classical_song)["TXXX:INSTRUMENT"].text == ["flute"]


def test_default_model_prints_a_timeline(classical_song, capsys):
    assert main(["tag", classical_song, "--over-time"]) == 0
    assert "0:00-0:05  genre: " in capsys.readouterr().out


def test_default_model_predicts_the_same_after_save_and_load(classical_song):
    mirtag.load().save("copy.mirtag")
    assert mirtag.load("copy.mirtag").tag(classical_song) == mirtag.load().tag(classical_song)


@pytest.mark.slow
def test_pretrained_model_retrieves_commercial_genres(mirtag_home, real_data):
    library = mirtag.Library(mirtag.load("musicnn"))
    for genre, query in {"blues": "blues", "hiphop": "rap", "jazz": "jazz"}.items():
        matches = library.search(query, [real_data / "gtzan_mini" / name for name in (genre, "pop")], top=10)
        assert sum(genre in match.path for match in matches) >= 9
