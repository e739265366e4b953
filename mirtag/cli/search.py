"""Rank songs by weighted tags.

  mirtag search "piano:2, slow, -vocal" music --playlist evening.m3u
  mirtag search "happy, rock, energy:0.7.." music

To start with a negative tag, write it as "vocal:-1": a leading minus sign would read as an option.
"""

import argparse

from mirtag.cli.options import add_ranking_arguments, open_library, print_ranking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag search` to `parser`."""
    parser.add_argument(
        "query", help="tags separated by commas; tag:2 counts double, -tag counts against, and energy:0.7.. is a range"
    )
    add_ranking_arguments(parser)


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag search` with the parsed `options`, and return the exit status."""
    library = open_library(options)
    return print_ranking(library.search(options.query, options.paths, top=options.top), library, options)
