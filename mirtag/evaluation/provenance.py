"""A run's provenance: the versions of its code and the hashes of its songs, which a replay compares with the present.

The code is mirtag, installed plugins, local plugins and their dependencies. mirtag and installed plugins can be written
as wheels, because no package index may have them.
"""

import base64
import functools
import hashlib
import itertools
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
import xxhash
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mirtag.core import registry
from mirtag.core.keys import compute_digest, find_imported_modules, find_source_files
from mirtag.core.version import VERSION, compute_code_hash, find_package_files
from mirtag.errors import format_truncated_list
from mirtag.training.inputs import Inputs

CODE_DIRECTORY = "code"
SONGS_FILE = "songs.npz"
_ZIP_EPOCH = (1980, 1, 1, 0, 0, 0)
_MAX_LISTED_ITEMS = 12


class Package(NamedTuple):
    """The current files of mirtag or of a plugin. In an editable install, they may have changed since installation."""

    name: str
    version: str
    """Ends in a hash of the files."""
    files: dict[str, Path]
    requires: list[str]
    entry_points: str

    @property
    def stem(self) -> str:
        """Return the name and version as they appear in a wheel's file names."""
        return f"{self.name.replace('-', '_')}-{self.version}"

    @property
    def wheel_name(self) -> str:
        """Return the file name of the package's wheel."""
        return f"{self.stem}-py3-none-any.whl"


@dataclass
class CodeProvenance:
    """The code that a run's components come from."""

    packages: list[Package]
    """mirtag, and the installed plugins that the run uses."""
    local_files: dict[str, Path]
    """The files of local plugins that the run uses, by `<plugin directory's name>/<relative path>`."""

    @classmethod
    def from_components(cls, configs: Mapping[str, object], choices: Mapping[str, str]) -> Self:
        """Find the code of the components whose `configs` and registered names (`choices`) are given by group."""
        targets = {target for target in _iter_targets(configs) if not target.startswith(("mirtag.", "sklearn."))}
        entries = []
        for group in registry.ALL_GROUPS:
            for entry in registry.find_entries(group).values():
                is_selected = entry.name == choices.get(group)
                if entry.source != registry.BUILT_IN and (is_selected or not targets.isdisjoint(entry.targets)):
                    entries.append(entry)
        modules = {registry.import_target(target).__module__ for target in targets}
        modules |= {target.rpartition(".")[0] for target in targets}
        files = {entry.file for entry in entries}.union(*map(find_source_files, modules))
        local_files = {}
        for directory in map(Path, registry.get_plugin_dirs()):
            for file in sorted(files):
                if file.is_relative_to(directory) and not _is_installed_file(file):
                    local_files[f"{directory.name}/{file.relative_to(directory).as_posix()}"] = file
        plugin_names = sorted({entry.source for entry in entries} - set(registry.get_plugin_dirs()))
        return cls([_inspect_mirtag_package(), *map(_inspect_plugin_package, plugin_names)], local_files)

    @functools.cached_property
    def libraries(self) -> dict[str, str]:
        """Return the installed version of each direct or transitive dependency."""
        local_modules = {"mirtag"}
        imported_modules: set[str] = set()
        for name, file in self.local_files.items():
            local_modules.update(Path(name).with_suffix("").parts)
            if file.suffix == ".py":
                imported_modules.update(find_imported_modules(file))
        requirements = [requirement for package in self.packages for requirement in package.requires]
        requirements += _find_distributions(imported_modules - local_modules - sys.stdlib_module_names)
        versions = _resolve_installed_versions(requirements)
        return {name: version for name, version in versions.items() if name not in self.versions}

    @property
    def versions(self) -> dict[str, str]:
        """Return the version of mirtag and of each plugin. A local plugin's version is a hash of its files."""
        versions = {package.name: package.version for package in self.packages}
        hashes = self._hash_local_files()
        for directory in dict.fromkeys(name.partition("/")[0] for name in hashes):
            file_hashes = [value for name, value in hashes.items() if name.startswith(f"{directory}/")]
            versions[f"local.{directory}"] = xxhash.xxh32_hexdigest("".join(file_hashes).encode())
        return versions

    def to_dict(self) -> dict[str, dict[str, str]]:
        """Return the versions and the hashes of local files, as run.json stores them."""
        versions = {package.name: package.version for package in self.packages} | self.libraries
        system = {"Python": platform.python_version(), "the platform": f"{platform.system()} {platform.machine()}"}
        return {"versions": system | versions, "local_files": self._hash_local_files()}

    def copy_local_files(self, output_directory: Path) -> None:
        """Copy `local_files` to `output_directory`, each of whose subdirectories then works as a `plugin_dir`."""
        for name, file in self.local_files.items():
            destination = output_directory / name
            destination.parent.mkdir(parents=True, exist_ok=True)
            if file.resolve() != destination.resolve():
                shutil.copyfile(file, destination)

    def _hash_local_files(self) -> dict[str, str]:
        return {name: hash_file(file) for name, file in self.local_files.items()}


