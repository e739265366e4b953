"""Checks that a plugin's predictions survive saving and loading, so that it fails before training and not in use."""

import logging
import warnings

import numpy as np

from mirtag.data.views import select_rows
from mirtag.errors import UsageError
from mirtag.model import archive
from mirtag.references.base import Reference, select_reference_input
from mirtag.taggers.adapter import fit_tagger, predict_scores
from mirtag.taggers.base import Tagger
from mirtag.training.fitting import Fitter

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 40
_HINT = "Attributes that start with _ are not saved; end their names with _ instead."


def check_serialization_round_trip(fitter: Fitter, training_rows: np.ndarray) -> None:
    """Fit the plugins of `fitter` on a small sample of `training_rows`, and check that they can be saved and loaded.

    Components that cannot be fitted on the sample are checked only after the final fit.
    """
    reference, tagger = fitter.plan.create_components()
    if not archive.has_plugins([reference, tagger]):
        return
    rows = np.sort(np.random.default_rng(0).permutation(training_rows)[:_SAMPLE_SIZE])
    songs = select_reference_input(reference, select_rows(fitter.inputs.songs, rows))
    labels = fitter.labels[rows]
    try:
        with warnings.catch_warnings(action="ignore"):
            reference.fit(songs, labels.counts if reference.supervised else None)
            fit_tagger(tagger, reference.transform(songs), labels, fitter.create_fit_context(reference))
            _score_first_songs(fitter, reference, tagger)
    except Exception as error:  # a real bug is raised again in the first fold
        log.debug("skipped the serialization check: fitting on %d songs raised %r", len(rows), error)
        return
    check_fitted_round_trip(fitter, reference, tagger)


def check_fitted_round_trip(fitter: Fitter, reference: Reference, tagger: Tagger) -> None:
    """Raise `UsageError` if saving and loading changes how `reference` and `tagger` score the songs of `fitter`."""
    if not archive.has_plugins([reference, tagger]):
        return
    try:
        reloaded = archive.round_trip_value((reference, tagger))
    except archive.ArchiveError as error:
        raise UsageError(str(error)) from error
    try:
        scores = _score_first_songs(fitter, *reloaded)
    except Exception as error:
        raise UsageError(f"the model does not work once saved ({type(error).__name__}: {error}). {_HINT}") from error
    if not np.allclose(scores, _score_first_songs(fitter, reference, tagger), rtol=1e-3, atol=1e-3):
        raise UsageError(f"the model gives other scores once saved. {_HINT} A network must predict in eval() mode.")


def _score_first_songs(fitter: Fitter, reference: Reference, tagger: Tagger) -> np.ndarray:
    """Return the scores of the first two songs of `fitter`, from the fitted `reference` and `tagger`."""
    songs = select_reference_input(reference, select_rows(fitter.inputs.songs, np.arange(2)))
    return predict_scores(tagger, reference.transform(songs), fitter.plan.task, fitter.labels.n_tags)
