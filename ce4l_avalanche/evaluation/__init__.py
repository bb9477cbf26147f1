"""Metric functions, their Avalanche plugins, and the continual summaries. Scores are percentages."""

from .continual import continual_summary
from .evaluator import ce4l_evaluator, ce4l_metrics
from .metrics import planning_scores, ranking_accuracy, top5_recall
from .segmentation import segmentation_scores

__all__ = [
    "ce4l_evaluator",
    "ce4l_metrics",
    "continual_summary",
    "planning_scores",
    "ranking_accuracy",
    "segmentation_scores",
    "top5_recall",
]
