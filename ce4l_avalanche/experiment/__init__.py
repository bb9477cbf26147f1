"""Gin, runs, checkpoints, grids and reports."""

from .checkpoint import CheckpointPlugin
from .predict import load_run

__all__ = ["CheckpointPlugin", "load_run"]
