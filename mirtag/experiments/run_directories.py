"""Reserve a run's output directory, so that no finished or running run is overwritten."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mirtag.core.files import make_relative_path
from mirtag.errors import UsageError
from mirtag.evaluation.record import RUN_FILE

_LOCK_FILE = ".lock"


class DirectoryInUseError(UsageError):
    """The output directory holds a finished run, or another process is writing to it."""


def check_no_finished_run(directory: Path) -> None:
    """Raise `DirectoryInUseError` if `directory` holds a finished run."""
    if (directory / RUN_FILE).exists():
        path = make_relative_path(directory)
        raise DirectoryInUseError(f"hydra.run.dir={path} holds a finished run; choose another directory, or delete it")


@contextmanager
def reserve_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` for the block, or raise `DirectoryInUseError`. An unfinished run's directory is reused."""
    from filelock import FileLock, Timeout

    check_no_finished_run(directory)
    lock = FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise DirectoryInUseError(f"hydra.run.dir={make_relative_path(directory)} is in use by another run") from None
    try:
        check_no_finished_run(directory)  # a run may have finished since the first check
        yield
    finally:
        lock.release()
        if (directory / RUN_FILE).exists():  # a finished run is never locked again, so this cannot race
            with suppress(OSError):
                (directory / _LOCK_FILE).unlink()


@contextmanager
def reserve_job_directory(directory: Path) -> Iterator[Path]:
    """Reserve and yield `directory` or, if it is in use, the first available of `NAME-2`, `NAME-3` and so on."""
    alternatives = (directory.with_name(f"{directory.name}-{number}") for number in itertools.count(2))
    with ExitStack() as stack:
        for candidate in itertools.chain([directory], alternatives):
            with suppress(DirectoryInUseError):
                stack.enter_context(reserve_directory(candidate))
                break
        yield candidate
