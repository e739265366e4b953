# The public names, for type checkers and for lazy_loader, which reads this file at run time.

from .errors import MirtagError as MirtagError
from .evaluation.protocol import Protocol as Protocol
from .evaluation.validation import cross_validate as cross_validate
from .experiments.compare import compare as compare
from .experiments.run import evaluate as evaluate
from .experiments.run import run as run
from .experiments.sweep import sweep as sweep
from .io.metadata import undo_tags as undo_tags
from .io.metadata import write_tags as write_tags
from .library import Library as Library
from .model import Model as Model
from .tracking.lookup import load as load
from .training.training import train as train
from .training.tuning import Tuner as Tuner

__version__: str
