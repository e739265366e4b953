"""Multithreading whose results do not depend on the number of threads.

BLAS and OpenMP reorder sums when they split work, so they are limited to one thread, and mirtag distributes fixed
blocks over a thread pool instead.
"""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from mirtag.errors import require

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)


def count_usable_cores(n_jobs: int | None = -1) -> int:
    """Return the number of cores to use for `n_jobs`, where -1 or None is all cores and -2 is all but one.

    A negative `n_jobs` respects `OMP_NUM_THREADS`, through which a launcher allocates cores.
    """
    if n_jobs is None:
        n_jobs = -1
    require(isinstance(n_jobs, int) and n_jobs, f"n_jobs must be a nonzero integer (-1 is all cores), got {n_jobs!r}")
    if n_jobs == 1:
        return 1
    from joblib import cpu_count

    core_count = cpu_count()
    if n_jobs > 0:
        return min(n_jobs, core_count)
    allocated_cores = os.environ.get("OMP_NUM_THREADS", "")
    if allocated_cores.isdigit():
        core_count = min(core_count, int(allocated_cores))
    return max(1, core_count + 1 + n_jobs)


def get_thread_budget() -> int:
    """Return the thread count that the enclosing `limit_threads` set, or else the number of usable cores."""
    return _thread_budget.get() or count_usable_cores()


@contextmanager
def limit_threads(thread_count: int, controller: ThreadpoolController | None = None) -> Iterator[None]:
    """Limit native libraries to one thread within the block, and let `map_blocks` use `thread_count` threads.

    Passing a `controller` avoids another search for the loaded libraries, which takes milliseconds.
    """
    token = _thread_budget.set(thread_count)
    try:
        with (controller or ThreadpoolController()).limit(limits=1):
            yield
    finally:
        _thread_budget.reset(token)


def map_blocks(function: Callable[[Item], Result], blocks: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(block)` for each of `blocks`, in order, from a thread pool. `function` should release the GIL.

    BLAS is limited to one thread until the last result is consumed, so that the caller's sums are reproducible too.
    """
    blocks = list(blocks)
    thread_count = get_thread_budget() if len(blocks) > 1 else 1
    with limit_blas_threads():
        if thread_count == 1:
            yield from map(function, blocks)
            return
        pool = ThreadPoolExecutor(thread_count, initializer=_thread_budget.set, initargs=(1,))
        try:
            yield from pool.map(function, blocks)
        finally:
            pool.shutdown(cancel_futures=True)


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context manager that limits NumPy's BLAS to one thread. It is cheap enough to use for each song."""
    return _get_blas_controller().limit(limits=1)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    import numpy  # noqa: F401  # only loaded libraries are found

    return ThreadpoolController().select(user_api="blas")
