"""References, which map a song's frames, feature columns or lyrics to one vector."""

from mirtag.references.base import FrameReference, Reference
from mirtag.references.codebook import Codebook
from mirtag.references.columns import ColumnValues, SummaryValues
from mirtag.references.combined import Combined
from mirtag.references.fingerprint import Fingerprint
from mirtag.references.fisher import FisherVector
from mirtag.references.gmm import GMM
from mirtag.references.joint import JointGMM
from mirtag.references.known_tags import KnownTags
from mirtag.references.patches import Patches
from mirtag.references.sequences import Sequences
from mirtag.references.statistics import BandLevels, Harmony, Moments, Rhythm
from mirtag.references.words import WordCounts

__all__ = [
    "GMM",
    "BandLevels",
    "Codebook",
    "ColumnValues",
    "Combined",
    "Fingerprint",
    "FisherVector",
    "FrameReference",
    "Harmony",
    "JointGMM",
    "KnownTags",
    "Moments",
    "Patches",
    "Reference",
    "Rhythm",
    "Sequences",
    "SummaryValues",
    "WordCounts",
]
