"""Contract checks that every component must pass, for plugin authors' tests: `check_component("tagger", "mine")`."""

import pickle
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.base import clone

from mirtag.core import registry
from mirtag.data.frames import Frames
from mirtag.data.labels import Labels
from mirtag.data.views import Columns, Vectors, Views, ViewSpec, convert_to_dense, convert_to_matrix, select_rows
from mirtag.datasets import Dataset
from mirtag.features import Analyzer, Extractor, Stack, Summariser
from mirtag.io.audio.excerpts import SongAudio
from mirtag.model.archive import round_trip_value
from mirtag.model.pretrained import wrap_pretrained_tagger
from mirtag.references.base import Reference, select_reference_input
from mirtag.taggers.adapter import fit_tagger, predict_scores, supports_unknown_labels
from mirtag.taggers.base import PretrainedTagger, Problem, Tagger
from mirtag.taggers.scikit import ensure_tagger
from mirtag.tasks import get_metric, get_task

_TRAIN_ROWS = np.arange(90)
_TEST_ROWS = np.arange(90, 120)
_TAG_COUNT = 4


def check_component(group: str, name: str, **settings: Any) -> None:
    """Build a registered component from its YAML file, and check it against the contract of its group.

    Parameters
    ----------
    group
        `analyzer`, `dataset`, `features`, `reference` or `tagger`.
    name
        The component's registered name.
    **settings
        Overrides of the settings in its YAML file.

    Raises
    ------
    AssertionError
        If the component violates the contract.
    """
    component = registry.create_component(group, name, **settings)
    assert registry.find_entries(group)[name].summary, "the YAML file must open with a comment that describes it"
    checks = {
        "analyzer": check_analyzer,
        "dataset": check_dataset,
        "features": check_extractor,
        "reference": check_reference,
        "tagger": check_pretrained if isinstance(component, PretrainedTagger) else check_tagger,
    }
    checks[group](component)  # type: ignore[operator]


def check_dataset(dataset: Dataset) -> None:
    """Check that `dataset` loads deterministically, with unique song ids and at least one song per tag."""
    corpus = dataset.load()
    assert len({song.id for song in corpus.songs}) == len(corpus.songs), "song ids must be unique"
    labels = corpus.labels()
    assert labels.task.get_support_mask(labels.y_true).any(axis=0).all(), "every tag must have a song"
    assert corpus.fingerprint() == dataset.load().fingerprint(), "loading twice must give the same corpus"


