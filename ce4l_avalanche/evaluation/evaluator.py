"""The ready-made evaluation plugin."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from avalanche.evaluation import PluginMetric

from ..engine.strategy import SparingEvaluationPlugin
from ..results import Scoring, find_headline
from .continual import cross_view_summary
from .plugins import LossMetric, ScoreMetric
from .routing import RouterMetric
from .scoring import Scored, Scores, score


def ce4l_metrics(benchmark: Scored) -> list[PluginMetric]:
    """Scores, router accuracy and loss, for your own `EvaluationPlugin`. The first's `result()` has the matrices.

    It also gives them under Avalanche's names, for `CSVLogger` and `EarlyStoppingPlugin`:

    - `Top1_Acc_Exp`, `Top1_Acc_Stream`: the headline's metric, as a fraction. Planning has none, because lower is
      better there.
    - `Loss_Exp`, `Loss_Stream`, `Loss_Epoch`: the mean loss.
    - `ExperienceForgetting`: the best earlier `Top1_Acc_Exp`, less the present one.
    - each of the scenario's metrics, such as `edit`: over the stream, in percent.

    `CSVLogger` also gets the training accuracy, and writes `nan` where a value does not exist. `EarlyStoppingPlugin` is
    refused if its metric or stream is never scored, or if its `mode` would keep the worst model. Avalanche 0.6 warns
    that the metric "is not computed yet" at the start of each task even when it has found it.

    :param benchmark: the one whose streams will be trained on and scored.
    """
    return [ScoreMetric(benchmark), RouterMetric(benchmark), LossMetric(benchmark)]


class Evaluator(SparingEvaluationPlugin):
    def __init__(self, benchmark: Scored, loggers: Sequence[Any], metrics: Sequence[Any]) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No loggers specified")
            super().__init__(ce4l_metrics(benchmark), *metrics, loggers=loggers)
        self.benchmark = benchmark
        self.scores: ScoreMetric = self.metrics[0]
        self.router: RouterMetric = self.metrics[1]

    def _held_out(self, stream: str) -> dict[str, Scores | None]:
        """The scores of each task, such as an unseen kitchen, of a stream whose matrix has one column for them all."""
        outcomes = self.scores.outcomes.get(stream, {}).get(0, ())
        by_task = defaultdict(list)
        for row, outcome in zip(next(iter(self.benchmark.rows[stream].values())), outcomes, strict=False):
            by_task[self.benchmark.held_out_tasks[row]].append(outcome)
        return {task: score(self.benchmark.metrics, found) for task, found in sorted(by_task.items())}

    def results(self) -> Scoring:
        """Everything scored so far, in the form of results.json."""
        record = self.scores.record
        streams, keys = record.result(), record.own_keys()
        scores = {name: by_metric for name, by_metric in streams.items() if not record.is_excluded(name)}
        excluded = {
            str(keys[name]._replace(kind=None)): {"tasks": record.columns(name).names, "scores": by_metric}
            for name, by_metric in streams.items()
            if record.is_excluded(name)
        }
        lower_is_better = [metric.name for metric in self.benchmark.metrics if metric.lower_is_better]
        own = {key: streams[name] for name, key in keys.items()}
        shared = [name for name, key in keys.items() if key.split in self.benchmark.shared_splits and not key.kind]
        return {
            "headline": find_headline(scores, keys, self.benchmark.views, *self.benchmark.headline),
            "scores": scores,
            "streams": {name: key._asdict() for name, key in keys.items() if name in scores},
            "stages": record.stage_names,
            "stream_tasks": {name: record.columns(name).names for name in scores},
            "lower_is_better": lower_is_better,
            "cross_view": cross_view_summary(own, self.benchmark.views, lower_is_better),
            "excluded": excluded,
            "held_out": {name: self._held_out(name) for name in shared},
            "score_notes": record.notes(),
            "router": self.router.routing or None,
            "subspace_distances": self.router.subspace_distances,
        }


def ce4l_evaluator(benchmark: Scored, loggers: Sequence[Any] = (), metrics: Sequence[Any] = ()) -> Evaluator:
    """An `EvaluationPlugin` with `ce4l_metrics`. Its `results()` sums up the run.

    It judges a stream that you derive with Avalanche's helpers by its samples, and not by its name:

    - The matrix has a row for each task that you trained on, and a column for each experience that you scored.
    - `final` and `forgetting` cover only the learned columns, and are None if one of those was not scored.
    - A column is learned once training has seen a sample of its task, view or classes, whichever tells the columns
      apart.
    - If nothing does, and there is a training experience for each column, they are paired in order. Otherwise all count
      from the start.
    - A second stream with an earlier one's name is kept as `test (2)`. Streams named `train...` are only logged, and
      evaluations within a task are logged as `mid_task_*`.

    :param benchmark: the one whose streams will be trained on and scored.
    :param loggers: Avalanche's, such as `TensorboardLogger`.
    :param metrics: further plugin metrics.
    """
    return Evaluator(benchmark, loggers, metrics)
