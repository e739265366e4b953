import sys

import pytest

from mirtag.cli import format_command


@pytest.mark.parametrize(
    ("platform", "path", "expected"),
    [
        ("linux", "my music", "mirtag undo 'my music'"),
        ("win32", "C:\\Music", "mirtag undo C:\\Music"),
        ("win32", "C:\\R&B", 'mirtag undo "C:\\R&B"'),
        ("win32", "C:\\My Music\\", 'mirtag undo "C:\\My Music\\\\"'),
    ],
)
def test_path_is_quoted_for_platform_shell(monkeypatch, platform, path, expected):
    monkeypatch.setattr(sys, "platform", platform)
    assert format_command(["mirtag", "undo", path]) == expected
