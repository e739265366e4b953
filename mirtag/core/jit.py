"""Compile loops with Numba, and provide shared kernels. Import this only from kernel modules: Numba loads slowly.

Numba's cache does not follow imports: after an edit here, touch the files that call it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
# Kernels are inlined into their callers. A call could reach a copy that was vectorised differently, depending on
# whether it came from the cache, and the first run's last digits would differ from later runs'.
_NUMBA_OPTIONS = {
    "nogil": True,
    "forceinline": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}


def compile_kernel(function: Function) -> Function:
    """Compile `function` with Numba on its first call, cached beside the source or in the user's cache directory."""
    try:
        return numba.njit(cache=True, **_NUMBA_OPTIONS)(function)
    except RuntimeError:  # neither directory is writable
        return numba.njit(**_NUMBA_OPTIONS)(function)


@compile_kernel
def find_min_max(values: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the minimum and maximum of the 1-D float32 `values`, compared as integers so that the loop vectorises."""
    bits = values.view(np.int32)
    low, high = np.int32(0x7FFFFFFF), np.int32(-0x80000000)
    for i in range(len(bits)):
        key = _flip_negative_bits(bits[i])
        low, high = min(low, key), max(high, key)
    return np.int32(_flip_negative_bits(low)).view(np.float32), np.int32(_flip_negative_bits(high)).view(np.float32)


@compile_kernel
def _flip_negative_bits(bits: np.int32) -> np.int32:
    """Map the `bits` of a float32 to an int32 with the same sort order. The mapping is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