def check_analyzer(analyzer: Analyzer) -> None:
    """Check that `analyzer` is deterministic, survives serialization, and accepts short audio."""
    analyzer.check()
    rate = analyzer.sample_rate
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * rate).astype(np.float32)
    values = analyzer.analyze_audio(SongAudio.from_samples(noise, rate, [rate]))
    for copy in _make_serialized_copies(analyzer):
        copy_values = copy.analyze_audio(SongAudio.from_samples(noise, rate, [rate]))
        assert_array_equal(copy_values, values, "a copy must give the same features")
    analyzer.analyze_audio(SongAudio.from_samples(noise[: rate // 10], rate, [rate]))


def check_extractor(extractor: Extractor) -> None:
    """Check that `extractor` has the declared frame rate, survives serialization, and accepts degenerate audio.

    `extract` itself rejects frames that are not finite or do not match `feature_names`.
    """
    rate = extractor.sample_rate
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * rate).astype(np.float32)
    frames = extractor.extract(noise)
    assert len(set(extractor.feature_names)) == frames.shape[1], "feature_names must be unique"
    if extractor.gives == "frames":
        message = f"frame_rate must be the frames per second, {len(frames) / 2}, got {extractor.frame_rate}"
        assert abs(len(frames) - 2 * extractor.frame_rate) <= 2, message
    for copy in _make_serialized_copies(extractor):
        assert_array_equal(copy.extract(noise), frames, "a copy must give the same frames")
    for samples in (np.zeros(rate), np.ones(rate), noise[: extractor.framing.length]):
        extractor.extract(samples)


def check_reference(reference: Reference) -> None:
    """Check that `reference` is deterministic, survives saving, and returns the output type that it declares."""
    rng = np.random.default_rng(0)
    labels = _make_labels(rng, 12, exclusive=False)
    songs = select_reference_input(reference, _make_inputs(rng, 12))
    unfitted = clone(reference)
    assert reference.fit(songs, labels.counts) is reference, "fit must return self"
    output = reference.transform(songs)
    vectors = _make_dense_matrix(output)
    assert len(vectors) == 12, f"transform must return one row for each of 12 songs, got {len(vectors)}"
    assert np.isfinite(vectors).all(), "transform must return finite values, also for silence and a single frame"
    assert reference.gives in ("vectors", "frames") or (vectors >= 0).all(), f"{reference.gives} must be >= 0"
    if reference.gives == "distributions":
        assert_allclose(vectors.sum(axis=1), 1, atol=1e-5, err_msg="distributions must sum to 1")
    width = vectors.shape[1]
    if isinstance(output, Frames):
        width = output[0].shape[1]
    assert len(reference.output_names() or range(width)) == width, f"output_names must name all {width} columns"
    refitted_vectors = _make_dense_matrix(unfitted.fit(songs, labels.counts).transform(songs))
    assert_array_equal(refitted_vectors, vectors, "fit must be deterministic for a fixed seed")
    single = _make_dense_matrix(round_trip_value(reference).transform(select_rows(songs, np.array([3]))))
    assert_allclose(single[0], vectors[3], atol=1e-5, err_msg="a saved reference must give one song the same vector")


def check_tagger(tagger: Tagger) -> None:
    """Check that `tagger` learns each task that it declares, from each type of input that it accepts."""
    tagger = ensure_tagger(tagger)
    for task in map(get_task, tagger.tasks):
        rng = np.random.default_rng(0)
        labels = replace(_make_labels(rng, 120, exclusive=task.exclusive), task=task)
        rates = 0.1 + 4 * np.repeat(labels.presence, 3, axis=1)
        X = np.column_stack([rng.poisson(rates), np.zeros(120)]).astype(float)
        if "frames" in tagger.takes:
            _check_learning(tagger, _make_frames(X, rng), labels, "frames")
        if tagger.takes == ("frames",):
            continue
        _check_learning(tagger, X, labels, "counts")
        if tagger.takes_views:  # X may be several views, sparse or with NaN
            views = Views(frames=np.where(rng.random(X.shape) < 0.05, np.nan, X), words=csr_matrix(X))
            specs = {name: ViewSpec((name,), "counts") for name in views}
            planned, _ = tagger.plan(Problem(task, 90, _TAG_COUNT, 90, specs))
            _fit_and_predict(planned, views, labels)


def check_pretrained(tagger: PretrainedTagger) -> None:
    """Check that the pretrained `tagger` has unique tags, survives saving, and accepts short audio."""
    model = wrap_pretrained_tagger(tagger, "pretrained")
    rate = model.need_extractor().sample_rate
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * rate)
    assert len(set(model.tags)) == len(model.tags), "tags must be unique"
    scores = model.hear(noise, sample_rate=rate).scores
    copy_scores = replace(model, tagger=round_trip_value(tagger)).hear(noise, sample_rate=rate).scores
    assert_allclose(copy_scores, scores, atol=1e-4, err_msg="a copy must give the same scores")
    model.hear(noise[: rate // 10], sample_rate=rate)


def _check_learning(tagger: Tagger, X: Vectors, labels: Labels, input_type: str) -> None:
    """Check accuracy, determinism, serialization, `locate` and unknown labels, for one task and `input_type`."""
    task = labels.task
    train = select_rows(X, _TRAIN_ROWS)
    test = select_rows(X, _TEST_ROWS)
    first_song = select_rows(test, np.arange(1))
    planned, _ = tagger.plan(Problem(task, 90, _TAG_COUNT, 90, {"all": ViewSpec(("frames",), input_type)}))
    original_input = _make_dense_matrix(train).copy()
    fitted = clone(planned)
    assert fit_tagger(fitted, train, labels[_TRAIN_ROWS]) is fitted, "fit must return self"
    scores = predict_scores(fitted, test, task, _TAG_COUNT)
    assert_array_equal(_make_dense_matrix(train), original_input, "fit must not modify X")
    auc = get_metric("tag_roc_auc")(scores, labels.presence[_TEST_ROWS])
    assert auc > 0.75, f"the tagger must learn an easy task to a ROC-AUC > 0.75, got {auc:.3f}"
    assert_array_equal(_fit_and_predict(planned, X, labels), scores, "fit must be deterministic for a fixed seed")
    saved, unpickled = _make_serialized_copies(fitted)
    single = predict_scores(saved, first_song, task, _TAG_COUNT)
    assert_allclose(single, scores[:1], atol=1e-4, err_msg="a saved tagger must give one song the same scores")
    copy_scores = predict_scores(unpickled, test, task, _TAG_COUNT)
    assert_allclose(copy_scores, scores, atol=1e-4, err_msg="a copy must give the same scores")
    if isinstance(first_song, Frames):
        _check_frame_weights(fitted.locate(first_song), (len(first_song[0]), _TAG_COUNT))
    if supports_unknown_labels(planned) and not task.exclusive:
        _check_unknown_labels(planned, X, labels)


def _check_frame_weights(weights: np.ndarray | None, shape: tuple[int, int]) -> None:
    if weights is not None:
        assert weights.shape == shape, f"locate must return frames × tags {shape}, got {weights.shape}"
        assert (weights >= 0).all(), f"locate must return weights >= 0, got {weights.min()}"


def _check_unknown_labels(tagger: Tagger, X: Vectors, labels: Labels) -> None:
    is_masked = labels.presence & (np.random.default_rng(0).random(labels.presence.shape) < 0.4)
    partial_labels = Labels.from_array(np.where(is_masked, np.nan, labels.counts), labels.task)
    auc = get_metric("tag_roc_auc")(_fit_and_predict(tagger, X, partial_labels), labels.presence[_TEST_ROWS])
    assert auc > 0.7, f"the tagger must learn with unknown labels to a ROC-AUC > 0.7, got {auc:.3f}"


def _fit_and_predict(tagger: Tagger, X: Vectors, labels: Labels) -> np.ndarray:
    """Fit a clone of `tagger` on the training rows, and return its scores for the test rows."""
    fitted = fit_tagger(clone(tagger), select_rows(X, _TRAIN_ROWS), labels[_TRAIN_ROWS])
    return predict_scores(fitted, select_rows(X, _TEST_ROWS), labels.task, _TAG_COUNT)


def _make_serialized_copies(component: Any) -> tuple[Any, Any]:
    """Copy `component` through a model file, and through pickle, by which it travels to and from workers."""
    return round_trip_value(component), pickle.loads(pickle.dumps(component))


def _make_inputs(rng: np.random.Generator, song_count: int) -> Views:
    """Return random inputs of every type. The first song is silent, and the last has a single frame."""
    names = Stack().feature_names
    lengths = [300] * (song_count - 1) + [1]
    frames = [np.abs(rng.normal(rng.normal(size=len(names)), 1, (length, len(names)))) for length in lengths]
    frames[0][:] = 0
    words = [{f"word{word}": 1 + song % 3 for word in rng.integers(30, size=9)} for song in range(song_count)]
    vectors = Columns.from_table(rng.normal(size=(song_count, 5)))
    summary_names = Summariser().feature_names
    summary = Columns(rng.normal(size=(song_count, len(summary_names))), summary_names)
    return Views(frames=Frames(frames, names), vectors=vectors, words=words, summary=summary)


def _make_frames(X: np.ndarray, rng: np.random.Generator) -> Frames:
    """Return 64-column frames of noise around each row of `X`. Lengths vary, and the first test song has one frame."""
    lengths = rng.integers(20, 60, len(X))
    lengths[_TEST_ROWS[0]] = 1
    rows = np.repeat(X, 7, axis=1)[:, :64]
    songs = [rng.normal(row, 1, (length, 64)).astype(np.float32) for row, length in zip(rows, lengths, strict=True)]
    return Frames(songs, [f"mel_{band + 1}" for band in range(64)], rate=10.0)


def _make_labels(rng: np.random.Generator, song_count: int, *, exclusive: bool) -> Labels:
    """Return random labels whose last tag has no positives, as happens to a rare tag in a fold."""
    counts = np.eye(_TAG_COUNT)[rng.integers(_TAG_COUNT - 1, size=song_count)]
    if not exclusive:
        counts[:, :-1] += rng.random((song_count, _TAG_COUNT - 1)) < 0.2
    return Labels.from_array(counts)


def _make_dense_matrix(vectors: Vectors) -> np.ndarray:
    return convert_to_dense(convert_to_matrix(vectors))
