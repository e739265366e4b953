"""Edge cases of the tag formats, verified with TagLib, FFmpeg and the files' bytes."""

import shutil

import av
import numpy as np
import pytest
import soundfile
import taglib
from mutagen import apev2, id3

from mirtag.datasets import TaggedFiles
from mirtag.io.audio.decoding import compute_audio_hash, decode_audio
from mirtag.io.metadata import TaggedFile, undo_tags, write_tags

PRESERVED_BYTES = {
    "date_in_words.mp3": [b"TDRC\0\0\0\x0b\0\0\0March 1999"],
    "two_lyrics.mp3": [b"eng\0first words", b"eng\0other words"],
    "latin1_artist.flac": [b"\xf6"],
    "odd_length.wav": [],
    "info_only.wav": [],
    "ape_only.mp3": [b"APETAGEX"],
    "v23_jazz.mp3": [],
    "no_genre_mark.mp3": [],
    "chained.ogg": [],
}


@pytest.fixture
def copy_case(data, tmp_path):
    return lambda name: shutil.copyfile(data / "cases" / name, tmp_path / name)


def read_external_fields(path):
    """Return the fields that TagLib reads, and those that FFmpeg reads."""
    with taglib.File(path) as file, av.open(path) as container:
        metadata = {**container.streams.audio[0].metadata, **container.metadata}
        taglib_fields = {key.lower(): "; ".join(values) for key, values in file.tags.items()}
        return taglib_fields, {key.lower(): value for key, value in metadata.items()}


@pytest.mark.parametrize("name", PRESERVED_BYTES)
def test_write_and_undo_change_only_genre_for_external_readers(copy_case, name):
    path = copy_case(name)
    raw = path.read_bytes()
    before = read_external_fields(path)
    samples = decode_audio(path, 22050)
    label_prefix = {"v23_jazz.mp3": "Jazz; ", "ape_only.mp3": "Rock; "}.get(name, "")
    write_tags(path, ["Ska"], add=True)
    for old, new in zip(before, read_external_fields(path), strict=True):
        assert new["genre"] in (f"{label_prefix}Ska", f"{before[0].get('genre')}; Ska")
        assert {key: new[key] for key in old if key != "genre"} == {key: old[key] for key in old if key != "genre"}
    written = path.read_bytes()
    for part in PRESERVED_BYTES[name]:
        assert part in raw
        assert part in written
    np.testing.assert_array_equal(decode_audio(path, 22050), samples)
    assert not write_tags(path, ["Ska"], add=True)
    assert path.read_bytes() == written
    undo_tags(path)
    assert read_external_fields(path) == before
    assert path.read_bytes() == raw or name in ("odd_length.wav", "chained.ogg")  # a padding byte; Ogg's pages


def test_write_copies_ape_fields_into_new_id3_tag(copy_case):
    path = copy_case("ape_only.mp3")
    write_tags(path, ["Ska"], replace=True)
    assert [(fields["title"], fields["artist"], fields["genre"]) for fields in read_external_fields(path)] == [
        ("Song", "Band", "Ska")
    ] * 2


@pytest.mark.parametrize(
    ("name", "field", "labels"),
    [
        ("discogs_genre.mp3", "genre", ["Folk, World, & Country"]),
        ("no_genre_mark.mp3", "genre", []),
        ("itunes_grouping.mp3", "grouping", ["Workout"]),
        ("ape_only.mp3", "genre", ["Rock"]),
    ],
)
def test_labels_are_read_from_real_world_tags(copy_case, name, field, labels):
    listing = TaggedFiles(path=str(copy_case(name).parent), fields=[field]).read()
    assert [tag for song in listing.songs for tag in song.tags] == labels
    assert not listing.left_out


def test_two_genres_in_id3v23_are_read_back_as_two(copy_case):
    path = copy_case("v23_jazz.mp3")
    write_tags(path, ["Ska"], add=True)
    undo_tags(path, keep=True)
    assert TaggedFiles(path=str(path.parent)).load().tags == ["Jazz", "Ska"]


def test_mood_and_grouping_use_picard_frames(copy_case):
    path = copy_case("v23_jazz.mp3")
    write_tags(path, ["calm"], field="mood")
    write_tags(path, ["gym"], field="grouping")
    assert [(fields["mood"], fields["grouping"]) for fields in read_external_fields(path)] == [("calm", "gym")] * 2
    assert b"TMOO" not in path.read_bytes()


def test_itunes_grouping_is_replaced_without_changing_work_name(copy_case):
    path = copy_case("itunes_grouping.mp3")
    tags = id3.ID3(path)
    tags.add(id3.TIT1(text=["Symphony No. 5"]))
    tags.save()
    write_tags(path, ["gym"], field="grouping", replace=True)
    assert (id3.ID3(path)["GRP1"].text, id3.ID3(path)["TIT1"].text) == (["gym"], ["Symphony No. 5"])


def test_id3_tag_before_flac_is_read_and_overridden(data, tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, np.sin(np.arange(3000)) / 2, 22050)
    path.write_bytes((data / "cases/v23_jazz.mp3").read_bytes()[:40] + path.read_bytes())
    assert TaggedFile(path).get("genre") == ["Jazz"]
    assert not write_tags(path, ["Ska"])
    write_tags(path, ["Ska"], replace=True)
    assert [(fields["title"], fields["genre"]) for fields in read_external_fields(path)] == [("Song", "Ska")] * 2


