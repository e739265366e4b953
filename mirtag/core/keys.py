"""Cache keys: hashes of values, settings and source code, which change whenever a cached result would."""

import ast
import functools
import hashlib
import json
import secrets
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import xxhash

from mirtag.core.component import Component

# These modules affect no feature value, so their source is not part of any key.
_UNHASHED_MODULES = ("mirtag.core.component", "mirtag.core.keys", "mirtag.core.registry", "mirtag.errors")
_INSTALL_DIRECTORIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def compute_digest(*parts: object) -> str:
    """Hash `parts`, which are JSON values, arrays or components, into 32 hexadecimal digits.

    A component contributes its settings, its version or source code, and its `cache_key()`, but no fitted attribute.
    """
    return hashlib.blake2b(json.dumps(parts, default=_convert_to_json).encode(), digest_size=16).hexdigest()


def compute_fitted_digest(*parts: object) -> str:
    """Hash `parts`, including the fitted attributes of the components and scikit-learn estimators in them."""
    hasher = xxhash.xxh3_128()

    def hash_value(value: object) -> None:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            hasher.update(f"{value.shape}{value.dtype}".encode())
            hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, Component):
            hash_value([_get_prediction_version(type(value)), value.cache_key(), sorted(value.state().items())])
        elif isinstance(value, Mapping):
            hash_value(list(value.items()))
        elif isinstance(value, list | tuple | np.ndarray):
            hasher.update(f"[{len(value)}".encode())
            for item in value:
                hash_value(item)
        elif value is None or isinstance(value, str | int | float | np.generic):
            hasher.update(ascii(np.array(value).item()).encode())
        else:
            import joblib

            hash_value(joblib.hash(value))

    hash_value(parts)
    return hasher.hexdigest()


@functools.cache
def hash_module_source(name: str) -> str:
    """Hash the code in the `find_source_files` of the module `name`, ignoring comments, docstrings and formatting."""
    code = "".join(_parse_source(file)[0] for file in find_source_files(name))
    return hashlib.blake2b(code.encode(), digest_size=16).hexdigest()


@functools.cache
def get_library_versions(*names: str) -> str:
    """Return the installed versions of the distributions or top-level modules `names`, separated by spaces."""
    if not names:  # avoids a slow import
        return ""
    from importlib.metadata import PackageNotFoundError, packages_distributions, version

    try:
        return " ".join(map(version, names))
    except PackageNotFoundError:  # the distribution has another name, as essentia-tensorflow does for essentia
        return " ".join(version(package) for name in names for package in packages_distributions().get(name, ()))


def _convert_to_json(value: object) -> object:
    """Return a substitute for a `value` that `json.dumps` cannot encode."""
    if isinstance(value, Component):
        params = value.get_params(deep=False)
        settings = {name: setting for name, setting in params.items() if name not in value.not_in_key}
        return [_get_class_version(type(value)), settings, value.cache_key()]
    if isinstance(value, np.ndarray | np.generic):
        return [value.shape, str(value.dtype), hashlib.blake2b(value.tobytes()).hexdigest()]
    if isinstance(value, Mapping):
        return dict(value)
    return compute_fitted_digest(value)


def get_declared_version(cls: type[Component]) -> int | str | None:
    """Return the `version` that `cls` itself declares. An inherited version does not describe a subclass's output."""
    return vars(cls).get("version")


def _get_prediction_version(cls: type[Component]) -> str:
    """Return the class name for a built-in `cls` with no declared version, and otherwise the version of its code."""
    # A fitted built-in component predicts the same in every release, so its source is not part of the key.
    if cls.__module__.startswith("mirtag.") and get_declared_version(cls) is None:
        return cls.stored_type.rpartition(".")[2] or cls.__qualname__
    return _get_class_version(cls)


