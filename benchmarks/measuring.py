"""Measurement of the time and memory of a process tree, and the benchmarks' command line."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from typing import NamedTuple

import psutil

MIRTAG = (sys.executable, "-m", "mirtag")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the resident memory of the process and its children together, sampled."""
    output: str


def measure_process(*command: object, threads: int = 1, repeats: int = 1) -> Measurement:
    """Run `command` with `threads` threads, and return the fastest of `repeats` runs."""
    return min(_measure_once([str(part) for part in command], threads) for _ in range(repeats))


def _measure_once(command: list[str], threads: int) -> Measurement:
    env = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = psutil.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
        with ThreadPoolExecutor(1) as watcher:
            peak = watcher.submit(_watch_peak_memory, process)
            process.wait()
            seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{text[-2000:]}")
    return Measurement(seconds, peak.result() / 1e6, text)


def _watch_peak_memory(process: psutil.Popen) -> int:
    """Return the peak resident bytes of `process` and its children, once it has ended."""
    peak = 0
    processes = [process]
    for tick in itertools.count(1):
        if process.returncode is not None:
            break
        with suppress(psutil.Error):
            if tick % 50 == 0:  # listing children takes milliseconds, which would slow a run on every core
                processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in processes))
        time.sleep(0.02)
    return peak


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def run_sections(description: str | None, **sections: Callable[[], None]) -> None:
    """Run the `sections` that the command line names, or all, in a temporary directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        for name in parser.parse_args().sections or sections:
            print(f"\n## {name}\n")
            sections[name]()
