"""Compare methods, start a run, go on from one, open one, and save checkpoints in a loop of your own."""

from .api import continue_run, run
from .serving.live import Live
from .serving.predict import TrainedRun, load_run
from .store.checkpoint import CheckpointPlugin
from .studies.compare import compare

__all__ = ["CheckpointPlugin", "Live", "TrainedRun", "compare", "continue_run", "load_run", "run"]
