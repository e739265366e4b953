"""Duplicate detection on generated landmarks."""

import tracemalloc

import numpy as np

from mirtag.io.audio.landmarks import NO_LANDMARKS, find_duplicate_pairs


def generate_songs(song_count, hash_count):
    rng = np.random.default_rng(0)
    return list(rng.integers([hash_count, 1600], size=(song_count, 320, 2)).astype(np.uint32))


def test_shifted_duplicates_are_detected_within_and_across_batches():
    songs = generate_songs(600, hash_count=100_000)
    songs[100] = NO_LANDMARKS
    expected_pairs = [[0, 599], [3, 4], [255, 256], [511, 598]]
    for original_index, copy_index in expected_pairs:
        songs[copy_index][:150] = songs[original_index][:150] + np.array([0, 37])
    assert find_duplicate_pairs(songs).tolist() == expected_pairs


def test_memory_is_a_small_multiple_of_the_landmarks_although_all_hashes_collide():
    songs = generate_songs(2000, hash_count=10_000)
    tracemalloc.start()
    try:
        find_duplicate_pairs(songs)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6
