import json
import os

import pytest

from mirtag.core.files import get_file_signature, write_atomically
from mirtag.core.text import write_json, write_text


def test_interrupted_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "a.json"
    write_json(path, {"日本語": 1})
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert json.loads(path.read_bytes()) == {"日本語": 1}
    assert os.listdir(tmp_path) == ["a.json"]


def test_write_error_names_the_target_path(tmp_path):
    directory = tmp_path / "directory"
    directory.mkdir()
    with pytest.raises(IsADirectoryError) as error_info:
        write_text(directory, "text")
    assert error_info.value.filename == str(directory)


def test_file_signature_changes_when_modification_time_is_restored(tmp_path):
    path = tmp_path / "a"
    path.write_text("one")
    old_signature = get_file_signature(path)
    old_status = path.stat()
    write_text(path, "two")
    os.utime(path, ns=(old_status.st_atime_ns, old_status.st_mtime_ns))
    assert get_file_signature(path) != old_signature
