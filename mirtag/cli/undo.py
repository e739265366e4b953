"""Remove what `mirtag tag --write` wrote, and restore what it replaced. A field that you have edited since stays.

mirtag undo music --dry-run
mirtag undo music --field mood
mirtag undo song.mp3 --keep
"""

import argparse

from mirtag.cli import escape_control_characters
from mirtag.errors import FileError, require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag undo` to `parser`."""
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument("--field", help="only this field; default: all that mirtag wrote")
    parser.add_argument("--keep", action="store_true", help="keep the guesses, which become your own labels")
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag undo` with the parsed `options`, and return the exit status."""
    from mirtag.cli.tag_writer import WriteSummary
    from mirtag.io.discovery import find_songs
    from mirtag.io.metadata import undo_tags

    songs = find_songs(options.paths)
    require(songs, f"no songs under {', '.join(options.paths)}")
    summary = WriteSummary()
    for path, _ in songs:
        try:
            changes = undo_tags(path, field=options.field, keep=options.keep, dry_run=options.dry_run)
        except FileError as error:
            summary.add_failure(error, "not restored")
            continue
        summary.add_changes(changes)
        for change in changes:
            print(escape_control_characters(f"{path}: {change}"), flush=True)
    print(summary.format_counts("Would restore" if options.dry_run else "Restored"))
    return 1 if summary.failed_count else 0
