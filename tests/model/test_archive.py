import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import skops.io
from sklearn.preprocessing import FunctionTransformer

import mirtag
from mirtag.errors import FileError
from mirtag.model import archive


@pytest.fixture
def valid_path(trained_result):
    return trained_result.folder / "model.mirtag"


@pytest.fixture
def invalid_path(tmp_path):
    return tmp_path / "invalid.mirtag"


def copy_with_edited_manifest(source_path, target_path, old_text, new_text):
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(target_path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "manifest.json":
                content = content.decode().replace(old_text, new_text)
            target.writestr(name, content)


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: content[:-200], id="truncated"),
        pytest.param(lambda content: content[:3000] + bytes(50) + content[3050:], id="overwritten"),
        pytest.param(lambda content: pickle.dumps({}), id="pickle"),
    ],
)
def test_corrupt_file_is_rejected(valid_path, invalid_path, corrupt):
    invalid_path.write_bytes(corrupt(valid_path.read_bytes()))
    with pytest.raises(FileError, match=r"invalid\.mirtag: damaged"):
        mirtag.load(invalid_path)


def test_newer_format_is_rejected(valid_path, invalid_path):
    copy_with_edited_manifest(valid_path, invalid_path, '"version": ', '"version": 9')
    with pytest.raises(FileError, match="newer mirtag"):
        mirtag.load(invalid_path)


def test_zip_file_without_manifest_is_rejected(trained_result):
    with pytest.raises(FileError, match="not a mirtag model"):
        mirtag.load(trained_result.folder / "out_of_fold.npz")


def test_unregistered_class_is_rejected_without_import(valid_path, invalid_path, tmp_path, monkeypatch):
    (tmp_path / "unregistered.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    copy_with_edited_manifest(valid_path, invalid_path, "mirtag.taggers.LMSA", "unregistered.Tagger")
    with pytest.raises(FileError, match=r"needs unregistered\.Tagger"):
        mirtag.load(invalid_path)


def test_skops_member_with_untrusted_type_is_rejected(valid_path, invalid_path):
    copy_with_edited_manifest(valid_path, invalid_path, '{"array": "0.npy"}', '{"skops": "x.skops"}')
    with zipfile.ZipFile(invalid_path, "a") as file:
        file.writestr("x.skops", skops.io.dumps(FunctionTransformer(json.loads)))
    with pytest.raises(FileError, match=r"not json\.loads"):
        mirtag.load(invalid_path)


def test_file_above_uncompressed_size_limit_is_rejected(monkeypatch):
    file = io.BytesIO()
    archive.dump(np.zeros(10_000), file)
    monkeypatch.setattr(archive, "MAX_BYTES", 50_000)
    with pytest.raises(archive.ArchiveError, match="limit"):
        archive.load(file)
