"""Music auto-tagging: train on labelled songs, compare taggers, tag the rest."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `mirtag --help` loads nothing heavy.
_import_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from mirtag.core.version import VERSION

        return VERSION
    return _import_attribute(name)
