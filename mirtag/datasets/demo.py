"""A dataset of synthesized songs. It exercises the pipeline, and does not measure accuracy on real music."""

import io
from pathlib import Path
from typing import ClassVar

import numpy as np

from mirtag.core.files import expand_user_path, write_atomically
from mirtag.corpus import Song
from mirtag.datasets.base import Dataset, Listing

_LISTENER_COUNT = 8
_SONGS_PER_ARTIST = 3
# For each style: its tempo range in BPM, and the probability that each instrument plays.
_STYLES = {
    "rock": ((115, 165), {"guitar": 1.0, "drums": 0.95, "bass": 0.8, "piano": 0.1}),
    "hip hop": ((80, 100), {"drums": 1.0, "bass": 1.0, "synth": 0.3, "piano": 0.3}),
    "80's": ((112, 140), {"synth": 1.0, "drums": 0.8, "bass": 0.5, "strings": 0.2}),
    "r&b": ((65, 92), {"piano": 1.0, "bass": 0.9, "drums": 0.5, "strings": 0.3}),
    "ambient": ((50, 75), {"strings": 1.0, "flute": 0.5, "piano": 0.3}),
}

_SAMPLE_RATE = 22050
_DURATION_SECONDS = 6
_TIMES = np.arange(_DURATION_SECONDS * _SAMPLE_RATE) / _SAMPLE_RATE


class Demo(Dataset):
    """Synthetic songs, with votes by simulated listeners for their style, tempo and instruments.

    Parameters
    ----------
    path
        The directory of the audio files, which are generated on first use.
    n_songs
        The number of songs.
    """

    synthetic: ClassVar[bool] = True

    path: str | None = "outputs/demo"
    n_songs: int = 90

    def read(self) -> Listing:
        """Generate the votes of `n_songs` songs, and synthesize the audio files that are missing."""
        return Listing([self._generate_song(index) for index in range(self.n_songs)])

    def _generate_song(self, index: int) -> Song:
        """Return song `index` with simulated votes, and synthesize its FLAC file if that does not exist."""
        rng = np.random.default_rng(index)
        artist_index = index // _SONGS_PER_ARTIST
        style = list(_STYLES)[artist_index % len(_STYLES)]
        tempo_range, instruments = _STYLES[style]
        tempo = rng.uniform(*tempo_range)
        gains = {name: rng.uniform(0.4, 1) for name, probability in instruments.items() if rng.random() < probability}
        vote_probabilities = {name: 0.35 + 0.55 * gain for name, gain in gains.items()}
        vote_probabilities[style] = 0.75
        vote_probabilities["fast"] = np.clip((tempo - 105) / 40, 0, 0.9)
        vote_probabilities["slow"] = np.clip((100 - tempo) / 35, 0, 0.9)
        votes = {tag: float(rng.binomial(_LISTENER_COUNT, vote_probabilities[tag])) for tag in vote_probabilities}
        path = expand_user_path(self.path or ".").absolute() / f"song{index:03}.flac"
        if not path.exists():
            brightness = np.random.default_rng([1, artist_index]).uniform(0.8, 1.25)
            _write_flac(path, _synthesize_song(gains, tempo, brightness, rng))
        artist = f"Band {artist_index + 1}"
        return Song(path.name, votes, path, artist=artist, title=f"Song {index}", listeners=_LISTENER_COUNT)


def _synthesize_song(gains: dict[str, float], tempo: float, brightness: float, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a four-chord loop in a random key at `tempo` BPM, mixing the instruments by `gains`.

    A higher `brightness` makes the harmonics stronger. Pitches are MIDI note numbers.
    """
    beats = _TIMES * tempo / 60
    root = rng.integers(45, 57) + rng.permutation([0, 5, 7, 9])[(beats // 2).astype(int) % 4]
    melody = root + rng.choice([0, 2, 4, 7, 12], 64)[(2 * beats).astype(int)]

    def get_note_time(notes_per_beat: float) -> np.ndarray:
        """Return the seconds since the last onset, for each sample, at `notes_per_beat`."""
        return (beats * notes_per_beat % 1) * 60 / tempo / notes_per_beat

    def make_decay(rate: float, notes_per_beat: float) -> np.ndarray:
        """Return an envelope that decays exponentially at `rate` per second, and restarts at `notes_per_beat`."""
        return np.exp(-rate * get_note_time(notes_per_beat))

    def make_tone(notes: np.ndarray, harmonic_count: int, rolloff: float, vibrato: float = 0) -> np.ndarray:
        """Sum `harmonic_count` harmonics of `notes`, with the exponent `rolloff` and the relative depth `vibrato`."""
        frequency = 440 * 2 ** ((notes - 69) / 12) * (1 + vibrato * np.sin(2 * np.pi * 5.5 * _TIMES))
        phase = (2 * np.pi * (np.cumsum(frequency) / _SAMPLE_RATE % 1)).astype(np.float32)
        return np.sum([np.sin(n * phase) / n ** (rolloff / brightness) for n in range(1, harmonic_count + 1)], axis=0)

    def make_drums() -> np.ndarray:
        """Mix a kick drum, a snare and a hi-hat."""
        noise = rng.normal(size=len(_TIMES))
        kick = 3 * np.sin(2 * np.pi * 55 * get_note_time(0.5)) * make_decay(14, 0.5)
        snare = noise * make_decay(22, 1) * (beats % 2 >= 1)
        return kick + snare + 0.3 * np.diff(noise, prepend=0) * make_decay(70, 2)

    synthesizers = {
        "drums": make_drums,
        "bass": lambda: make_tone(root - 12, 3, 2) * make_decay(3, 1),
        "guitar": lambda: np.tanh(6 * (make_tone(root, 5, 1) + make_tone(root + 7, 5, 1)) * make_decay(4, 2)),
        "piano": lambda: (make_tone(melody + 12, 6, 1.8) + make_tone(root + 4, 6, 1.8)) * make_decay(7, 1),
        "synth": lambda: make_tone(melody + 12, 10, 0.7) * (get_note_time(4) < 9 / tempo),
        "strings": lambda: make_tone(root + 12, 8, 1.2, 0.004) + make_tone(root + 19, 8, 1.2, 0.006),
        "flute": lambda: make_tone(melody + 24, 2, 3, 0.01) + 0.03 * rng.normal(size=len(_TIMES)),
    }
    signals = {name: synthesizers[name]() for name in gains}
    tracks = [gains[name] * signal / signal.std() for name, signal in signals.items()]
    mix = np.sum(tracks, axis=0) + 0.003 * rng.normal(size=len(_TIMES))
    return rng.uniform(0.5, 0.9) * mix / np.abs(mix).max()


def _write_flac(path: Path, samples: np.ndarray) -> None:
    import soundfile

    with write_atomically(path, durable=False) as temporary_path:
        buffer = io.BytesIO()
        soundfile.write(buffer, samples, _SAMPLE_RATE, format="FLAC")
        temporary_path.write_bytes(buffer.getvalue())
