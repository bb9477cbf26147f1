"""Gin, runs, checkpoints, grids and reports."""

from .checkpoint import CheckpointPlugin
from .predict import load_run
from .run import continue_run

__all__ = ["CheckpointPlugin", "continue_run", "load_run"]
