"""Linear heads on musicnn's outputs: further genres, moods, descriptors and speech.

`scripts/fit_heads.py` fits the coefficients in `heads.json`.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mirtag.data.views import Columns
from mirtag.tasks import pooling

COEFFICIENTS_FILE = Path(__file__).with_name("heads.json")
DESCRIPTORS = ("energy", "valence", "danceability")

Head = Mapping[str, Any]
"""A `bias`, and `weights` by the name of a summary column."""


@functools.cache
def load_coefficients() -> dict[str, Any]:
    """Return the contents of `heads.json`."""
    return json.loads(COEFFICIENTS_FILE.read_text("utf-8"))


def select_head_inputs(summaries: Columns, names: list[str]) -> np.ndarray:
    """Return the (songs, `names`) columns of `summaries`, with tag probabilities converted to logits."""
    values = summaries.select_values(names).astype(float)
    is_probability = np.array(["_tag_" in name for name in names])
    values[:, is_probability] = pooling.compute_logits(values[:, is_probability], exclusive=False)
    return values


def apply_head(head: Head, summaries: Columns) -> np.ndarray:
    """Return the linear output of `head` for each song of `summaries`."""
    weights = head["weights"]
    return select_head_inputs(summaries, list(weights)) @ np.array(list(weights.values())) + head["bias"]
