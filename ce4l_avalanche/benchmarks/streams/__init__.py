"""Streams: how samples become tasks, and tasks Avalanche's experiences."""

from .base import Stream, task_order
from .by_class import ByClass
from .by_column import ByColumn, ByView
from .by_time import ByTime
from .si_blurry import SiBlurry

BUILT_IN: dict[str, type[Stream]] = {
    "ByColumn": ByColumn,
    "ByClass": ByClass,
    "ByView": ByView,
    "ByTime": ByTime,
    "SiBlurry": SiBlurry,
}
"""By the names that gin files and stored runs use."""

__all__ = ["ByClass", "ByColumn", "ByTime", "ByView", "SiBlurry", "Stream", "task_order"]
