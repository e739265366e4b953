"""The networks' and the song store's speed: python benchmarks/analysis.py [SECTION ...]

`networks` needs PyTorch. `song` compares with the checkout that EARLIER_MIRTAG names, if that is set.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from generated import RNG
from measuring import MIRTAG, measure_process, print_row, run_sections

import mirtag
from mirtag.core.files import get_file_signature
from mirtag.core.threads import limit_threads
from mirtag.datasets import Demo
from mirtag.features import LandmarkAnalyzer, Summariser
from mirtag.features.musicnn.network import Layer, Network, load_network
from mirtag.features.store import SongFeatures, assign_keys, open_song_store
from mirtag.io.audio.excerpts import SongAudio

STORED_SONGS, LABELLED_SONGS = 30_000, 2_000
RATE = 22050
TAG_REPEATEDLY = """import mirtag, shutil, sys, time
model, seconds = mirtag.run("experiment=best", "dataset.n_songs=15", "n_jobs=1").model, []
for turn in range(6):
    start = time.process_time()
    list(mirtag.Library(model, cache_dir=None).tag("long.mp3"))
    seconds.append(time.process_time() - start)
open(sys.argv[1], "w").write(str(min(seconds)))"""


def build_torch_network(network: Network) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that embeds a batch of patches with the layers of `network` in PyTorch."""
    import torch
    from torch.nn.functional import conv1d, conv2d

    def apply_activation(layer: Layer, values: torch.Tensor) -> torch.Tensor:
        scale, shift = (torch.tensor(part).reshape(-1, *[1] * (values.ndim - 2)) for part in layer.normalise)
        return torch.addcmul(shift, values.relu_(), scale)

    weights = [torch.tensor(layer.kernel).permute(3, 2, 0, 1).contiguous() for layer in network.front_layers]
    middle = [torch.tensor(layer.kernel[:, :, 0]).permute(2, 1, 0).contiguous() for layer in network.middle_layers]

    @torch.inference_mode()
    def compute_embeddings(patches: np.ndarray) -> np.ndarray:
        x, front = torch.tensor(network.input_normalisation(patches))[:, None], []
        for layer, weight in zip(network.front_layers, weights, strict=True):
            padding = "same" if weight.shape[3] == 1 else (3, 0)
            front.append(apply_activation(layer, conv2d(x, weight, torch.tensor(layer.bias), padding=padding)).amax(3))
        features = [torch.cat(front, 1)]
        for index, (layer, weight) in enumerate(zip(network.middle_layers, middle, strict=True)):
            convolved = apply_activation(layer, conv1d(features[-1], weight, torch.tensor(layer.bias), padding=3))
            features.append(convolved + features[-1] if index else convolved)
        joined = torch.cat(features, 1)
        pooled = torch.stack([joined.amax(2), joined.mean(2)], 2).flatten(1).numpy()
        return network.dense.apply_activation(network.pooled_normalisation(pooled) @ network.dense.kernel)

    torch.set_num_threads(1)
    return compute_embeddings


def measure_networks() -> None:
    network, patches = load_network("msd"), RNG.gamma(4, 0.5, (10, 187, 96)).astype(np.float32)
    peer = build_torch_network(network)
    sides = {
        "mirtag": lambda: np.array([network(patch).embedding for patch in patches]),
        "PyTorch, a patch at a time": lambda: np.vstack([peer(patch[None]) for patch in patches]),
        "PyTorch, ten at once": lambda: peer(patches),
    }
    best = dict.fromkeys(sides, np.inf)
    with limit_threads(1):
        np.testing.assert_allclose(sides["mirtag"](), peer(patches), atol=2e-3)
        for _ in range(8):
            for name, side in sides.items():
                start = time.process_time()
                side()
                best[name] = min(best[name], time.process_time() - start)
    for name, seconds in best.items():
        print_row(name, f"{30 / seconds:.0f} s of audio a second", f"{seconds / best['mirtag']:.1f}×")


def measure_long_song() -> None:
    import soxr

    samples = np.concatenate([soundfile.read(song.path)[0] for song in Demo(n_songs=40).load().songs])
    left = soxr.resample(samples / 2, RATE, 44100)
    with soundfile.SoundFile("long.mp3", "w", 44100, 2, compression_level=0.4, bitrate_mode="CONSTANT") as file:
        file.write(np.column_stack([left, np.roll(left, 9)]))
    for name, checkout in [("now", ""), ("earlier", os.environ.get("EARLIER_MIRTAG"))] * 2:
        if checkout is not None:
            measure_process("env", f"PYTHONPATH={checkout}", sys.executable, "-c", TAG_REPEATEDLY, name)
            print_row(
                f"a four-minute stereo MP3 with `experiment=best`, {name}", f"{float(Path(name).read_text()):.3f} CPU s"
            )


def measure_store() -> None:
    """Time commands on a simulated collection: tiny files, with generated features in the song store."""
    load_network("msd")
    Path("home").mkdir()
    Path("home/weights").symlink_to(open_song_store().path.with_name("weights"))
    os.environ["MIRTAG_HOME"] = os.path.abspath("home")
    analyzers = Summariser().analyzers
    audios = [SongAudio(song.path, [RATE]) for song in Demo(n_songs=20).load().songs]
    real = [{name: analyzer.analyze_audio(audio) for name, analyzer in analyzers.items()} for audio in audios]
    keyed_analyzers = assign_keys(analyzers | {"landmarks": LandmarkAnalyzer()})
    songs, lines = open_song_store(), ["path,artist,genre"]
    for index in range(STORED_SONGS):
        path = Path(f"music/{index // 120}/{index // 12}/{index}.mp3").absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("-")
        parts = {name: values * RNG.normal(1, 0.2, len(values)) for name, values in real[index % 20].items()}
        parts["timbre"][-2:] = 1, 0.5
        parts["musicnn"] = np.clip(parts["musicnn"], None, 1)
        parts["landmarks"] = RNG.integers(1 << 32, size=(320, 2))
        songs.save_song(
            str(path), SongFeatures(get_file_signature(path), f"{index:032}", parts, tuple(parts)), keyed_analyzers
        )
        lines.append(f"{path},band {index // 12},genre {index % 20}")
    Path("labels.csv").write_text("\n".join(lines[: 1 + LABELLED_SONGS]))
    print_row("the store", f"{songs.get_size() / STORED_SONGS / 1000:.1f} kB a song")
    mirtag.run("dataset.n_songs=15", "reference=moments", "tagger=logistic", "n_jobs=1")  # makes MLflow's database
    trained = measure_process(*MIRTAG, "run", "experiment=best", "dataset=table", "dataset.path=labels.csv", threads=2)
    print_row(f"`experiment=best` on {LABELLED_SONGS:,} analysed songs", f"{trained.seconds:.1f} s")
    for name, model, tag in (("that model", [], "genre 3"), ("musicnn", ["--model=musicnn"], "jazz")):
        for command in (["tag", "music"], ["search", tag, "music"], ["similar", "music/0/0/0.mp3", "music"]):
            measurement = measure_process(*MIRTAG, *command, *model, threads=2, repeats=2)
            print_row(
                f"`{command[0]}` over {STORED_SONGS:,} songs, {name}",
                f"{measurement.seconds:.1f} s",
                f"{measurement.megabytes:.0f} MB",
            )


if __name__ == "__main__":
    run_sections(__doc__, networks=measure_networks, song=measure_long_song, store=measure_store)
