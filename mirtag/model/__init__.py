"""The trained model, its parts and its file format."""

from mirtag.model.model import MODEL_FILE, Model
from mirtag.model.song_reader import SongSource
from mirtag.model.sound_space import SoundSpace
from mirtag.model.tagging import SongPrediction, Tagging
from mirtag.model.timeline import Located, Window

__all__ = ["MODEL_FILE", "Located", "Model", "SongPrediction", "SongSource", "SoundSpace", "Tagging", "Window"]
