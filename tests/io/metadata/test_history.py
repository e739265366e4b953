"""Labels and predictions remain distinguishable after other programs have rewritten a file."""

import random
import shutil
import sqlite3
import time
from types import SimpleNamespace

import mutagen
import pytest
import taglib
from mediafile import MediaFile
from mutagen import apev2, id3

from mirtag.datasets import TaggedFiles
from mirtag.errors import FileError, MirtagError
from mirtag.io.metadata import TaggedFile, undo_tags, write_tags
from mirtag.io.metadata.journal import get_journal_path
from mirtag.io.metadata.record import PredictionSource

FILE_NAMES = ["v23.mp3", "v24.mp3", "a.flac", "a.ogg", "a.opus", "a.m4a", "a.wav", "a.aiff"]
# Some are ID3v1 genres, so that Mutagen and TagLib can mirror them.
VOCABULARIES = {"genres": ["Polka", "Tango", "zouk", "Hip Hop/Rap"], "gym": ["gym", "Samba"]}


def read_training_labels(directory, field="genre"):
    listing = TaggedFiles(path=str(directory), fields=[field]).read()
    assert not listing.left_out
    return {song.id: list(song.tags) for song in listing.songs}


def save_with_mutagen(path):
    if path.suffix == ".mp3":
        id3.ID3(path).save(v1=id3.ID3v1SaveOptions.CREATE, v2_version=3)
    else:
        file = mutagen.File(path)
        file.save()


def save_with_taglib(path):
    with taglib.File(path, save_on_exit=True) as file:
        file.tags["ALBUM"] = ["Album"]


def truncate_to_first_value(path, field="genre"):
    """Rewrite `field` with only its first value, as beets does."""
    media_file = MediaFile(path)
    setattr(media_file, field, getattr(media_file, field))
    media_file.save()


def delete_unknown_fields(path):
    """Delete all but a few standard fields, as beets' scrub plugin does."""
    media_file = MediaFile(path)
    fields = {name: getattr(media_file, name) for name in ("title", "genres", "comments", "grouping")}
    media_file.delete()
    media_file = MediaFile(path)
    media_file.update(fields)
    media_file.save()


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("seed", range(6))
def test_undo_restores_labels_after_writes_interleaved_with_rewrites(tmp_path, create_song, remux_song, name, seed):
    generator = random.Random(f"{name}{seed}")
    labels = generator.choice([[], ["Rock"], ["Mine"], ["Rock", "Mine"]])
    path = create_song(tmp_path / name, genres=labels)
    rewriters = [save_with_mutagen, save_with_taglib, truncate_to_first_value, delete_unknown_fields, remux_song]
    steps = []
    for _ in range(5):
        model_name = generator.choice(list(VOCABULARIES))
        source = PredictionSource(model_name, VOCABULARIES[model_name])
        model = SimpleNamespace(has_learned=True, synonyms={}, get_prediction_source=lambda source=source: source)
        tags = generator.sample(source.vocabulary, generator.randint(1, 2))
        mode = generator.choice(["add", "replace"])
        change = write_tags(path, tags, model=model, **{mode: True})
        steps.append(str(change))
        for rewrite in generator.sample(rewriters, generator.randint(0, 2)):
            # With no prediction in the field, a program that drops labels drops them without mirtag's involvement.
            if TaggedFile(path).get("genre") not in (labels, ["/".join(labels)]):
                rewrite(path)
                steps.append(rewrite.__name__)
        if generator.random() < 0.5:
            assert set(read_training_labels(tmp_path).get(name, [])) <= set(labels), steps

    undo_tags(path)

    assert read_training_labels(tmp_path).get(name, []) == labels, steps
    remaining_text = str([container.get_field_values("genre") for container in TaggedFile(path).containers])
    assert not [tag for tags in VOCABULARIES.values() for tag in tags if tag in remaining_text], steps
    assert b"MIRTAG_WRITTEN" not in path.read_bytes().upper()


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("field", ["genre", "mood", "comment", "grouping"])
def test_undo_restores_replaced_label_after_remux(tmp_path, create_song, remux_song, name, field):
    path = create_song(tmp_path / name)
    write_tags(path, ["Mine"], field=field)
    undo_tags(path, keep=True)
    write_tags(path, ["jazz", "ska"], field=field, replace=True)
    remux_song(path)
    assert read_training_labels(tmp_path, field) == {}
    undo_tags(path)
    assert read_training_labels(tmp_path, field) == {name: ["Mine"]}


def test_write_repeats_prediction_that_remux_dropped(tmp_path, create_song, remux_song):
    path = create_song(tmp_path / "a.aiff", genres=["Rock"])
    write_tags(path, ["jazz"], replace=True)
    remux_song(path)
    assert str(write_tags(path, ["jazz"])) == "genre: (empty) -> jazz"


def test_moved_and_scrubbed_copies_are_restored_to_their_original_labels(tmp_path, create_song):
    labels = {"album/a.flac": "Rock", "best of/b.flac": "Pop"}
    for name, label in labels.items():
        write_tags(create_song(tmp_path / "old" / name, genres=[label]), ["jazz"], replace=True)
    shutil.move(tmp_path / "old", tmp_path / "new")
    for name in labels:
        delete_unknown_fields(tmp_path / "new" / name)
        undo_tags(tmp_path / "new" / name)
    assert read_training_labels(tmp_path / "new") == {name: [label] for name, label in labels.items()}


