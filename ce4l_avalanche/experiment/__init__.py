"""Start a run, go on from one, open one, and save checkpoints in a loop of your own."""

from .api import continue_run, run
from .serving.predict import load_run
from .store.checkpoint import CheckpointPlugin

__all__ = ["CheckpointPlugin", "continue_run", "load_run", "run"]
