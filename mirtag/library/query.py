"""Parsing and scoring of search queries such as `piano:2, slow, -vocal, energy:..0.4`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mirtag.data.names import fold_case, make_tag_key
from mirtag.errors import UsageError, make_unknown_name_error, require

_MAX_PARTS_PER_TERM = 8
_MIN_PROBABILITY = 1e-12
_MAX_RELATIVE_CONFIDENCE = 0.99
_NUMBER = r"-?\d*\.?\d+"
_RANGE_PATTERN = re.compile(rf"(.+?)\s*:\s*({_NUMBER})?\s*\.\.\s*({_NUMBER})?")


@dataclass
class Query:
    """The weights and ranges of a query, with one entry for each tag or descriptor."""

    weights: np.ndarray
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray

    @classmethod
    def parse(
        cls, query: str | Mapping[str, float], tags: Sequence[str], synonyms: Mapping[str, Sequence[str]] | None = None
    ) -> Self:
        """Parse a `query` on `tags`, which it may name by their `synonyms`.

        A term that equals a tag's name is that tag, even if it contains `-`, `:` or `,`. A query of only ranges ranks
        by their values: descending, or ascending for a range without a lower bound.
        """
        names = [(name, index) for index, tag in enumerate(tags) for name in (synonyms or {}).get(tag, ())]
        names += [(tag, index) for index, tag in enumerate(tags)]
        index_by_name = {fold_case(name): index for name, index in names}
        index_by_key = {make_tag_key(name): index for name, index in names}

        def find_index(name: str) -> int:
            index = index_by_name.get(fold_case(name), index_by_key.get(make_tag_key(name)))
            if index is None:
                raise make_unknown_name_error("tag", name, tags)
            return index

        parsed = cls(np.zeros(len(tags)), np.full(len(tags), -np.inf), np.full(len(tags), np.inf))
        if isinstance(query, str):
            parts = []
            for part in filter(str.strip, query.split(",")):
                match = _RANGE_PATTERN.fullmatch(part.strip())
                if match and fold_case(part) not in index_by_name:
                    require(not match[1].startswith("-"), f"a range cannot be negated, got {part.strip()!r}")
                    parsed._add_range(find_index(match[1]), match)
                else:
                    parts.append(part)
            terms = list(_iter_terms(parts, index_by_name))
        else:
            terms = list(query.items())
        for name, weight in terms:
            index = find_index(name)
            require(math.isfinite(weight), f"the weight of {name!r} must be a finite number, got {weight}")
            parsed.weights[index] += weight
        if not terms:
            parsed.weights[np.isfinite(parsed.upper_bounds)] = -1
            parsed.weights[np.isfinite(parsed.lower_bounds)] = 1
        example = "'piano:2, slow, -vocal'"
        require(parsed.weights.any(), f"the query must give a tag a weight, as in {example}, got {query!r}")
        return parsed

    def score_songs(self, confidence: np.ndarray) -> np.ndarray:
        """Return the weighted geometric mean of each row of the (songs, tags) `confidence`, from 0 to 1.

        A product does not depend on the scale of a tag's confidences, so a rare tag counts as much as a common one.
        For the same reason, a tag's absence is measured relative to its highest confidence among the songs.
        """
        columns = np.flatnonzero(self.weights)
        weights = self.weights[columns]
        presence = np.maximum(confidence[:, columns], _MIN_PROBABILITY)
        scales = np.minimum(np.fmax.reduce(presence, axis=0) / _MAX_RELATIVE_CONFIDENCE, 1)
        absence = np.maximum(1 - presence / scales, _MIN_PROBABILITY)
        log_scores = np.log(np.where(weights > 0, presence, absence)) @ np.abs(weights)
        return np.nan_to_num(np.exp(log_scores / np.abs(weights).sum()))

    def match_ranges(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of the (songs, tags) `values` that are within every range, bounds included."""
        has_range = np.isfinite(self.lower_bounds) | np.isfinite(self.upper_bounds)
        return (((values >= self.lower_bounds) & (values <= self.upper_bounds)) | ~has_range).all(axis=1)

    def _add_range(self, index: int, match: re.Match[str]) -> None:
        """Intersect the range at `index` with the one that `_RANGE_PATTERN` found in `match`."""
        lower_bound = float(match[2] or -np.inf)
        upper_bound = float(match[3] or np.inf)
        is_valid = bool(match[2] or match[3]) and lower_bound <= upper_bound
        require(is_valid, f"a range must be LOW..HIGH, LOW.. or ..HIGH, as in 'energy:0.7..', got {match[0]!r}")
        self.lower_bounds[index] = max(self.lower_bounds[index], lower_bound)
        self.upper_bounds[index] = min(self.upper_bounds[index], upper_bound)


def _iter_terms(parts: list[str], known_names: Mapping[str, int]) -> Iterator[tuple[str, float]]:
    """Yield the name and weight of each term in the comma-separated `parts` of a query."""
    while parts:
        # A tag may contain commas, so use the longest sequence of parts that names one, or else a single part.
        for size in range(min(len(parts), _MAX_PARTS_PER_TERM), 0, -1):
            name, weight = _parse_term(",".join(parts[:size]), known_names)
            if fold_case(name) in known_names:
                break
        yield name, weight
        parts = parts[name.count(",") + 1 :]


def _parse_term(text: str, known_names: Mapping[str, int]) -> tuple[str, float]:
    """Split `text` of the form `[+-]name[:weight]` into the name and the signed weight."""
    name = text.strip()
    weight = 1.0
    if fold_case(name) not in known_names and fold_case(name.removeprefix("-")) not in known_names and ":" in name:
        prefix, _, suffix = name.rpartition(":")
        try:
            weight = float(suffix)
            name = prefix.strip()
        except ValueError:
            if fold_case(prefix.strip().removeprefix("-")) in known_names and "," not in suffix:
                raise UsageError(
                    f"in {name!r}, the weight after the colon must be a number, or a range such as 0.7.."
                ) from None
    if fold_case(name) not in known_names and name.startswith(("-", "+")):
        return name[1:].strip(), -weight if name[0] == "-" else weight
    return name, weight
