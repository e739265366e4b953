"""One run: dataset → corpus → features → reference → tagger → evaluation → run directory and MLflow."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mirtag.config.composing import compose_run_spec
from mirtag.config.run_spec import RunSpec
from mirtag.core.cache import Cache
from mirtag.core.data_directory import get_named_model_path
from mirtag.core.files import PathLike, expand_user_path, write_atomically
from mirtag.core.threads import limit_threads
from mirtag.core.workers import Workers
from mirtag.errors import TrackingError
from mirtag.evaluation import diagnostics, external_scores
from mirtag.evaluation.external_scores import match_tags
from mirtag.evaluation.provenance import CodeProvenance, SongHashes
from mirtag.evaluation.result import Result
from mirtag.evaluation.scored import Scored
from mirtag.evaluation.summary import summarize_result
from mirtag.evaluation.validation import prepare_validation, run_cross_validation
from mirtag.experiments.replay import Replay
from mirtag.experiments.run_directories import check_no_finished_run, reserve_directory
from mirtag.model import MODEL_FILE
from mirtag.reports.run_directory import write_run_directory
from mirtag.tracking.lookup import initialize_latest_run, load, record_latest_run
from mirtag.tracking.recording import Recorder, start_run
from mirtag.tracking.store import Store, preserve_environment
from mirtag.training.inputs import log_corpus_summary, needs_extractor, preview_inputs, read_inputs
from mirtag.training.plan import select_pipeline
from mirtag.training.serialization_check import check_serialization_round_trip
from mirtag.training.tuning import get_best_settings
from mirtag.training.unlabelled import sample_unlabelled_songs

log = logging.getLogger(__name__)


def run(*overrides: str, replay: PathLike | None = None) -> Result:
    """Train, evaluate and record one system, as `mirtag run` does.

    Parameters
    ----------
    *overrides
        Config overrides of the form `key=value`.
    replay
        The directory or MLflow id of a run to repeat, like the option `--from`.

    Returns
    -------
    Result
        The held-out metrics and the final model.

    Examples
    --------
    >>> result = mirtag.run("dataset=folders", "dataset.path=sorted", "experiment=best")
    >>> result.model.tags, "accuracy" in result.metrics
    (['ambient', 'rock'], True)
    """
    with preserve_environment():
        if not replay:
            return run_experiment(compose_run_spec(overrides))
        original, remaining_overrides = Replay.load(replay, overrides)
        return run_experiment(compose_run_spec(remaining_overrides), original)


def run_experiment(spec: RunSpec, replay: Replay | None = None) -> Result:
    """Train, evaluate and record `spec`, with the settings of `replay` where it has no override.

    The MLflow run starts only after the settings and the data have been validated.
    """
    check_no_finished_run(spec.output_directory)
    if replay:
        spec = replay.restore_spec(spec)
    pipeline = spec.create_pipeline()
    pipeline.check()
    protocol = spec.build("protocol")
    extractor = spec.build("features")
    corpus = sample_unlabelled_songs(spec.build("dataset").load(), **vars(spec.unlabelled), seed=spec.seed)
    protocol.check(corpus)
    extractor.check()
    pipeline, input_types = select_pipeline(pipeline, preview_inputs(corpus, extractor), corpus.labels(), corpus.tags)
    spec = spec.resolve_for_training(pipeline.reference, reads_audio=needs_extractor(corpus, input_types))

    cache = Cache(spec.cache_dir)
    with Workers(spec.n_jobs, spec.dask) as workers, limit_threads(1):
        inputs = read_inputs(corpus, input_types, extractor, cache, workers)
        log_corpus_summary(inputs.corpus)
        code = CodeProvenance.from_components(spec.components, spec.choices)
        song_hashes = SongHashes.from_inputs(inputs)
        if replay:  # before fitting, so that the user can interrupt a replay on the wrong data
            replay.log_differences(code.to_dict(), song_hashes)
        splits, fitter = prepare_validation(pipeline, inputs, protocol, cache)
        check_serialization_round_trip(fitter, splits.final.train)
        with _open_run(spec, pipeline.name) as recorder:
            result = run_cross_validation(splits, fitter, workers, will_be_saved=True)
            _save_model(result, spec, recorder.run_id)
            _add_diagnostics(result, spec, workers)
            _record_result(result, spec, recorder, code, song_hashes)
    if replay:
        result.notices.append(replay.compare_predictions(spec.output_directory))
    return result


def evaluate(system: PathLike, *overrides: str) -> Scored:
    """Score a model, or a table of another system's scores, on a dataset, as `mirtag evaluate` does.

    Parameters
    ----------
    system
        Any model that `mirtag.load` accepts, or the path of a table of scores.
    *overrides
        Config overrides of the form `key=value`, which must select a `dataset`.

    Returns
    -------
    Scored
        The metrics and predictions on the dataset's test songs.

    Examples
    --------
    >>> list(mirtag.evaluate("musicnn", "dataset=folders", "dataset.path=sorted").per_tag.index)
    ['ambient', 'rock']
    """
    with preserve_environment():
        spec = compose_run_spec(overrides).resolve_for_evaluation(os.fspath(system))
        check_no_finished_run(spec.output_directory)
        path = expand_user_path(system)
        protocol = spec.build("protocol")
        dataset = spec.build("dataset")
        keep_task = bool(spec.components["dataset"].get("task"))
        if path.suffix.lower() in external_scores.SCORE_TABLE_SUFFIXES:
            table = external_scores.ScoreTable.read(path)
            matched = match_tags(dataset.load(), table.tags, {}, keep_task=keep_task)
            result = external_scores.evaluate_table(table, matched, protocol)
        else:
            model = load(system, tracking_uri=spec.tracking.uri)
            # Embeddings are read as they were for training, unless an override sets the layout.
            layout = {key: value for key, value in vars(model.array_layout).items() if getattr(dataset, key) is None}
            corpus = dataset.set_params(**layout).load()
            matched = match_tags(corpus, model.tags, model.synonyms, keep_task=keep_task)
            with Workers(spec.n_jobs, spec.dask) as workers, limit_threads(1):
                cache = Cache(spec.cache_dir)
                dataset_name = spec.choices["dataset"]
                result = external_scores.evaluate_model(model, matched, dataset_name, protocol, cache, workers)
        log_corpus_summary(result.corpus)
        result.params = {"data.scores": result.out_of_fold.hash_scores()}  # a file may be edited in place
        with _open_run(spec, result.name) as recorder:
            _record_result(result, spec, recorder, CodeProvenance.from_components(spec.components, spec.choices), None)
    return result


@contextmanager
def _open_run(spec: RunSpec, name: str) -> Iterator[Recorder]:
    """Reserve the output directory of `spec`, and start the MLflow run of the pipeline or model `name`."""
    store = Store(spec.tracking.uri)
    initialize_latest_run(store)
    with ExitStack() as stack:
        if not spec.sweep_directory:  # a sweep has already reserved its job's directory
            stack.enter_context(reserve_directory(spec.output_directory))
        with start_run(
            store,
            experiment=str(spec.tracking.experiment),
            name=spec.format_title(name),
            command=spec.format_command(),
            output_directory=spec.output_directory,
            sweep_directory=spec.sweep_directory,
            params=spec.to_params(),
        ) as recorder:
            yield recorder


def _save_model(result: Result, spec: RunSpec, run_id: str) -> None:
    """Save the model in the output directory, and under `spec.name` or else as the project's default model.

    An unnamed model becomes the default only if it has learned from songs that are not synthetic.
    """
    result.model.save(spec.output_directory / MODEL_FILE)
    if spec.name:
        with write_atomically(get_named_model_path(spec.name)) as temporary_path:
            shutil.copyfile(spec.output_directory / MODEL_FILE, temporary_path)
    elif result.model.has_learned and not result.corpus.synthetic:
        record_latest_run(spec.output_directory, run_id)


def _add_diagnostics(result: Result, spec: RunSpec, workers: Workers) -> None:
    """Add the diagnostics that `spec` enables, the summary, and the planned and tuned settings to `result`."""
    if spec.diagnostics.learning_curve:
        result.learning_curve = diagnostics.compute_learning_curve(result, spec.seed, workers)
    if spec.diagnostics.pca:
        result.projections = diagnostics.collect_projection_vectors(result)
    result.notices = summarize_result(result)
    result.params = {"plan": "; ".join(result.fitter.plan.choices)}
    result.params |= {f"tuned.{key}": value for key, value in get_best_settings(result.final.trials).items()}


def _record_result(
    result: Scored, spec: RunSpec, recorder: Recorder, code: CodeProvenance, song_hashes: SongHashes | None
) -> None:
    """Write `result` to the output directory of `spec`, and then log it with `recorder`.

    Set its directory, run id and params. A `TrackingError` is logged and stored in `result.tracking_error`, not raised.
    """
    result.folder = spec.output_directory
    result.run_id = recorder.run_id
    result.params = spec.to_params() | {"task": result.task.name} | result.params
    result.params |= {f"code.{name}": version for name, version in code.versions.items()}
    if song_hashes:
        result.params["data.content"] = song_hashes.compute_fingerprint()
    files = write_run_directory(result, spec.output_directory, spec.to_yaml(), spec.format_command(), code, song_hashes)
    try:
        recorder.finish(result, spec.format_title(result.name), files, code, log_model=spec.tracking.log_model)
    except TrackingError as error:
        result.tracking_error = str(error)
        log.error("%s. The run is not in MLflow, but its files are in %s", error, spec.output_directory)
