import pytest

from mirtag.datasets import Table


@pytest.fixture
def load_table(tmp_path):
    """Return a function that writes a label table, and optionally a feature table, and loads them."""

    def load_corpus(text, features=None, **settings):
        (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        if features:
            (tmp_path / "features.csv").write_bytes(features.encode())
            settings["features_path"] = str(tmp_path / "features.csv")
        return Table(path=str(tmp_path / "labels.csv"), **settings).load()

    return load_corpus


@pytest.fixture
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def create_files():
    """Return a function that creates files under a directory, each with its own name as content."""

    def write_files(directory, *names):
        for name in names:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(name, "utf-8")

    return write_files
