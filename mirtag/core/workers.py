"""An ordered parallel map over local processes or a Dask cluster, which recovers from crashed workers."""

import functools
import logging
import os
import pickle
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from mirtag.core.registry import PLUGIN_DIR_VARIABLE, make_importable
from mirtag.core.threads import count_usable_cores, limit_threads
from mirtag.errors import MirtagError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

CRASH_MESSAGE = "the worker process died twice on it (out of memory, or a crash in a native library)"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass
class Workers:
    """A pool of worker processes, which starts on first use and closes at the end of a `with` block.

    Parameters
    ----------
    n_jobs
        The number of local processes; -1 is one for each core.
    address
        The address of a Dask scheduler, whose workers are used instead of local processes.
    """

    n_jobs: int | None = 1
    address: str | None = None

    def __post_init__(self) -> None:
        self._executor: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Terminate the local workers, or disconnect from the scheduler. A later `map` starts or connects again."""
        executor = self._executor
        self._executor = None
        if executor is not None and self.address:
            executor.close()
        elif executor is not None:
            # loky's kill_workers raises in its manager thread while tasks are queued.
            for process in list((executor._processes or {}).values()):
                process.terminate()
            executor.shutdown(wait=True)

    def resolve_path(self, path: str) -> str:
        """Return `path` in a form that workers can open: absolute on a cluster, where working directories differ."""
        return os.path.abspath(path) if self.address else path

    def count_threads_per_task(self, n_tasks: int) -> int:
        """Return the number of threads that each of `n_tasks` concurrent tasks may use."""
        if self.address:
            return 1
        return max(1, count_usable_cores(self.n_jobs) // n_tasks)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        *,
        on_crash: Callable[[Item], Result] | None = None,
        batch_size: int = 1,
    ) -> Iterator[Result]:
        """Yield `function(item)` for each item, in order. With one core or one item, no local worker is started.

        Parameters
        ----------
        function, items
            What to call, and its arguments. cloudpickle must be able to serialize them.
        on_crash
            Returns the result for an item that crashes its worker twice. By default that raises `MirtagError`.
        batch_size
            The maximum number of items that are sent to a worker as one task.
        """
        if not items:
            return
        core_count = 1 if len(items) == 1 else count_usable_cores(self.n_jobs)
        if core_count == 1 and not self.address:
            controller = ThreadpoolController()  # created once, since that takes milliseconds
            for item in items:
                with limit_threads(1, controller):  # excludes the yield, where the caller's code runs
                    result = function(item)
                yield result
            return
        batch_size = max(1, min(batch_size, len(items) // (8 * core_count)))
        batches = (items[start : start + batch_size] for start in range(0, len(items), batch_size))
        with self._translate_cluster_errors():
            yield from self._map_batches(function, batches, on_crash)

    def _map_batches(
        self,
        function: Callable[[Item], Result],
        batches: Iterator[Sequence[Item]],
        on_crash: Callable[[Item], Result] | None,
    ) -> Iterator[Result]:
        """Yield the results of `batches` in order. After a crash, retry each item that was in flight by itself."""
        in_flight: deque[tuple[Sequence[Item], Any]] = deque()
        crash_error_type = self._get_crash_error_type()
        while True:
            batch: Sequence[Item] = ()  # non-empty only if a crash interrupts its submission
            try:
                for batch in islice(batches, max(0, self._get_max_in_flight() - len(in_flight))):
                    in_flight.append((batch, self._submit_batch(function, batch)))
                batch = ()
                if not in_flight:
                    return
                results = in_flight[0][1].result()
                in_flight.popleft()
            except crash_error_type:
                lost_items = [item for submitted_batch, _ in in_flight for item in submitted_batch]
                in_flight.clear()
                self.close()
                yield from (self._retry_item(function, item, on_crash) for item in [*lost_items, *batch])
            else:
                yield from results

    def _retry_item(
        self, function: Callable[[Item], Result], item: Item, on_crash: Callable[[Item], Result] | None
    ) -> Result:
        """Run `item` alone. After another crash return `on_crash(item)`, or raise `MirtagError` without `on_crash`."""
        try:
            return self._submit_batch(function, [item]).result()[0]
        except self._get_crash_error_type():
            self.close()
            if on_crash is None:
                message = f"a task could not finish: {CRASH_MESSAGE}. Try n_jobs=1 or a smaller model."
                raise MirtagError(message) from None
            return on_crash(item)

    @contextmanager
    def _translate_cluster_errors(self) -> Iterator[None]:
        """Raise `MirtagError` if the scheduler is lost, or if a worker of the cluster lacks a module."""
        try:
            yield
        except Exception as error:
            is_cluster_error = type(error).__module__.startswith(("distributed", "tornado", "concurrent"))
            if not self.address or isinstance(error, MirtagError):
                raise
            if isinstance(error, ModuleNotFoundError):
                raise MirtagError(
                    f"a worker of the Dask cluster at {self.address} cannot import {error.name}; "
                    "install the same mirtag and plugins on every worker"
                ) from None
            if not is_cluster_error and self._executor is not None and self._executor.status == "running":
                raise
            raise MirtagError(
                f"lost the Dask scheduler at {self.address}. Finished work is kept; run the same command to resume"
            ) from None

    def _get_crash_error_type(self) -> type[Exception]:
        if self.address:
            return _import_distributed().KilledWorker
        from joblib.externals.loky import BrokenProcessPool

        return BrokenProcessPool

    def _get_max_in_flight(self) -> int:
        """Return the limit on submitted tasks, which keeps the workers busy and bounds the buffered results."""
        if self.address:
            return 4 * max(2, sum(self._get_executor().nthreads().values()))
        return 4 * count_usable_cores(self.n_jobs)

    def _submit_batch(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Any:
        """Submit `items` as one task, and return the future of their list of results."""
        import cloudpickle

        task = cloudpickle.dumps((function, items))
        call = functools.partial(_run_task, os.environ.get(PLUGIN_DIR_VARIABLE, ""), task)
        executor = self._get_executor()
        with block_interrupts():
            if self.address:
                # The scheduler unpickles every task, and may not have mirtag. A lambda is pickled by value.
                return executor.submit(lambda payload: pickle.loads(payload)(), cloudpickle.dumps(call), pure=False)
            return executor.submit(call)

    def _get_executor(self) -> Any:
        """Return the Dask client or the local process pool, which is created on first use.

        Raise `MirtagError` if the Dask scheduler is unreachable.
        """
        if self._executor is None and self.address:
            distributed = _import_distributed()
            logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs tracebacks on disconnection
            try:
                self._executor = distributed.Client(self.address, timeout=10, set_as_default=False)
            except (OSError, ValueError) as error:
                raise MirtagError(f"cannot reach the Dask scheduler at {self.address}: {error}") from error
        elif self._executor is None:
            from joblib.externals.loky import ProcessPoolExecutor

            # loky replaces a worker whose memory has grown, which loses no task.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            self._executor = ProcessPoolExecutor(
                count_usable_cores(self.n_jobs),
                initializer=_initialize_worker,
                initargs=(os.getpid(),),
                env=dict.fromkeys(_THREAD_VARIABLES, "1"),
            )
        return self._executor


@contextmanager
def block_interrupts() -> Iterator[None]:
    """Defer SIGINT until the block ends. Workers started in it inherit the mask, so Ctrl-C cannot abort an import."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _import_distributed() -> Any:
    """Return Dask's `distributed` module; raise `UsageError` if it is not installed."""
    try:
        import distributed
    except ImportError as error:
        raise UsageError("a Dask cluster needs the extra: pip install 'mirtag[dask]'") from error
    return distributed


def _run_task(plugin_dirs: str, task: bytes) -> list[Any]:
    """Unpickle and run `task`, after making `plugin_dirs` importable: a cluster's workers do not inherit them.

    `task` is a function and its items; return the result for each item, computed with one thread.
    """
    if plugin_dirs:
        os.environ[PLUGIN_DIR_VARIABLE] = plugin_dirs
        make_importable(plugin_dirs.split(os.pathsep))
    function, items = pickle.loads(task)
    with limit_threads(1):
        return [function(item) for item in items]


def _initialize_worker(parent_pid: int) -> None:
    """Ignore Ctrl-C, which the parent process handles, and exit when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch_parent() -> None:
        import psutil

        # Not `os.getppid`: on Windows it never changes, and in a virtual environment it names a launcher.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
