"""Our scores under the names that Avalanche's own loggers and plugins look for."""

import math
from typing import Any

from avalanche.evaluation.metric_results import MetricValue
from avalanche.logging import CSVLogger

from ..engine.strategy import Strategy
from .scoring import Scored, Scores

ACCURACY = "Top1_Acc"


class StockValue(MetricValue):
    """A value that repeats one of ours, and that a run therefore keeps out of TensorBoard."""


def logs_csv(strategy: Strategy) -> bool:
    return any(isinstance(logger, CSVLogger) for logger in strategy.evaluator.loggers)


def as_accuracy(benchmark: Scored, scores: Scores | None) -> float | None:
    """The headline score as a fraction. A distance or an error has no such form."""
    headline = benchmark.metrics[0]
    value = (scores or {}).get(headline.name)
    return None if value is None or headline.lower_is_better else value / 100


def stock_values(origin: Any, strategy: Strategy, where: str, values: dict[str, float | None]) -> list[MetricValue]:
    """`where` follows each name, as in "eval_phase/test_stream/Task000". A stock metric of that name has priority."""
    taken = {str(metric) for metric in strategy.evaluator.metrics}
    found: list[MetricValue] = []
    for name, value in values.items():
        if value is None and logs_csv(strategy):
            value = math.nan  # CSVLogger would write a 0.
        if value is not None and name not in taken:
            found.append(StockValue(origin, f"{name}/{where}", value, strategy.clock.train_iterations))
    return found


def stream_names(benchmark: Scored) -> dict[str, str]:
    """What is reported for a whole stream, each with the `mode` that `EarlyStoppingPlugin` needs for it."""
    modes = {metric.name: "min" if metric.lower_is_better else "max" for metric in benchmark.metrics}
    if not benchmark.metrics[0].lower_is_better:
        modes[f"{ACCURACY}_Stream"] = "max"
    return modes | {"Loss_Stream": "min"}
