"""Fitting taggers that read frames, or whose `fit` has parameters beyond X and y."""

import tracemalloc

import numpy as np
import pytest

import mirtag
from mirtag.corpus import Corpus, Song
from mirtag.data.frames import Frames
from mirtag.datasets import Table
from mirtag.references import Moments
from mirtag.taggers import Ensemble, Tagger


class SpyTagger(Tagger):
    """Records its `fit` arguments. Column 0 of a song's frames is the song's index."""

    takes = ("frames",)
    offset: float = 0.0

    def fit(self, X, y, *, tags, columns, task, known, valid, threads, log):
        self.training_songs_ = [int(frames[0, 0]) for frames in X]
        self.validation_songs_ = [int(frames[0, 0]) for frames in valid.X]
        self.arguments_ = {"tags": tags, "columns": columns, "task": task.name, "threads": threads, "rate": X.rate}
        self.y_ = y
        self.known_ = known
        log("songs", len(X))
        log("songs", len(valid.X))
        return self

    def predict_proba(self, X):
        return np.array([1 / (1 + np.exp(-frames[:, 1:3].mean(axis=0) - self.offset * frames[0, 0])) for frames in X])


class SpectrumTagger(Tagger):
    takes = ("frames",)

    def fit(self, X, y):
        self.weights_ = np.linalg.lstsq(X.pooled(), y, rcond=1e-2)[0]
        return self

    def predict_proba(self, X):
        assert X.rate == pytest.approx(22050 / 552)
        assert X.names[0] == "mel_1"
        return (X.pooled() @ self.weights_).clip(0, 1)


class TagNameTagger(Tagger):
    """Predicts a constant that depends on the tag's name."""

    def fit(self, X, y, tags, valid, log):
        assert y.shape[1] == valid.y.shape[1] == len(tags)
        assert not np.isnan(valid.y).any()
        self.tags_ = tags
        log("tags", len(tags))
        return self

    def predict_proba(self, X):
        return np.tile([{"x": 0.25, "y": 0.75}[tag] for tag in self.tags_], (len(X), 1))


def make_indexed_songs(song_count=60):
    rng = np.random.default_rng(0)
    labels = rng.random((song_count, 2)) < 0.5
    songs = []
    for index in range(song_count):
        frame_count = 3 + index % 7
        features = rng.normal(labels[index] - 0.5, 0.3, (frame_count, 2))
        songs.append(np.column_stack([np.full(frame_count, index), features]))
    return songs, labels


def mask_labels(labels):
    return np.where(np.arange(labels.size).reshape(labels.shape) % 11 == 0, np.nan, labels)


@pytest.fixture(scope="module")
def spy_result():
    songs, labels = make_indexed_songs()
    frames = Frames(songs, ["n", "a", "b"], rate=2.5)
    artists = np.arange(60) // 3
    return mirtag.cross_validate(frames, mask_labels(labels), tagger=SpyTagger(), tags=["x", "y"], artists=artists)


@pytest.fixture(scope="module")
def spectrum_model(demo_directory):
    corpus = Table(path=str(demo_directory / "votes.csv")).load()
    return mirtag.train(corpus, tagger=SpectrumTagger(), features="logmel")


def test_fit_receives_the_parameters_it_declares(spy_result):
    expected = {"tags": ["x", "y"], "columns": ["n", "a", "b"], "task": "tags", "threads": 1, "rate": 2.5}
    assert spy_result.model.tagger.arguments_ == expected


