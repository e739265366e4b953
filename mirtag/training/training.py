"""The Python training API, which needs no Hydra, MLflow, output files or terminal."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from mirtag.core.cache import Cache
from mirtag.core.files import PathLike
from mirtag.core.progress import ProgressCallback, redirect_progress, track_progress
from mirtag.core.threads import limit_threads
from mirtag.core.workers import Workers
from mirtag.corpus import Corpus
from mirtag.data.folds import Fold
from mirtag.data.views import Views, Words
from mirtag.errors import UsageError, make_unknown_name_error, require
from mirtag.features import Extractor
from mirtag.model import Model
from mirtag.references import Reference
from mirtag.tasks import get_task
from mirtag.training.arrays import create_corpus_from_arrays
from mirtag.training.final_model import assemble_model, create_calibration_folds
from mirtag.training.fitting import Fitter, FoldResult
from mirtag.training.given_split import get_predefined_split
from mirtag.training.inputs import Inputs, preview_inputs, read_inputs
from mirtag.training.pipeline import ComponentSpec, PipelineSpec
from mirtag.training.plan import create_plan, select_pipeline
from mirtag.training.tuning import Tuner

log = logging.getLogger(__name__)

_DEFAULT_REFERENCES = ("combined", "gmm", "words")


class Options(TypedDict, total=False):
    """The keyword arguments of `train` and `cross_validate`."""

    tagger: object
    reference: Reference | str
    features: Extractor | str
    tuner: Tuner
    task: str
    tags: Sequence[str]
    artists: Sequence[object]
    words: Sequence[str | Words | None]
    seed: int
    n_jobs: int
    cache_dir: PathLike
    on_progress: ProgressCallback


def train(corpus: Corpus | ArrayLike, labels: ArrayLike | None = None, **options: Unpack[Options]) -> Model:
    """Fit a model, and calibrate it on the `valid` split or else on three folds of the training songs.

    Parameters
    ----------
    corpus
        A `Corpus`; or, with `labels`, a (songs, columns) array or DataFrame, or a list of (T, D) arrays of frames.
    labels
        A (songs, tags) array of counts or ratings, with NaN where unknown; or a class or list of tags for each song.
    **options
        Any of the keyword arguments below.
    tagger, reference, features
        Registered names, or objects, which are copied. A scikit-learn classifier or regressor works as a tagger. The
        defaults are `kernel_ridge`; the first compatible one of `combined`, `gmm` and `words`; and `mirtoolbox`.
    tuner
        A hyperparameter search, such as `Tuner(method="bayes", space={"tagger.gamma": [0.5, 2]})`.
    task
        `tags`, `classes` or `ratings`. By default it is inferred from the labels.
    tags, artists, words
        For arrays only: the column names of `labels`, each song's artist, and each song's lyrics.
    seed, n_jobs
        The random seed (0 by default) and the number of worker processes (1 by default).
    cache_dir
        A directory that keeps frames and fitted references for later calls.
    on_progress
        Called with the stage's name, the number of completed steps, and the total number of steps.

    Returns
    -------
    model
        The fitted and calibrated model.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> model = mirtag.train(X, np.where(X[:, 0] > 0, "loud", "soft"))
    >>> model.predict_table(vectors=[[2, 0, 0]]).idxmax(axis=1)[0]
    'loud'
    """
    with prepare_training(corpus, labels, options) as (pipeline, inputs, cache, workers):
        song_count = len(inputs.corpus)
        all_labels = inputs.corpus.labels(inputs.artist_groups[:song_count])
        final = Fold(np.arange(song_count))
        split = get_predefined_split(inputs.corpus, inputs.recording_groups[:song_count])
        if split:
            final = Fold(split.train, valid=split.valid)
        plan = create_plan(pipeline, inputs.songs, all_labels[final.train], inputs.corpus.tags)
        fitter = Fitter(plan, inputs, all_labels, cache)
        folds = create_calibration_folds(all_labels, final, plan.seed)
        final_result, *fold_results = fit_folds(fitter, final, folds, workers)
        return assemble_model(fitter, final, final_result, fold_results)


def fit_folds(fitter: Fitter, final: Fold, folds: list[Fold], workers: Workers) -> list[FoldResult]:
    """Run `fitter` on `final` and on `folds`, in parallel on `workers`, and return the results in that order.

    Only the first result keeps its fitted components.
    """
    jobs = [(final, True), *((fold, False) for fold in folds)]
    if fitter.is_faster_in_process and not workers.address:
        workers = Workers(1)
    threads = workers.count_threads_per_task(len(jobs))
    pending = workers.map(lambda job: fitter.run(job[0], keep_fitted=job[1], threads=threads), jobs)
    results = list(track_progress(pending, "Fitting", len(jobs)))
    for message in dict.fromkeys(message for result in results for message in result.warnings):
        log.warning("%s", message)
    return results


@contextmanager
def prepare_training(
    corpus: Corpus | ArrayLike, labels: ArrayLike | None, options: Options
) -> Iterator[tuple[PipelineSpec, Inputs, Cache | None, Workers]]:
    """Yield the pipeline, inputs, cache and workers for the `corpus`, `labels` and `options` of `train`."""
    pipeline = _create_pipeline(options)
    task = options.get("task")
    cache = None
    if options.get("cache_dir"):
        cache = Cache(options["cache_dir"])
    with ExitStack() as stack:
        stack.enter_context(redirect_progress(options.get("on_progress")))
        stack.enter_context(limit_threads(1))
        workers = stack.enter_context(Workers(options.get("n_jobs", 1)))
        if isinstance(corpus, Corpus):
            require(labels is None, f"labels must be None for a Corpus, which has its own, got {type(labels).__name__}")
            for name in options.keys() & {"tags", "artists", "words"}:
                raise UsageError(f"the option {name} applies only to arrays; a Corpus has its own {name}")
            corpus = replace(corpus, task=get_task(task) if task else corpus.labels().task, unlabelled=[])
            extractor = ComponentSpec.from_component("features", options.get("features", "mirtoolbox")).build()
            extractor.check()
            cache = cache or Cache(stack.enter_context(tempfile.TemporaryDirectory()))
            songs = preview_inputs(corpus, extractor)
            pipeline, input_types = select_pipeline(pipeline, songs, corpus.labels(), corpus.tags)
            inputs = read_inputs(corpus, input_types, extractor, cache, workers)
        else:
            require("features" not in options, "the option features applies only to audio; arrays are features already")
            songs = Views(Views.from_inputs(corpus) | Views.from_arguments(None, None, options.get("words")))
            corpus = create_corpus_from_arrays(corpus, labels, task, options.get("tags"), options.get("artists"))
            pipeline, input_types = select_pipeline(pipeline, songs, corpus.labels(), corpus.tags)
            inputs = Inputs.from_views(corpus, songs.select_views(input_types))
        yield pipeline, inputs, cache, workers


def _create_pipeline(options: Options) -> PipelineSpec:
    """Build and validate the pipeline in `options`, rejecting unknown option names.

    Default to the tagger `kernel_ridge`, and to `_DEFAULT_REFERENCES` in order of preference.
    """
    for name in options.keys() - Options.__annotations__.keys():
        raise make_unknown_name_error("option", name, Options.__annotations__)
    seed = options.get("seed", 0)
    reference = options.get("reference")
    fallback_references: list[str] = []
    if reference is None:
        reference, *fallback_references = _DEFAULT_REFERENCES
    pipeline = PipelineSpec(
        ComponentSpec.from_component("reference", reference, seed),
        ComponentSpec.from_component("tagger", options.get("tagger", "kernel_ridge"), seed),
        options.get("tuner") or Tuner(),
        tuple(fallback_references),
    )
    pipeline.check()
    return pipeline
