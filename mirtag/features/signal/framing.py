"""Framing as in the LMSA paper (50 ms frames, 50% overlap, no padding), and triangular filterbanks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mirtag.core.arrays import iter_chunks

BLOCK_FRAMES = 1024


@dataclass(frozen=True)
class Framing:
    """The frame length, hop length and FFT size for the sample rate `rate`, in Hz."""

    rate: int

    @property
    def length(self) -> int:
        """Return the frame length in samples (50 ms, rounded up)."""
        return math.ceil(self.rate / 20)

    @property
    def hop(self) -> int:
        """Return the number of samples between the starts of consecutive frames."""
        return math.ceil(self.length / 2)

    @property
    def n_fft(self) -> int:
        """Return the FFT size, the smallest power of two that holds a frame."""
        return round_up_to_power_of_two(self.length)

    def count_frames(self, samples: np.ndarray) -> int:
        """Return the number of complete frames in `samples`."""
        return (len(samples) - self.length) // self.hop + 1

    def split_frames(self, samples: np.ndarray) -> np.ndarray:
        """Return a (frames, length) view of `samples`."""
        return np.lib.stride_tricks.sliding_window_view(samples, self.length)[:: self.hop]

    def iter_blocks(self, samples: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield disjoint slices of up to `BLOCK_FRAMES` frame indices, each with the `samples` that it covers."""
        block_length = (BLOCK_FRAMES - 1) * self.hop + self.length
        for index, block in enumerate(iter_chunks(samples, block_length, BLOCK_FRAMES * self.hop)):
            if len(block) >= self.length:
                start = index * BLOCK_FRAMES
                # Always contiguous and writable, so that Numba compiles each kernel once.
                yield slice(start, start + self.count_frames(block)), np.require(block, requirements=["C", "W"])


def round_up_to_power_of_two(value: float) -> int:
    """Return the smallest power of two that is >= `value`."""
    return 1 << math.ceil(math.log2(value))


def create_filterbank(edges: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the (bins, bands) weights of triangular filters of unit area, at the bins' `frequencies` in Hz.

    Filter i starts at `edges[i]`, peaks at `edges[i + 1]` and ends at `edges[i + 2]`.
    """
    low, peak, high = np.lib.stride_tricks.sliding_window_view(edges, 3).T
    rising = (frequencies[:, None] - low) / (peak - low)
    falling = (high - frequencies[:, None]) / (high - peak)
    return (np.maximum(0, np.minimum(rising, falling)) * 2 / (high - low)).astype(np.float32)