def test_validation_songs_are_a_fifth_of_the_artists(spy_result):
    spy = spy_result.model.tagger
    assert sorted(spy.training_songs_ + spy.validation_songs_) == list(range(60))
    assert len(spy.validation_songs_) == 12
    assert {song // 3 for song in spy.training_songs_}.isdisjoint(song // 3 for song in spy.validation_songs_)


def test_unknown_labels_are_passed_as_a_mask(spy_result):
    spy = spy_result.model.tagger
    labels = mask_labels(make_indexed_songs()[1])
    np.testing.assert_array_equal(np.where(spy.known_, spy.y_, np.nan), labels[spy.training_songs_])
    assert not np.isnan(spy.y_).any()


def test_logged_curves_are_recorded_by_fold(spy_result):
    assert spy_result.curves["songs"]["final"] == [48, 12]
    assert sum(spy_result.curves["songs"]["3"]) == 48


def test_frame_tagger_is_scored_on_the_test_songs_frames(spy_result):
    assert spy_result.metrics["tag_roc_auc"] > 0.95


def test_predefined_valid_split_is_the_validation_set_and_test_songs_are_excluded(tmp_path):
    frames, labels = make_indexed_songs()
    songs = []
    for index, song_frames in enumerate(frames):
        path = tmp_path / f"{index}.npy"
        np.save(path, song_frames)
        tags = {tag: 1 for tag, is_present in zip("xy", labels[index], strict=True) if is_present}
        songs.append(Song(str(index), tags, path, fold=("train", "valid", "test")[index % 3]))
    spy = mirtag.cross_validate(Corpus(songs, ["x", "y"]), tagger=SpyTagger()).model.tagger
    assert spy.training_songs_ == list(range(0, 60, 3))
    assert spy.validation_songs_ == list(range(1, 60, 3))


def test_frame_tagger_is_tuned():
    tuner = mirtag.Tuner(method="grid", space={"tagger.offset": [1.0, 0.0, -1.0]})
    assert mirtag.train(*make_indexed_songs(), tagger=SpyTagger(), tuner=tuner).tagger.offset == 0


def test_frames_are_loaded_lazily(tmp_path):
    frames, labels = make_indexed_songs(80)
    songs = []
    for index, song_frames in enumerate(frames):
        path = tmp_path / f"{index}.npy"
        np.save(path, np.resize(song_frames, (100_000, 3)).astype(np.float32))
        songs.append(Song(str(index), {"x": float(labels[index, 0]), "y": float(labels[index, 1])}, path))
    mirtag.train(*make_indexed_songs(), tagger=SpyTagger())  # keeps lazy imports out of the measurement
    tracemalloc.start()
    mirtag.train(Corpus(songs, ["x", "y"]), tagger=SpyTagger())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 80 * 1.2e6 / 8


def test_frame_model_finds_similar_songs(spectrum_model, demo_directory, tmp_path):
    (tmp_path / "copy.flac").write_bytes((demo_directory / "song004.flac").read_bytes())
    library = mirtag.Library(spectrum_model, cache_dir=None, n_jobs=1)
    best_match = library.similar(tmp_path / "copy.flac", demo_directory)[0]
    assert best_match.path.endswith("song004.flac")
    assert best_match.score == pytest.approx(1, abs=1e-4)


def test_frame_model_has_a_timeline(spectrum_model, demo_directory):
    assert len(spectrum_model.timeline(demo_directory / "song004.flac", window=2, top=1)) > 2


def test_frame_model_without_attention_cannot_locate_tags(spectrum_model, demo_directory):
    assert spectrum_model.locate(demo_directory / "song004.flac") is None


def test_padded_batch_pads_short_songs_and_crops_long_ones():
    songs, _ = make_indexed_songs(8)
    batch, is_real = Frames(songs).padded([0, 6], max_frames=5)
    np.testing.assert_array_equal(is_real.sum(axis=1), [3, 5])
    np.testing.assert_allclose(batch[0], np.vstack([songs[0], np.zeros((2, 3))]), rtol=1e-6)
    np.testing.assert_allclose(batch[1], songs[6][2:7], rtol=1e-6)


def test_fit_parameters_reach_a_tagger_that_is_fitted_per_tag():
    songs, labels = make_indexed_songs()
    options = {"tagger": TagNameTagger(), "reference": Moments(), "tags": ["x", "y"]}
    result = mirtag.cross_validate(songs, mask_labels(labels), **options)
    assert set(result.curves) == {"x/tags", "y/tags"}
    assert (result.predictions["y"] == 0.75).all()


def test_fit_parameters_reach_an_ensemble_member():
    ensemble = Ensemble(members={"member": TagNameTagger()}, n_folds=2)
    result = mirtag.cross_validate(*make_indexed_songs(), tagger=ensemble, reference=Moments(), tags=["x", "y"])
    assert result.curves["member/tags"]["final"] == [2]
