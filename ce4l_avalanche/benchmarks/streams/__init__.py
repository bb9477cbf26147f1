"""Streams: how samples become tasks, and tasks Avalanche's experiences."""

from .base import Stream, task_order
from .by_class import ByClass
from .by_column import ByColumn, ByView
from .si_blurry import SiBlurry

BUILT_IN: dict[str, type[Stream]] = {"ByColumn": ByColumn, "ByClass": ByClass, "ByView": ByView, "SiBlurry": SiBlurry}
"""By the names that gin files and stored runs use."""

__all__ = ["ByClass", "ByColumn", "ByView", "SiBlurry", "Stream", "task_order"]