@pytest.mark.parametrize(("name", "codec"), [("a.wv", "wavpack"), ("a.wma", "wmav2"), ("a.mka", "flac")])
def test_labels_are_read_from_read_only_formats(tmp_path, name, codec):
    path = tmp_path / name
    with av.open(path, "w") as container:
        container.metadata["genre"] = "Dub"
        stream = container.add_stream(codec, 22050, layout="mono", bit_rate=64000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 22050), np.float32), "fltp", "mono")
        frame.sample_rate = 22050
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode()])
    assert TaggedFiles(path=str(tmp_path)).load().tags == ["Dub"]
    assert not write_tags(path, ["Ska"])


def test_replaygain_in_ape_does_not_hide_id3v1(copy_case):
    path = copy_case("ape_only.mp3")
    apev2.delete(path)
    gain = apev2.APEv2()
    gain["REPLAYGAIN_TRACK_GAIN"] = "-3 dB"
    gain.save(path)
    path.write_bytes(path.read_bytes() + b"TAG" + b"Title".ljust(124, b"\0") + b"\xff")
    write_tags(path, ["Ska"])
    assert [(fields["title"], fields["replaygain_track_gain"]) for fields in read_external_fields(path)] == [
        ("Title", "-3 dB")
    ] * 2


def test_write_preserves_audio_of_streamed_wav(copy_case):
    path = copy_case("odd_length.wav")
    raw = path.read_bytes()
    path.write_bytes(raw[:4] + b"\xff" * 4 + raw[8:40] + b"\xff" * 4 + raw[44:])
    audio_hash = compute_audio_hash(path)
    write_tags(path, ["Ska"])
    assert compute_audio_hash(path) == audio_hash
    assert [fields["genre"] for fields in read_external_fields(path)] == ["Ska"] * 2


def test_undo_restores_flac_with_only_a_picture(copy_case):
    path = copy_case("cover_only.flac")
    original = path.read_bytes()
    assert write_tags(path, ["Ska"])
    undo_tags(path)
    assert path.read_bytes() == original


def test_unsynchronised_tag_is_written_and_keeps_its_title(copy_case):
    path = copy_case("unsync_v23.mp3")
    title = id3.ID3(path)["TIT2"].text[0]
    write_tags(path, ["Ska"], add=True)
    assert [fields["title"] for fields in read_external_fields(path)] == [title] * 2


def test_genre_in_quicktime_key_list_is_a_label(copy_case):
    assert str(write_tags(copy_case("keys_genre.m4a"), ["Ska"])) == "genre: left alone, has your labels"


def test_genre_in_quicktime_key_list_is_replaced_and_restored(copy_case):
    path = copy_case("keys_genre.m4a")
    original = path.read_bytes()
    write_tags(path, ["Ska"], replace=True)
    assert [fields["genre"] for fields in read_external_fields(path)] == ["Ska"] * 2
    undo_tags(path)
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("name", "field", "muxer_arguments"),
    [
        ("a.m4a", "genre", {"container_format": "mov"}),
        ("a.m4a", "comment", {"container_format": "mov"}),
        ("a.m4a", "mood", {"options": {"movflags": "use_metadata_tags"}}),
        ("a.flac", "comment", {}),
        ("a.ogg", "comment", {}),
        ("a.aiff", "comment", {}),
        ("v24.mp3", "comment", {}),
        ("v24.mp3", "grouping", {}),
    ],
)
def test_field_written_by_ffmpeg_is_a_label(tmp_path, create_song, remux_song, name, field, muxer_arguments):
    remux_song(create_song(tmp_path / name), metadata={field: "Mine"}, **muxer_arguments)
    assert TaggedFiles(path=str(tmp_path), fields=[field]).load().tags == ["Mine"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("v23.mp3", "Rock/Pop", ["Rock", "Pop"]),
        ("v23.mp3", "Hip Hop/Rap", ["Hip Hop/Rap"]),
        ("v23.mp3", "Jazz/R&B/Soul/Singer/Songwriter", ["Jazz", "R&B/Soul", "Singer/Songwriter"]),
        ("v23.mp3", "Indie Dance / Nu Disco", ["Indie Dance / Nu Disco"]),
        ("v23.mp3", "Waltz 3/4", ["Waltz 3/4"]),
        ("v24.mp3", "Rock/Pop", ["Rock/Pop"]),
    ],
)
def test_slash_separates_labels_in_id3v23(tmp_path, create_song, name, text, expected):
    create_song(tmp_path / name, genres=[text])
    assert list(TaggedFiles(path=str(tmp_path)).read().songs[0].tags) == expected


def test_id3v1_text_of_unknown_encoding_is_not_copied(copy_case, captured_log):
    path = copy_case("v23_jazz.mp3")
    id3.delete(path)
    id3v1_tag = b"TAG" + "Группа крови".encode("cp1251").ljust(30, b"\0") + b"Kino".ljust(94, b"\0") + b"\xff"
    original = path.read_bytes() + id3v1_tag
    path.write_bytes(original)
    write_tags(path, ["Ska"])
    assert sorted(id3.ID3(path, load_v1=False)) == ["TCON", "TPE1", "TXXX:MIRTAG_WRITTEN"]
    assert "encoding is unknown (undo restores them): title" in captured_log.text
    undo_tags(path)
    assert path.read_bytes() == original
