"""Whether a song keeps its top tag when its recording changes, and how fast tagging is.

python benchmarks/robustness.py DATA, where DATA holds emotify/. The model learns from four of the given folds, and
the fifth is changed and tagged.
"""

import csv
import os
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import soundfile
from measuring import print_row

import mirtag
from mirtag.core.threads import limit_threads
from mirtag.io.audio.decoding import decode_audio

RATE = 44100


def encode_audio(path: str, samples: np.ndarray, codec: str, bit_rate: int) -> str:
    """Encode `samples` to `path` as 44.1 kHz stereo, like most music."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE, layout="stereo", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(np.stack([samples, samples]), "fltp", "stereo")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def encode_mp3(path: str, samples: np.ndarray) -> str:
    """Encode at 128 kbit/s with libsndfile, whose levels run from 320 to 32; PyAV 19.2 fails on a whole song."""
    stereo = np.column_stack([samples, samples])
    soundfile.write(path, stereo, RATE, compression_level=(320 - 128) / (320 - 32), bitrate_mode="CONSTANT")
    return path


def main(data: Path) -> None:
    with (data / "emotify/votes.csv").open() as file:
        songs = [song | {"path": str(data / "emotify" / song["path"])} for song in csv.DictReader(file)]
    with open("split.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(songs[0]))
        writer.writeheader()
        writer.writerows(song | {"fold": "test" if song["fold"] == "0" else "train"} for song in songs)
    model = mirtag.run("dataset=table", "dataset.path=split.csv", "experiment=best").model
    changes = {
        "12 dB quieter (16-bit FLAC)": lambda samples: encode_audio("a.flac", samples / 10 ** (12 / 20), "flac", 0),
        "MP3 at 128 kbit/s": lambda samples: encode_mp3("a.mp3", samples),
        "AAC at 96 kbit/s": lambda samples: encode_audio("a.m4a", samples, "aac", 96_000),
        "3 s of silence before, 5 s after": lambda samples: encode_audio(
            "a.flac", np.pad(samples, (3 * RATE, 5 * RATE)), "flac", 0
        ),
    }
    changes["20 s of silence in the middle"] = lambda samples: encode_audio(
        "a.flac", np.insert(samples, len(samples) // 2, np.zeros(20 * RATE)), "flac", 0
    )
    match_count, cpu_seconds, seconds = dict.fromkeys(changes, 0), dict.fromkeys(changes, 0.0), 0.0
    tested = [song["path"] for song in songs if song["fold"] == "0"]
    with limit_threads(1):
        for path in tested:
            samples, top = decode_audio(path, RATE), model.tag(path, top=1).tags
            seconds += len(samples) / RATE
            for name, change in changes.items():
                changed, start = change(samples), time.process_time()
                match_count[name] += model.tag(changed, top=1).tags == top
                cpu_seconds[name] += time.process_time() - start
    print_row("Change", "Top tag kept", "Seconds of audio tagged a CPU second")
    print_row(*["---"] * 3)
    for name in changes:
        print_row(name, f"{match_count[name]} of {len(tested)}", f"{seconds / cpu_seconds[name]:.0f}")


if __name__ == "__main__":
    data_directory = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        main(data_directory)
