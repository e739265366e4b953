"""Grouping of duplicates and artists, which keeps them from leaking across folds."""

import numpy as np
import pytest
import soundfile
import soxr

import mirtag
from mirtag.corpus import Corpus, Song
from mirtag.data.names import make_artist_key
from mirtag.data.views import Views
from mirtag.datasets import Folders
from mirtag.io.audio.decoding import decode_audio
from mirtag.io.audio.landmarks import extract_middle_landmarks, find_duplicate_pairs
from mirtag.training.inputs import Inputs


@pytest.mark.parametrize("duplicated_input", ["rows", "lyrics"])
def test_equal_rows_or_lyrics_are_in_the_same_random_fold(duplicated_input):
    X = np.random.default_rng(0).normal(size=(40, 10))
    options = {}
    if duplicated_input == "lyrics":
        options["words"] = [{f"w{song}_{word}": 1 for word in range(20)} for song in range(20)] * 2
    else:
        X[20:] = X[:20]
    result = mirtag.cross_validate(X, np.arange(40) % 2, protocol=mirtag.Protocol(by="song"), **options)
    folds = result.predictions["fold"]
    assert all(folds[str(song)] == folds[str(song + 20)] for song in range(20))


def test_similar_artist_names_have_distinct_keys():
    names = ["Nova", "Nova Mob", "AC/DC", "AC", "The The", "!!!", "X Japan", "Andy", "日本"]
    assert len(set(map(make_artist_key, names)) - {""}) == len(names)


def test_placeholder_artist_names_have_no_key():
    assert not any(map(make_artist_key, ["", "?", "Various Artists", "<Unknown>", "[unknown]", "VA", "Soundtrack"]))


def test_album_artist_groups_songs_unless_it_is_a_placeholder():
    album_artists = {"a": "Nova", "b": "Nova", "c": "Various Artists", "d": "Various Artists"}
    songs = [Song(artist, {"x": 1}, artist=artist, album_artist=name) for artist, name in album_artists.items()]
    assert Inputs.from_views(Corpus(songs, ["x"]), Views()).artist_groups.tolist() == [0, 0, 1, 2]


@pytest.mark.slow
def test_duplicated_recordings_with_random_labels_score_at_chance(real_data, tmp_path):
    rng = np.random.default_rng(0)
    for index, path in enumerate(sorted((real_data / "emotify/audio").glob("*/*.mp3"))[::6]):
        directory = tmp_path / "music" / "ab"[rng.integers(2)]
        directory.mkdir(parents=True, exist_ok=True)
        samples = decode_audio(path, 22050)[: 15 * 22050]
        soundfile.write(directory / f"{index}.flac", samples / 2, 22050)
        resampled = soxr.resample(samples[rng.integers(40_000) :], 22050, 32000) / 5
        soundfile.write(directory / f"{index}.{['ogg', 'mp3'][index % 2]}", resampled, 32000)
    result = mirtag.cross_validate(Folders(path=str(tmp_path / "music")).load(), n_jobs=2)
    fold_counts = result.predictions.fold.groupby(lambda name: name.partition(".")[0]).nunique()
    assert (fold_counts == 1).all()
    assert len(set(result.fitter.inputs.recording_groups)) == len(fold_counts)
    assert result.metrics["accuracy"] < 0.68


def test_only_true_duplicates_are_detected_within_a_genre(real_data):
    """Three pairs of Emotify's rock songs are one recording: their waveforms correlate at .96 or more."""
    songs = [decode_audio(real_data / f"emotify/audio/rock/{number}.mp3", 8000) for number in range(1, 101)]
    pairs = find_duplicate_pairs([extract_middle_landmarks(samples, 8000) for samples in songs])
    assert (pairs + 1).tolist() == [[63, 66], [70, 76], [72, 75]]
