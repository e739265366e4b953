"""Taggers: multi-label classifiers and regressors that map song vectors to a score for each tag."""

from mirtag.taggers.base import PretrainedTagger, Tagger
from mirtag.taggers.cba import CBA, GBA
from mirtag.taggers.ensemble import Ensemble
from mirtag.taggers.kernel_ridge import KernelRidge
from mirtag.taggers.known_cells import KnownCells
from mirtag.taggers.lmsa import LMSA
from mirtag.taggers.parts.preprocessing import FewerColumns, Interactions
from mirtag.taggers.parts.stored_estimators import (
    EstimatorSpec,
    StoredForest,
    StoredKernel,
    StoredLinear,
    StoredQuadratic,
    StoredScaler,
    StoredSVM,
    StoredTopics,
)
from mirtag.taggers.pretrained import Pretrained
from mirtag.taggers.scikit import Classifier, Regressor, classifier

__all__ = [
    "CBA",
    "GBA",
    "LMSA",
    "Classifier",
    "Ensemble",
    "EstimatorSpec",
    "FewerColumns",
    "Interactions",
    "KernelRidge",
    "KnownCells",
    "Pretrained",
    "PretrainedTagger",
    "Regressor",
    "StoredForest",
    "StoredKernel",
    "StoredLinear",
    "StoredQuadratic",
    "StoredSVM",
    "StoredScaler",
    "StoredTopics",
    "Tagger",
    "classifier",
]
