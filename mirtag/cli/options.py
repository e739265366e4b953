"""Define and apply the command-line options that several commands share."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING

from mirtag.cli import escape_control_characters
from mirtag.core import registry
from mirtag.core.text import format_path_cell, print_csv

if TYPE_CHECKING:
    from mirtag.library import Library, Match, Suggestion

log = logging.getLogger(__name__)


def parse_positive_integer(text: str) -> int:
    """Convert the argument `text` to an integer >= 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer >= 1, got {text!r}")
    return int(text)


def parse_probability(text: str) -> float:
    """Convert the argument `text`, a fraction or a percentage, to a number from 0 to 1."""
    value = float(text.removesuffix("%"))
    if text.endswith("%"):
        value /= 100
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, such as 0.6 or 60%, got {text!r}")
    return value


def add_tracking_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the option that selects MLflow's store to `parser`."""
    parser.add_argument("--tracking-uri", metavar="URI", help="default: MLFLOW_TRACKING_URI, or outputs/mlflow.db")


def add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the option that selects the cache directory to `parser`."""
    parser.add_argument("--cache-dir", metavar="DIR", default="outputs/cache", help="default: %(default)s")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of every command that applies a model to `parser`."""
    parser.add_argument(
        "--model",
        metavar="M",
        help="a name, model file, run directory, MLflow run id or URI; default: the newest run, or musicnn",
    )
    parser.add_argument("--format", choices=("table", "json", "csv"), default="table")
    parser.add_argument("--n-jobs", type=int, default=-1, metavar="N", help="processes; default: one a core")
    parser.add_argument("--dask", metavar="ADDRESS", help="analyse on a Dask cluster, such as tcp://head:8786")
    parser.add_argument("--plugin-dir", metavar="DIR", help="the directory of a local plugin that the model needs")
    add_cache_arguments(parser)
    add_tracking_arguments(parser)


def add_ranking_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of every command that lists songs of a collection to `parser`."""
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="where to look; default: all songs that have been analysed"
    )
    parser.add_argument("--top", type=parse_positive_integer, default=20, metavar="N", help="default: %(default)s")
    parser.add_argument("--playlist", type=_parse_playlist_path, metavar="FILE", help="also write the songs as .m3u")
    add_model_arguments(parser)


def open_library(options: argparse.Namespace) -> "Library":
    """Load the model that `options` names, warn if it is unreliable, and return a library that applies it."""
    from mirtag.library import Library
    from mirtag.tracking.lookup import load

    if options.plugin_dir:
        registry.add_plugin_dir(options.plugin_dir)
    model = load(options.model, tracking_uri=options.tracking_uri)
    if model.synthetic:
        log.warning("this model learned from synthetic data, so its tags mean little on real music")
    if not model.has_learned:
        log.warning("this model did no better than guessing, so it gives no tags unless --top asks for a ranking")
    return Library(model, cache_dir=options.cache_dir, n_jobs=options.n_jobs, dask=options.dask)


def print_ranking(matches: "list[Match]", library: "Library", options: argparse.Namespace) -> int:
    """Print the `matches` that `library` returned in the format of `options`, and return the exit status."""
    if not matches:
        log.warning("no song matches")
    lines = [f"{match.score:6.3f}  {match.path}" for match in matches]
    return print_songs(matches, ["path", "score"], lines, library, options)


def print_songs(
    songs: "Sequence[Match | Suggestion]",
    columns: list[str],
    lines: list[str],
    library: "Library",
    options: argparse.Namespace,
) -> int:
    """Print `songs`, write them as a playlist if `options` asks for one, and return the exit status.

    CSV has the header `columns`, and a terminal gets the `lines`. The status is 1 if `library` skipped a file.
    """
    from mirtag.library import write_playlist

    if options.playlist:
        write_playlist(options.playlist, [song.path for song in songs])
    if options.format == "json":
        print(json.dumps(list(map(asdict, songs)), indent=2))
    elif options.format == "csv":
        rows = [(format_path_cell(song.path), *astuple(song)[1:]) for song in songs]
        print_csv(sys.stdout, [columns, *rows])
    elif lines:
        print("\n".join(map(escape_control_characters, lines)))
    return 1 if library.skipped else 0


def _parse_playlist_path(name: str) -> str:
    from mirtag.io.playlists import check_playlist

    try:
        check_playlist(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from error
    return name
