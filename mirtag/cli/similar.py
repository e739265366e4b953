"""Rank songs by how much they sound like one.

mirtag similar song.mp3 music --playlist more.m3u
"""

import argparse

from mirtag.cli.options import add_ranking_arguments, open_library, print_ranking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag similar` to `parser`."""
    parser.add_argument("song")
    add_ranking_arguments(parser)


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag similar` with the parsed `options`, and return the exit status."""
    library = open_library(options)
    return print_ranking(library.similar(options.song, options.paths, top=options.top), library, options)
