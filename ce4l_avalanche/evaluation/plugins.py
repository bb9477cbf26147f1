"""Avalanche metrics that keep every stream apart."""

from typing import Any

import numpy as np
import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import AlternativeValues, MetricValue
from matplotlib.figure import Figure

from ..engine.strategy import Strategy, experiences_in_training
from . import figures
from .continual import Row, continual_summary, mean
from .scoring import EXCLUDED, Metric, Outcome, Scored, Scores, score


def marked(tag: str, simulated: bool) -> str:
    return f"simulated_{tag}" if simulated else tag


class BenchmarkMetric(PluginMetric):
    """A plugin metric that marks simulated data, and whose state can go in a checkpoint."""

    def __init__(self, benchmark: Scored) -> None:
        super().__init__()
        self.benchmark = benchmark

    def result(self) -> Any:
        return None

    def reset(self) -> None:
        self.__init__(self.benchmark)  # type: ignore[misc]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    def _value(self, name: str, value: float | Figure, step: int) -> MetricValue:
        name = marked(name, self.benchmark.simulated)
        # Text loggers skip a figure only inside AlternativeValues.
        return MetricValue(self, name, AlternativeValues(value) if isinstance(value, Figure) else value, step)

    def _title(self, text: str) -> str:
        return f"{text} (simulated)" if self.benchmark.simulated else text


class LossMetric(BenchmarkMetric):
    """The mean training loss of each epoch, summed on the device so that no step waits for it."""

    def before_training_epoch(self, strategy: Strategy) -> None:
        self._total: Any = 0
        self._steps = 0

    def after_training_iteration(self, strategy: Strategy) -> None:
        self._total = self._total + strategy.loss.detach()
        self._steps += 1

    def after_training_epoch(self, strategy: Strategy) -> list[MetricValue]:
        if not self._steps:
            return []
        return [self._value("loss/train", float(self._total) / self._steps, strategy.clock.train_iterations)]


