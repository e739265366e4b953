"""Decoding of audio files and arrays."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, resample_poly

from mirtag.core import arrays
from mirtag.errors import DataError, FileError, UsageError
from mirtag.io.audio import decoding, samples
from mirtag.io.audio.decoding import compute_audio_hash, convert_samples, decode_audio

RATE = 22050


@pytest.fixture(scope="module")
def chords(data):
    return soundfile.read(data / "chords.wav", dtype="float32")[0]


def compute_peak_correlation(decoded, expected):
    """Return the normalised correlation at the best lag, since an MP3 without a header keeps its encoder delay."""
    return correlate(decoded, expected).max() / np.linalg.norm(decoded) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name",
    [
        "aac.m4a",
        "alac.m4a",
        "cover_art_id3v23.mp3",
        "opus.opus",
        "really_an_mp3.wav",
        "vbr_no_header.mp3",
        "vorbis.ogg",
    ],
)
def test_compressed_files_are_decoded_completely(data, chords, name):
    decoded = decode_audio(data / "awkward" / name, RATE)
    assert decoded.dtype == np.float32
    assert 0 <= len(decoded) - len(chords) < 1200
    assert compute_peak_correlation(decoded, chords) > 0.98


@pytest.mark.parametrize("channels", [1, 2, 6, 8])
@pytest.mark.parametrize(
    "file_format",
    [
        *("WAV PCM_U8", "WAV PCM_24", "WAV PCM_32", "WAV FLOAT", "WAV DOUBLE", "WAVEX PCM_16", "RF64 PCM_16"),
        *("AIFF PCM_S8", "AIFF PCM_24", "FLAC PCM_16", "FLAC PCM_24", "AU ULAW", "AU PCM_16", "CAF PCM_16"),
    ],
)
def test_sample_formats_and_channels_agree_with_libsndfile(tmp_path, chords, file_format, channels):
    container, subtype = file_format.split()
    signal = chords[:9000, None] * np.linspace(1, 0.2, channels)
    soundfile.write(tmp_path / "song", signal, RATE, subtype, format=container)
    expected = soundfile.read(tmp_path / "song", always_2d=True)[0].mean(axis=1)
    np.testing.assert_allclose(decode_audio(tmp_path / "song", RATE), expected, atol=1e-6)


@pytest.mark.parametrize("rate", [16000, 44100, 96000])
def test_audio_is_resampled_to_target_rate(tmp_path, chords, rate):
    soundfile.write(tmp_path / "a.wav", resample_poly(chords, rate, RATE), rate)
    decoded = decode_audio(tmp_path / "a.wav", RATE)
    assert len(decoded) == len(chords)
    assert np.corrcoef(decoded, chords)[0, 1] > 0.99


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".aiff", ".mp3"])
def test_truncated_file_is_decoded_up_to_its_end(tmp_path, chords, suffix):
    path = tmp_path / f"a{suffix}"
    soundfile.write(path, chords, RATE)
    os.truncate(path, path.stat().st_size * 2 // 3)
    decoded = decode_audio(path, RATE)
    assert 0.4 < len(decoded) / len(chords) < 0.9
    assert compute_peak_correlation(decoded, chords[: len(decoded)]) > 0.98


@pytest.mark.parametrize("suffix", [".mp3", ".ogg"])
def test_concatenated_files_are_decoded_completely(tmp_path, chords, suffix):
    soundfile.write(tmp_path / f"a{suffix}", chords, RATE)
    (tmp_path / f"ab{suffix}").write_bytes((tmp_path / f"a{suffix}").read_bytes() * 2)
    assert len(decode_audio(tmp_path / f"ab{suffix}", RATE)) / RATE == pytest.approx(6, abs=0.2)


def test_streamed_wav_without_length_is_decoded(tmp_path, data, chords):
    raw = (data / "chords.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(raw[:4] + b"\xff" * 4 + raw[8:40] + b"\xff" * 4 + raw[44:])
    np.testing.assert_array_equal(decode_audio(tmp_path / "a.wav", RATE), chords)


def test_silent_file_is_decoded_as_silence(data):
    assert samples.is_silent(decode_audio(data / "awkward" / "silence.flac", RATE))


def test_short_file_has_exact_length(data):
    assert len(decode_audio(data / "awkward" / "short_120ms.wav", RATE)) == 0.12 * RATE


def test_antiphase_stereo_is_downmixed_without_cancellation(data):
    path = data / "cases/inverted_stereo.flac"
    stereo, rate = soundfile.read(path)
    np.testing.assert_allclose(decode_audio(path, rate), stereo[:, 0], atol=1e-4)


def test_chained_ogg_is_decoded_completely(data):
    assert len(decode_audio(data / "cases/chained.ogg", RATE)) / RATE == pytest.approx(3, abs=0.05)


def test_ogg_that_ffmpeg_rejects_is_decoded_by_libsndfile():
    path = Path("/usr/share/hyperrogue/music/hr-savino-ocean.ogg")
    if not path.exists():
        pytest.skip("needs Debian's hyperrogue-music")
    assert len(decode_audio(path, RATE)) / RATE == pytest.approx(soundfile.info(path).duration, abs=0.01)


@pytest.mark.parametrize("name", [b"caf\xe9.wav", b"Song (live), take=2 [x] $x %d.MP3", b"pipe:0", b"-a.wav"])
def test_unusual_file_name_is_decoded_and_hashed(tmp_path, monkeypatch, data, chords, name):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data / "chords.wav", os.fsdecode(name))
    np.testing.assert_array_equal(decode_audio(os.fsdecode(name), RATE), chords)
    assert (
        compute_audio_hash(os.fsdecode(name))
        == compute_audio_hash(data / "chords.wav")
        != compute_audio_hash(data / "drums.wav")
    )


@pytest.mark.parametrize(
    "text",
    [
        "<html>Not decoded</html>",
        "ffconcat version 1.0\nfile other.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:3,\nother.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_text_named_mp3_is_refused_and_not_followed(tmp_path, data, text):
    shutil.copy(data / "chords.wav", tmp_path / "other.wav")
    (tmp_path / "list.mp3").write_text(text)
    with pytest.raises(FileError, match=r"list\.mp3: not audio"):
        decode_audio(tmp_path / "list.mp3", RATE)


@pytest.mark.parametrize(
    ("signal", "rate", "message"),
    [
        (np.zeros((100, 65)), RATE, "65 channels"),
        (np.zeros(100), 1000, "1000 Hz"),
        (np.full(100, np.nan), RATE, "not finite"),
        (np.zeros(0), RATE, "no samples"),
    ],
)
def test_audio_outside_limits_is_refused(tmp_path, signal, rate, message):
    soundfile.write(tmp_path / "a.wav", signal, rate, "FLOAT")
    with pytest.raises(FileError, match=message):
        decode_audio(tmp_path / "a.wav", RATE)


def test_file_over_the_duration_limit_is_refused_without_decoding(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.au", np.zeros(10), 8000, "PCM_S8")
    size = 13 * 3600 * 8000
    with open(tmp_path / "a.au", "rb+") as file:
        file.seek(8)
        file.write(size.to_bytes(4))
        file.truncate(24 + size)
    monkeypatch.delattr(decoding, "_decode_packets")
    with pytest.raises(FileError, match="12 hours"):
        decode_audio(tmp_path / "a.au", RATE)


@pytest.mark.parametrize(
    "name", ["aac.m4a", "opus.opus", "vorbis.ogg", "silence.flac", "short_120ms.wav", "cut_off.mp3"]
)
def test_corrupt_file_yields_finite_samples_or_file_error(tmp_path, data, name):
    rng = np.random.default_rng(0)
    raw = np.fromfile(data / "awkward" / name, np.uint8)
    for _ in range(12):
        corrupted = raw.copy()
        corrupted[rng.integers(0, rng.choice([60, 600, len(raw)]), 4)] = rng.integers(0, 256, 4)
        corrupted.tofile(tmp_path / name)
        try:
            assert len(compute_audio_hash(tmp_path / name)) == 32
            assert np.isfinite(decode_audio(tmp_path / name, RATE)).all()
        except FileError as error:
            assert error.path == str(tmp_path / name)


def test_array_conversion_matches_file_decoding(tmp_path, chords):
    stereo = (np.column_stack([chords, chords / 2]) * 32767).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", stereo, 44100)
    for array in (stereo, stereo.T):
        np.testing.assert_allclose(
            convert_samples(array, 44100, RATE), decode_audio(tmp_path / "a.wav", RATE), atol=1e-6
        )


@pytest.mark.parametrize("array", [np.zeros(0), np.zeros((2, 2, 2)), np.array(["a"])])
def test_invalid_array_is_refused(array):
    with pytest.raises(DataError, match="samples must be"):
        convert_samples(array, RATE, RATE)


def test_invalid_target_rate_is_refused(data):
    with pytest.raises(UsageError, match="sample rate"):
        decode_audio(data / "chords.wav", 0)


def test_long_recording_is_memory_mapped_with_the_same_values(monkeypatch, data, chords):
    monkeypatch.setattr(arrays, "MAX_IN_MEMORY_VALUES", 1000)
    decoded = decode_audio(data / "chords.wav", RATE)
    assert isinstance(decoded, np.memmap)
    np.testing.assert_array_equal(np.concatenate(list(arrays.iter_chunks(decoded, 7000))), chords)
    assert np.sqrt(np.mean(samples.normalize_rms(decoded, 0.1) ** 2)) == pytest.approx(0.1, rel=1e-4)
