"""Undo on files with arbitrary extra fields, which are built byte by byte from the formats' specifications."""

import io
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from mediafile import MediaFile
from mutagen.ogg import OggPage

from mirtag.io.audio.decoding import decode_audio
from mirtag.io.metadata import TaggedFile, undo_tags, write_tags

DATA = Path(__file__).parents[2] / "data"
MP3 = (DATA / "cases/v23_jazz.mp3").read_bytes()[40:]
NAMES = st.sampled_from(["Rock", "jazz", "Hip-Hop", "Folk, World, & Country", "日本語", "R&B", "Unknown", "é" * 150])
WRITES = st.lists(
    st.tuples(
        st.lists(NAMES, max_size=3),
        st.sampled_from(["genre", "genre", "mood", "grouping", "comment", "style"]),
        st.sampled_from([{}, {"add": True}, {"replace": True}]),
    ),
    min_size=1,
    max_size=5,
)
EXTRA_FIELDS = st.lists(st.tuples(st.integers(0, 99), st.binary(min_size=1, max_size=200)), max_size=6)
GENRES = st.sampled_from([b"", b"Rock", b"(17)", b"Vari\xe9t\xe9", b"Pop; Ska", b"Unknown"])


def encode_sine(container_format, **options):
    file = io.BytesIO()
    soundfile.write(file, np.sin(np.arange(4800) / 9) / 2, 24000, format=container_format, **options)
    return file.getvalue()


def assign_keys(names, extra_fields):
    return [(names[number % len(names)], value) for number, value in extra_fields]


