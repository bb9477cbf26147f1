"""Gin, runs, checkpoints, grids and reports."""

from .api import continue_run, run
from .checkpoint import CheckpointPlugin
from .predict import load_run

__all__ = ["CheckpointPlugin", "continue_run", "load_run", "run"]
