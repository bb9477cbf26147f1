"""Avalanche metrics that keep every stream apart."""

from typing import Any

import numpy as np
import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import AlternativeValues, MetricValue
from avalanche.training import JointTraining
from matplotlib.figure import Figure

from ..models.adapters import RoutedAdapters
from ..models.routers import subspace_distance
from . import figures
from .continual import LOWER_IS_BETTER, continual_summary, mean
from .scorer import Outcome, Scored, to_numpy

EXCLUDED = "excluded_"


def marked(tag: str, simulated: bool) -> str:
    return f"simulated_{tag}" if simulated else tag


class _Metric(PluginMetric):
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


class LossMetric(_Metric):
    """The mean training loss of each epoch, summed on the device so that no step waits for it."""

    def before_training_epoch(self, strategy: Any) -> None:
        self._total: Any = 0
        self._steps = 0

    def after_training_iteration(self, strategy: Any) -> None:
        self._total, self._steps = self._total + strategy.loss.detach(), self._steps + 1

    def after_training_epoch(self, strategy: Any) -> list[MetricValue]:
        if not self._steps:
            return []
        return [self._value("loss/train", float(self._total) / self._steps, strategy.clock.train_iterations)]


class ScoreMetric(_Metric):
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

    def before_training_exp(self, strategy: Any) -> None:
        self._mid_task = True

    def after_training_epoch(self, strategy: Any) -> None:
        # With eval_every, Avalanche's last evaluation of a task can come before after_training_exp.
        if strategy.clock.train_exp_epochs + 1 == strategy.train_epochs:
            self.after_training_exp(strategy)

    def after_training_exp(self, strategy: Any) -> None:
        if self._mid_task:
            trained = strategy._experiences if isinstance(strategy, JointTraining) else [strategy.experience]
            self.stages.append([experience.current_experience for experience in trained])
            self._mid_task = False

    def before_eval(self, strategy: Any) -> None:
        self._outcomes: dict[str, dict[int, list[Outcome]]] = {}

    def before_eval_exp(self, strategy: Any) -> None:
        experience = strategy.experience
        self._current: list[Outcome] = []
        self._outcomes.setdefault(experience.origin_stream.name, {})[experience.current_experience] = self._current
        self._rng = np.random.default_rng([self.benchmark.seed, experience.current_experience])

    def after_eval_iteration(self, strategy: Any) -> None:
        output = strategy.mb_output if torch.is_tensor(strategy.mb_output) else strategy.mb_output[0]
        if torch.is_tensor(output) and output.isnan().any():
            raise FloatingPointError("The model's output is NaN, so it has no score. Lower the learning rate.")
        self._current += self.benchmark.scorer.read(strategy.mb_output, strategy.mb_y, self._rng)

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        values = []
        prefix, step = ("mid_task_", strategy.clock.train_iterations) if self._mid_task else ("", len(self.stages))
        for stream, outcomes in self._outcomes.items():
            names = self.benchmark.stream_tasks.get(stream, self.benchmark.tasks)
            scores = {task: self.benchmark.scorer.score_outcomes(found) for task, found in outcomes.items()}
            for task, by_metric in scores.items():
                for metric, score in (by_metric or {}).items():
                    values.append(self._value(f"{prefix}{stream}_by_task/{metric}/{names[task]}", score, step))
            if self._mid_task or stream not in self.benchmark.stream_tasks:
                continue
            stage = self.scores.setdefault(stream, {}).setdefault(str(step), {"tasks": [None] * len(names)})
            for task, by_metric in scores.items():
                stage["tasks"][task] = by_metric
            if len(outcomes) == len(names):
                stage["pooled"] = self.benchmark.scorer.score_outcomes([o for some in outcomes.values() for o in some])
            values += self._summaries(stream, {names[task]: found for task, found in outcomes.items() if found})
        self._outcomes = {}
        return values

    def _summaries(self, stream: str, outcomes: dict[str, list[Outcome]]) -> list[MetricValue]:
        step, summary = len(self.stages), self.summary(stream)
        values = [
            self._value(f"{stream}/{metric}/{'average' if name == 'final' else name}", entry[name], step)
            for metric, entry in summary.items()
            for name in ("final", "forgetting")
            if entry[name] is not None
        ]
        if len({task for stage in self.stages for task in stage}) == len(self.benchmark.tasks) and outcomes:
            metric, tasks = self.benchmark.scorer.metrics[0], self.benchmark.tasks
            rows = [tasks[stage[0]] if len(stage) == 1 else "all" for stage in self.stages]
            labels = self.benchmark.stream_tasks[stream], self._title(f"{metric} on {stream}"), ("scored", "trained")
            values.append(
                self._value(f"matrix/{stream}", figures.heat_map(summary[metric]["matrix"], rows, *labels), step)
            )
            if picture := self.benchmark.scorer.picture(outcomes):
                picture.suptitle(self._title(stream))
                values.append(self._value(f"predictions/{stream}", picture, step))
        return values

    def summary(self, stream: str) -> dict[str, dict[str, Any]]:
        """By metric: the matrix and its summaries. What was not evaluated, or does not apply, is None."""
        count = len(self.benchmark.stream_tasks[stream])
        stages = [self.scores[stream].get(str(stage), {}) for stage in range(len(self.stages) + 1)]
        seen = list(dict.fromkeys(task for stage in self.stages for task in stage))
        one_by_one = 0 < len(seen) == len(self.stages) and not stream.startswith(EXCLUDED)
        order = seen + [task for task in range(count) if task not in seen]
        summary = {}
        for metric in self.benchmark.scorer.metrics:
            before, *matrix = ([s and s[metric] for s in stage.get("tasks", [None] * count)] for stage in stages)
            entry: dict[str, Any] = dict.fromkeys(["final", "forgetting", "forward_transfer", "future"])
            if one_by_one:
                first, *rows = ([row[task] for task in order] for row in (before, *matrix))
                entry = continual_summary(rows, first, metric in LOWER_IS_BETTER)
            elif matrix:
                entry["final"] = mean(matrix[-1] if stream.startswith(EXCLUDED) else [matrix[-1][t] for t in seen])
            summary[metric] = {"matrix": matrix, "before": before, **entry}
            summary[metric]["pooled"] = (stages[-1].get("pooled") or {}).get(metric)
        return summary

    def result(self) -> dict[str, Any]:
        scores = {stream: self.summary(stream) for stream in self.scores}
        for stream, summary in scores.items():
            tasks, pooled = self.benchmark.label_only(stream)
            for metric, entry in summary.items():
                entry["label_only_by_task"] = [task and task[metric] for task in tasks]
                entry["label_only"] = mean(entry["label_only_by_task"])
                entry["label_only_pooled"] = pooled and pooled[metric]
        return scores


