"""Download of musicnn's weights from its authors' release, and their one-time conversion to .npz files.

The release is only unzipped, never installed or executed. Its checkpoints are parsed without TensorFlow.
"""

import hashlib
import io
import logging
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mirtag.core.data_directory import get_data_directory
from mirtag.core.download import DownloadError, download_wheel
from mirtag.core.files import expand_user_path, write_atomically
from mirtag.errors import MirtagError

log = logging.getLogger(__name__)


SOURCE_VARIABLE = "MIRTAG_MUSICNN"
_REQUIREMENT = "musicnn==0.1.0"
_WHEEL_PATTERN = "musicnn-0.1.0-*.whl"
_WHEEL_SHA256 = "f38a4890c648c1ddbb141c5d96d2b0a8cfcd36746002d896989f7b88beb65cfa"
_CHECKPOINT_SHA256 = {
    "MSD_musicnn/.index": "87f3e0f3550c8d3bafc840374003e5c8af5eeb5ecf6add61af09a7822d3282c8",
    "MSD_musicnn/.data-00000-of-00001": "8579734ee6388f799ed0def4bbd0d1fdcbeaf213ef2a9dc860917bd76a303de6",
    "MTT_musicnn/.index": "da2d7bb670b2b31e9bc441bb1bd75eca31b5b061f963cc1f9630c1aff3238f57",
    "MTT_musicnn/.data-00000-of-00001": "041f3935e981a65cea739842d30c188d3a7d2adf4410955c8668eb3de4a5acab",
}
_OFFLINE_HINT = (
    f"On a machine with a network, run `pip download --no-deps {_REQUIREMENT}`; then set {SOURCE_VARIABLE} to that "
    "file or its folder. `experiment=no_weights` trains with no download."
)

_bundled_weight_directories: list[Path] = []

Tensors = dict[str, np.ndarray]


def load_weights(network: str) -> Tensors:
    """Return the tensors of `network` (`msd` or `mtt`) by TensorFlow name, fetching them if missing or corrupt."""
    from filelock import FileLock

    directory = get_data_directory() / "weights"
    for search_directory in (*_bundled_weight_directories, directory):
        tensors = _read_weights(search_directory, network)
        if tensors:
            return tensors
    with FileLock(directory / "musicnn.lock"):  # concurrent commands download only once
        if not _read_weights(directory, network):
            _save_weights(directory, _read_local_release() or _download_release())
    return _read_weights(directory, network)


def export_weights(networks: Iterable[str], directory: Path) -> None:
    """Write the weights of each of `networks` to an .npz file in `directory`."""
    for network in networks:
        directory.mkdir(parents=True, exist_ok=True)
        np.savez(_get_weights_path(directory, network), allow_pickle=False, **load_weights(network))


def use_weights(directory: Path) -> None:
    """Make `load_weights` search `directory` before the data directory, for the rest of this process."""
    _bundled_weight_directories.append(directory)


def _read_weights(directory: Path, network: str) -> Tensors:
    """Return the saved tensors of `network`, or an empty dict if the file is missing or fails its CRC check."""
    path = _get_weights_path(directory, network)
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as arrays:
        return dict(arrays)
    return {}


def _get_weights_path(directory: Path, network: str) -> Path:
    return directory / f"musicnn-0.1.0-{network}.npz"


def _save_weights(directory: Path, files: dict[str, bytes]) -> None:
    """Convert the checkpoint `files` of both networks, msd and mtt, to .npz files in `directory`."""
    for network in ("msd", "mtt"):
        index, data = (files[name] for name in _CHECKPOINT_SHA256 if name.startswith(network.upper()))
        with write_atomically(_get_weights_path(directory, network)) as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, **_parse_checkpoint(index, data))


