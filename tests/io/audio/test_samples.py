"""Silence detection on samples."""

import numpy as np

from mirtag.io.audio.samples import find_audible_span


def test_audible_span_crosses_chunk_boundaries():
    samples = np.zeros(3 << 20, np.float32)
    samples[[5, 1_500_000, 2_500_000]] = [1e-4, 1, -0.1]
    assert find_audible_span(samples) == slice(1_500_000, 2_500_001)
