"""Progress reporting: to a callback, as a bar on a terminal, or as periodic log lines."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

log = logging.getLogger(__name__)

Item = TypeVar("Item")
ProgressCallback = Callable[[str, int, int], object]
"""Called with a stage's label, the number of completed steps, and the total number of steps."""

_LOG_INTERVAL_SECONDS = 15
_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def redirect_progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Send progress to `callback` within the block, instead of to a bar or the log. None selects the default."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def track_progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Wrap `items` so that iterating reports progress under `label`, out of `total` steps (by default their length).

    Without a callback, progress is shown only if the `mirtag` logger is enabled for INFO, as on the command line.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    if callback := _callback.get():
        return _iter_with_callback(items, label, total or 0, callback)
    if total == 1 or not log.isEnabledFor(logging.INFO):
        return items
    if sys.stderr.isatty():
        from tqdm import tqdm

        return tqdm(items, desc=label, total=total, delay=1, leave=False)
    return _iter_with_logging(items, label, total or "?")


def _iter_with_callback(items: Iterable[Item], label: str, total: int, callback: ProgressCallback) -> Iterator[Item]:
    """Yield `items`, calling `callback(label, step, total)` before each; `step` starts at 1."""
    for step, item in enumerate(items, 1):
        callback(label, step, total)
        yield item


def _iter_with_logging(items: Iterable[Item], label: str, total: object) -> Iterator[Item]:
    """Yield `items`, logging the progress at most once every `_LOG_INTERVAL_SECONDS`."""
    last_log_time = time.monotonic()
    for step, item in enumerate(items, 1):
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            log.info("%s: %d of %s", label, step, total)
            last_log_time = time.monotonic()
        yield item
