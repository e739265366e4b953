"""The release number, and a hash of the code that runs record beside it."""

import functools
import hashlib
from pathlib import Path

VERSION = "0.3.0"
_SOURCE_SUFFIXES = (".py", ".pyi", ".yaml", ".html", ".json", ".typed")


def find_package_files() -> dict[str, Path]:
    """Return every source file of mirtag, by its relative path in an installed package."""
    package = Path(__file__).parents[1]
    directories = {"mirtag": package}
    if not (package / "conf").is_dir():  # in a checkout, conf/ is beside the package
        directories["mirtag/conf"] = package.parent / "conf"
    files = {
        f"{name}/{file.relative_to(directory).as_posix()}": file
        for name, directory in directories.items()
        for file in directory.rglob("[!.]*")
        if file.suffix in _SOURCE_SUFFIXES
    }
    return dict(sorted(files.items()))


@functools.cache
def compute_code_hash() -> str:
    """Return a hash that is equal for equal code, in a checkout or installed, and on any platform."""
    hasher = hashlib.sha256()
    for name, file in find_package_files().items():
        hasher.update(f"{name}\0".encode() + file.read_bytes().replace(b"\r\n", b"\n"))
    return hasher.hexdigest()[:8]