def _compute_class_version(cls: type[Component]) -> str:
    """Identify the code of `cls` by its declared version, or else by a hash of its source.

    Code that is in no file (a notebook's), or whose file was edited after import, gets a random version per process.
    """
    declared_version = get_declared_version(cls)
    if declared_version is not None:
        return f"{cls.__qualname__} {declared_version} {get_library_versions(*cls.libraries)}"
    base_modules = dict.fromkeys(base.__module__ for base in cls.__mro__ if issubclass(base, Component))
    modules = [name for name in base_modules if not name.startswith(_UNHASHED_MODULES)]
    files = [file for name in modules for file in find_source_files(name)]
    is_edited = any(cls.loaded_at < file.stat().st_mtime <= time.time() for file in files)
    if is_edited or "<locals>" in cls.__qualname__ or not all(map(find_source_files, modules)):
        return secrets.token_hex(16)
    return " ".join([cls.__qualname__, *map(hash_module_source, modules), get_library_versions(*cls.libraries)])


_get_class_version: Callable[[type], str] = functools.cache(_compute_class_version)


@functools.cache
def find_source_files(name: str) -> list[Path]:
    """Return the files of the loaded module `name` and of its transitive imports; none if it has no source file.

    Imports are followed into mirtag, into the module's top-level package and, for a local plugin, into its directory.
    """
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file or not file.endswith(".py") or not Path(file).exists():
        return []
    root = Path(file).parents[name.count(".") + file.endswith("__init__.py")]
    package_roots = {"mirtag": Path(__file__).parents[2], name.partition(".")[0]: root}
    local_root = None if root in _INSTALL_DIRECTORIES or name.startswith("mirtag.") else root
    files = {name: Path(file)}
    pending_modules = [name]
    while pending_modules:
        module = pending_modules.pop()
        for candidates in _iter_imports(module, files[module]):
            directory = package_roots.get(candidates[0].partition(".")[0], local_root)
            if directory is None:
                continue
            for candidate in candidates:
                if path := _find_module_file(directory, candidate):
                    if candidate not in files and not candidate.startswith(_UNHASHED_MODULES):
                        files[candidate] = path
                        pending_modules.append(candidate)
                    break
    return [files[module] for module in sorted(files)]


def find_imported_modules(file: Path) -> set[str]:
    """Return the top-level modules that the source `file` imports by absolute name."""
    return {candidates[-1].partition(".")[0] for candidates in _iter_imports("_", file)} - {"", "_"}


def _iter_imports(module: str, file: Path) -> Iterator[tuple[str, ...]]:
    """Yield the candidate modules for each name that `module` imports. `from a import b` gives `("a.b", "a")`."""
    package_parts = module.split(".")
    if file.name != "__init__.py":
        package_parts.pop()
    for node in _parse_source(file)[1]:
        if isinstance(node, ast.Import):
            yield from ((alias.name,) for alias in node.names)
        else:
            parent_parts = package_parts[: len(package_parts) - node.level + 1] if node.level else []
            origin = ".".join([*parent_parts, *filter(None, [node.module])])
            yield from ((f"{origin}.{alias.name}", origin) for alias in node.names)


@functools.cache
def _find_module_file(directory: Path, module: str) -> Path | None:
    """Return the `__init__.py` or else the `.py` file of `module` under `directory`, matching its case, or None."""
    stem = directory.joinpath(*module.split("."))
    for path in (stem / "__init__.py", Path(f"{stem}.py")):
        # The name must match in case too: on macOS, the class `Stack` would resolve to `stack.py`.
        if path.is_file() and any(sibling.name == path.name for sibling in path.parent.iterdir()):
            return path
    return None


@functools.cache
def _parse_source(file: Path) -> tuple[str, list[ast.Import | ast.ImportFrom]]:
    """Return the code in `file`, reformatted and without comments or docstrings, and its import statements."""
    tree = ast.parse(file.read_bytes())
    imports = []
    pending_nodes: list[ast.AST] = [tree]
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
        for name, block in ast.iter_fields(node):
            if name in ("body", "orelse", "finalbody", "handlers", "cases"):
                block[:] = [statement for statement in block if not _is_docstring(statement)]
                pending_nodes += block
    return ast.unparse(tree), imports


def _is_docstring(statement: ast.AST) -> bool:
    """Return whether `statement` is any bare constant, such as an attribute docstring or `...`."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
