"""List the components and presets that overrides can choose, with those of plugins; and the named models."""

import argparse
import textwrap
import time

from mirtag.config.overrides import CHOICE_GROUPS
from mirtag.core import registry
from mirtag.core.data_directory import PRETRAINED_MODEL_NAME, get_named_model_path, list_named_models
from mirtag.errors import make_unknown_name_error

_GROUPS = (*CHOICE_GROUPS, "analyzer")
_GROUP_DESCRIPTIONS = {
    "dataset": "(where the songs and labels come from)",
    "features": "(what is measured in each frame, a short moment of a song)",
    "reference": "(how a song's frames become one vector, often by reference to typical sounds)",
    "tagger": "(what learns the tags from that)",
    "protocol": "(which songs are tested)",
    "tune": "(how settings are searched)",
    "experiment": "(presets of all the above)",
    "analyzer": "(one row of numbers for a song; add yours with features.extra_analyzers=[NAME])",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag list` to `parser`."""
    parser.add_argument("group", nargs="?", help=f"only one of: {', '.join(_GROUPS)}, models")
    parser.add_argument("--plugin-dir", metavar="DIR", help="a directory of local plugins")


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag list` with the parsed `options`, and return the exit status."""
    if options.plugin_dir:
        registry.add_plugin_dir(options.plugin_dir)
    if options.group not in (None, "models", *_GROUPS):
        raise make_unknown_name_error("group", options.group, [*_GROUPS, "models"])
    for group in _GROUPS:
        if options.group in (None, group):
            _print_group(group)
    if options.group in (None, "models"):
        print(f"--model\n  {PRETRAINED_MODEL_NAME:15} Pretrained: genres, moods, instruments, voices and eras.")
        for name in list_named_models():
            date = time.strftime("%Y-%m-%d", time.localtime(get_named_model_path(name).stat().st_mtime))
            print(f"  {name:15} Yours, from {date}.")
    return 0


def format_choices() -> str:
    """Return the names in each config group, as the help text shows them."""
    lines = (f"{group + '=':12}{', '.join(registry.find_entries(group))}" for group in _GROUPS)
    return "\n".join(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent=" " * 14) for line in lines)


def _print_group(group: str) -> None:
    print(f"{group + '=':18}{_GROUP_DESCRIPTIONS[group]}")
    for name, entry in registry.find_entries(group).items():
        line = f"  {name:15} {entry.summary}"
        if entry.source != registry.BUILT_IN:
            line += f" [{entry.source}]"
        print(line)
