"""Whether excerpts give a whole song's top genre: python benchmarks/excerpts.py DIRECTORY..., of full-length music."""

import sys

import numpy as np

import mirtag
from mirtag.data.views import Columns, Views
from mirtag.features import Musicnn
from mirtag.features.analyzer import NORMAL_RMS
from mirtag.io.audio.decoding import decode_audio, read_header_duration
from mirtag.io.audio.samples import normalize_rms, remove_silence
from mirtag.io.discovery import find_songs
from mirtag.model import Model, Tagging

RATE = 22050


def get_top_genre(model: Model, song: Tagging) -> str:
    return next(tag for tag in song.scores if model.groups[tag] == "genre")


def evaluate_excerpts(model: Model, directories: list[str]) -> None:
    """Count the songs whose top genre from excerpts equals that from the mean over all patches."""
    import soxr

    paths = [path for path, _ in find_songs(directories) if read_header_duration(path) > 120]
    extractor, match_count = Musicnn(), 0
    for path, song in zip(paths, mirtag.Library(model).tag(paths), strict=True):
        samples = normalize_rms(remove_silence(decode_audio(path, RATE), RATE), NORMAL_RMS)
        means = extractor.extract(soxr.resample(samples, RATE, extractor.sample_rate)).mean(axis=0)
        summary = np.ones((1, len(model.extractor.feature_names)), np.float32)
        summary[0, -len(means) :] = means
        views = Views(summary=Columns(summary, model.extractor.feature_names))
        match_count += get_top_genre(model, model.tagging(None, model.predict_songs(views)[0])) == get_top_genre(
            model, song
        )
    print(f"\nExcerpts give the whole song's first genre for {match_count} of {len(paths)} songs over two minutes")


if __name__ == "__main__":
    evaluate_excerpts(mirtag.load("musicnn"), sys.argv[1:])
