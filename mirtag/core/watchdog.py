"""A watchdog process that terminates the workers of a killed command, which launchers would leave running."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_POLL_INTERVAL_SECONDS = 0.2


@contextmanager
def run_watchdog() -> Iterator[None]:
    """Run a watchdog during the block, which terminates this process's descendants if this process is killed.

    The watchdog's stdin is a pipe from this process, which closes on any kind of exit.
    """
    command = [sys.executable, "-m", __name__, str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        yield
        watchdog.kill()


def _watch_process(command_pid: int) -> None:
    """Record the descendants of `command_pid` until stdin closes, then terminate them, except the watchdog itself."""
    import psutil

    watchdog = psutil.Process()
    # In a virtual environment on Windows, a launcher process is between the command and the watchdog.
    protected_processes = {watchdog, *watchdog.parents()}
    workers = set()
    try:
        parent = psutil.Process(command_pid)
    except psutil.NoSuchProcess:
        return
    pipe_reader = threading.Thread(target=sys.stdin.buffer.read)
    pipe_reader.start()
    while pipe_reader.is_alive():  # orphans cannot be identified, so they are recorded while the parent lives
        with suppress(psutil.Error):
            workers.update(parent.children(recursive=True))
        pipe_reader.join(_POLL_INTERVAL_SECONDS)
    for worker in workers - protected_processes:
        with suppress(psutil.Error):
            worker.terminate()


if __name__ == "__main__":
    _watch_process(int(sys.argv[1]))
