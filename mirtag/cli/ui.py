"""Open MLflow on a table of the runs, best first, with the settings in which they differ.

The server listens on this machine only; Ctrl-C stops it.
"""

import argparse
import signal
import sys
import webbrowser
from contextlib import suppress

from mirtag.cli.options import add_tracking_arguments, parse_positive_integer
from mirtag.errors import require
from mirtag.tracking.store import DEFAULT_EXPERIMENT, Store
from mirtag.tracking.ui import DEFAULT_PORT, serve_ui


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag ui` to `parser`."""
    parser.add_argument("sweep", nargs="?", metavar="SWEEP", help="its directory, name or id; default: all runs")
    parser.add_argument(
        "--port", type=parse_positive_integer, help=f"default: {DEFAULT_PORT}, or any free port if that is taken"
    )
    parser.add_argument("--experiment", default=DEFAULT_EXPERIMENT, help="default: %(default)s")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_tracking_arguments(parser)


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag ui` with the parsed `options`, and return the exit status."""
    require(options.port is None or options.port < 2**16, f"--port must be below 65536, got {options.port}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    target = options.sweep or options.experiment
    with suppress(KeyboardInterrupt), serve_ui(Store(options.tracking_uri), target, options.port) as (address, server):
        print(address, flush=True)
        if not options.no_browser and sys.stdout.isatty():
            webbrowser.open(address)
        return 1 if server and server.wait() else 0
    return 0
