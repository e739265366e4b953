"""The identity reference, for taggers that read frame sequences."""

from dataclasses import replace
from typing import Any, ClassVar

from mirtag.data.frames import Frames
from mirtag.references.base import FrameReference


class Sequences(FrameReference):
    """Passes the frames through unpooled and lazily, with their rate and column names.

    Parameters
    ----------
    columns
        Shell patterns of the frame columns to use. By default all.
    """

    gives: ClassVar[str] = "frames"

    def transform(self, songs: Any) -> Frames:
        """Return the selected frame columns of `songs`, without reading them."""
        return replace(self._select_columns(songs), rate=self.rate_)

    def output_names(self) -> list[str]:
        """Return the names of the selected columns."""
        return self.names_

    def _learn(self, songs: Frames, y: Any) -> None:
        """Store the frame rate of `songs`; nothing is fitted."""
        self.rate_ = songs.rate
