"""Metric functions, their Avalanche plugins, and the continual summaries. Our scores are percentages."""

from typing import TYPE_CHECKING, Any

from .continual import continual_summary
from .metrics import planning_scores, ranking_accuracy, top5_recall
from .moments import moment_scores
from .scoring import Metric
from .segmentation import segmentation_scores

if TYPE_CHECKING:
    from .evaluator import ce4l_evaluator, ce4l_metrics
    from .wandb_logger import WandBLogger

__all__ = [
    "Metric",
    "WandBLogger",
    "ce4l_evaluator",
    "ce4l_metrics",
    "continual_summary",
    "moment_scores",
    "planning_scores",
    "ranking_accuracy",
    "segmentation_scores",
    "top5_recall",
]


def __getattr__(name: str) -> Any:
    """Avalanche takes seconds to import, and the metric functions do not need it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import evaluator, wandb_logger

    return getattr(wandb_logger if name == "WandBLogger" else evaluator, name)
