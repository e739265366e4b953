"""Serialization of fitted components to one zip file, without pickle.

`manifest.json` holds the structure, arrays and tensors are `.npy` members, and scikit-learn objects are skops members.
Loading instantiates only registered components and scikit-learn's classes, regardless of the file's contents.
"""

import functools
import io
import json
import sys
import warnings
import zipfile
from importlib import import_module
from typing import IO, Any

import numpy as np

from mirtag.core.component import Component
from mirtag.core.keys import get_declared_version
from mirtag.core.registry import BUILT_IN, find_registered_classes, import_target
from mirtag.core.version import VERSION
from mirtag.data.views import Views
from mirtag.errors import MirtagError
from mirtag.model.migration import upgrade_component_node, upgrade_component_state

FORMAT = "mirtag"
FORMAT_VERSION = 4
MAX_BYTES = 8 << 30
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 64 << 20
_BUILT_IN_PACKAGES = ("mirtag.features", "mirtag.references", "mirtag.taggers")


class ArchiveError(MirtagError):
    """A value that cannot be serialized, or a file that cannot be deserialized."""


def dump(value: Any, file: IO[bytes], *, compress: bool = True) -> None:
    """Write `value` to `file` as a zip archive, which is deflated if `compress` is True."""
    compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        manifest = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": VERSION}
        manifest["content"] = _Writer(archive).encode_value(value)
        archive.writestr(_MANIFEST, json.dumps(manifest))


def load(file: IO[bytes]) -> Any:
    """Read the value that `dump` wrote to `file`. Raises `ArchiveError` if it is corrupt, untrusted or too new."""
    try:
        with zipfile.ZipFile(file) as archive:
            if _MANIFEST not in archive.namelist():
                raise ArchiveError("not a mirtag model")
            _check_uncompressed_size(archive)
            if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
                raise ArchiveError(f"{_MANIFEST} unpacks to more than the limit of {_MAX_MANIFEST_BYTES >> 20} MB")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest.get("format") != FORMAT:
                raise ArchiveError("not a mirtag model")
            if manifest["version"] > FORMAT_VERSION:
                raise ArchiveError(
                    f"written by a newer mirtag ({manifest['written_by']}, format {manifest['version']}); "
                    f"this one reads up to format {FORMAT_VERSION}. Upgrade mirtag."
                )
            return _Reader(archive, manifest["version"]).decode_node(manifest["content"])
    except MirtagError:
        raise
    except Exception as error:  # zipfile, json, NumPy and skops raise many unrelated types
        raise ArchiveError(f"damaged, or not a mirtag model ({type(error).__name__}: {error})") from error


def round_trip_value(value: Any) -> Any:
    """Serialize `value` in memory and return the deserialized copy."""
    file = io.BytesIO()
    dump(value, file, compress=False)
    return load(file)


def has_plugins(value: object) -> bool:
    """Return True if any component in `value`, at any depth, is defined outside mirtag."""
    if isinstance(value, Component):
        return not type(value).__module__.startswith("mirtag.") or has_plugins(value.state())
    if isinstance(value, dict):
        return any(map(has_plugins, value.values()))
    return isinstance(value, list | tuple) and any(map(has_plugins, value))


def _check_uncompressed_size(archive: zipfile.ZipFile) -> None:
    """Raise `ArchiveError` if the members of `archive` unpack to more than `MAX_BYTES` in total."""
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ArchiveError(f"unpacks to more than the limit of {MAX_BYTES >> 30} GB")


def _find_class_sources() -> dict[str, str]:
    """Return the source (built-in, or a plugin's name) of each serializable component class, by its `_target_`."""
    return find_registered_classes() | dict.fromkeys(_list_built_in_targets(), BUILT_IN)