def _read_local_release() -> dict[str, bytes]:
    """Return the checkpoint files from the wheel, its directory or the unpacked wheel that MIRTAG_MUSICNN names.

    Return {} if the variable is unset. Raise `MirtagError` if it names no release, or a checksum differs.
    """
    if not os.environ.get(SOURCE_VARIABLE):
        return {}
    source = expand_user_path(os.environ[SOURCE_VARIABLE])
    if source.is_file():
        return _read_wheel(source)
    if wheel := next(source.glob(_WHEEL_PATTERN), None):
        return _read_wheel(wheel)
    for root in (source, source / "musicnn"):
        if all((root / name).is_file() for name in _CHECKPOINT_SHA256):
            return {name: _read_verified_file(root / name, checksum) for name, checksum in _CHECKPOINT_SHA256.items()}
    raise MirtagError(f"{SOURCE_VARIABLE}={source} contains no release of musicnn. {_OFFLINE_HINT}")


def _download_release() -> dict[str, bytes]:
    """Return the checkpoint files, downloaded with pip so that the user's index, proxy and certificates apply."""
    log.warning(
        "Downloading musicnn's weights, once (29 MB; by J. Pons and X. Serra, © MTG-UPF, ISC licence), "
        "from your package index into %s",
        get_data_directory() / "weights",
        extra={"is_notice": True},
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            return _read_wheel(download_wheel(_REQUIREMENT, _WHEEL_SHA256, Path(temporary_directory)))
        except DownloadError as error:
            raise MirtagError(f"musicnn's weights could not be downloaded:\n{error}\n{_OFFLINE_HINT}") from None


def _read_wheel(wheel: Path) -> dict[str, bytes]:
    """Return the checkpoint files in `wheel` by name. Raise `MirtagError` if its SHA-256 is not the release's."""
    with zipfile.ZipFile(io.BytesIO(_read_verified_file(wheel, _WHEEL_SHA256))) as archive:
        return {name: archive.read(f"musicnn/{name}") for name in _CHECKPOINT_SHA256}


def _read_verified_file(file: Path, checksum: str) -> bytes:
    """Return the bytes of `file`. Raise `MirtagError` if their SHA-256 is not `checksum`."""
    data = file.read_bytes()
    actual = hashlib.sha256(data).hexdigest()
    if actual != checksum:
        raise MirtagError(f"{file.name} is not from {_REQUIREMENT}: its SHA-256 must be {checksum}, got {actual}")
    return data


def _parse_checkpoint(index: bytes, data: bytes) -> Tensors:
    """Return the float32 tensors of a TensorFlow checkpoint by name, without the optimiser's state.

    `index` is a LevelDB table with one uncompressed block. Each key is a tensor's name, and each value a protobuf
    message with its shape (field 2), and its offset (field 4) and size (field 5) in `data`.
    """
    tensors = {}
    for name, message in _iter_index_entries(index):
        if name.startswith(("conv2d", "dense", "batch_normalization")) and "Adam" not in name:
            fields = dict(_iter_protobuf_fields(message))
            dimensions = [dict(_iter_protobuf_fields(value)) for _, value in _iter_protobuf_fields(fields[2])]
            values = np.frombuffer(data, "<f4", count=fields[5] // 4, offset=fields.get(4, 0))
            tensors[name] = values.reshape([dimension[1] for dimension in dimensions])
    return tensors


def _iter_index_entries(index: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the prefix-compressed keys of `index` with their values. An empty suffix after the first ends the block."""
    stream = io.BytesIO(index)
    key = b""
    while True:
        is_first = not stream.tell()
        prefix_length, suffix_length, value_length = (_read_varint(stream) for _ in range(3))
        if not suffix_length and not is_first:
            return
        key = key[:prefix_length] + stream.read(suffix_length)
        yield key.decode(), stream.read(value_length)


def _iter_protobuf_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value (an integer or bytes) of each field of `message`."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        field_number, wire_type = divmod(_read_varint(stream), 8)
        if wire_type == 0:  # varint
            yield field_number, _read_varint(stream)
        elif wire_type == 2:  # length-delimited
            yield field_number, stream.read(_read_varint(stream))
        else:  # fixed32
            yield field_number, stream.read(4)


def _read_varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
    return value | byte << shift
