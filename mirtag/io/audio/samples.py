"""Silence detection and level normalisation of mono samples, in chunks so that memory use is bounded."""

import numpy as np

from mirtag.core.arrays import CHUNK_SIZE, concatenate_blocks, iter_chunks

SILENCE_PEAK = 2.0**-14
"""Two quantisation steps of 16-bit audio (-84 dB): digital silence, with or without dither."""


def is_silent(samples: np.ndarray) -> bool:
    """Return True if the amplitude of `samples` never exceeds `SILENCE_PEAK`."""
    return all(np.abs(chunk).max() <= SILENCE_PEAK for chunk in iter_chunks(samples))


def find_audible_span(samples: np.ndarray, *, below_db: float = 50) -> slice:
    """Return the slice from the first to the last of `samples` that is within `below_db` of the peak."""
    peaks = np.array([np.abs(chunk).max() for chunk in iter_chunks(samples)])
    threshold = peaks.max() * 10 ** (-below_db / 20)
    head_start, tail_start = (int(index) * CHUNK_SIZE for index in np.flatnonzero(peaks >= threshold)[[0, -1]])
    head_mask = np.abs(samples[head_start : head_start + CHUNK_SIZE]) >= threshold
    tail_mask = np.abs(samples[tail_start : tail_start + CHUNK_SIZE]) >= threshold
    return slice(head_start + int(head_mask.argmax()), tail_start + len(tail_mask) - int(tail_mask[::-1].argmax()))


def remove_silence(samples: np.ndarray, rate: int, *, below_db: float = 50) -> np.ndarray:
    """Remove the silence at both ends of `samples` at `rate`, and every inner silence of a second or more.

    A 10 ms frame is silent if its peak is `below_db` or more under the overall peak. Silent input gives no samples.
    """
    frame_size = rate // 100
    chunks = (np.pad(np.abs(chunk), (0, -len(chunk) % frame_size)) for chunk in iter_chunks(samples, 4096 * frame_size))
    peaks = np.concatenate([np.empty(0), *(chunk.reshape(-1, frame_size).max(axis=1) for chunk in chunks)])
    audible_frames = np.flatnonzero(peaks > max(SILENCE_PEAK, peaks.max(initial=0) * 10 ** (-below_db / 20)))
    if not len(audible_frames):
        return np.empty(0, np.float32)
    gaps = np.flatnonzero(np.diff(audible_frames) > 100)
    starts = audible_frames[np.append(0, gaps + 1)] * frame_size
    ends = (audible_frames[np.append(gaps, -1)] + 1) * frame_size
    spans = zip(starts, ends, strict=True)
    return concatenate_blocks(chunk for start, end in spans for chunk in iter_chunks(samples[start:end]))


def normalize_rms(samples: np.ndarray, rms: float) -> np.ndarray:
    """Return `samples` scaled so that their root mean square is `rms`."""
    energy = sum(float(np.square(chunk).sum()) for chunk in iter_chunks(samples))
    gain = np.float32(rms / np.sqrt(energy / len(samples)))
    return concatenate_blocks(chunk * gain for chunk in iter_chunks(samples))
