"""An extractor that concatenates the columns of several extractors."""

import copy
from collections import Counter
from dataclasses import field
from pathlib import Path

import numpy as np

from mirtag.errors import DataError, require
from mirtag.features.base import Extractor
from mirtag.features.logmel import LogMel
from mirtag.features.mirtoolbox import MIRtoolbox


class Stack(Extractor):
    """Extractor that concatenates the columns of other extractors.

    Parameters
    ----------
    parts
        The extractors, by name. They must have the same framing and distinct feature names.
    sample_rate, trim, normalize
        See `Extractor`. They apply to all parts, and override the parts' settings.
    """

    version = 1

    parts: dict[str, Extractor] = field(default_factory=lambda: {"mel": LogMel(), "table1": MIRtoolbox()})

    @property
    def feature_names(self) -> list[str]:
        """Return the feature names of all parts, in order."""
        return [name for part in self._get_configured_parts() for name in part.feature_names]

    @property
    def frame_rate(self) -> float:
        """Return the parts' common number of frames per second."""
        return self._get_configured_parts()[0].frame_rate

    def check(self) -> None:
        """Raise `UsageError` if a part is invalid, or the parts differ in frame rate or repeat a feature name."""
        parts = self._get_configured_parts()
        for part in parts:
            part.check()
        frame_rates = {part.frame_rate for part in parts}
        require(len(frame_rates) == 1, f"features.parts must have one frame rate, got {sorted(frame_rates)}")
        duplicates = [name for name, count in Counter(self.feature_names).items() if count > 1]
        require(not duplicates, f"features.parts must have unique feature names, got duplicates {duplicates[:3]}")

    def prepare(self) -> None:
        """Prepare each part."""
        for part in self._get_configured_parts():
            part.prepare()

    def export_weights(self, folder: Path) -> None:
        """Export each part's weights to a subdirectory of `folder`."""
        for name, part in self.parts.items():
            if part:
                part.export_weights(folder / name)

    def use_weights(self, folder: Path) -> None:
        """Load each part's weights from its subdirectory of `folder`, if that exists."""
        for name, part in self.parts.items():
            if part and (folder / name).is_dir():
                part.use_weights(folder / name)

    def describe(self, samples: np.ndarray) -> np.ndarray:
        """Return the parts' features of the mono `samples`, concatenated along the column axis."""
        blocks = [part.describe(samples) for part in self._get_configured_parts()]
        frame_counts = [len(block) for block in blocks]
        if len(set(frame_counts)) > 1:
            raise DataError(f"features.parts must return equal numbers of frames, got {frame_counts}")
        return np.hstack(blocks)

    def _get_configured_parts(self) -> list[Extractor]:
        """Return copies of the enabled `parts`, set to this extractor's `sample_rate`."""
        return [copy.copy(part).set_params(sample_rate=self.sample_rate) for part in self.parts.values() if part]
