"""Tag files and directories. Each song gets the tags that are more likely right than wrong, which may be none.

mirtag tag music
mirtag tag music --write --dry-run
mirtag tag song.mp3 --over-time --plot song.png
"""

import argparse
import json
import logging
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from mirtag.cli import escape_control_characters
from mirtag.cli.options import add_model_arguments, open_library, parse_positive_integer, parse_probability
from mirtag.core.text import format_path_cell, print_csv
from mirtag.errors import require

if TYPE_CHECKING:
    from mirtag.model import Model, Tagging, Window

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag tag` to `parser`."""
    parser.add_argument("paths", nargs="+", metavar="PATH")
    parser.add_argument(
        "--top", type=parse_positive_integer, metavar="N", help="the N best tags, whatever their confidence"
    )
    parser.add_argument(
        "--min-confidence", type=parse_probability, metavar="P", help="give the tags that are this likely; default: 0.5"
    )
    add_model_arguments(parser)
    write_group = parser.add_argument_group("writing into the files; `mirtag undo` reverts it")
    write_group.add_argument("--write", action="store_true", help="fill the field where you have put nothing")
    write_group.add_argument(
        "--field", help="such as mood, energy or grouping; default: the one each tag came from, or genre"
    )
    mode_group = write_group.add_mutually_exclusive_group()
    mode_group.add_argument("--add", action="store_true", help="also put the tags beside your own labels")
    mode_group.add_argument("--replace", action="store_true", help="also put them in place of your own labels")
    write_group.add_argument("--dry-run", action="store_true", help="show what --write would change")
    timeline_group = parser.add_argument_group("one song over time")
    timeline_group.add_argument("--over-time", action="store_true", help="tag each window of the song")
    timeline_group.add_argument(
        "--window", type=float, metavar="SECONDS", help="default: a sixth of the song, from 3 to 30"
    )
    timeline_group.add_argument("--plot", metavar="FILE", help="also draw it, as .png, .svg or .pdf")


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag tag` with the parsed `options`, and return the exit status."""
    from mirtag.cli.tag_writer import TagWriter
    from mirtag.io.metadata.fields import validate_writable_field

    should_write = options.write or options.dry_run
    require(should_write or not (options.add or options.replace), "--add and --replace go with --write or --dry-run")
    if options.field is not None:
        validate_writable_field(options.field)
    library = open_library(options)
    if options.over_time or options.plot or options.window is not None:
        require(
            len(options.paths) == 1 and not should_write, "--over-time takes one song, and does not go with --write"
        )
        _print_timeline(library.model, options)
        return 0
    writer = None
    paths = options.paths
    if should_write:
        writer = TagWriter(library.model, options)
        paths = writer.repair_files(library.find(paths))
    results = library.tag(paths, top=options.top, min_confidence=options.min_confidence)
    if writer:
        _print_results(writer.write_results(results), options.format, library.model)
        writer.print_summary(unreadable_count=len(library.skipped))
        return 1 if writer.summary.failed_count else 0
    _print_results(results, options.format, library.model)
    if library.skipped:
        log.warning("%d skipped", len(library.skipped))
    return 1 if library.skipped else 0


def _print_results(results: "Iterable[Tagging]", output_format: str, model: "Model") -> None:
    descriptor_names = _list_printed_descriptors(model)
    if output_format == "csv":
        print_csv(sys.stdout, [["path", "tags", *model.tags, *descriptor_names]])
    count = 0
    for count, result in enumerate(results, 1):
        if output_format != "table" and result.silent:
            log.warning("%s is silent, and gets no tags", result.path)
        if output_format == "csv" and result.reason and not result.tags:
            log.warning("%s sounds like %s, and gets no tags", result.path, result.reason)
        if output_format == "json":
            print("[" if count == 1 else ",", json.dumps(vars(result)))
        elif output_format == "csv":
            values = [*map(result.scores.get, model.tags), *map(result.descriptors.get, descriptor_names)]
            print_csv(sys.stdout, [[format_path_cell(result.path or ""), "; ".join(result.tags), *values]])
        else:
            print(escape_control_characters(f"{result.path}: {_format_tagging(result, model)}"))
        sys.stdout.flush()
    if output_format == "json":
        print("]" if count else "[]")


def _print_timeline(model: "Model", options: argparse.Namespace) -> None:
    from mirtag.reports import plots

    if options.plot:
        plots.check_image_format(options.plot)
    windows = model.timeline(
        options.paths[0], window=options.window, top=options.top, min_confidence=options.min_confidence
    )
    if options.plot:
        _plot_timeline(options.plot, options.paths[0], windows, model)
    if options.format == "json":
        print(json.dumps([{"start": start, "end": end, **vars(tagging)} for start, end, tagging in windows], indent=2))
    elif options.format == "csv":
        print_csv(sys.stdout, [["start", "end", *model.tags]])
        for start, end, tagging in windows:
            values: list[float | None] = [tagging.scores.get(tag) for tag in model.tags]
            if model.task.is_classification:
                values = [tagging.confidence.get(tag, 0.0) for tag in model.tags]
            print_csv(sys.stdout, [[start, end, *values]])
    else:
        for start, end, tagging in windows:
            line = f"{_format_time(start)}-{_format_time(end)}  {_format_tagging(tagging, model)}"
            print(escape_control_characters(line))


def _plot_timeline(image_path: str, song_path: str, windows: "list[Window]", model: "Model") -> None:
    import numpy as np

    from mirtag.reports import plots

    confidence = np.array([[window.tagging.confidence.get(tag, 0) for tag in model.tags] for window in windows])
    centres = np.array([(window.start + window.end) / 2 for window in windows])
    edges = np.concatenate([[0], (centres[:-1] + centres[1:]) / 2, [windows[-1].end]])
    panels = {"confidence": (edges, confidence)}
    located = model.locate(song_path)
    if located:
        panels["where the tagger listens"] = (located.edges, located.weights / located.weights.max(axis=0))
    title = song_path
    if model.synthetic:
        title += " (synthetic model)"
    plots.plot_timeline(image_path, title, model.tags, panels)


def _format_tagging(tagging: "Tagging", model: "Model") -> str:
    if tagging.silent:
        return "silent, no tags"
    if not model.task.is_classification:
        return ", ".join(f"{name} {value:.3g}" for name, value in tagging.scores.items())
    if tagging.reason and not tagging.tags:
        return f"no tag: it sounds like {tagging.reason}"

    def format_tags(tags: list[str], group: str = "") -> str:
        if group == "mood":  # the pretrained moods are ranks, not probabilities
            return ", ".join(tags)
        return ", ".join(f"{tag} ({tagging.confidence[tag]:.0%})" for tag in tags)

    parts = [f"{group}: {format_tags(tags, group)}" for group, tags in tagging.groups.items()]
    parts = parts or [format_tags(tagging.tags) or "no tag"]
    descriptors = [f"{name} {tagging.descriptors[name]:.2f}" for name in _list_printed_descriptors(model)]
    if descriptors:
        parts.append(", ".join(descriptors))
    return "; ".join(parts)


def _list_printed_descriptors(model: "Model") -> tuple[str, ...]:
    """Return the descriptors for a table or CSV. Only the pretrained model, which has groups, shows them there."""
    from mirtag.features.musicnn.heads import DESCRIPTORS

    if model.groups and model.extractor and model.extractor.has_descriptors:
        return DESCRIPTORS
    return ()


def _format_time(seconds: float) -> str:
    whole_minutes, remaining_seconds = divmod(round(seconds), 60)
    return f"{whole_minutes}:{remaining_seconds:02}"
