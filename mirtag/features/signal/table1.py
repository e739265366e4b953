"""The column layout of the LMSA paper's Table 1 (70 features), and the features derived from other columns."""

import numpy as np

PITCH_CLASSES = ("C", "Cs", "D", "Ds", "E", "F", "Fs", "G", "Gs", "A", "As", "B")
NAMES = [
    *("rms", "centroid", "spread", "skewness", "kurtosis", "entropy", "flatness", "rolloff85", "rolloff95"),
    *("brightness", "roughness", "irregularity", "zcr", "flux"),
    *(f"{prefix}_{number}" for prefix in ("mfcc", "dmfcc", "ddmfcc") for number in range(1, 14)),
    *("key_clarity", "mode", "hcdf", "chroma_peak", "chroma_centroid"),
    *(f"chroma_{name}" for name in PITCH_CLASSES),
]
COLUMN = {name: column for column, name in enumerate(NAMES)}
MFCC = slice(14, 27)
DELTA = slice(27, 40)
DELTA_DELTA = slice(40, 53)
CHROMA = slice(58, 70)
MFCC_BANDS = 40
MFCC_LOW = 133.3333  # Hz
MFCC_HIGH = 6853.84  # Hz

# Gómez's key profiles, starting at the tonic.
_MAJOR_PROFILE = (1.5613065279, 0.8396335224, 1.1928630591, 0.7586182944, 1.4157162747, 1.0300166775,
                  0.8755926795, 1.5361036632, 0.8414725635, 1.2140956872, 0.7235162154, 1.1331003168)  # fmt: skip
_MINOR_PROFILE = (1.6221607578, 0.8027398386, 1.1587429431, 1.3813449822, 0.9794649735, 1.0486369701,
                  0.8594992755, 1.5466225788, 1.0522966014, 1.0178990856, 1.1277555660, 0.9861934689)  # fmt: skip
_KEY_PROFILES = np.array(
    [np.roll(mode, tonic) for mode in (_MAJOR_PROFILE, _MINOR_PROFILE) for tonic in range(12)], np.float32
)
_TONAL_CENTROID_BASIS = np.array(
    [
        radius * wave(angle * np.arange(12))
        for radius, angle in ((1, 7 * np.pi / 6), (1, 3 * np.pi / 2), (0.5, 2 * np.pi / 3))
        for wave in (np.sin, np.cos)
    ],
    np.float32,
).T


def compute_delta(values: np.ndarray) -> np.ndarray:
    """Return the regression slope of `values` over five frames, with the first and last frames repeated as padding."""
    padded = np.concatenate([values[:1], values[:1], values, values[-1:], values[-1:]])
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10


def compute_key_strengths(chroma: np.ndarray) -> np.ndarray:
    """Return the (24, T) correlations of the (T, 12) `chroma` with the 12 major, then the 12 minor key profiles."""
    return _standardize_rows(_KEY_PROFILES) @ _standardize_rows(chroma).T


def compute_step_distances(points: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance of each row of `points` from the previous row; 0 for the first."""
    return np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1)


def fill_deltas(frames: np.ndarray) -> None:
    """Fill the delta and delta-delta columns of the (T, 70) `frames` from its MFCC columns."""
    frames[:, DELTA] = compute_delta(frames[:, MFCC])
    frames[:, DELTA_DELTA] = compute_delta(frames[:, DELTA])


def fill_tonal_features(frames: np.ndarray) -> None:
    """Fill the key clarity, mode and harmonic change (HCDF) columns of `frames` from its chroma columns."""
    chroma = frames[:, CHROMA]
    major, minor = compute_key_strengths(chroma).reshape(2, 12, -1).max(axis=1)
    frames[:, COLUMN["key_clarity"]] = np.maximum(major, minor)
    frames[:, COLUMN["mode"]] = major - minor
    frames[:, COLUMN["hcdf"]] = compute_step_distances(chroma @ _TONAL_CENTROID_BASIS)


def _standardize_rows(rows: np.ndarray) -> np.ndarray:
    """Centre each of `rows` and scale it to unit norm, so that dot products are Pearson correlations."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), np.float32(1e-6))
