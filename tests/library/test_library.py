import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import mirtag
from mirtag.cli import main
from mirtag.corpus import Corpus, Song
from mirtag.errors import UsageError
from mirtag.library import prediction, write_playlist


@pytest.fixture
def library(working_directory, trained_result, demo_directory):
    shutil.copytree(demo_directory, "music")
    return mirtag.Library(trained_result.model)


def test_search_and_similar_rank_stored_predictions_without_decoding(library, trained_result, monkeypatch):
    confidence = {Path(song.path).absolute(): song.confidence for song in library.tag("music")}
    mirtag.write_tags("music/song000.flac", ["mine"])
    monkeypatch.setattr(mirtag.Model, "hear", lambda *_: pytest.fail("decoded again"))
    arguments = ["search", "guitar:2, -slow", "--model", str(trained_result.folder), "--top=5", "--playlist=p.m3u"]
    assert main(arguments) == 0
    scale = min(max(song["slow"] for song in confidence.values()) / 0.99, 1)
    products = {path: song["guitar"] ** 2 * (1 - song["slow"] / scale) for path, song in confidence.items()}
    expected = sorted(products, key=products.get, reverse=True)[:5]
    assert Path("p.m3u").read_text().splitlines() == ["#EXTM3U", *map(str, expected)]
    assert len(library.similar("music/song001.flac", top=99)) == 29


def test_similar_ranks_source_of_excerpt_first(library):
    samples, sample_rate = soundfile.read("music/song007.flac")
    assert library.similar(samples[sample_rate:], "music", sample_rate=sample_rate)[0].path == "music/song007.flac"


def test_modified_file_is_analysed_again(library):
    first, second = library.tag(["music/song000.flac", "music/song001.flac"])
    shutil.copy(second.path, first.path)
    assert next(library.tag(first.path)).scores == second.scores


def test_corrupt_store_is_rebuilt(library, trained_result):
    [expected] = library.tag("music/song000.flac")
    store_path = Path("outputs/cache/features.sqlite")
    store_path.write_bytes(b"junk" * 5000)
    assert next(mirtag.Library(trained_result.model).tag(expected.path)).scores == expected.scores
    assert store_path.read_bytes().startswith(b"SQLite")


def test_parallel_results_equal_serial_results_in_order(library, trained_result, monkeypatch):
    expected = list(library.tag("music"))
    monkeypatch.setattr(prediction, "_MIN_PARALLEL_BYTES", 0)
    assert list(mirtag.Library(trained_result.model, cache_dir=None, n_jobs=2).tag("music")) == expected


def test_refitting_invalidates_stored_predictions(working_directory, trained_result, demo_directory):
    model = mirtag.load(trained_result.folder)
    library = mirtag.Library(model)
    path = demo_directory / "song000.flac"
    old_scores = library.scores(path).loc[str(path)].to_dict()
    model.tagger.fit(trained_result.vectors, trained_result.splits.labels.counts[::-1])
    new_scores = library.scores(path).loc[str(path)].to_dict()
    assert new_scores == model.tag(path).scores
    assert new_scores != old_scores


def test_playlist_has_one_line_for_path_with_newline(tmp_path):
    write_playlist(tmp_path / "p.m3u", [tmp_path / "a\n#EXTINF.mp3"])
    assert len((tmp_path / "p.m3u").read_text().splitlines()) == 2


def test_playlist_path_with_audio_suffix_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="m3u"):
        write_playlist(tmp_path / "song.mp3", [])


def test_search_omits_the_examples_of_a_playlist_tag(working_directory, demo_directory):
    paths = sorted(demo_directory.glob("*.flac"))
    songs = [Song(path.name, {"gym": 1} if index < 6 else {}, path) for index, path in enumerate(paths)]
    model = mirtag.train(Corpus(songs, ["gym"]), task="examples", reference="moments")
    matches = mirtag.Library(model, n_jobs=1).search("gym", paths, top=99)
    assert {match.path for match in matches} == set(map(str, paths[6:]))


def test_model_that_learned_nothing_doubts_no_labels(library):
    model = library.model
    confidence = np.tile([0.1, 0.9], (len(model.labelled.label), 1))
    labelled = replace(model.labelled, confidence=confidence, label_error_score=np.ones(len(confidence)))
    for has_learned in (True, False):
        suggestions = mirtag.Library(replace(model, labelled=labelled, has_learned=has_learned)).review("music")
        assert any(suggestion.kind == "doubted" for suggestion in suggestions) == has_learned