@dataclass
class SongHashes:
    """(songs,) hashes of each labelled song, which depend on neither the file locations nor the extractor."""

    ids: np.ndarray
    inputs: np.ndarray
    """The hash of the audio or frames, the lyrics and the table row."""
    labels: np.ndarray
    """The hash of the labels, the artist and the predefined fold."""

    @classmethod
    def from_inputs(cls, inputs: Inputs) -> Self:
        """Hash the labelled songs of `inputs`."""
        songs = inputs.corpus.songs
        audio_hashes = inputs.audio_hashes or [""] * len(inputs.checksums)
        input_hashes = np.empty(len(songs), np.uint64)
        label_hashes = np.empty(len(songs), np.uint64)
        for row, song in enumerate(songs):
            words = song.words and sorted(song.words.items())
            input_hashes[row] = _hash_values(audio_hashes[row] or inputs.checksums[row], words, array=song.vector)
            labels = (sorted(song.tags.items()), sorted(song.unknown), song.listeners)
            label_hashes[row] = _hash_values(*labels, song.artist, song.fold, song.original)
        return cls(np.array([song.id for song in songs]), input_hashes, label_hashes)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file that `save` wrote to `path`."""
        with np.load(path, allow_pickle=False) as arrays:
            return cls(ids=arrays["ids"], inputs=arrays["inputs"], labels=arrays["labels"])

    def save(self, file: IO[bytes]) -> None:
        """Write the arrays to `file` as songs.npz, whose keys are a stored format."""
        np.savez_compressed(file, ids=self.ids, inputs=self.inputs, labels=self.labels)

    def compute_fingerprint(self) -> str:
        """Compute one hash of all songs' inputs and labels, in their order."""
        return compute_digest(self.inputs, self.labels)[:16]

    def format_differences(self, previous: "SongHashes") -> list[str]:
        """Return a line for each way in which these songs differ from `previous`."""
        if np.array_equal(self.inputs, previous.inputs) and np.array_equal(self.labels, previous.labels):
            return [] if np.array_equal(self.ids, previous.ids) else ["The songs are the same, under other names."]
        rows = {name: row for row, name in enumerate(self.ids.tolist())}
        old_rows = {name: row for row, name in enumerate(previous.ids.tolist())}
        common = [name for name in rows if name in old_rows]
        changed_inputs = [name for name in common if self.inputs[rows[name]] != previous.inputs[old_rows[name]]]
        changed_labels = [name for name in common if self.labels[rows[name]] != previous.labels[old_rows[name]]]
        changes = {
            "missing": [name for name in old_rows if name not in rows],
            "new": [name for name in rows if name not in old_rows],
            "with other audio, features or lyrics": changed_inputs,
            "with other labels, artists or folds": changed_labels,
        }
        lines = [f"Songs {key} ({len(ids)}): {format_truncated_list(ids, 5)}." for key, ids in changes.items() if ids]
        return lines or ["The songs are in another order."]


def format_code_differences(
    previous: Mapping[str, Mapping[str, str]], current: Mapping[str, Mapping[str, str]]
) -> list[str]:
    """Return lines on the versions and local files that changed from `previous` to `current`, both from `to_dict`."""
    old_versions = previous["versions"]
    new_versions = current["versions"]
    changed = [
        f"{name} was {old_versions.get(name, 'not used')} and is {new_versions.get(name, 'not used')}"
        for name in {**old_versions, **new_versions}
        if old_versions.get(name) != new_versions.get(name)
    ]
    edited = [name for name, value in previous["local_files"].items() if value not in current["local_files"].values()]
    lists = {"Other versions": changed, "Other source of local plugins": edited}
    return [f"{key}: {format_truncated_list(items, _MAX_LISTED_ITEMS, '; ')}." for key, items in lists.items() if items]


def write_wheel(package: Package, output_directory: Path) -> None:
    """Write a reproducible wheel of `package`, without the requirements of its extras, to `output_directory`."""
    dist_info = f"{package.stem}.dist-info"
    requires = "".join(f"Requires-Dist: {text}\n" for text in package.requires if not _has_extra_marker(text))
    metadata_files = {
        "METADATA": f"Metadata-Version: 2.1\nName: {package.name}\nVersion: {package.version}\n{requires}",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: mirtag\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": package.entry_points,
    }
    members = {name: file.read_bytes() for name, file in package.files.items()}
    members |= {f"{dist_info}/{name}": text.encode() for name, text in metadata_files.items()}
    record = [f'"{name}",sha256={_hash_wheel_member(data)},{len(data)}\n' for name, data in members.items()]
    members[f"{dist_info}/RECORD"] = "".join([*record, f"{dist_info}/RECORD,,\n"]).encode()
    output_directory.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(output_directory / package.wheel_name, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name, _ZIP_EPOCH), data, zipfile.ZIP_DEFLATED, compresslevel=1)


