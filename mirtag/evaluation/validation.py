"""Cross-validation, for both `mirtag.cross_validate` and `mirtag.run`."""

import logging
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from mirtag.core.cache import Cache
from mirtag.core.threads import count_usable_cores, limit_threads
from mirtag.core.workers import Workers
from mirtag.corpus import Corpus
from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.protocol import Protocol, Splits
from mirtag.evaluation.result import Result
from mirtag.training.final_model import assemble_model, create_calibration_folds
from mirtag.training.fitting import Fitter
from mirtag.training.inputs import Inputs
from mirtag.training.pipeline import PipelineSpec
from mirtag.training.plan import create_plan
from mirtag.training.serialization_check import check_fitted_round_trip
from mirtag.training.training import Options, fit_folds, prepare_training

log = logging.getLogger(__name__)


def cross_validate(
    corpus: Corpus | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    protocol: Protocol | None = None,
    **options: Unpack[Options],
) -> Result:
    """Train a model as `mirtag.train` does, and score its pipeline on held-out songs. No run is saved or tracked.

    Parameters
    ----------
    corpus, labels
        As for `mirtag.train`.
    protocol
        How the songs are split. By default into the corpus's predefined folds, or else into five folds by artist.
    **options
        The keyword arguments of `mirtag.train`.

    Returns
    -------
    result
        The metrics, the out-of-fold predictions and the final model.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> result = mirtag.cross_validate(X, X[:, :2] > 0, tags=["loud", "fast"], artists=np.arange(60) // 3)
    >>> result.metrics["tag_roc_auc"] > 0.9, list(result.predictions.columns)
    (True, ['fold', 'loud', 'fast'])
    """
    protocol = protocol or Protocol(random_state=options.get("seed", 0))
    with prepare_training(corpus, labels, options) as (pipeline, inputs, cache, workers):
        splits, fitter = prepare_validation(pipeline, inputs, protocol, cache)
        return run_cross_validation(splits, fitter, workers)


def prepare_validation(
    pipeline: PipelineSpec, inputs: Inputs, protocol: Protocol, cache: Cache | None
) -> tuple[Splits, Fitter]:
    """Split `inputs` by `protocol`, and plan `pipeline` for the final training set. Fitted references go to `cache`."""
    song_count = len(inputs.corpus)
    recordings = inputs.recording_groups[:song_count]
    splits = protocol.split(inputs.corpus, inputs.artist_groups[:song_count], recordings)
    plan = create_plan(pipeline, inputs.songs, splits.labels[splits.final.train], inputs.corpus.tags)
    duplicate_count = song_count - len(np.unique(recordings))
    if duplicate_count:
        log.info("Copies: %d songs duplicate another recording, and stay in the same fold as it", duplicate_count)
    for choice in plan.choices:
        log.info("Plan: %s", choice)
    log.info("Evaluating %s on %s", pipeline.full_name, splits.description)
    return splits, Fitter(plan, inputs, splits.labels, cache, protocol.reference_on_all)


def run_cross_validation(splits: Splits, fitter: Fitter, workers: Workers, *, will_be_saved: bool = False) -> Result:
    """Run `fitter` on every fold of `splits`, on `workers`, and assemble the final model and the result.

    With `will_be_saved`, also check that the final components survive saving and loading.
    """
    inputs = fitter.inputs
    was_prefitted = _fit_shared_reference(fitter, splits.final.train, workers.n_jobs)
    if splits.is_single_split:  # a predefined test set must not influence the saved model or its calibration
        folds = create_calibration_folds(splits.labels, splits.final, fitter.plan.seed)
    else:
        folds = list(splits.folds.values())
    results = fit_folds(fitter, splits.final, folds, workers)
    final_result, *fold_results = results
    if "frames" in inputs.songs and fitter.plan.reference.gives != "frames":
        fit_count = was_prefitted + sum(result.reference_was_fitted for result in results)
        log.info("References: %d fitted, %d reused", fit_count, len(results) - fit_count)
    if will_be_saved and final_result.fitted:
        check_fitted_round_trip(fitter, final_result.fitted.reference, final_result.fitted.tagger)
    model = assemble_model(fitter, splits.final, final_result, fold_results)
    test_results = [final_result] if splits.is_single_split else fold_results
    scores = [result.test.scores for result in test_results if result.test]
    return Result(
        name=model.name,
        system=fitter.plan.pipeline.name,
        corpus=inputs.corpus,
        splits=splits,
        out_of_fold=Predictions.from_fold_scores(inputs.corpus, splits, scores),
        notices=list(splits.warnings),
        model=model,
        fitter=fitter,
        final=final_result,
        folds=test_results,
    )


def _fit_shared_reference(fitter: Fitter, rows: np.ndarray, n_jobs: int | None) -> bool:
    """Fit a reference that all folds share, on all `n_jobs` cores. Return False if there is none or it was cached."""
    reference, _ = fitter.plan.create_components()
    if not fitter.reference_on_all or reference.supervised or "frames" not in fitter.inputs.songs:
        return False
    log.info("Fitting the reference on all songs")
    with limit_threads(count_usable_cores(n_jobs)):
        fitter.compute_representation(reference, rows)
    return fitter.has_fitted_reference
