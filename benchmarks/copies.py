"""Measure the time and peak memory of copy detection on generated songs: python benchmarks/copies.py [SONG_COUNT]."""

import argparse
import resource
import sys
import time

import numpy as np

from mirtag.io.audio.landmarks import find_duplicate_pairs

LANDMARK_COUNT = 320
# Real songs reuse few hashes, so in a large collection nearly every landmark matches other songs' by chance.
DISTINCT_HASH_COUNT = 100_000
COPY_INTERVAL = 10


def generate_songs(song_count: int) -> list[np.ndarray]:
    """Generate landmarks. Every tenth song is a shifted copy of the one before, with 40% of its hashes changed."""
    rng = np.random.default_rng(0)
    songs: list[np.ndarray] = []
    for index in range(song_count):
        song = rng.integers([DISTINCT_HASH_COUNT, 1600], size=(LANDMARK_COUNT, 2)).astype(np.uint32)
        if index % COPY_INTERVAL == 1:
            is_shared = rng.random(LANDMARK_COUNT) < 0.6
            song[is_shared] = songs[-1][is_shared] + [0, rng.integers(100)]
        songs.append(song)
    return songs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("song_count", nargs="?", type=int, default=30_000)
    songs = generate_songs(parser.parse_args().song_count)
    start_time = time.perf_counter()
    pairs = set(map(tuple, find_duplicate_pairs(songs).tolist()))
    seconds = time.perf_counter() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform != "darwin":
        peak_bytes *= 1024
    expected_pairs = {(index - 1, index) for index in range(1, len(songs), COPY_INTERVAL)}
    print(f"{len(songs):,} songs: {seconds:.1f} s, {peak_bytes / 1e6:.0f} MB for the whole process")
    print(f"{len(pairs & expected_pairs)} of {len(expected_pairs)} copies found, {len(pairs - expected_pairs)} false")


if __name__ == "__main__":
    main()
