"""NumPy helpers: arithmetic in which NaN means undefined, and long arrays in bounded memory."""

import itertools
import mmap
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

MAX_IN_MEMORY_VALUES = 1 << 24
CHUNK_SIZE = 1 << 20

NORMAL_CDF_SLOPE = 1.7
"""The slope at which the sigmoid approximates the normal cumulative distribution function."""


def compute_nan_mean(values: np.ndarray) -> np.ndarray:
    """Compute the mean of `values` over axis 0, ignoring NaN. An all-NaN column gives NaN without a warning."""
    return divide_or_nan(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide `numerator` by `denominator` elementwise, with NaN where `denominator` is not positive."""
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Apply the logistic function to `logits`, in a form that cannot overflow."""
    return (1 + np.tanh(logits / 2)) / 2


def concatenate_blocks(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate 1-D float32 `blocks`. Above `MAX_IN_MEMORY_VALUES`, return a memory map of a temporary file."""
    blocks = iter(blocks)
    buffered_blocks = [np.empty(0, np.float32)]
    value_count = 0
    for block in blocks:
        buffered_blocks.append(block)
        value_count += len(block)
        if value_count > MAX_IN_MEMORY_VALUES:
            break
    else:
        return np.concatenate(buffered_blocks)
    with tempfile.TemporaryFile() as file:
        file.writelines(np.ascontiguousarray(block).data for block in itertools.chain(buffered_blocks, blocks))
        file.flush()
        return np.memmap(file, dtype=np.float32, mode="r")


def iter_chunks(values: np.ndarray, size: int = CHUNK_SIZE, step: int | None = None) -> Iterator[np.ndarray]:
    """Yield slices of `values` with up to `size` rows, which start `step` rows apart (by default `size`).

    If `values` is memory-mapped, its pages are released after each slice.
    """
    mapping = _get_releasable_mapping(values)
    for start in range(0, len(values), step or size):
        yield np.asarray(values[start : start + size])
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def _get_releasable_mapping(values: np.ndarray) -> mmap.mmap | None:
    """Return the memory map behind `values`, if there is one and the platform can release its pages."""
    if not isinstance(values, np.memmap) or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    owner: object = values
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        return owner
    return None