def hash_file(file: Path) -> str:
    """Return a hash of the content of `file`."""
    return xxhash.xxh3_64_hexdigest(file.read_bytes())


def get_git_commit() -> str:
    """Return the HEAD commit of the working directory, or else of mirtag's checkout; empty if there is neither."""
    if not shutil.which("git"):
        return ""
    directories = [Path.cwd()]
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        directories.append(checkout)
    for directory in directories:
        git = subprocess.run(["git", "rev-parse", "HEAD"], cwd=directory, capture_output=True, text=True, check=False)
        if git.returncode == 0:
            return git.stdout.strip()
    return ""


def _inspect_mirtag_package() -> Package:
    """Describe mirtag's own files and requirements, with the hash of its code in the version."""
    requires = metadata.distribution("mirtag").requires or []
    entry_points = "[console_scripts]\nmirtag = mirtag.cli:main\n"
    return Package("mirtag", f"{VERSION}+h{compute_code_hash()}", find_package_files(), requires, entry_points)


@functools.cache
def _inspect_plugin_package(name: str) -> Package:
    """Describe the plugin distribution `name`, without hidden files or bytecode, with a content hash in its version."""
    distribution = metadata.distribution(name)
    files: dict[str, Path] = {}
    for entry_point in distribution.entry_points.select(group="mirtag.plugins"):
        directory = Path(import_module(entry_point.module.partition(".")[0]).__path__[0])
        for file in sorted(directory.rglob("*")):
            if file.is_file() and not _is_excluded_file(file.relative_to(directory)):
                files[file.relative_to(directory.parent).as_posix()] = file
    content_hash = hashlib.sha256(b"".join(path.encode() + file.read_bytes() for path, file in files.items()))
    version = f"{distribution.version.partition('+')[0]}+h{content_hash.hexdigest()[:8]}"
    entry_points = distribution.read_text("entry_points.txt") or ""
    return Package(canonicalize_name(name), version, files, distribution.requires or [], entry_points)


def _resolve_installed_versions(requirements: Iterable[str]) -> dict[str, str]:
    """Return the versions of `requirements` and of their transitive dependencies, omitting any not installed."""
    versions: dict[str, str] = {}
    pending = [(text, "") for text in requirements]
    visited = set()
    while pending:
        text, extra = pending.pop()
        # Most requirements belong to unused extras, and parsing them is slow.
        if (text, extra) in visited or (_has_extra_marker(text) and not extra):
            continue
        visited.add((text, extra))
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            name = canonicalize_name(requirement.name)
            with suppress(metadata.PackageNotFoundError):
                versions[name], dependencies = _read_version_and_requirements(name)
                pending += itertools.product(dependencies, ("", *requirement.extras))
    return dict(sorted(versions.items()))


@functools.cache
def _read_version_and_requirements(name: str) -> tuple[str, list[str]]:
    """Return the version and requirements of the distribution `name`.

    Read only the metadata headers, since `importlib.metadata` would parse the long description twice.
    """
    distribution = metadata.distribution(name)
    text = distribution.read_text("METADATA")
    if not text:
        return distribution.version, distribution.requires or []
    headers = re.findall(r"^(Version|Requires-Dist): (.*?)\r?$", text.partition("\n\n")[0], re.MULTILINE)
    return dict(headers)["Version"], [value for key, value in headers if key != "Version"]


def _find_distributions(modules: set[str]) -> list[str]:
    """Return the names of the installed distributions that provide the top-level `modules`."""
    if not modules:
        return []
    distributions = metadata.packages_distributions()
    return sorted({name for module in modules for name in distributions.get(module, ())})


def _has_extra_marker(requirement: str) -> bool:
    return "extra" in requirement.partition(";")[2]


def _iter_targets(config: object) -> Iterator[str]:
    """Yield every `_target_` in the nested `config`."""
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield config["_target_"]
        config = list(config.values())
    if isinstance(config, list):
        for value in config:
            yield from _iter_targets(value)


def _is_excluded_file(file: Path) -> bool:
    """Return whether `file` is bytecode or hidden, like a checkout's `.env` with secrets."""
    return any(part.startswith(".") or part == "__pycache__" for part in file.parts)


def _is_installed_file(file: Path) -> bool:
    """Return whether `file` is in a virtual environment or in mirtag itself, either of which `plugin_dir` may hold."""
    return "site-packages" in file.parts or file.is_relative_to(Path(__file__).parents[1])


def _hash_wheel_member(data: bytes) -> str:
    """Return the SHA-256 of `data` in unpadded URL-safe base64, as a wheel's RECORD file requires."""
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def _hash_values(*values: object, array: np.ndarray | None = None) -> int:
    data = ascii(values).encode()
    if array is not None:
        data += array.tobytes()
    return xxhash.xxh3_64_intdigest(data)