def _list_built_in_targets() -> list[str]:
    return [f"{package}.{name}" for package in _BUILT_IN_PACKAGES for name in import_module(package).__all__]


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.class_sources = _find_class_sources()

    def encode_value(self, value: Any) -> Any:
        """Return the manifest node of `value`, and write its arrays and estimators as archive members."""
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode_value(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode_value(list(value))}
        if isinstance(value, dict):
            node_type = "views" if isinstance(value, Views) else "dict"
            return {node_type: [[self.encode_value(key), self.encode_value(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            name = self._make_member_name("npy")
            with self.archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"array": name}
        if isinstance(value, Component):
            return self._encode_component(value)
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            return {"tensor": self.encode_value(value.detach().cpu().numpy())}
        if torch and isinstance(value, torch.nn.Module):
            raise ArchiveError("a network needs pickle; keep its `state_dict()`, and rebuild the network to predict")
        return self._encode_with_skops(value)

    def _encode_component(self, component: Component) -> dict[str, Any]:
        """Return a node with the class, source, state and version of `component`, or raise `ArchiveError`."""
        target = self._find_target(type(component))
        pairs = []
        for name, value in component.state().items():
            try:
                pairs.append([name, self.encode_value(value)])
            except (ArchiveError, TypeError, ValueError, AttributeError, NotImplementedError) as error:
                raise ArchiveError(f"cannot save {type(component).__name__}.{name}: {error}") from error
        stored_type = vars(type(component)).get("stored_type") or target
        node: dict[str, Any] = {"class": stored_type, "from": self.class_sources[target], "state": {"dict": pairs}}
        version = get_declared_version(type(component))
        if version is not None:
            node["version"] = version
        return node

    def _find_target(self, cls: type) -> str:
        """Return the `_target_` under which `cls` is registered. Raise `ArchiveError` if there is none."""
        for target in self.class_sources:
            if target.endswith(f".{cls.__name__}") and import_target(target) is cls:
                return target
        raise ArchiveError(f"{cls.__name__} cannot be saved until a YAML file registers it; see docs/plugins.md")

    def _encode_with_skops(self, value: Any) -> dict[str, str]:
        """Write `value` to a skops member and return its node. Raise `ArchiveError` if it could not be loaded."""
        import skops.io

        data = skops.io.dumps(value)
        _validate_skops_types(data)  # fail on saving for a value that could not be loaded
        name = self._make_member_name("skops")
        self.archive.writestr(name, data)
        return {"skops": name}

    def _make_member_name(self, suffix: str) -> str:
        return f"{len(self.archive.filelist)}.{suffix}"


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, format_version: int) -> None:
        self.archive = archive
        self.format_version = format_version

    @functools.cached_property
    def targets(self) -> dict[str, str]:
        """Return the `_target_` of each class that may be loaded, by its stored name."""
        targets = {target: target for target in _find_class_sources()}
        for target in _list_built_in_targets():
            package, _, name = target.rpartition(".")  # import_target would search for plugins on every call
            stored_type = vars(getattr(import_module(package), name)).get("stored_type")
            if stored_type:
                targets[stored_type] = target
        return targets

    def decode_node(self, node: Any) -> Any:
        """Return the value that the manifest `node` encodes."""
        match node:
            case list():
                return [self.decode_node(item) for item in node]
            case {"tuple": items}:
                return tuple(self.decode_node(items))
            case {"dict": pairs}:
                return {self.decode_node(key): self.decode_node(item) for key, item in pairs}
            case {"views": pairs}:
                return Views(self.decode_node({"dict": pairs}))
            case {"array": name}:
                with self.archive.open(name) as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # the checksum is verified at the member's end
                return array
            case {"tensor": array}:
                return import_module("torch").from_numpy(self.decode_node(array))
            case {"class": _, "from": _, "state": _}:
                return self._decode_component(node)
            case {"skops": name}:
                return _decode_with_skops(self.archive.read(name))
            case dict():
                raise ValueError(f"unknown manifest node with keys {list(node)[:5]}")
        return node

    def _decode_component(self, node: dict[str, Any]) -> Component:
        """Restore the component in `node` without calling `__init__`, upgrading the state of an older format.

        Raise `ArchiveError` if its class is not installed, is not a component, or has another version.
        """
        is_old_format = self.format_version < FORMAT_VERSION
        if is_old_format:
            node = upgrade_component_node(node)
        stored_type = node["class"]
        if stored_type not in self.targets:
            raise ArchiveError(
                f"needs {stored_type} from the plugin {node['from']}. Install it, or name its folder with "
                "--plugin-dir or MIRTAG_PLUGIN_DIR."
            )
        cls = import_target(self.targets[stored_type])
        if not (isinstance(cls, type) and issubclass(cls, Component)):
            raise ArchiveError(f"names {stored_type}, which is not a component")
        installed_version = get_declared_version(cls)
        if node.get("version", installed_version) != installed_version:
            raise ArchiveError(
                f"was trained on the features of {stored_type} version {node['version']}, and version "
                f"{installed_version} is installed. Train the model again, or install that version."
            )
        state = self.decode_node(node["state"])
        if is_old_format:
            upgrade_component_state(_get_built_in_type_names(cls), state, self.format_version)
        attribute_names = {key: name for name, key in cls.stored_names.items()}
        component = object.__new__(cls)
        vars(component).update({attribute_names.get(key, key): value for key, value in state.items()})
        return component


def _get_built_in_type_names(cls: type) -> set[str]:
    """Return the stored names, without their package, of the built-in classes that `cls` is or derives from."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("mirtag.")]
    return {(vars(base).get("stored_type") or base.__name__).rpartition(".")[2] for base in bases}


def _decode_with_skops(data: bytes) -> Any:
    """Load the skops `data`, ignoring version warnings. Raise `ArchiveError` if it is untrusted or unreadable."""
    import skops.io
    from sklearn.exceptions import InconsistentVersionWarning

    trusted = _validate_skops_types(data)
    with warnings.catch_warnings():
        # Tests open stored models of the built-in classifiers under each supported version.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        try:
            return skops.io.loads(data, trusted=trusted)
        except (TypeError, ValueError, AttributeError) as error:
            raise ArchiveError(f"holds a classifier that this version of scikit-learn cannot read ({error})") from error


def _validate_skops_types(data: bytes) -> list[str]:
    """Return the types in the skops `data` that skops does not trust by default.

    Raise `ArchiveError` if one is not a scikit-learn class, or if `data` unpacks to more than `MAX_BYTES`.
    """
    import skops.io

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_uncompressed_size(archive)
    names = skops.io.get_untrusted_types(data=data)
    for name in names:
        is_excluded = any(part in name for part in (".tests", ".externals", "._build", "__"))
        cls = import_target(name) if name.startswith("sklearn.") and not is_excluded else None
        if not (isinstance(cls, type) and cls.__module__.startswith("sklearn.")):
            raise ArchiveError(f"a model holds only arrays, built-in values and scikit-learn objects, not {name}")
    return names
