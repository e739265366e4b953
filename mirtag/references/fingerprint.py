"""The genre paper's song vector: timbre statistics, extended by the timbre of the song's loudest segments."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from mirtag.data.frames import match_columns
from mirtag.data.views import Views
from mirtag.errors import UsageError, make_unknown_name_error, require
from mirtag.features.signal.descriptors import compute_mean_and_variance
from mirtag.io.array_files import SEGMENT_LOUDNESS
from mirtag.references.base import Reference, ReferencePlan

_BLOCK_NAMES = ("loudest", "product", "top3_avg", "top3_var")
_BLOCK_COUNTS = {"none": 0, "loudest": 1, "product": 2, "top3": 4}  # by step
_LOUDEST_TIMBRE_PREFIX = "max_segment_timbre"
_FRAMES_PER_SEGMENT = 10  # 0.25 s, about the length of a Million Song segment


class Fingerprint(Reference):
    """A song's table columns (without a table, its timbre's mean and variance), then its loudest segments' timbre.

    A table without segments must have the columns `max_segment_timbre1...`. The first of them measures level, and
    substitutes for the segment's loudness.

    Parameters
    ----------
    step
        The last block to append: `none`; `loudest`, the loudest segment's timbre; `product`, that timbre times the
        segment's loudness; or `top3`, the mean and variance of that product over the three loudest segments.
    timbre
        A shell pattern of the frames' timbre columns. By default the segments' timbre, or for audio the MFCCs.
    loudness
        The name of the frames' loudness column. By default the segments' loudness, or for audio `rms`, in dB.
    """

    takes: ClassVar[tuple[str, ...]] = ("frames", "vectors")
    stored_names: ClassVar[dict[str, str]] = {"input_types_": "kinds_", "table_names_": "own_names_"}

    step: str = "product"
    timbre: str | None = None
    loudness: str | None = None

    def reads(self, songs: Views) -> tuple[str, ...]:
        """Return the input types to use. Segments require that all `songs` have them, so that rows are comparable."""
        if "vectors" in songs and not songs.get_presence_mask("frames").all():
            return ("vectors",)
        return super().reads(songs)

    def plan(self, songs: Views) -> ReferencePlan:
        """Return the plan for `songs`, which notes if their segments are ignored."""
        plan = super().plan(songs)
        if "frames" in songs and "frames" not in self.reads(songs):
            plan.choices.append("segments are not used, as some songs have none")
        return plan

    def comparisons(self) -> dict[str, Reference]:
        """Return the variant with `step=none`, by its title."""
        return {"without the fingerprint": replace(self, step="none")}

    def fit(self, songs: Any, y: Any = None) -> Self:
        """Select the table and frame columns of `songs` to use. `y` is ignored."""
        if self.step not in _BLOCK_COUNTS:
            raise make_unknown_name_error("reference.step", self.step, _BLOCK_COUNTS)
        songs = Views.from_inputs(songs)
        self.input_types_ = list(self.reads(songs))
        column_names = songs["vectors"].names if "vectors" in self.input_types_ else []
        self.table_names_ = [name for name in column_names if not name.startswith(_LOUDEST_TIMBRE_PREFIX)]
        if "frames" in self.input_types_:
            self._select_frame_columns(songs["frames"].get_column_names())
            return self
        self.timbre_names_ = [name for name in column_names if name.startswith(_LOUDEST_TIMBRE_PREFIX)]
        if self.step == "top3" or (self.step != "none" and not self.timbre_names_):
            raise UsageError(
                f"reference.step={self.step} needs every song's segments (dataset.segments_path) or audio, "
                "and this table has neither. Choose an earlier step."
            )
        return self

    def transform(self, songs: Any) -> np.ndarray:
        """Return the (songs, columns) fingerprints of `songs`."""
        self._check_fitted()
        songs = Views.from_inputs(songs)
        require(set(self.input_types_) <= set(songs), f"songs must have inputs {self.input_types_}, got {list(songs)}")
        blocks = []
        if "vectors" in self.input_types_:
            blocks.append(songs["vectors"].select_values(self.table_names_))
        if "frames" in self.input_types_:
            return np.hstack([*blocks, [self._compute_frame_features(frames) for frames in songs["frames"]]])
        loudest = songs["vectors"].select_values(self.timbre_names_)
        return np.hstack(blocks + [loudest, loudest * loudest[:, :1]][: _BLOCK_COUNTS[self.step]])

    def output_names(self) -> list[str]:
        """Return the table's column names, then `<block>_<timbre column>` for each block."""
        block_names = _BLOCK_NAMES[: _BLOCK_COUNTS[self.step]]
        prefixes = block_names if "vectors" in self.input_types_ else ("avg", "var", *block_names)
        timbre_names = [name.removeprefix("max_segment_") for name in self.timbre_names_]
        return self.table_names_ + [f"{prefix}_{name}" for prefix in prefixes for name in timbre_names]

    def _select_frame_columns(self, names: list[str]) -> None:
        """Store the timbre and loudness columns in `names`: by default those of segments, or else MFCCs and RMS."""
        self.is_segmented_ = SEGMENT_LOUDNESS in names
        default_timbre, default_loudness = ("timbre*", SEGMENT_LOUDNESS) if self.is_segmented_ else ("mfcc_*", "rms")
        loudness = self.loudness or default_loudness
        require(loudness in names, f"the frames have no {loudness!r}; set reference.loudness and reference.timbre")
        self.timbre_columns_ = match_columns(names, self.timbre or default_timbre)
        self.timbre_names_ = [names[column] for column in self.timbre_columns_]
        self.loudness_column_ = names.index(loudness)
        self.is_amplitude_ = loudness == "rms"

    def _compute_frame_features(self, frames: np.ndarray) -> np.ndarray:
        """Return the timbre's mean and variance, unless vectors are an input, and features of the loudest segments.

        `step` selects how many of the latter blocks are included.
        """
        timbre = frames[:, self.timbre_columns_].astype(float)
        loudness = frames[:, self.loudness_column_].astype(float)
        if self.is_amplitude_:
            loudness = 20 * np.log10(np.maximum(loudness, 1e-5))
        statistics = () if "vectors" in self.input_types_ else compute_mean_and_variance(timbre)
        if not self.is_segmented_:
            starts = np.arange(0, len(frames), _FRAMES_PER_SEGMENT)
            timbre = np.add.reduceat(timbre, starts) / np.diff(starts, append=len(frames))[:, None]
            loudness = np.maximum.reduceat(loudness, starts)
        loudest_rows = np.argsort(-loudness, kind="stable")[:3]
        products = timbre[loudest_rows] * loudness[loudest_rows, None]
        blocks = [timbre[loudest_rows[0]], products[0], products.mean(axis=0), products.var(axis=0)]
        return np.concatenate([np.empty(0), *statistics, *blocks[: _BLOCK_COUNTS[self.step]]])
