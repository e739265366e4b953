"""The record of a finished run: `run.json` and `out_of_fold.npz` in its directory."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from mirtag.core.keys import compute_digest
from mirtag.core.text import unescape_formula, write_json
from mirtag.errors import FileError
from mirtag.evaluation.predictions import Predictions
from mirtag.evaluation.protocol import WHOLE_TEST_SET
from mirtag.evaluation.scored import Scored
from mirtag.tasks import METRICS

RUN_FILE = "run.json"
PREDICTIONS_FILE = "out_of_fold.npz"
PREDICTIONS_CSV = "predictions.csv"
CONFIG_FILE = "config.yaml"
FORMAT_VERSION = 3


@dataclass
class Run:
    """A finished run. The keys of run.json are literals in `load` and `save`, independent of these field names."""

    folder: Path
    name: str
    system: str
    dataset: str
    """The dataset's name, for a table's heading."""
    test_set_hash: str
    """Equal for runs that tested the same songs against the same labels."""
    folds_hash: str
    """Equal for runs that tested the same songs in the same folds."""
    split_description: str
    """Such as `5 folds by artist`."""
    has_random_folds: bool
    """Whether the folds depend on the seed."""
    params: dict[str, Any]
    metrics: dict[str, float]
    run_id: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    """The command, and the versions and hashes of the code."""

    @classmethod
    def from_result(cls, result: Scored, directory: Path, provenance: dict[str, Any]) -> Self:
        """Create the record of `result` and its `provenance`, to be saved in `directory`."""
        splits = result.splits
        params = result.params
        if splits.description == WHOLE_TEST_SET:  # the unused fold settings must not appear in a leaderboard's labels
            params = {key: value for key, value in params.items() if not key.startswith("protocol.")}
        return cls(
            directory,
            result.name,
            result.system,
            result.corpus.name,
            *_hash_test_set_and_folds(result.out_of_fold, result.corpus.tags),
            splits.description,
            splits.has_random_folds,
            params,
            result.metrics,
            result.run_id,
            provenance,
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the run in `directory`. Raise `FileError` if its record or its predictions are corrupt."""
        path = directory / RUN_FILE
        try:
            stored = json.loads(path.read_text("utf-8"))
            version = stored.get("format", 1)
            if version > FORMAT_VERSION:
                raise FileError(path, f"written by a newer mirtag (format {version} > {FORMAT_VERSION}); upgrade")
            if "format" not in stored:
                stored = _upgrade_format_1(stored, directory)
            run = cls(
                directory,
                name=stored["name"],
                system=stored["system"],
                dataset=stored["dataset"],
                test_set_hash=stored["test_set"],
                folds_hash=stored["folds"],
                split_description=stored["division"],
                has_random_folds=stored["folds_are_drawn"],
                params=dict(stored["params"]),
                metrics={name: float(value) for name, value in stored["metrics"].items()},
                run_id=stored["run_id"],
                provenance=stored["provenance"],
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise FileError(path, f"not a readable record of a run ({error})") from error
        predictions = run.load_predictions()  # detects corruption while the caller can still skip the run
        if version < 3:  # formats 1 and 2 stored the mean over folds of every metric
            for name, metric in METRICS.items():
                if metric.is_pooled and name in run.metrics:
                    run.metrics[name] = predictions.compute_metric(metric)
        return run

    def save(self) -> Path:
        """Write run.json, and return its path."""
        stored = {
            "format": FORMAT_VERSION,
            "name": self.name,
            "system": self.system,
            "dataset": self.dataset,
            "test_set": self.test_set_hash,
            "folds": self.folds_hash,
            "division": self.split_description,
            "folds_are_drawn": self.has_random_folds,
            "params": self.params,
            "metrics": self.metrics,
            "run_id": self.run_id,
            "provenance": self.provenance,
        }
        write_json(self.folder / RUN_FILE, stored)
        return self.folder / RUN_FILE

    def load_predictions(self) -> Predictions:
        """Read the run's out-of-fold predictions. Raise `FileError` if they are corrupt."""
        return _load_predictions(self.folder)

    @property
    def seed(self) -> object:
        """Return the run's seed, or None if it has none."""
        return self.params.get("seed")


def _load_predictions(directory: Path) -> Predictions:
    """Load the predictions of the run in `directory`. Raise `FileError` if they are missing or corrupt."""
    try:
        with np.load(directory / PREDICTIONS_FILE, allow_pickle=False) as stored:
            arrays = dict(stored)
        if "ids" not in arrays:  # format 1 has the ids only in the CSV file
            arrays["ids"] = np.array(_read_header_and_ids(directory)[1])
        return Predictions.from_stored_arrays(arrays)
    except Exception as error:  # zipfile and NumPy raise many exception types for a corrupt file
        raise FileError(directory / PREDICTIONS_FILE, f"damaged ({error})") from error


def _hash_test_set_and_folds(predictions: Predictions, tags: list[str]) -> tuple[str, str]:
    """Return hashes of the test set (ids, tags, labels) and of the folds, independent of song and tag order."""
    ids, first_rows = np.unique(predictions.ids, return_index=True)
    y_true = np.nan_to_num(predictions.truth[first_rows][:, np.argsort(tags)], nan=-np.inf)
    folds = sorted(sorted(predictions.ids[rows].tolist()) for rows in predictions.iter_test_sets(is_pooled=False))
    return compute_digest(ids.tolist(), sorted(tags), np.ascontiguousarray(y_true))[:16], compute_digest(folds)[:16]


def _upgrade_format_1(stored: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Derive the later keys from format 1's `description`, such as `table: 90 songs, 5 tags, 3 given folds`."""
    predictions = _load_predictions(directory)
    header, _ = _read_header_and_ids(directory)
    test_set_hash, folds_hash = _hash_test_set_and_folds(predictions, header[2:])
    dataset = stored["description"].partition(":")[0]
    split_description = stored["description"].partition(" tags, ")[2]
    added = {"dataset": dataset, "test_set": test_set_hash, "folds": folds_hash, "division": split_description}
    return stored | added | {"folds_are_drawn": "given" not in split_description, "run_id": "", "provenance": {}}


def _read_header_and_ids(directory: Path) -> tuple[list[str], list[str]]:
    """Return the header and the song ids of the predictions CSV file in `directory`, without formula escapes."""
    with (directory / PREDICTIONS_CSV).open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = csv.reader(file)
        header = list(map(unescape_formula, next(rows)))
        return header, [unescape_formula(row[0]) for row in rows]
