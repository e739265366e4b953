import numpy as np
import pytest
import soundfile


@pytest.fixture
def song_path(demo_directory):
    return demo_directory / "song004.flac"


def test_stereo_samples_score_the_same_as_their_file(trained_result, song_path):
    model = trained_result.model
    samples, sample_rate = soundfile.read(song_path, dtype="int16")
    assert model.tag(np.column_stack([samples, samples]), sample_rate=sample_rate).scores == model.tag(song_path).scores


def test_frames_score_the_same_as_their_file(trained_result, song_path):
    model = trained_result.model
    samples, _ = soundfile.read(song_path, dtype="int16")
    assert model.tag(model.extractor.extract(samples / 32768)).scores == model.tag(song_path).scores


def test_zero_samples_are_tagged_as_silent(trained_result, song_path):
    sample_rate = soundfile.info(song_path).samplerate
    assert trained_result.model.tag(np.zeros(sample_rate), sample_rate=sample_rate).silent
