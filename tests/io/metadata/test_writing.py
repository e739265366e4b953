"""Writing tags in every format: what is preserved, what is refused, and crash safety."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile

import mutagen
import numpy as np
import pytest
import soundfile
import taglib
from mediafile import Image, MediaFile
from mutagen import id3

from mirtag.data.names import split_labels
from mirtag.datasets import TaggedFiles
from mirtag.errors import FileError, UsageError
from mirtag.io.audio.decoding import compute_audio_hash, decode_audio
from mirtag.io.metadata import TaggedFile, undo_tags, write_tags
from mirtag.io.metadata.editing import TagEditor
from mirtag.io.metadata.id3 import ID3

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
ID3V1 = b"TAG" + b"Title".ljust(30, b"\0") + b"Nordik".ljust(30, b"\0") + bytes(30) + b"1999" + bytes(30) + b"\x11"
ENCODED_FIXTURES = {
    "v23.mp3": "vbr_no_header.mp3",
    "v24.mp3": "vbr_no_header.mp3",
    "a.m4a": "aac.m4a",
    "a.opus": "opus.opus",
}
FILE_NAMES = [
    *ENCODED_FIXTURES,
    "a.flac",
    "a.ogg",
    "a.wav",
    "a.aiff",
    "v22.mp3",
    "v1.mp3",
    "v1_and_v24.mp3",
    "info.wav",
]
UNUSUAL_TAGS = ["rock ", "日本語", "=SUM(A1)", "", "日本語"]
VERSION_1_LABELS = {name: ["Rock"] for name in ("added.mp3", "added.flac", "added.m4a", "piled_up.mp3")}
VERSION_1_LABELS["filled.mp3"] = []


def read_untagged_mp3(data):
    raw = (data / "awkward" / "vbr_no_header.mp3").read_bytes()
    return raw[raw.index(b"\xff") :]


def build_id3v22(**frames):
    body = b"".join(name.encode() + len(value).to_bytes(3) + value for name, value in frames.items())
    return b"ID3\x02\0\0\0\0" + bytes(divmod(len(body), 128)) + body


@pytest.fixture
def create_tagged_file(tmp_path, data):
    """Create a song with the artist Nordik, the title Title and the genre Rock, tagged without mirtag."""

    def create_file(name, picture=PICTURE):
        path = tmp_path / name
        samples = soundfile.read(data / "chords.wav", 9000)[0]
        if name == "v22.mp3":
            frames = build_id3v22(TP1=b"\0Nordik", TT2=b"\0Title", TCO=b"\0(17)", PIC=b"\0PNG\3\0" + picture)
            path.write_bytes(frames + read_untagged_mp3(data))
        elif name.startswith("v1"):
            path.write_bytes(read_untagged_mp3(data) + ID3V1)
            if "v24" in name:
                path.write_bytes(b"ID3\4\0\0\0\0\0\x10TIT2\0\0\0\6\0\0\0Title" + path.read_bytes())
        elif name == "info.wav":
            with soundfile.SoundFile(path, "w", 22050, 1) as file:
                file.artist = "Nordik"
                file.title = "Title"
                file.genre = "Rock"
                file.write(samples)
        else:
            if name in ENCODED_FIXTURES:
                shutil.copyfile(data / "awkward" / ENCODED_FIXTURES[name], path)
            else:
                soundfile.write(path, samples, 22050)
            file = MediaFile(path, id3v23=name == "v23.mp3")
            file.update({"artist": "Nordik", "title": "Title", "genres": ["Rock"], "year": 1999, "lyrics": "La"})
            file.images = [Image(picture)]
            file.save()
        return path

    return create_file


def read_non_genre_fields(path):
    file = MediaFile(path)
    fields = {name: getattr(file, name) for name in file.fields() if name not in ("genre", "genres", "images")}
    return fields, [image.data for image in file.images or []]


def read_genres(path):
    """Return the genres that TagLib reads."""
    with taglib.File(path) as file:
        return [name for value in file.tags.get("GENRE", []) for name in value.split("; ")]


def set_genres(path, values):
    """Edit the genres with another program, as a user would."""
    file = MediaFile(path, id3v23="v24" not in path.name)
    file.genres = values
    file.save()


@pytest.mark.parametrize("name", FILE_NAMES)
def test_default_write_and_dry_run_leave_labelled_file_unchanged(create_tagged_file, name):
    path = create_tagged_file(name)
    raw = path.read_bytes()
    assert str(write_tags(path, UNUSUAL_TAGS)) == "genre: left alone, has your labels"
    assert str(write_tags(path, UNUSUAL_TAGS, add=True, dry_run=True)) == "genre: Rock -> Rock; 日本語; =SUM(A1)"
    assert path.read_bytes() == raw


@pytest.mark.parametrize("name", FILE_NAMES)
def test_add_changes_only_genre_and_is_idempotent(create_tagged_file, name):
    path = create_tagged_file(name)
    path.chmod(0o640)
    audio_hash = compute_audio_hash(path)
    samples = decode_audio(path, 22050)
    fields = read_non_genre_fields(path)

    assert write_tags(path, UNUSUAL_TAGS, add=True)
    assert read_genres(path) == ["Rock", "日本語", "=SUM(A1)"]
    assert compute_audio_hash(path) == audio_hash
    assert path.stat().st_mode & 0o777 == 0o640
    assert read_non_genre_fields(path) == fields or name == "info.wav"  # MediaFile reads only the new ID3 chunk
    np.testing.assert_array_equal(decode_audio(path, 22050), samples)

    status = path.stat()
    assert not write_tags(path, UNUSUAL_TAGS, add=True)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)
    assert os.listdir(path.parent) == [name]


@pytest.mark.parametrize("name", FILE_NAMES)
def test_dataset_contains_only_user_labels(create_tagged_file, name):
    path = create_tagged_file(name)
    dataset = TaggedFiles(path=str(path.parent), fields=["genre", "mood", "Style", "grouping"])
    writes = [("mood", ["calm"]), ("genre", ["jazz", "rock, pop"]), ("style", ["dub"]), ("grouping", ["gym"])]
    for field, tags in [*writes, ("genre", ["ska"])]:
        write_tags(path, tags, field=field, add=True)
        assert tags[0] in split_labels(";".join(TaggedFile(path).get(field)))
        assert [(song.tags, song.artist) for song in dataset.load().songs] == [({"Rock": 1}, "Nordik")]
    assert read_genres(path) == ["Rock", "ska"]  # predictions do not accumulate
    write_tags(path, ["folk"], replace=True)
    assert read_genres(path) == ["folk"]
    assert not dataset.read().songs
    write_tags(path, [])
    assert TaggedFile(path).get("genre") == ["Rock"]


@pytest.mark.parametrize("name", ["v23.mp3", "v24.mp3", "a.flac", "a.m4a", "a.opus", "info.wav"])
@pytest.mark.parametrize("user_labels", [["ska"], []])
def test_edited_field_becomes_labels_and_deleted_tags_are_not_rewritten(create_tagged_file, name, user_labels):
    path = create_tagged_file(name)
    write_tags(path, ["jazz", "ska"], replace=True)
    set_genres(path, user_labels)
    assert TagEditor(path).get_state("genre").labels == user_labels
    assert not write_tags(path, ["Jazz"], add=True)
    assert write_tags(path, ["jazz", "dub"], add=True).after == [*user_labels, "dub"]
    assert write_tags(path, [], add=True).after == user_labels
    assert not write_tags(path, ["jazz"], replace=True)


def test_edit_of_only_wav_info_list_is_detected(create_tagged_file):
    path = create_tagged_file("info.wav")
    write_tags(path, ["jazz"], replace=True)
    path.write_bytes(path.read_bytes().replace(b"IGNR\5\0\0\0jazz", b"IGNR\5\0\0\0Funk"))
    assert TagEditor(path).get_state("genre").labels == ["Funk"]
    undo_tags(path)
    assert read_genres(path) == TaggedFile(path).get("genre") == ["Funk"]


def test_tag_is_not_added_if_synonym_is_present(create_tagged_file):
    path = create_tagged_file("a.flac")
    set_genres(path, ["R & B", "Rap"])
    assert not write_tags(path, ["RnB", "hip hop"], add=True, synonyms={"hip hop": ["rap"]})


def test_undo_works_after_format_conversion(create_tagged_file, tmp_path):
    source = create_tagged_file("a.flac")
    write_tags(source, ["jazz"], replace=True)
    target = mutagen.File(create_tagged_file("v24.mp3"))
    target["TCON"] = id3.TCON(text=["jazz"])
    target.tags.add(id3.TXXX(desc="MIRTAG_WRITTEN", text=mutagen.File(source)["mirtag_written"]))
    target.save()
    undo_tags(target.filename)
    assert read_genres(target.filename) == ["Rock"]


@pytest.mark.parametrize(("name", "labels"), VERSION_1_LABELS.items())
def test_version_1_record_is_read_and_undone(data, tmp_path, name, labels):
    path = shutil.copy(data / "records_v1" / name, tmp_path / name)
    assert TagEditor(path).get_state("genre").labels == labels
    assert "jazz" in read_genres(path)
    assert bool(write_tags(path, ["dub"], dry_run=True)) == (not labels)
    undo_tags(path)
    assert read_genres(path) == labels
    assert b"MIRTAG" not in path.read_bytes()


@pytest.mark.parametrize(("name", "labels"), VERSION_1_LABELS.items())
def test_version_1_record_distinguishes_rewrite_from_edit(data, tmp_path, name, labels):
    path = shutil.copy(data / "records_v1" / name, tmp_path / name)
    if name.endswith("mp3"):
        id3.ID3(path).save(v2_version=3)  # joins the values with slashes
    assert TagEditor(path).get_state("genre").labels == labels
    set_genres(path, ["jazz"])
    assert TagEditor(path).get_state("genre").labels == ["jazz"]


@pytest.mark.parametrize(("name", "version"), [("v22.mp3", 2), ("v23.mp3", 3), ("v24.mp3", 4), ("v1.mp3", 3)])
def test_write_preserves_id3_version(create_tagged_file, name, version):
    path = create_tagged_file(name)
    write_tags(path, ["jazz"], add=True)
    assert path.read_bytes()[:4] == b"ID3" + bytes([version])
    assert path.read_bytes().endswith(ID3V1) == (name == "v1.mp3")


@pytest.mark.parametrize("name", ["a.mp3", "really_an_mp3.wav", os.fsdecode(b"caf\xe9.mp3")])
def test_id3_tag_is_prepended_to_untagged_mp3(tmp_path, data, name):
    (tmp_path / name).write_bytes(read_untagged_mp3(data))
    write_tags(tmp_path / name, ["jazz"])
    assert id3.ID3(tmp_path / name)["TCON"].text == ["jazz"]
    assert (tmp_path / name).read_bytes().endswith(read_untagged_mp3(data))


@pytest.mark.parametrize("name", ["v23.mp3", "a.flac", "a.ogg", "a.m4a"])
def test_large_cover_art_is_preserved(create_tagged_file, name):
    picture = PICTURE + np.random.default_rng(0).bytes(3 << 20)
    path = create_tagged_file(name, picture)
    write_tags(path, ["jazz"], add=True)
    assert (read_genres(path), MediaFile(path).art) == (["Rock", "jazz"], picture)


def test_riff_info_list_is_updated(create_tagged_file):
    path = create_tagged_file("info.wav")
    write_tags(path, ["jazz"], add=True)
    with soundfile.SoundFile(path) as file:
        assert (file.artist, file.genre) == ("Nordik", "Rock; jazz")


def test_predictions_are_recognized_after_editor_joins_them_with_slashes(create_tagged_file):
    path = create_tagged_file("v24.mp3")
    write_tags(path, ["jazz", "Hip Hop/Rap"], add=True)
    id3.ID3(path).save(v2_version=3)
    assert MediaFile(path).genres == ["Rock/jazz/Hip Hop/Rap"]
    assert TagEditor(path).get_state("genre").labels == ["Rock"]
    undo_tags(path)
    assert MediaFile(path).genres == ["Rock"]


def test_corrupt_record_excludes_song_from_training(create_tagged_file):
    path = create_tagged_file("a.flac")
    write_tags(path, ["jazz"])
    file = mutagen.File(path)
    file["MIRTAG_WRITTEN"] = '{"genre": ["ja'
    file.save()
    listing = TaggedFiles(path=str(path.parent)).read()
    assert not listing.songs
    assert "damaged" in dict(listing.left_out)["a.flac"]


def test_symlink_is_preserved(create_tagged_file, tmp_path):
    path = create_tagged_file("a.flac")
    (tmp_path / "link.flac").symlink_to(path)
    write_tags(tmp_path / "link.flac", ["jazz"], add=True)
    assert (tmp_path / "link.flac").readlink() == path
    assert MediaFile(path).genres == ["Rock", "jazz"]


def overwrite_bytes(path, position, patch):
    raw = path.read_bytes()
    path.write_bytes(raw[:position] + patch + raw[position + len(patch) :])


@pytest.mark.parametrize(
    ("name", "prepare", "tag", "message"),
    [
        ("a.flac", lambda path: path.chmod(0o444), "jazz", "read-only"),
        ("a.flac", lambda path: os.link(path, path.with_name("b.flac")), "jazz", "hard links"),
        ("a.flac", lambda path: os.truncate(path, 60), "jazz", "cannot be parsed"),
        ("v23.mp3", lambda path: overwrite_bytes(path, 6, b"\x7f" * 4), "jazz", "cannot be parsed"),
        ("v23.mp3", lambda path: overwrite_bytes(path, 3, b"\x09"), "jazz", "cannot be parsed"),
        ("v24.mp3", lambda path: overwrite_bytes(path, 10, b"\0\0\0\0\0\0\0\0\0\0"), "jazz", "damaged part"),
        ("v24.mp3", str, "80", "Folk"),
        ("a.m4a", str, "caf\udce9", "not valid text"),
    ],
)
def test_unsafe_write_is_refused_and_file_is_unchanged(create_tagged_file, name, prepare, tag, message):
    path = create_tagged_file(name)
    prepare(path)
    raw = path.read_bytes()
    with pytest.raises(FileError, match=message):
        write_tags(path, [tag], add=True)
    assert path.read_bytes() == raw


@pytest.mark.parametrize("field", ["", "a=b", "mirtag_written", "bpm", "Date", "track_number"])
def test_invalid_field_name_is_refused(create_tagged_file, field):
    with pytest.raises(UsageError, match="field"):
        write_tags(create_tagged_file("a.flac"), ["jazz"], field=field)


def write_in_subprocess(path, setup):
    code = f"import os, resource, sys\nfrom mirtag.io.metadata import write_tags\n{setup}\n"
    code += "write_tags(sys.argv[1], ['x' * 20000], add=True)"
    return subprocess.run([sys.executable, "-B", "-c", code, path], capture_output=True, text=True)


@pytest.mark.parametrize("size_margin", [-1000, 1000])
def test_full_disk_leaves_file_unchanged(create_tagged_file, size_margin):
    path = create_tagged_file("v23.mp3")
    raw = path.read_bytes()
    result = write_in_subprocess(path, f"resource.setrlimit(resource.RLIMIT_FSIZE, ({len(raw) + size_margin},) * 2)")
    assert f"FileError: {path}: " in result.stderr.splitlines()[-1]
    assert "too large" in result.stderr.splitlines()[-1]
    assert path.read_bytes() == raw
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("function_name", ["copyfileobj", "verify_copy"])
def test_killed_write_leaves_file_unchanged_and_next_write_cleans_up(create_tagged_file, function_name):
    path = create_tagged_file("v23.mp3")
    raw = path.read_bytes()
    result = write_in_subprocess(
        path, f"sys.setprofile(lambda f, *_: f.f_code.co_name == {function_name!r} and os.kill(os.getpid(), 9))"
    )
    assert result.returncode == -signal.SIGKILL
    assert path.read_bytes() == raw
    assert len(os.listdir(path.parent)) == 2
    write_tags(path, ["jazz"], add=True)
    assert read_genres(path) == ["Rock", "jazz"]
    assert os.listdir(path.parent) == [path.name]


def test_verification_rejects_copy_that_lost_a_field(create_tagged_file, monkeypatch):
    path = create_tagged_file("v23.mp3")
    raw = path.read_bytes()
    split_frames = ID3._split_frames

    def split_without_lyrics(self, body):
        frames, remainder = split_frames(self, body)
        return [frame for frame in frames if not frame.startswith(b"USLT")], remainder

    monkeypatch.setattr(ID3, "_split_frames", split_without_lyrics)
    with pytest.raises(FileError, match="would have changed its field USLT"):
        write_tags(path, ["jazz"], add=True)
    assert path.read_bytes() == raw


def test_extended_attributes_are_preserved_even_if_python_cannot_copy_them(create_tagged_file, monkeypatch):
    path = create_tagged_file("a.flac")
    try:
        os.setxattr(path, "user.colour", b"red")
    except (OSError, AttributeError):
        pytest.skip("no extended attributes here")
    write_tags(path, ["jazz"], add=True)
    monkeypatch.setattr(shutil, "_copyxattr", lambda *_, **__: None)
    write_tags(path, ["ska"], add=True)
    assert (os.getxattr(path, "user.colour"), read_genres(path)) == (b"red", ["Rock", "ska"])


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can switch users")
@pytest.mark.parametrize("directory_mode", [0o777, 0o1777, 0o755])
def test_write_preserves_owner_of_another_users_file(create_tagged_file, directory_mode):
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, directory_mode)
        path = shutil.copy(create_tagged_file("v23.mp3"), directory)
        os.chown(path, 1234, 1234)
        os.chmod(path, 0o666)
        # The first write loads every module while they can still be read.
        warm_up_path = str(create_tagged_file("v24.mp3"))
        write_in_subprocess(path, f"write_tags({warm_up_path!r}, ['a'], add=True); os.setgid(99); os.setuid(99)")
        assert read_genres(path) == ["Rock", "x" * 20000]
        assert (os.stat(path).st_uid, os.listdir(directory)) == (1234, ["v23.mp3"])


@pytest.mark.slow
def test_concurrent_writers_lose_no_updates(data, tmp_path):
    fields = ["genre", "mood", "grouping"]
    code = "import sys, mirtag\nfor line in sys.stdin:\n"
    code += "    for n in range(100): mirtag.write_tags(f'{n}.mp3', [line.strip()], field=sys.argv[1])\n"
    code += "    print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "cwd": tmp_path}
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(subprocess.Popen([sys.executable, "-c", code, f], **pipes)) for f in fields]
        for round_index in range(10):
            for number in range(100):
                shutil.copyfile(data / "cases/date_in_words.mp3", tmp_path / f"{number}.mp3")
            for writer in writers:
                writer.stdin.write(f"tag{round_index}\n".encode())
            assert all(writer.stdout.readline() for writer in writers)
            for number in range(100):
                tags = id3.ID3(tmp_path / f"{number}.mp3")
                assert [tags[frame].text for frame in ("TCON", "TMOO", "TIT1")] == [[f"tag{round_index}"]] * 3