class RouterMetric(_Metric):
    """How often a sample's heaviest adapter is its own task's, over the tasks trained so far."""

    def __init__(self, benchmark: Scored) -> None:
        super().__init__(benchmark)
        self.routing: dict[str, dict[str, Any]] = {}
        self.subspace_distances: list[list[float]] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"routing": self.routing, "subspace_distances": self.subspace_distances}

    def before_eval(self, strategy: Any) -> None:
        self._distances: dict[str, dict[str, list[np.ndarray]]] = {}

    def after_eval_iteration(self, strategy: Any) -> None:
        slot, experience = getattr(strategy.model, "slot", None), strategy.experience
        if (
            isinstance(slot, RoutedAdapters)
            and slot.route
            and experience.task_name in slot.tasks[: len(slot.signatures)]
        ):
            tasks = self._distances.setdefault(experience.origin_stream.name, {})
            tasks.setdefault(experience.task_name, []).append(to_numpy(slot.route.distances))

    def after_eval(self, strategy: Any) -> list[MetricValue]:
        values = []
        for stream, batches in self._distances.items():
            slot = strategy.model.slot
            adapters = slot.tasks[: len(slot.signatures)]
            distances = {task: np.concatenate(parts) for task, parts in batches.items()}
            counts = {task: np.bincount(d.argmin(1), minlength=len(adapters)).tolist() for task, d in distances.items()}
            hits = sum(row[adapters.index(task)] for task, row in counts.items())
            accuracy = 100 * hits / sum(map(sum, counts.values()))
            self.routing[stream] = {"accuracy": accuracy, "counts": counts}
            values.append(self._value(f"router_accuracy/{stream}", accuracy, len(adapters)))
            if len(adapters) < len(self.benchmark.tasks):
                continue
            if slot.true_task is None:
                plot = figures.residual_plot(distances, adapters, self._title(f"Router distances on {stream}"))
                values.append(self._value(f"router_residuals/{stream}", plot, len(adapters)))
            if self.subspace_distances is None and hasattr(slot.signatures[0], "basis"):
                bases = [signature.basis for signature in slot.signatures]
                self.subspace_distances = [[subspace_distance(a, b) for b in bases] for a in bases]
                title = self._title("Subspace distance")
                plot = figures.heat_map(self.subspace_distances, adapters, adapters, title, ("task", "task"))
                values.append(self._value("router_residuals/subspace_distances", plot, len(adapters)))
        return values
