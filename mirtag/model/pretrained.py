"""Models that need no training: musicnn's tags in one vocabulary, and plugins' pretrained taggers."""

import numpy as np

from mirtag.core import registry
from mirtag.core.data_directory import PRETRAINED_MODEL_NAME
from mirtag.data.frames import Frames
from mirtag.data.views import Columns
from mirtag.features import Summariser
from mirtag.features.musicnn.heads import load_coefficients
from mirtag.features.musicnn.vocabulary import PRETRAINED_GROUPS, WORDS, list_synonyms
from mirtag.io.audio.landmarks import NO_LANDMARKS
from mirtag.model.calibration import TagCalibration
from mirtag.model.model import Model
from mirtag.model.sound_space import SoundSpace
from mirtag.model.training_songs import TrainingSongs
from mirtag.references import Sequences, SummaryValues
from mirtag.taggers import Pretrained, PretrainedTagger

_CALM_MOODS = ("mellow", "relaxed", "sad")  # all follow low energy, so a song gets only the one that fits best


def create_pretrained_model() -> Model:
    """Create the built-in `musicnn` model, which maps the networks' outputs to the pretrained vocabulary."""
    summariser = Summariser()
    names = summariser.feature_names
    reference = SummaryValues(columns=["*_tag_*", "*_embedding_*"]).fit(Columns(np.empty((0, len(names))), names))
    is_embedding = np.array([name.startswith("msd_embedding_") for name in reference.names_])
    tagger = Pretrained(names=reference.names_).fit(np.empty(0))
    tags = tagger.get_tags()
    groups = {tag: group for group, members in PRETRAINED_GROUPS.items() for tag in members}
    coefficients = load_coefficients()
    slopes, offsets = np.transpose([coefficients["calibration"][tag] for tag in tags])
    exclusive_groups = np.select([np.isin(tags, PRETRAINED_GROUPS["genre"]), np.isin(tags, _CALM_MOODS)], [1, 2])
    training_songs = TrainingSongs(
        hashes=np.array(coefficients["training_clips"], np.uint64),
        datasets=["magnatagatune", "msd_genre"],
        landmarks=NO_LANDMARKS,
    )
    return Model(
        tags=tags,
        extractor=summariser,
        reference=reference,
        tagger=tagger,
        calibration=TagCalibration(slopes, offsets, exclusive=exclusive_groups),
        sound_space=SoundSpace(np.zeros(1), np.eye(len(is_embedding), dtype=np.float32)[:, is_embedding]),
        inputs=["summary"],
        name=PRETRAINED_MODEL_NAME,
        alias=PRETRAINED_MODEL_NAME,
        synonyms={name: list_synonyms(name)[1:] for name in WORDS},
        groups=groups,
        training_songs=training_songs,
    )


def wrap_pretrained_tagger(tagger: PretrainedTagger, name: str) -> Model:
    """Create a model called `name` from a pretrained `tagger`.

    The calibration is the identity, and a song's embedding is its frames' means and standard deviations.
    """
    extractor = tagger.extractor()
    tag_count = len(tagger.tags)
    extractor.check()
    names = extractor.feature_names
    return Model(
        tags=list(tagger.tags),
        extractor=extractor,
        reference=Sequences().fit(Frames([None], names, rate=extractor.frame_rate)),
        tagger=tagger,
        calibration=TagCalibration(np.ones(tag_count), np.zeros(tag_count), threshold=tagger.threshold),
        sound_space=SoundSpace(np.zeros(1), np.eye(2 * len(names), dtype=np.float32)),
        inputs=["frames"],
        frame_width=len(names),
        name=name,
        training_songs=TrainingSongs(datasets=list(tagger.trained_on)),
    )


def find_plugin_model(name: str) -> Model | None:
    """Return the model of the plugin tagger called `name`, or None if there is none or it is not pretrained."""
    entry = registry.find_entries("tagger").get(name)
    if not entry or entry.source == registry.BUILT_IN:
        return None
    tagger = registry.create_component("tagger", name)
    return wrap_pretrained_tagger(tagger, name) if isinstance(tagger, PretrainedTagger) else None
