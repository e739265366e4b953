"""Saving figures."""

import warnings

import pytest

from mirtag.reports import plots


@pytest.mark.parametrize("image_format", ["png", "svg", "pdf"])
def test_missing_glyph_and_collapsed_layout_emit_no_warning(tmp_path, image_format):
    path = tmp_path / f"plot.{image_format}"
    with warnings.catch_warnings(action="error", category=UserWarning):
        plots.plot_intervals(path, "𓀀 日本語", {"\n" * 30: {"system": (0.5, 0.4, 0.6)}})
    assert path.is_file()
