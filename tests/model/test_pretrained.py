"""The pretrained model's heads, on real clips. Their accuracy is measured in benchmarks/tagging.py."""

import shutil

import mutagen
import pytest

import mirtag
from mirtag.cli import main
from mirtag.corpus import Corpus, Song

CLIPS = {
    "metal": "gtzan/metal/metal.00020.opus",
    "reggae": "gtzan/reggae/reggae.00020.opus",
    "classical": "emotify/audio/classical/1.mp3",
    "speech": "speech/03.opus",
}


@pytest.fixture(scope="module")
def songs(weights, real_data):
    library = mirtag.Library(mirtag.load("musicnn"), n_jobs=1)
    return dict(zip(CLIPS, library.tag([real_data / path for path in CLIPS.values()]), strict=True))


def search_clips(songs, query):
    names = {song.path: name for name, song in songs.items()}
    return [names[match.path] for match in mirtag.Library(mirtag.load("musicnn")).search(query, list(names))]


@pytest.mark.parametrize("genre", ["metal", "reggae", "classical"])
def test_song_gets_its_genre_alone(songs, genre):
    assert songs[genre].groups["genre"] == [genre]


def test_moods_voices_and_descriptors_follow_the_music(songs):
    assert songs["metal"].groups["mood"] == ["aggressive"]
    assert "vocals" in songs["reggae"].tags
    assert "instrumental" in songs["classical"].tags
    assert songs["classical"].descriptors["energy"] < 0.3 < 0.7 < songs["metal"].descriptors["energy"]
    assert songs["classical"].descriptors["danceability"] < 0.3 < 0.7 < songs["reggae"].descriptors["danceability"]


def test_speech_gets_no_tags_and_a_reason(songs):
    assert (songs["speech"].tags, songs["speech"].reason) == ([], "speech")


def test_descriptors_do_not_depend_on_other_songs(songs):
    alone = mirtag.load("musicnn").tag(songs["metal"].path)
    assert alone.descriptors == pytest.approx(songs["metal"].descriptors, abs=1e-3)


def test_min_confidence_moves_the_threshold_both_ways(songs):
    library = mirtag.Library(mirtag.load("musicnn"))
    low, high = (next(library.tag(songs["reggae"].path, min_confidence=level)) for level in (0.05, 0.99))
    assert set(high.tags) < set(songs["reggae"].tags) < set(low.tags)


def test_search_keeps_only_songs_within_a_range(songs):
    assert search_clips(songs, "reggae, energy:0.7..") == ["metal"]


def test_energy_is_written_and_undone(songs, tmp_path):
    path = shutil.copyfile(songs["metal"].path, tmp_path / "a.opus")
    assert main(["tag", str(path), "--model=musicnn", "--write", "--field=energy"]) == 0
    assert mutagen.File(path)["energy"] == [f"{songs['metal'].descriptors['energy']:.2f}"]
    assert main(["undo", str(path)]) == 0
    assert "energy" not in mutagen.File(path)


@pytest.mark.slow
def test_evaluate_warns_of_reencoded_training_clips(weights, real_data, working_directory):
    # In GTZAN's split, the first of these is a `valid` clip.
    rows = [f"{real_data}/gtzan_mini/blues/blues.00000.mp3,blues", f"{real_data / CLIPS['classical']},classical"]
    (working_directory / "labels.csv").write_text("\n".join(["path,genre", *rows]))
    result = mirtag.evaluate("musicnn", "dataset=table", "dataset.path=labels.csv")
    assert "trained on 1 of the 2 test songs" in " ".join(result.notices)


@pytest.mark.slow
@pytest.mark.parametrize(("speech_label", "expected_reason"), [("podcast", ""), ("metal", "speech")])
def test_trained_model_rejects_speech_unless_a_tag_is_speech(weights, real_data, speech_label, expected_reason):
    paths = {genre: sorted((real_data / "gtzan_mini" / genre).iterdir())[:4] for genre in ("metal", "jazz")}
    speech_paths = sorted((real_data / "speech").iterdir())[:3]
    paths.setdefault(speech_label, []).extend(speech_paths)
    songs = [Song(path.name, {label: 1}, path) for label, members in paths.items() for path in members]
    model = mirtag.train(Corpus(songs, list(paths)), features="summary", reference="summary")
    library = mirtag.Library(model)
    assert next(library.tag(speech_paths[0])).reason == expected_reason
    if expected_reason:
        assert not {song.path for song in library.review([song.path for song in songs])} & set(map(str, speech_paths))
