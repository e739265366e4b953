"""Excerpts start at the same times in every container, regardless of the duration in its header."""

from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, lfilter

from mirtag.io.audio import excerpts
from mirtag.io.audio.decoding import compute_audio_hash, decode_audio, read_header_duration
from mirtag.io.audio.landmarks import extract_landmarks, find_duplicate_pairs

RATE = 22050
SECONDS = 80
EXPECTED_STARTS = [(index + 0.5) * SECONDS / 7 - 8.976 / 2 for index in range(7)]


@pytest.fixture(scope="module")
def noise():
    white = np.random.default_rng(0).normal(size=SECONDS * RATE)
    return lfilter([0.05], [1, -0.9], white).astype(np.float32)


def encode_file(path, samples, codec, rate=RATE, **options):
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        stream.codec_context.bit_rate = 48_000
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = RATE
        frame.pts = 0
        frame.time_base = Fraction(1, RATE)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def remux_with_delay(source, target, delay_seconds, from_second=-1):
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.audio[0])
        for packet in reader.demux(audio=0):
            if packet.size:
                if packet.pts * packet.time_base >= from_second:
                    packet.pts = packet.dts = packet.pts + int(delay_seconds / packet.time_base)
                packet.stream = stream
                writer.mux(packet)
    return target


def locate_excerpts(path, monkeypatch):
    """Return the second at which each excerpt's samples occur in the decoded file."""
    samples = decode_audio(path, RATE)
    monkeypatch.setattr(excerpts, "decode_at_rates", lambda *_: pytest.fail("the whole file was decoded"))
    return [
        correlate(samples, excerpt.samples[: RATE // 2], "valid").argmax() / RATE
        for excerpt in excerpts.SongAudio(path, [RATE]).get_excerpts(RATE)
    ]


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("song.wv", "wavpack", RATE),
        ("low_rate.wv", "wavpack", 8000),  # packets of 8 s, some of which overlap two excerpts
        ("song.tta", "tta", RATE),
        ("song.wma", "wmav2", RATE),
        ("flac.mka", "flac", RATE),
        ("mp2.mka", "mp2", 44100),
        ("alac.mka", "alac", RATE),
    ],
)
def test_excerpts_start_at_the_requested_times(tmp_path, monkeypatch, noise, name, codec, rate):
    path = encode_file(tmp_path / name, noise, codec, rate)
    assert locate_excerpts(path, monkeypatch) == pytest.approx(EXPECTED_STARTS, abs=0.06)


@pytest.mark.parametrize(("name", "from_second"), [("late.oga", -1), ("late.mka", -1), ("gap.mka", 30)])
def test_header_that_overstates_slightly_does_not_move_excerpts(tmp_path, monkeypatch, noise, name, from_second):
    source = encode_file(tmp_path / "song.flac", noise, "flac")
    path = remux_with_delay(source, tmp_path / name, 3, from_second)
    assert read_header_duration(path) == pytest.approx(SECONDS + 3, abs=0.2)
    assert locate_excerpts(path, monkeypatch) == pytest.approx(EXPECTED_STARTS, abs=0.12)


@pytest.mark.parametrize(("name", "codec"), [("song.wv", "wavpack"), ("song.wma", "wmav2"), ("song.mka", "mp2")])
def test_copy_in_another_container_is_detected(tmp_path, noise, name, codec):
    soundfile.write(tmp_path / "song.wav", noise, RATE)
    paths = [tmp_path / "song.wav", encode_file(tmp_path / name, noise, codec)]
    fingerprints = [extract_landmarks(excerpts.SongAudio(path, [RATE]).get_excerpts(RATE), RATE) for path in paths]
    assert find_duplicate_pairs(fingerprints).tolist() == [[0, 1]]


def test_recording_of_a_stream_that_started_13_hours_earlier_is_read(data):
    (excerpt,) = excerpts.SongAudio(data / "cases/late_start.opus", [RATE]).get_excerpts(RATE)
    assert len(excerpt.samples) / RATE == pytest.approx(10, abs=0.05)


def test_flac_whose_header_claims_20_hours_is_read(tmp_path, noise):
    soundfile.write(tmp_path / "song.flac", noise[:RATE], RATE)
    content = bytearray((tmp_path / "song.flac").read_bytes())
    content[22:26] = (20 * 3600 * RATE).to_bytes(4)  # the total sample count in STREAMINFO
    (tmp_path / "overstated.flac").write_bytes(content)
    assert read_header_duration(tmp_path / "overstated.flac") == 20 * 3600
    np.testing.assert_allclose(decode_audio(tmp_path / "overstated.flac", RATE), noise[:RATE], atol=1e-4)
    assert compute_audio_hash(tmp_path / "overstated.flac") == compute_audio_hash(tmp_path / "song.flac")


@pytest.mark.parametrize("seconds", [5, SECONDS])
def test_multi_rate_decode_matches_single_rate_decodes(tmp_path, noise, seconds):
    path = encode_file(tmp_path / "song.mka", noise[: seconds * RATE], "mp2", 44100)
    audio = excerpts.SongAudio(path, [RATE, 16000, 44100])
    for rate in audio.sample_rates:
        expected = excerpts.SongAudio(path, [rate]).get_excerpts(rate)
        np.testing.assert_array_equal(
            [excerpt.samples for excerpt in audio.get_excerpts(rate)], [excerpt.samples for excerpt in expected]
        )
