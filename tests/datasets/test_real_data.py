"""The datasets on their published files, compared with pandas and with the published counts."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas
import pytest
from mutagen import id3

from mirtag.cli import main
from mirtag.data.frames import Frames
from mirtag.datasets import CAL500, GTZAN, Emotify, Jamendo, MajorMiner, MSDGenre, Table
from mirtag.io.array_files import SEGMENT_NAMES, read_frames
from mirtag.references import Fingerprint


def index_by_path(corpus):
    return {song.path: (song.tags, song.listeners, song.artist) for song in corpus.songs}


def test_emotify_raw_votes_equal_aggregated_table(real_data):
    aggregated = Table(path=real_data / "emotify/votes.csv").load()
    songs_by_path = index_by_path(aggregated)
    assert songs_by_path == index_by_path(Emotify(path=real_data / "emotify").load())
    assert (len(songs_by_path), len(aggregated.tags)) == (400, 9)


def test_majorminer_counts_equal_pandas_pivot(real_data):
    corpus = MajorMiner(path=real_data / "majorminer").load()
    rows = pandas.read_csv(real_data / "majorminer/tags.tsv", sep="\t", dtype={"id": str})
    counts = rows.pivot_table("count", "id", "tag", "sum", fill_value=0)
    assert (len(corpus), len(corpus.tags), len(corpus.vector_names)) == (2359, 40, 182)
    np.testing.assert_array_equal(corpus.labels().counts, counts.loc[[song.id for song in corpus.songs], corpus.tags])


def test_cal500_published_layout_equals_arff(real_data, tmp_path):
    (tmp_path / "delta").mkdir()
    for name in ("songNames.txt", "vocab.txt", "hardAnnotations.txt"):
        shutil.copy(real_data / "cal500" / name, tmp_path)
    for name in (tmp_path / "songNames.txt").read_text().split():
        (tmp_path / "delta" / f"{name}.delta").touch()
    published = CAL500(path=tmp_path).load()
    mulan = CAL500(path=real_data / "cal500").load()
    assert published.labels().counts.shape == (502, 111)
    assert sorted(published.labels().counts.tolist()) == sorted(mulan.labels().counts.tolist())
    assert len(CAL500(path=tmp_path, tags="all").load().tags) == 174


def test_msd_csv_and_published_format_load_the_same_rows(real_data, tmp_path):
    table = pandas.read_csv(real_data / "msd/genre_subset.csv", keep_default_na=False).iloc[:, :34]
    table["artist_name"] = table["artist_name"].str.replace(",", "")
    lines = ["# comment", "%" + ",".join(table), *(",".join(map(str, row)) for row in table.to_numpy())]
    (tmp_path / "msd_genre_dataset.txt").write_text("\n".join(lines), "utf-8")
    for path in (real_data / "msd/genre_subset.csv", tmp_path):
        corpus = MSDGenre(path=path).load()
        assert [(*song.tags, song.id, song.title) for song in corpus.songs] == list(
            zip(table["genre"], table["track_id"], table["title"].str.strip(), strict=True)
        )
        np.testing.assert_allclose(corpus.stack_vectors(corpus.songs).values[:, :30], table.iloc[:, 4:])


def test_msd_segment_statistics_equal_published_features(real_data):
    corpus = MSDGenre(path=real_data / "msd/genre_subset.csv", segments_path=real_data / "msd/h5").load()
    songs = [song for song in corpus.songs if song.path]
    frames = Frames([read_frames(song.path) for song in songs], SEGMENT_NAMES)
    assert len(songs) == 2
    features = Fingerprint(step="loudest").fit(frames).transform(frames)
    np.testing.assert_allclose(features, corpus.stack_vectors(songs).values[:, 6:], rtol=1e-5, atol=1e-5)


def test_feature_table_provides_vectors_and_words(real_data):
    labels, features = (real_data / f"msd/sound_and_words_{part}.csv" for part in ("labels", "features"))
    corpus = Table(path=labels, features_path=features).load()
    assert (corpus.inputs(), len(corpus.tags)) == ({"vectors": 450, "words": 450}, 8)
    assert corpus.vector_names == list(pandas.read_csv(features, nrows=1).columns[3:])


def test_musixmatch_lyrics_are_joined_by_track_id(real_data):
    corpus = MSDGenre(path=real_data / "lyrics/track_genres.tsv", lyrics_path=real_data / "lyrics/mxm_615.txt").load()
    assert corpus.inputs() == {"words": 615}
    assert corpus.songs[0].words["i"] == 5


def test_gtzan_split_sizes(real_data):
    corpus = GTZAN(path=real_data / "formats").load()
    assert Counter(song.fold for song in corpus.songs) == {"train": 443, "valid": 197, "test": 290}


def test_jamendo_reads_all_tags(real_data):
    path = real_data / "formats/jamendo_head.tsv"
    assert Jamendo(path=path).load().labels().counts.sum() == path.read_text().count("---")


@pytest.mark.slow
def test_write_leaves_labelled_files_unchanged_and_undo_restores_all(real_data, working_directory):
    shutil.copytree(real_data / "emotify/audio", "music", copy_function=shutil.copyfile)
    songs = sorted(Path("music").rglob("*.mp3"))
    for number, song in enumerate(songs):
        song.parent.chmod(0o755)
        tags = id3.ID3(song)
        tags.setall("TCON", [id3.TCON(text=song.parent.name)] if number % 2 else [])
        tags.save()
    original_contents = [song.read_bytes() for song in songs]
    assert main(["run", "dataset=library", "dataset.path=music", "reference=moments", "tagger=logistic"]) == 0
    assert main(["tag", "music", "--write"]) == 0
    is_modified = [song.read_bytes() != content for song, content in zip(songs, original_contents, strict=True)]
    assert not any(is_modified[1::2])
    assert sum(is_modified[::2]) > 100
    assert main(["undo", "music"]) == 0
    assert [song.read_bytes() for song in songs] == original_contents
