"""Audio features: extractors compute a feature vector per frame, and analyzers one per song."""

from mirtag.features.analyzer import Analyzer, LandmarkAnalyzer
from mirtag.features.base import Extractor
from mirtag.features.essentia import Essentia
from mirtag.features.librosa import Librosa
from mirtag.features.logmel import LogMel
from mirtag.features.mirtoolbox import MIRtoolbox
from mirtag.features.musicnn.extractor import Musicnn, MusicnnAnalyzer
from mirtag.features.stack import Stack
from mirtag.features.summary import Summariser
from mirtag.features.timbre import TimbreAnalyzer

__all__ = [
    "Analyzer",
    "Essentia",
    "Extractor",
    "LandmarkAnalyzer",
    "Librosa",
    "LogMel",
    "MIRtoolbox",
    "Musicnn",
    "MusicnnAnalyzer",
    "Stack",
    "Summariser",
    "TimbreAnalyzer",
]
