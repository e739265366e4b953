"""One side of one comparison, in a process of its own: python sides.py NAME ARGUMENT...

Peers are written as a competent user would. A side that times itself prints JSON; imports and warm-up are not timed.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

RATE, LENGTH, HOP, N_FFT = 22050, 1103, 552, 2048
GRID = (64, 256, 1024)


def compute_librosa_features(samples: np.ndarray) -> np.ndarray:
    """Compute the Table 1 features that librosa has, from one shared STFT."""
    import librosa
    from librosa import feature

    spectra = np.abs(librosa.stft(samples, n_fft=N_FFT, hop_length=HOP, win_length=LENGTH, window="hamming"))
    power = spectra**2
    levels = librosa.power_to_db(feature.melspectrogram(S=power, sr=RATE, n_mels=40))
    mfcc, chroma = feature.mfcc(S=levels, n_mfcc=14)[1:], feature.chroma_stft(S=power, sr=RATE, tuning=0.0)
    centroid, delta = feature.spectral_centroid(S=spectra, sr=RATE), feature.delta(mfcc, width=5)
    tonnetz = feature.tonnetz(chroma=chroma)
    rows = [
        feature.rms(y=samples, frame_length=LENGTH + 1, hop_length=HOP),
        feature.zero_crossing_rate(samples, frame_length=LENGTH + 1, hop_length=HOP),
        feature.spectral_bandwidth(S=spectra, sr=RATE, centroid=centroid),
        feature.spectral_flatness(S=spectra),
        *(feature.spectral_rolloff(S=spectra, sr=RATE, roll_percent=fraction) for fraction in (0.85, 0.95)),
        librosa.onset.onset_strength(S=levels),
        np.linalg.norm(np.diff(tonnetz, prepend=tonnetz[:, :1]), axis=0),
    ]
    return np.vstack([*rows, centroid, mfcc, delta, feature.delta(delta, width=5), chroma]).T.astype(np.float32)


def compute_essentia_features(samples: np.ndarray) -> np.ndarray:
    """Run Essentia's nearest algorithms, frame by frame, with none of mirtag's shared descriptors."""
    from mirtag.features.essentia import Algorithms
    from mirtag.features.signal.framing import Framing

    framing = Framing(RATE)
    algorithms, out = Algorithms(framing), np.zeros((framing.count_frames(samples), 70), np.float32)
    for frame, row in zip(framing.split_frames(samples), out, strict=True):
        algorithms.fill_row(frame, row)
    return out


def time_call(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def time_features(implementation: str, clips: str) -> dict[str, float]:
    from mirtag.features import MIRtoolbox

    extract = {
        "mirtag": MIRtoolbox().extract,
        "librosa": compute_librosa_features,
        "essentia": compute_essentia_features,
    }[implementation]
    songs = np.load(clips)
    extract(songs[0, :RATE])
    return {
        "seconds": min(
            time_call(lambda: [extract(song) for song in songs])[0]
            for _ in range(1 + 2 * (implementation != "essentia"))
        )
    }


def extract_with_librosa(directory: str, out: str) -> None:
    import librosa

    Path(out).mkdir(exist_ok=True)
    for index, path in enumerate(sorted(Path(directory).rglob("*.mp3"))):
        np.save(f"{out}/{index}.npy", compute_librosa_features(librosa.load(path)[0]))


def time_mixture(implementation: str, size: str, n_frames: str) -> dict[str, float]:
    from sklearn.mixture import GaussianMixture

    from mirtag.references import GMM

    train, held_out = _load_standardised_frames(int(n_frames))
    if implementation == "mirtag":
        GMM(n_components=2).fit([train[:100]])
        seconds, model = time_call(lambda: GMM(n_components=int(size), frame_fraction=1).fit([train]))
        return {"seconds": seconds, "score": model.score([held_out]), "iterations": model.n_iter_}
    peer = GaussianMixture(int(size), covariance_type="diag", reg_covar=1e-3, random_state=0)
    seconds, _ = time_call(lambda: peer.fit(train))
    return {"seconds": seconds, "score": float(peer.score(held_out)), "iterations": peer.n_iter_}


def time_posteriors(implementation: str) -> dict[str, float]:
    """Time song posteriors. Both implementations use the same mixture, and save their θ."""
    from sklearn.mixture import GaussianMixture

    from mirtag.references import GMM

    train, held_out = _load_standardised_frames(30_000)
    model, songs = GMM(n_components=2048, frame_fraction=1, max_iter=3).fit([train]), np.array_split(held_out, 30)
    peer = GaussianMixture(2048, covariance_type="diag")
    peer.weights_, peer.means_, peer.precisions_cholesky_ = model.weights_, model.means_, model.covariances_**-0.5
    if implementation == "mirtag":
        seconds, theta = time_call(lambda: model.transform(songs))
    else:
        seconds, theta = time_call(lambda: [peer.predict_proba(song).mean(axis=0) for song in songs])
    np.save(f"theta-{implementation}.npy", theta)
    return {"seconds": seconds}


def time_codebook(implementation: str, n_frames: str) -> dict[str, float]:
    from sklearn.cluster import KMeans

    from mirtag.references import Codebook

    train, _ = _load_standardised_frames(int(n_frames))
    if implementation == "mirtag":
        Codebook(n_components=2).fit([train[:100]])
        seconds, model = time_call(lambda: Codebook(n_components=2048, frame_fraction=1).fit([train]))
        return {"seconds": seconds, "distortion": -model.score([train])}
    seconds, peer = time_call(lambda: KMeans(2048, random_state=0).fit(train))
    return {"seconds": seconds, "distortion": peer.inertia_ / len(train)}


def run_grid_script(table: str) -> None:
    """Compute Figure 2 at the sizes in GRID, as a script: extract once, fit each reference once, 10 × 3 folds."""
    import librosa
    import pandas
    from sklearn.cluster import KMeans
    from sklearn.metrics import roc_auc_score
    from sklearn.mixture import GaussianMixture
    from sklearn.model_selection import RepeatedKFold
    from sklearn.preprocessing import StandardScaler

    labels = pandas.read_csv(table, index_col="path")
    songs = [compute_librosa_features(librosa.load(Path(table).parent / path)[0]) for path in labels.index]
    scaler, counts = StandardScaler().fit(frames := np.vstack(songs)), labels.to_numpy(float)
    sample = scaler.transform(np.random.default_rng(0).choice(frames, len(frames) // 4, replace=False))
    songs = [scaler.transform(song) for song in songs]
    for size in GRID:
        words = KMeans(size, random_state=0).fit(sample)
        gmm = GaussianMixture(size, covariance_type="diag", reg_covar=1e-3, random_state=0).fit(sample)
        histograms = np.array([np.bincount(words.predict(song), minlength=size) / len(song) for song in songs])
        for theta in (histograms, np.array([gmm.predict_proba(song).mean(axis=0) for song in songs])):
            for train, test in RepeatedKFold(n_splits=3, n_repeats=10, random_state=0).split(theta):
                for bernoulli in (True, False):
                    scores = theta[test] @ _fit_em(theta[train], counts[train], bernoulli)
                    roc_auc_score(counts[test] > 0, scores, average="samples")


def _fit_em(theta: np.ndarray, counts: np.ndarray, bernoulli: bool) -> np.ndarray:
    y = (counts > 0) * 1.0 if bernoulli else counts
    beta, previous_likelihood = (
        np.tile(y.mean(axis=0) if bernoulli else y.sum(axis=0) / y.sum(), (theta.shape[1], 1)),
        -np.inf,
    )
    for _ in range(500):
        p = np.clip(theta @ beta, 1e-12, 1 - 1e-12)
        positive, likelihood = (
            beta * (theta.T @ (y / p)),
            (y * np.log(p) + (bernoulli and (1 - y) * np.log(1 - p))).sum(),
        )
        total = (
            positive + (1 - beta) * (theta.T @ ((1 - y) / (1 - p)))
            if bernoulli
            else positive.sum(axis=1, keepdims=True)
        )
        beta = positive / np.maximum(total, 1e-12)
        if likelihood - previous_likelihood < 1e-4 * abs(likelihood):
            break
        previous_likelihood = likelihood
    return beta


def _load_standardised_frames(n_frames: int) -> tuple[np.ndarray, np.ndarray]:
    train, held_out = np.load("train.npy")[:n_frames], np.load("held_out.npy")
    mean, deviation = train.mean(axis=0, dtype=float), train.std(axis=0, dtype=float)
    return ((train - mean) / deviation).astype(np.float32), ((held_out - mean) / deviation).astype(np.float32)


SIDES = {
    "features": time_features,
    "librosa_extract": extract_with_librosa,
    "mixture": time_mixture,
    "posteriors": time_posteriors,
    "codebook": time_codebook,
    "plain_grid": run_grid_script,
}

if __name__ == "__main__":
    print(json.dumps(SIDES[sys.argv[1]](*sys.argv[2:])))
