"""Write each song's frame features as DIR/<name>.npy: float32, frames × features. Subdirectories are mirrored.

mirtag extract music --out frames features=librosa
"""

import argparse
import os

from mirtag.config.overrides import is_override
from mirtag.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag extract` to `parser`."""
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="files and directories, and overrides such as n_jobs=1"
    )
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--format", choices=("npy", "csv"), default="npy", help="CSV has a header of feature names")


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag extract` with the parsed `options`, and return the exit status."""
    from mirtag.config.composing import compose_run_spec
    from mirtag.core.cache import Cache
    from mirtag.core.workers import Workers
    from mirtag.features.export import export_frames

    overrides = [argument for argument in options.paths if is_override(argument) and not os.path.exists(argument)]
    paths = [argument for argument in options.paths if argument not in overrides]
    require(paths, "name at least one file or directory")
    spec = compose_run_spec(overrides)
    extractor = spec.build("features")
    with Workers(spec.n_jobs, spec.dask) as workers:
        written_count, skipped_count = export_frames(
            paths, options.out, options.format, extractor, cache=Cache(spec.cache_dir), workers=workers
        )
    if skipped_count:
        print(f"{written_count} written to {options.out}, {skipped_count} skipped")
        return 1
    print(f"{written_count} written to {options.out}")
    return 0
