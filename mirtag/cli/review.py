"""List the songs whose labels would teach the model most, and those of your labels that are most likely wrong.

mirtag review music --playlist to-label.m3u
mirtag review music --model gym --format csv
"""

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING

from mirtag.cli.options import add_ranking_arguments, open_library, print_songs

if TYPE_CHECKING:
    from mirtag.library import Suggestion

_HEADINGS = {"unlabelled": "Worth labelling next", "doubted": "Worth a second look"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag review` to `parser`."""
    add_ranking_arguments(parser)


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag review` with the parsed `options`, and return the exit status."""
    from mirtag.library import Suggestion

    library = open_library(options)
    suggestions = library.review(options.paths, top=options.top)
    lines = []
    for suggestion_type, heading in _HEADINGS.items():
        section = [_format_suggestion(suggestion) for suggestion in suggestions if suggestion.kind == suggestion_type]
        lines += [f"{heading}:", *section] if section else [f"{heading}: none"]
    return print_songs(suggestions, [field.name for field in fields(Suggestion)], lines, library, options)


def _format_suggestion(suggestion: "Suggestion") -> str:
    text = "unlike the other examples"
    if suggestion.guess:
        text = f"perhaps {suggestion.guess}"
    if suggestion.label:
        text = f"labelled {suggestion.label}, {text}"
    return f"  {suggestion.path}: {text} ({suggestion.confidence:.0%})"
