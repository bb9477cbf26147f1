"""The ready-made evaluation plugin."""

import warnings
from collections.abc import Sequence
from typing import Any

from avalanche.evaluation import PluginMetric
from avalanche.training.plugins import EvaluationPlugin

from .continual import cross_view_summary
from .plugins import EXCLUDED, LossMetric, RouterMetric, ScoreMetric
from .scorer import Scored


def ce4l_metrics(benchmark: Scored) -> list[PluginMetric]:
    """Scores, router accuracy and loss, for your own `EvaluationPlugin`. The first's `result()` has the matrices."""
    return [ScoreMetric(benchmark), RouterMetric(benchmark), LossMetric(benchmark)]


class Evaluator(EvaluationPlugin):
    def __init__(self, benchmark: Scored, loggers: Sequence[Any], metrics: Sequence[Any]) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No loggers specified")
            super().__init__(ce4l_metrics(benchmark), *metrics, loggers=loggers)
        self.benchmark = benchmark

    def _update_metrics_and_loggers(self, strategy: Any, callback: str) -> None:
        """Skip the callbacks that nothing listens to: Avalanche copies the experience for each, ten times a step."""
        idle = getattr(PluginMetric, callback, None)
        heard = any(getattr(type(metric), callback, idle) is not idle for metric in self.metrics)
        if heard or self._metric_values or any(hasattr(logger, callback) for logger in self.loggers):
            super()._update_metrics_and_loggers(strategy, callback)

    def results(self) -> dict[str, Any]:
        """Everything scored so far, in the form of results.json."""
        scores, router = self.metrics[0].result(), self.metrics[1]
        excluded = {name: scores.pop(name) for name in list(scores) if name.startswith(EXCLUDED)}
        return {
            "scores": scores,
            "cross_view": cross_view_summary(scores, self.benchmark.views),
            "excluded": {
                name.removeprefix(EXCLUDED): {"tasks": self.benchmark.stream_tasks[name], "scores": by_metric}
                for name, by_metric in excluded.items()
            },
            "router": router.routing or None,
            "subspace_distances": router.subspace_distances,
        }


def ce4l_evaluator(benchmark: Scored, loggers: Sequence[Any] = (), metrics: Sequence[Any] = ()) -> Evaluator:
    """An `EvaluationPlugin` with `ce4l_metrics` and any further `metrics`. Its `results()` sums up the run."""
    return Evaluator(benchmark, loggers, metrics)