def build_id3(version, genre, extra_fields):
    def encode_size(number, is_synchsafe):
        return bytes(number >> shift & 127 for shift in (21, 14, 7, 0)) if is_synchsafe else number.to_bytes(4)

    names = b"TT2 TP1 TYE ULT PIC XYZ" if version == 2 else b"TIT2 TPE1 TDRC TYER USLT APIC RVAD PRIV XSOP TXXX NCON"
    frames = [(name, b"\0" + value) for name, value in assign_keys(names.split(), extra_fields)]
    if genre:
        frames.insert(len(frames) // 2, (b"TCO" if version == 2 else b"TCON", b"\0" + genre))
    body = b"".join(
        name + (len(value).to_bytes(3) if version == 2 else encode_size(len(value), version == 4) + b"\0\0") + value
        for name, value in frames
    )
    return b"ID3" + bytes([version, 0, 0]) + encode_size(len(body) + 20, True) + body + bytes(20)


def build_comment(genre, extra_fields):
    items = [
        name + b"=" + value
        for name, value in assign_keys([b"artist", b"TITLE", b"Date", b"ARTIST", b"odd key"], extra_fields)
    ]
    items += [b"Genre=" + genre] if genre else []
    return b"\1\0\0\0v" + struct.pack("<I", len(items)) + b"".join(struct.pack("<I", len(i)) + i for i in items)


def build_flac(genre, extra_fields):
    raw = encode_sine("FLAC")
    body = build_comment(genre, extra_fields)
    block = b"\x84" + len(body).to_bytes(3) + body
    return raw[:4] + b"\0" + raw[5:42] + block + raw[raw.index(b"\xff\xf8", 42) :]


def read_ogg_packets(raw):
    file = io.BytesIO(raw)
    pages = []
    while file.tell() < len(raw):
        pages.append(OggPage(file))
    return pages, OggPage.to_packets(pages)


def build_ogg(subtype, genre, extra_fields):
    pages, _ = read_ogg_packets(encode_sine("OGG", subtype=subtype))
    body = build_comment(genre, extra_fields)
    pages[1].packets[0] = b"\3vorbis" + body + b"\1" if subtype == "VORBIS" else b"OpusTags" + body + b"\1 extra"
    return b"".join(page.write() for page in pages)


def build_atom(name, body):
    return struct.pack(">I4s", 8 + len(body), name) + body


def build_m4a(genre, extra_fields):
    """Replace the udta atom of a fixture, in which it is the last child of the last atom, moov."""
    raw = (DATA / "awkward/aac.m4a").read_bytes()
    moov = raw.rindex(b"moov") - 4
    udta = raw.rindex(b"udta") - 4
    items = [
        (name, len(value) % 30, value)
        for name, value in assign_keys([b"\xa9nam", b"covr", b"\xa9day", b"zzzz"], extra_fields)
    ]
    if genre:
        items.insert(0, (b"gnre", 0, b"\0\x12") if genre == b"(17)" else (b"\xa9gen", 1, genre))
    item_list = b"".join(
        build_atom(name, build_atom(b"data", struct.pack(">II", data_type, 0) + value))
        for name, data_type, value in items
    )
    meta = build_atom(
        b"meta", bytes(4) + build_atom(b"hdlr", bytes(8) + b"mdirappl" + bytes(9)) + build_atom(b"ilst", item_list)
    )
    return raw[:moov] + build_atom(b"moov", raw[moov + 8 : udta] + build_atom(b"udta", meta))


def build_chunk(name, body, order="little"):
    return name + len(body).to_bytes(4, order) + body + bytes(len(body) % 2)


def build_info_wav(genre, extra_fields):
    items = assign_keys([b"INAM", b"IART", b"ICRD", b"IXYZ"], extra_fields) + ([(b"IGNR", genre)] if genre else [])
    info = build_chunk(b"LIST", b"INFO" + b"".join(build_chunk(name, value + b"\0") for name, value in items))
    return build_chunk(b"RIFF", encode_sine("WAV")[8:] + info + build_chunk(b"odd ", b"123"))


FORMATS = {
    "v22.mp3": lambda *fields: build_id3(2, *fields) + MP3,
    "v23.mp3": lambda *fields: build_id3(3, *fields) + MP3,
    "v24.mp3": lambda *fields: build_id3(4, *fields) + MP3,
    "v1.mp3": lambda genre, extra_fields: (
        MP3 + b"TAG" + b"".join(v for _, v in extra_fields)[:124].ljust(124, b"\0") + b"\x11"
    ),
    "a.flac": build_flac,
    "a.ogg": lambda *fields: build_ogg("VORBIS", *fields),
    "a.opus": lambda *fields: build_ogg("OPUS", *fields),
    "a.m4a": build_m4a,
    "info.wav": build_info_wav,
    "id3.wav": lambda *fields: build_chunk(
        b"RIFF", encode_sine("WAV")[8:] + build_chunk(b"id3 ", build_id3(3, *fields))
    ),
    "a.aiff": lambda *fields: build_chunk(
        b"FORM", encode_sine("AIFF")[8:] + build_chunk(b"ID3 ", build_id3(4, *fields), "big"), "big"
    ),
}


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=25)
@given(GENRES, EXTRA_FIELDS, WRITES)
def test_undo_restores_the_file_after_any_writes(name, genre, extra_fields, writes):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        original = FORMATS[name](genre, extra_fields)
        path.write_bytes(original)
        samples = decode_audio(path, 24000)
        for tags, field, options in writes:
            change = write_tags(path, tags, field=field, **options)
            assert "; ".join(TaggedFile(path).get(field)) == "; ".join(change.after)
        np.testing.assert_array_equal(decode_audio(path, 24000), samples)
        undo_tags(path)
        if original.startswith(b"OggS"):  # packets may be spread over pages in another way
            assert read_ogg_packets(path.read_bytes())[1] == read_ogg_packets(original)[1]
        else:
            assert path.read_bytes() == original


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=10)
@given(st.sampled_from([b"", b"Rock"]), WRITES, st.sampled_from([["Mine"], ["Mine", "jazz"]]), WRITES)
def test_user_edit_survives_undo(name, genre, writes_before, edit, writes_after):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        path.write_bytes(FORMATS[name](genre, []))
        for tags, field, options in writes_before:
            write_tags(path, tags, field=field, **options)
        file = MediaFile(path)
        file.genres = edit
        file.save()
        for tags, field, options in writes_after:
            write_tags(path, tags, field=field, **options)
        undo_tags(path)
        assert MediaFile(path).genres == edit
        assert not TaggedFile(path).get("mirtag_written")
        assert not TaggedFile(path).get("mood")


def test_undo_keeps_edit_in_id3_chunk_that_write_added(tmp_path):
    path = tmp_path / "song.wav"
    path.write_bytes(build_info_wav(b"Rock", []))
    write_tags(path, ["jazz"], add=True)
    file = MediaFile(path)
    file.genres = ["Mine"]
    file.save()
    undo_tags(path)
    assert MediaFile(path).genres == ["Mine"]


def test_label_that_looks_like_id3_genre_number_is_preserved_as_text(tmp_path):
    path = tmp_path / "song.wav"
    path.write_bytes(build_info_wav(b"(17)", []))
    write_tags(path, ["Rock"], add=True)
    assert TaggedFile(path).get("genre") == ["(17); Rock"]
