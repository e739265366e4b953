"""Write tags for `mirtag tag --write`, and count the files that it or `mirtag undo` changes."""

import argparse
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mirtag.cli import escape_control_characters, format_command
from mirtag.errors import FileError, require
from mirtag.io.metadata import Change, repair_interrupted_write, write_fields
from mirtag.io.metadata.fields import validate_writable_field
from mirtag.io.metadata.writing import LABELLED, NOT_WRITTEN, check_model_has_learned

if TYPE_CHECKING:  # `undo` needs no model
    from mirtag.model import Model, Tagging

log = logging.getLogger(__name__)

_MAX_PRINTED_PATHS = 5


class TagWriter:
    """Writes the tags of `model` into files as the command-line `options` say, and reports each change."""

    def __init__(self, model: "Model", options: argparse.Namespace) -> None:
        from mirtag.features.musicnn.heads import DESCRIPTORS  # `undo` must not import the extractors

        self.model = model
        self.options = options
        self.summary = WriteSummary()
        # Only the pretrained model has groups. A person's model writes its own tags to a field such as `energy`.
        self.descriptor = ""
        if model.groups and (options.field or "").lower() in DESCRIPTORS:
            self.descriptor = options.field.lower()
        require(
            model.task.is_classification,
            "this model predicts ratings, which cannot be written as tags; try --format csv",
        )
        for field_name in model.by_field([], options.field):
            validate_writable_field(field_name)
        check_model_has_learned(model)

    def repair_files(self, paths: list[str]) -> list[str]:
        """Repair interrupted writes before any file is analysed, and return the `paths` that are intact."""
        if self.options.dry_run:
            return paths
        intact_paths = []
        for path in paths:
            try:
                repair_interrupted_write(path)
            except FileError as error:
                self.summary.add_failure(error, "not repaired")
            else:
                intact_paths.append(path)
        return intact_paths

    def write_results(self, results: Iterable["Tagging"]) -> Iterator["Tagging"]:
        """Yield each of `results`, and write its tags once the caller has printed it."""
        options = self.options
        for result in results:
            yield result
            try:
                changes = write_fields(
                    result.path or "",
                    self._get_field_values(result),
                    add=options.add,
                    replace=options.replace,
                    dry_run=options.dry_run,
                    model=self.model,
                )
            except FileError as error:
                self.summary.add_failure(error, "not written")
                continue
            self.summary.add_changes(changes)
            for change in filter(None, changes):
                prefix = "  " if options.format == "table" else f"{result.path}: "
                if options.dry_run:
                    prefix += "would set "
                self._print_line(f"{prefix}{change}")

    def print_summary(self, unreadable_count: int) -> None:
        """Print the counts, with `unreadable_count` further failures, and the command that undoes the writes."""
        summary = self.summary
        options = self.options
        summary.failed_count += unreadable_count
        self._print_line(summary.format_counts("Would write" if options.dry_run else "Written"))
        if summary.unchanged_counts[LABELLED]:
            self._print_line("--add puts predicted tags beside your labels, and --replace in their place.")
        if summary.changed_count and not options.dry_run:
            field_option = ["--field", options.field] if options.field else []
            paths = options.paths if len(options.paths) <= _MAX_PRINTED_PATHS else ["PATH..."]
            self._print_line(f"To undo: {format_command(['mirtag', 'undo', *field_option, *paths])}")

    def _get_field_values(self, result: "Tagging") -> dict[str, list[str]]:
        """Return the values of each field for `result`: its tags, or the requested descriptor if it is music."""
        if not self.descriptor:
            return self.model.by_field(result.tags, self.options.field)
        if result.silent or result.reason:
            return {self.descriptor: []}
        return {self.descriptor: [f"{result.descriptors[self.descriptor]:.2f}"]}

    def _print_line(self, line: str) -> None:
        """Print `line`, to stderr if stdout holds JSON or CSV."""
        if self.options.format == "table":
            print(escape_control_characters(line), flush=True)
        else:
            log.info("%s", line)


@dataclass
class WriteSummary:
    """The number of files that were changed, that failed, and that were left unchanged for each reason."""

    changed_count: int = 0
    failed_count: int = 0
    unchanged_counts: Counter[str] = field(default_factory=Counter)

    def add_changes(self, changes: list[Change]) -> None:
        """Count one file by its `changes`."""
        if any(changes):
            self.changed_count += 1
        else:
            self.unchanged_counts[changes[0].reason if changes else NOT_WRITTEN] += 1

    def add_failure(self, error: FileError, outcome: str) -> None:
        """Count and log the `error` of one file, after the `outcome` such as `not written`."""
        log.warning("%s: %s", outcome, error)
        self.failed_count += 1

    def format_counts(self, verb: str) -> str:
        """Return the counts as one line, with `verb` for the changed files."""
        reasons = ", ".join(f"{reason}: {count}" for reason, count in self.unchanged_counts.most_common())
        unchanged = str(self.unchanged_counts.total())
        if reasons:
            unchanged += f" ({reasons})"
        return f"{verb}: {self.changed_count}. Left alone: {unchanged}. Failed: {self.failed_count}."