class ScoreMetric(BenchmarkMetric):
    """The scenario's scores for each stream, task and stage of training.

    Stage s is the model after s calls to `train`. An evaluation in the middle of a task is logged but kept out
    of the matrices.
    """

    def __init__(self, benchmark: Scored) -> None:
        super().__init__(benchmark)
        self.stages: list[list[int]] = []
        """The tasks that each stage trained on."""
        self.scores: dict[str, dict[str, dict[str, Any]]] = {}
        """stream -> stage -> "tasks" and "pooled"."""
        self._mid_task = False

    def state_dict(self) -> dict[str, Any]:
        return {"stages": self.stages, "scores": self.scores}

    def before_training_exp(self, strategy: Strategy) -> None:
        self._mid_task = True

    def after_training_epoch(self, strategy: Strategy) -> None:
        # With eval_every, Avalanche's last evaluation of a task can come before after_training_exp.
        if strategy.clock.train_exp_epochs + 1 == strategy.train_epochs:
            self.after_training_exp(strategy)

    def after_training_exp(self, strategy: Strategy) -> None:
        if self._mid_task:
            self.stages.append([experience.current_experience for experience in experiences_in_training(strategy)])
            self._mid_task = False

    def before_eval(self, strategy: Strategy) -> None:
        self._outcomes: dict[str, dict[int, list[Outcome]]] = {}

    def before_eval_exp(self, strategy: Strategy) -> None:
        experience = strategy.experience
        self._current: list[Outcome] = []
        self._outcomes.setdefault(experience.origin_stream.name, {})[experience.current_experience] = self._current
        self._rng = np.random.default_rng([self.benchmark.seed, experience.current_experience])

    def after_eval_iteration(self, strategy: Strategy) -> None:
        output = strategy.mb_output if torch.is_tensor(strategy.mb_output) else strategy.mb_output[0]
        if torch.is_tensor(output) and output.isnan().any():
            raise FloatingPointError("The model's output is NaN, so it has no score. Lower the learning rate.")
        self._current += self.benchmark.outcomes(strategy.mb_output, strategy.mb_y, self._rng)

    def after_eval(self, strategy: Strategy) -> list[MetricValue]:
        prefix = "mid_task_" if self._mid_task else ""
        step = strategy.clock.train_iterations if self._mid_task else len(self.stages)
        values = []
        for stream, outcomes in self._outcomes.items():
            names = self.benchmark.stream_tasks.get(stream, self.benchmark.tasks)
            scores = {task: score(self.benchmark.metrics, found) for task, found in outcomes.items()}
            for task, by_metric in scores.items():
                for metric, value in (by_metric or {}).items():
                    values.append(self._value(f"{prefix}{stream}_by_task/{metric}/{names[task]}", value, step))
            if not self._mid_task and stream in self.benchmark.stream_tasks:
                self._record(stream, scores, outcomes)
                values += self._summary_values(stream)
                values += self._pictures(stream, {names[task]: found for task, found in outcomes.items() if found})
        self._outcomes = {}
        return values

    def _record(self, stream: str, scores: dict[int, Scores | None], outcomes: dict[int, list[Outcome]]) -> None:
        count = len(self.benchmark.stream_tasks[stream])
        stage = self.scores.setdefault(stream, {}).setdefault(str(len(self.stages)), {"tasks": [None] * count})
        for task, by_metric in scores.items():
            stage["tasks"][task] = by_metric
        if len(outcomes) == count:
            pooled = [outcome for found in outcomes.values() for outcome in found]
            stage["pooled"] = score(self.benchmark.metrics, pooled)

    def _summary_values(self, stream: str) -> list[MetricValue]:
        values = []
        for metric, entry in self.summary(stream).items():
            for tag, value in (("average", entry["final"]), ("forgetting", entry["forgetting"])):
                if value is not None:
                    values.append(self._value(f"{stream}/{metric}/{tag}", value, len(self.stages)))
        return values

    def _pictures(self, stream: str, outcomes: dict[str, list[Outcome]]) -> list[MetricValue]:
        """The headline metric's matrix and the scenario's own picture, once every task has been trained."""
        tasks = self.benchmark.tasks
        if len(self._trained()) < len(tasks) or not outcomes:
            return []
        headline = self.benchmark.metrics[0].name
        matrix = figures.heat_map(
            self.summary(stream)[headline]["matrix"],
            [tasks[stage[0]] if len(stage) == 1 else "all" for stage in self.stages],
            self.benchmark.stream_tasks[stream],
            self._title(f"{headline} on {stream}"),
            ("scored", "trained"),
        )
        values = [self._value(f"matrix/{stream}", matrix, len(self.stages))]
        if picture := self.benchmark.picture(outcomes):
            picture.suptitle(self._title(stream))
            values.append(self._value(f"predictions/{stream}", picture, len(self.stages)))
        return values

    def _trained(self) -> list[int]:
        """The tasks trained so far, in the order in which they first came."""
        return list(dict.fromkeys(task for stage in self.stages for task in stage))

    def _row(self, stream: str, stage: int, metric: str) -> Row:
        """Each task's score after a stage."""
        by_task = self.scores[stream].get(str(stage), {}).get("tasks")
        if by_task is None:
            return [None] * len(self.benchmark.stream_tasks[stream])
        return [None if scores is None else scores[metric] for scores in by_task]

    def _continual(self, stream: str, metric: Metric, before: Row, matrix: list[Row]) -> dict[str, float | None]:
        """Forgetting and transfer have a meaning only where the tasks were trained one by one."""
        trained = self._trained()
        summary: dict[str, float | None] = dict.fromkeys(["final", "forgetting", "forward_transfer", "future"])
        if not trained:
            return summary
        if stream.startswith(EXCLUDED):
            return summary | {"final": mean(matrix[-1])}
        if len(trained) != len(self.stages):
            return summary | {"final": mean(matrix[-1][task] for task in trained)}
        order = trained + [task for task in range(len(before)) if task not in trained]
        in_order = [[row[task] for task in order] for row in matrix]
        return continual_summary(in_order, [before[task] for task in order], metric.lower_is_better)

    def summary(self, stream: str) -> dict[str, dict[str, Any]]:
        """By metric: the matrix and its summaries. What was not evaluated, or does not apply, is None."""
        last = len(self.stages)
        pooled = self.scores[stream].get(str(last), {}).get("pooled") or {}
        summary = {}
        for metric in self.benchmark.metrics:
            before = self._row(stream, 0, metric.name)
            matrix = [self._row(stream, stage, metric.name) for stage in range(1, last + 1)]
            continual = self._continual(stream, metric, before, matrix)
            summary[metric.name] = {"matrix": matrix, "before": before, **continual, "pooled": pooled.get(metric.name)}
        return summary

    def result(self) -> dict[str, Any]:
        """By stream: its `summary`, with the label-only scores."""
        scores = {stream: self.summary(stream) for stream in self.scores}
        for stream, summary in scores.items():
            by_task, pooled = self.benchmark.label_only(stream)
            for metric, entry in summary.items():
                entry["label_only_by_task"] = [None if task is None else task[metric] for task in by_task]
                entry["label_only"] = mean(entry["label_only_by_task"])
                entry["label_only_pooled"] = None if pooled is None else pooled[metric]
        return scores
