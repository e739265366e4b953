"""The `mirtag` command.

Each subcommand is a module of this package with `add_arguments(parser)` and `run_command(options)`, and is listed in
`COMMANDS`. Its docstring is its help text.
"""

import argparse
import logging
import os
import re
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module

from mirtag.core.credentials import redact_credentials
from mirtag.core.version import VERSION
from mirtag.errors import MirtagError, UsageError, format_error, make_unknown_name_error

log = logging.getLogger("mirtag")

COMMANDS = {
    "run": "cross-validate a tagger, fit the final model and log both; -m sweeps",
    "evaluate": "score a model, or another system's scores, on a labelled dataset",
    "tag": "tag files and directories, and write the tags into them if asked",
    "undo": "remove what `tag --write` wrote, and restore what it replaced",
    "search": "rank songs by weighted tags",
    "similar": "rank songs by how much they sound like one",
    "review": "list songs worth labelling next, and labels worth a second look",
    "extract": "write each song's frame features",
    "compare": "rank systems over their seeds, and say whether a difference is significant",
    "ui": "open the runs in MLflow",
    "list": "list datasets, features, analyzers, references, taggers, presets and named models",
    "cache": "measure or prune the cache",
}

_UNPRINTABLE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_WINDOWS_SPECIAL_CHARACTERS = frozenset(" \t&|<>^()[]{};,='`@#$%!")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return the exit status.

    The status is 0 for success, 1 for a failure or a skipped file, 2 for wrong usage, and 130 after Ctrl-C.
    """
    configure_logging()
    if hasattr(sys.stdout, "reconfigure"):  # a file's name need not be valid in the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch_command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (MirtagError, OSError, MemoryError) as error:
        log.error(format_error(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        log.error("interrupted; finished work is kept, and the same command carries on from it")
        return 130


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters and surrogates as escapes, so that a terminal does not interpret them."""
    return _UNPRINTABLE_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def configure_logging() -> None:
    """Send mirtag's log messages from the level INFO up to stderr. A second call changes nothing."""
    if not any(isinstance(handler, _StderrHandler) for handler in log.handlers):
        log.addHandler(_StderrHandler())
        log.setLevel(logging.INFO)
        log.propagate = False


def format_command(arguments: Sequence[str]) -> str:
    """Join `arguments` with the quoting of the platform's shell."""
    if sys.platform != "win32":
        return shlex.join(arguments)
    return " ".join(map(_quote_for_windows, arguments))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A notice is logged as a warning, so that Python users see it too, and is printed without a prefix.
        lines = redact_credentials(record.getMessage()).split("\n")
        text = "\n".join(map(escape_control_characters, lines))
        if record.levelno >= logging.WARNING and not vars(record).get("is_notice"):
            text = f"{record.levelname.lower()}: {text}"
        tqdm_module = sys.modules.get("tqdm")
        if tqdm_module and sys.stderr.isatty():  # writes above a live progress bar
            tqdm_module.tqdm.write(text, file=sys.stderr)
        else:
            print(text, file=sys.stderr)


def _dispatch_command(argv: Sequence[str]) -> int:
    if argv and argv[0] == "--version":
        print(f"mirtag {VERSION}")
        return 0
    if not argv or argv[0] in ("-h", "--help"):
        from mirtag.cli.list import format_choices

        commands = "".join(f"  {name:10}{text}\n" for name, text in COMMANDS.items())
        print(f"usage: mirtag COMMAND [--help] ...\n\nMusic auto-tagging. `mirtag run` alone is a demo.\n\n{commands}")
        print(format_choices())
        return 0 if argv else 2
    if argv[0] not in COMMANDS:
        raise make_unknown_name_error("command", argv[0], COMMANDS)
    command = import_module(f"mirtag.cli.{argv[0]}")
    parser = argparse.ArgumentParser(
        f"mirtag {argv[0]}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    options = parser.parse_intermixed_args(argv[1:])
    if vars(options).get("format") == "csv" and hasattr(sys.stdout, "reconfigure"):  # CSV is always UTF-8
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    return command.run_command(options)


def _quote_for_windows(argument: str) -> str:
    """cmd.exe knows only double quotes, which a file name there cannot contain."""
    if argument and _WINDOWS_SPECIAL_CHARACTERS.isdisjoint(argument):
        return argument
    # A backslash before the closing quote would escape it.
    trailing_backslashes = argument[len(argument.rstrip("\\")) :]
    return f'"{argument}{trailing_backslashes}"'
