"""Landmark fingerprints (Wang, ISMIR 2003), which identify a recording in another encoding, level or cut.

A landmark is a hash of three neighbouring spectral peaks, and the time of the first. Duplicates have many landmarks in
common at one constant time offset, and other songs almost none.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

NO_LANDMARKS = np.empty((0, 2), np.uint32)
_MIDDLE_SECONDS = 40
_SAMPLE_RATE = 4000
_WINDOW_SIZE = 512
_HOP_SIZE = 96
_PEAK_RADIUS = 7  # a peak is the maximum within this many frames and bins
_PEAKS_PER_SECOND = 14
_FAN_OUT = 5
_MAX_LANDMARKS = 320
_MAX_COMPARISONS_PER_HASH = 6  # a frequent hash is uninformative, and comparing all its songs takes quadratic time
# Duplicates match at about half of their landmark times, and other songs of one album at under a tenth.
_MIN_MATCH_COUNT = 7
_MIN_MATCH_FRACTION = 0.11
_SONGS_PER_BATCH = 256


def extract_landmarks(excerpts: Iterable[tuple[float, np.ndarray]], rate: int) -> np.ndarray:
    """Return (N, 2) uint32 hashes and times from `excerpts`: pairs of a start in seconds and mono samples at `rate`.

    Only the smallest hashes are kept, because every duplicate selects the same ones.
    """
    batches = [NO_LANDMARKS]
    for start, samples in excerpts:
        times, bins = _find_peaks(samples, rate)
        batches.append(_hash_peak_triples(times + round(start * _SAMPLE_RATE / _HOP_SIZE), bins))
    landmarks = np.concatenate(batches)
    return landmarks[np.argsort(landmarks[:, 0], kind="stable")[:_MAX_LANDMARKS]]


def extract_middle_landmarks(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return the landmarks of the middle 40 s of `samples` at `rate`, which a slightly different cut still contains."""
    start = max(0, (len(samples) - _MIDDLE_SECONDS * rate) // 2)
    return extract_landmarks([(start / rate, samples[start : start + _MIDDLE_SECONDS * rate])], rate)


def find_duplicate_pairs(songs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (P, 2) sorted index pairs of the `songs`, each (N, 2) landmarks, that are the same recording.

    Memory use is proportional to the number of landmarks.
    """
    if not any(map(len, songs)):
        return np.empty((0, 2), int)
    time_counts = np.array([len(np.unique(song[:, 1])) for song in songs])

    def has_enough_matches(pair_ids: np.ndarray, counts: np.ndarray) -> np.ndarray:
        first, second = np.divmod(pair_ids, len(songs))
        return counts >= _MIN_MATCH_COUNT + _MIN_MATCH_FRACTION * np.minimum(time_counts[first], time_counts[second])

    duplicate_ids = []
    for matches in _iter_matches(songs):
        # Most pairs match a few hashes by chance. Dropping them first avoids nearly all of the sorting below.
        candidate_ids, inverse, match_counts = np.unique(matches[:, 0], return_inverse=True, return_counts=True)
        pair_ids, offsets, times = matches[has_enough_matches(candidate_ids, match_counts)[inverse]].T
        votes = np.concatenate([np.column_stack([pair_ids, (offsets + step) // 2, times]) for step in (0, 1)])
        # Landmarks that start at the same time have peaks in common, and count once.
        offset_bins, vote_counts = np.unique(np.unique(votes, axis=0)[:, :2], axis=0, return_counts=True)
        duplicate_ids.append(offset_bins[has_enough_matches(offset_bins[:, 0], vote_counts), 0])
    return np.column_stack(np.divmod(np.unique(np.concatenate(duplicate_ids)), len(songs)))


def _iter_matches(songs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield (M, 3) batches of equal hashes in two songs: the pair's id, the time offset and the first song's time.

    Batches are split by the first song, so all matches of a pair are in one batch.
    """
    hashes, times = np.concatenate(songs).T
    sizes = [len(song) for song in songs]
    song_indices = np.repeat(np.arange(len(songs), dtype=np.int32), sizes)
    order = np.argsort(hashes, kind="stable")
    ranks = np.empty(len(order), np.uint32)
    ranks[order] = np.arange(len(order), dtype=np.uint32)
    for batch_ranks in np.split(ranks, np.cumsum(sizes)[_SONGS_PER_BATCH - 1 :: _SONGS_PER_BATCH]):
        matches = []
        for gap in range(1, _MAX_COMPARISONS_PER_HASH + 1):
            first_ranks = batch_ranks[batch_ranks + gap < len(order)]
            first = order[first_ranks]
            second = order[first_ranks + gap]
            is_match = (hashes[first] == hashes[second]) & (song_indices[first] != song_indices[second])
            first = first[is_match]
            second = second[is_match]
            pair_ids = song_indices[first].astype(np.int64) * len(songs) + song_indices[second]
            first_times = times[first].astype(np.int64)
            matches.append(np.column_stack([pair_ids, times[second] - first_times, first_times]))
        yield np.concatenate(matches)


def _find_peaks(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame and bin indices of the spectrogram's strongest local maxima, sorted by time."""
    import soxr
    from scipy.fft import rfft

    resampled = soxr.resample(np.ascontiguousarray(samples, np.float32), rate, _SAMPLE_RATE, quality="LQ")
    if len(resampled) < _WINDOW_SIZE:
        return np.empty(0, int), np.empty(0, int)
    emphasized = np.diff(resampled, prepend=resampled[0])
    frames = np.lib.stride_tricks.sliding_window_view(emphasized, _WINDOW_SIZE)[::_HOP_SIZE]
    magnitudes = np.abs(rfft(frames * np.hanning(_WINDOW_SIZE).astype(np.float32)))[:, : _WINDOW_SIZE // 2]
    local_maxima = _compute_sliding_maximum(_compute_sliding_maximum(magnitudes).T).T
    times, bins = np.nonzero((magnitudes == local_maxima) & (magnitudes > 1e-3 * magnitudes.max()))
    peak_count = round(_PEAKS_PER_SECOND * len(resampled) / _SAMPLE_RATE)
    strongest = np.sort(np.argsort(-magnitudes[times, bins])[:peak_count])
    return times[strongest], bins[strongest]


def _compute_sliding_maximum(rows: np.ndarray) -> np.ndarray:
    """Return the maximum over `_PEAK_RADIUS` rows on either side, by repeatedly doubling the window."""
    maxima = np.pad(rows, ((_PEAK_RADIUS, _PEAK_RADIUS), (0, 0)))
    width = 1
    while width < 2 * _PEAK_RADIUS + 1:
        step = min(width, 2 * _PEAK_RADIUS + 1 - width)
        maxima = np.maximum(maxima[step:], maxima[:-step])
        width += step
    return maxima


def _hash_peak_triples(times: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Hash each peak with every pair of the next `_FAN_OUT`: their bins and, as times jitter, a quantised time span.

    Return a (hashes, 2) uint32 array of each hash and the time of its first peak.
    """
    batches = [np.empty((0, 2), np.int64)]
    for last in range(2, _FAN_OUT + 1):
        first = np.arange(max(0, len(times) - last))
        for middle in range(1, last):
            low, mid, high = np.sort([bins[first], bins[first + middle], bins[first + last]], axis=0)
            span = (times[first + last] - times[first]) // 6
            code = ((span * 256 + low) * 256 + mid) * 256 + high
            batches.append(np.column_stack([code * 2_654_435_761 % (1 << 32), times[first]]))
    return np.concatenate(batches).astype(np.uint32)