def test_indistinguishable_copies_are_refused_with_both_labels(tmp_path, create_song):
    for name, label in {"a.flac": "Rock", "b.flac": "Pop"}.items():
        write_tags(create_song(tmp_path / name, genres=[label]), ["jazz"], replace=True)
    (tmp_path / "b.flac").unlink()
    delete_unknown_fields((tmp_path / "a.flac").rename(tmp_path / "c.flac"))
    with pytest.raises(FileError, match="genre: Pop or genre: Rock"):
        undo_tags(tmp_path / "c.flac")


def test_older_copy_keeps_label_that_equals_prediction(tmp_path, create_song):
    labelled = create_song(tmp_path / "labelled.flac", genres=["jazz"])
    write_tags(create_song(tmp_path / "predicted.flac"), ["jazz"])
    assert undo_tags(labelled) == []
    assert read_training_labels(tmp_path) == {"labelled.flac": ["jazz"]}


def test_known_copy_keeps_label_that_equals_prediction_after_retagging(tmp_path, create_song):
    paths = [create_song(tmp_path / "a.flac", genres=["jazz"]), create_song(tmp_path / "b.flac")]
    for path in paths:
        write_tags(path, ["jazz"])
    save_with_taglib(paths[0])
    assert read_training_labels(tmp_path) == {"a.flac": ["jazz"]}


def test_untagged_copy_does_not_get_label_of_tagged_copy(tmp_path, create_song):
    write_tags(create_song(tmp_path / "a.flac", genres=["Rock"]), ["jazz"], replace=True)
    assert undo_tags(create_song(tmp_path / "b.flac")) == []


def test_remuxed_copy_is_undone_after_its_source(tmp_path, create_song, remux_song):
    source = create_song(tmp_path / "a.m4a", genres=["Rock"])
    write_tags(source, ["jazz"], replace=True)
    time.sleep(0.02)  # file times are coarser than the journal's
    copy = remux_song(source, tmp_path / "b.m4a")
    undo_tags(source)
    undo_tags(copy)
    assert read_training_labels(tmp_path) == {"a.m4a": ["Rock"], "b.m4a": ["Rock"]}


def test_label_set_after_undo_is_not_mistaken_for_old_prediction(tmp_path, create_song):
    path = create_song(tmp_path / "a.flac")
    write_tags(path, ["jazz"])
    undo_tags(path)
    time.sleep(0.02)
    create_song(path, genres=["jazz"]).rename(tmp_path / "b.flac")
    assert read_training_labels(tmp_path) == {"b.flac": ["jazz"]}


def test_truncated_record_is_recovered(tmp_path, create_song):
    path = create_song(tmp_path / "a.flac", genres=["Rock"])
    write_tags(path, ["jazz"], replace=True)
    file = mutagen.File(path)
    file["MIRTAG_WRITTEN"] = file["MIRTAG_WRITTEN"][0][:40]
    file.save()
    undo_tags(path)
    assert MediaFile(path).genres == ["Rock"]


@pytest.mark.parametrize(
    ("field", "tag"), [("genre", "Polka"), ("comment", "a comment that is longer than ID3v1's slot")]
)
def test_undo_removes_prediction_mirrored_into_id3v1(tmp_path, create_song, field, tag):
    path = create_song(tmp_path / "v24.mp3")
    write_tags(path, [tag], field=field)
    save_with_taglib(path)
    assert tag.startswith(TaggedFile(path).trailing[0].get_field_values(field)[0])
    undo_tags(path)
    with taglib.File(path) as file:
        assert field.upper() not in file.tags
    assert list(id3.ParseID3v1(path.read_bytes()[-128:])) == ["TIT2", "TALB"]


def test_undo_removes_prediction_mirrored_into_apev2(tmp_path, create_song):
    path = create_song(tmp_path / "v24.mp3")
    write_tags(path, ["jazz", "ska"])
    ape_tag = apev2.APEv2()
    ape_tag.update({"Genre": ["jazz", "ska"], "Title": "Title"})
    ape_tag.save(path)
    undo_tags(path)
    assert dict(apev2.APEv2(path)) == {"Title": "Title"}


@pytest.mark.parametrize("command", [undo_tags, lambda path: write_tags(path, ["dub"], add=True)])
def test_replaced_label_is_logged_when_edit_discards_it(tmp_path, create_song, captured_log, command):
    path = create_song(tmp_path / "a.flac", genres=["Rock"])
    write_tags(path, ["jazz"], replace=True)
    media_file = MediaFile(path)
    media_file.genres = ["Funk"]
    media_file.save()
    command(path)
    assert captured_log.messages == [
        f"{path}: your earlier genre, which a predicted tag replaced, is not restored: Rock"
    ]


@pytest.mark.parametrize("name", ["replaced.mp3", "added.flac"])
def test_version_2_record_enters_journal_when_read(tmp_path, data, name):
    path = shutil.copyfile(data / "records_v2" / name, tmp_path / name)
    read_training_labels(tmp_path)
    delete_unknown_fields(path)
    undo_tags(path)
    assert MediaFile(path).genres == ["Jazz"]


def test_corrupt_journal_is_reported_and_not_replaced(tmp_path, create_song):
    get_journal_path().write_bytes(b"not a database" * 100)
    with pytest.raises(MirtagError, match="journal of writes cannot be read"):
        write_tags(create_song(tmp_path / "a.flac"), ["jazz"])
    assert get_journal_path().read_bytes() == b"not a database" * 100


def test_journal_of_newer_version_is_refused(tmp_path, create_song):
    connection = sqlite3.connect(get_journal_path())
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(MirtagError, match="version 99"):
        write_tags(create_song(tmp_path / "a.flac"), ["jazz"])
