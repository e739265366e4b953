"""Measure this project's cache and the song store, or prune them. What is deleted is computed again when needed."""

import argparse
import math

from mirtag.cli.options import add_cache_arguments
from mirtag.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `mirtag cache` to `parser`."""
    parser.add_argument("--max-gb", type=float, default=math.inf, help="delete the least recently used down to this")
    parser.add_argument("--max-days", type=float, default=math.inf, help="delete what has not been used for this long")
    parser.add_argument("--clear", action="store_true", help="delete everything")
    add_cache_arguments(parser)


def run_command(options: argparse.Namespace) -> int:
    """Run `mirtag cache` with the parsed `options`, and return the exit status."""
    from mirtag.core.cache import SECTIONS, Cache
    from mirtag.features.store import open_project_store, open_song_store

    require(options.max_gb >= 0, f"--max-gb must be >= 0, got {options.max_gb}")
    require(options.max_days >= 0, f"--max-days must be >= 0, got {options.max_days}")
    cache = Cache(options.cache_dir)
    stores = [store for store in (open_song_store(), open_project_store(cache)) if store.get_size()]
    remaining_bytes = 0 if options.clear else options.max_gb * 1e9
    freed_bytes = 0
    for store in stores:  # they get the space first, since their entries save the most time for their size
        size_before = store.get_size()
        store.prune(max_bytes=remaining_bytes, max_days=options.max_days)
        freed_bytes += size_before - store.get_size()
        remaining_bytes = max(0, remaining_bytes - store.get_size())
    freed_bytes += cache.prune_entries(max_bytes=remaining_bytes, max_days=options.max_days)
    if freed_bytes:
        print(f"Freed {freed_bytes / 1e6:.1f} MB")
    print(cache.root)
    for section in SECTIONS:
        sizes = [status.st_size for _, status in cache.iter_entries(section) if status.st_size]
        print(f"  {section:11}{len(sizes):9} entries {sum(sizes) / 1e6:10.1f} MB")
    for store in stores:
        print(f"{store.path}\n  {'songs':11}{store.count_songs():9} entries {store.get_size() / 1e6:10.1f} MB")
    return 0
