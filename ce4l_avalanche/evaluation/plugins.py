"""Avalanche metrics that keep every stream apart."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import AlternativeValues, MetricValue
from matplotlib.figure import Figure

from ..engine.stock import require_usable_parts, require_usable_stream
from ..engine.strategy import Strategy, experiences_in_training, model_of
from ..engine.tasks import ends_task, starts_task, trains_on_a_piece
from ..models.base import float_tensors, only_classes
from ..results import OF_ROLL_OUTS
from . import figures
from .contents import Columns, contents_of, merged, name_of_task
from .figures import Grid
from .record import Record
from .scoring import Outcome, Scored, Scores, score
from .stock_checks import require_findable_metrics
from .stock_names import ACCURACY, as_accuracy, logs_csv, stock_values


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

    _total: Any = 0
    _steps = 0

    def state_dict(self) -> dict[str, Any]:
        return {"total": float(self._total), "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._total = state["total"]
        self._steps = state["steps"]

    def before_training_epoch(self, strategy: Strategy) -> None:
        self._total = 0
        self._steps = 0
        self._wants_score = self.benchmark.scores_training_samples and logs_csv(strategy)
        self._outcomes: list[Outcome] = []

    def after_training_iteration(self, strategy: Strategy) -> None:
        self._total = self._total + strategy.loss.detach()
        self._steps += 1
        if self._wants_score:
            with torch.no_grad():
                self._outcomes += self.benchmark.outcomes(strategy.mb_output, strategy.mb_y, np.random.default_rng(0))

    def after_training_epoch(self, strategy: Strategy) -> list[MetricValue]:
        if not self._steps:
            return []
        loss = float(self._total) / self._steps
        accuracy = as_accuracy(self.benchmark, score(self.benchmark.metrics, self._outcomes))
        stock = {"Loss_Epoch": loss, f"{ACCURACY}_Epoch": accuracy}
        ours = self._value("loss/train", loss, strategy.clock.train_iterations)
        return [ours, *stock_values(self, strategy, "train_phase/train_stream/Task000", stock)]


class ScoreMetric(BenchmarkMetric):
    """The scenario's scores for each stream, task and stage of training.

    An evaluation in the middle of an experience is logged but kept out of the matrices. One between the pieces
    of a task adds a point to the anytime curve.
    """

    def __init__(self, benchmark: Scored) -> None:
        super().__init__(benchmark)
        self.record = Record(benchmark)
        self._mid_experience = False
        self._task_is_open = False
        self._streams: dict[str, tuple[Any, str]] = {}
        """By name, the last stream met and its key in the record."""
        self.outcomes: dict[str, dict[int, list[Outcome]]] = defaultdict(dict)
        """Those of the model as it is now, by stream and experience."""

    def state_dict(self) -> dict[str, Any]:
        return self.record.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.record.load_state_dict(state)

    def summary(self, stream: str) -> dict[str, dict[str, Any]]:
        return self.record.summary(stream)

    def result(self) -> dict[str, Any]:
        """By stream and metric: the matrix, its summaries, and the label-only scores."""
        return self.record.result()

    def before_training(self, strategy: Strategy) -> None:
        require_usable_parts(strategy, self.benchmark.samples)  # A strategy may have a criterion of its own.
        require_findable_metrics(strategy, self.benchmark)

    def before_train_dataset_adaptation(self, strategy: Strategy) -> None:
        require_usable_stream(strategy, self.benchmark.samples)

    def before_training_exp(self, strategy: Strategy) -> None:
        self._mid_experience = True

    def after_training_epoch(self, strategy: Strategy) -> None:
        # With eval_every, Avalanche's last evaluation of a task can come before after_training_exp.
        if strategy.clock.train_exp_epochs + 1 == strategy.train_epochs:
            self.after_training_exp(strategy)

    def after_training_exp(self, strategy: Strategy) -> None:
        self.outcomes.clear()
        if not self._mid_experience:
            return
        self._mid_experience = False
        experiences = experiences_in_training(strategy)
        contents = merged([contents_of(experience) for experience in experiences])
        if starts_task(strategy) or not self.record.stages:
            self.record.add_stage(name_of_task(experiences[0]) if len(experiences) == 1 else "all", contents)
        else:
            self.record.extend_stage(contents)
        if trains_on_a_piece(strategy):
            self.record.samples_online += len(strategy.experience.dataset)
        self._task_is_open = not ends_task(strategy)

    def before_eval(self, strategy: Strategy) -> None:
        require_usable_parts(strategy, self.benchmark.samples)
        self._scores: dict[str, dict[int, Scores | None]] = defaultdict(dict)
        self._losses: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._names: dict[str, str] = {}

    def _key(self, stream: Any) -> str | None:
        """Where the stream's scores go in the record. Those of training data are only logged."""
        if stream.name.startswith("train"):
            return None
        known, key = self._streams.get(stream.name, (None, ""))
        if known is not stream:
            key = self.record.key_for(stream.name, Columns.of(self.benchmark, stream))
            self._streams[stream.name] = stream, key
        return key

    def before_eval_exp(self, strategy: Strategy) -> None:
        self._current: list[Outcome] = []
        self._loss: Any = 0
        self._rng = np.random.default_rng([self.benchmark.seed, strategy.experience.current_experience])

    def after_eval_iteration(self, strategy: Strategy) -> None:
        if any(tensor.isnan().any() for tensor in float_tensors(strategy.mb_output)):
            raise FloatingPointError("The model's output is NaN, so it has no score. Lower the learning rate.")
        if self.benchmark.scorer:
            return
        output = strategy.mb_output
        if self.benchmark.test_points is not None and self.record.stages:
            output = only_classes(output, torch.tensor(self.record.classes_seen(), device=output.device))
        outcomes = self.benchmark.outcomes(output, strategy.mb_y, self._rng)
        self._current += outcomes
        self._loss = self._loss + len(outcomes) * strategy.loss

    def after_eval_exp(self, strategy: Strategy) -> list[MetricValue]:
        experience = strategy.experience
        number = experience.current_experience
        key = self._key(experience.origin_stream)
        stream = key or experience.origin_stream.name
        self._losses[stream].append((float(self._loss), len(self._current)))
        if self.benchmark.scorer and key and self._is_worth_scoring(key, number):
            self._current = self.benchmark.scorer(model_of(strategy), getattr(experience.dataset, "rows", ()))
        scores = score(self.benchmark.metrics, self._current)
        self._names[stream] = experience.origin_stream.name
        self.outcomes[stream][number] = self._current
        self._scores[stream][number] = scores

        stock = {
            f"{ACCURACY}_Exp": as_accuracy(self.benchmark, scores),
            "Loss_Exp": _mean_loss(self._losses[stream][-1:]),
            "ExperienceForgetting": self._forgotten(key, number, scores) if key else None,
        }
        values = stock_values(self, strategy, f"eval_phase/{self._names[stream]}_stream/Task000/Exp{number:03}", stock)
        if not self._task_is_open:
            task = self.record.columns(key).names[number] if key else name_of_task(experience)
            prefix = "mid_task_" if self._mid_experience else ""
            step = strategy.clock.train_iterations if self._mid_experience else len(self.record.stages)
            for metric, value in _defined(scores).items():
                values.append(self._value(f"{prefix}{stream}_by_task/{metric}/{task}", value, step))
        return values

    def _is_worth_scoring(self, stream: str, task: int) -> bool:
        record = self.record
        return self._mid_experience or record.is_excluded(stream) or task in record.seen(stream, len(record.stages))

    def _forgotten(self, stream: str, task: int, scores: Scores | None) -> float | None:
        """The task's best accuracy in an earlier stage, less the present one."""
        learned = self.record.columns(stream).learned(self.record.stages)[task]
        now = as_accuracy(self.benchmark, scores)
        if learned is None or now is None:
            return None
        headline = self.benchmark.metrics[0].name
        stages = range(learned + 1, len(self.record.stages) + self._mid_experience)
        earlier = [self.record.cell(stream, stage, task, headline) for stage in stages]
        return max((value / 100 - now for value in earlier if value is not None), default=None)

    def after_eval(self, strategy: Strategy) -> list[MetricValue]:
        values = []
        for stream, scores in self._scores.items():
            outcomes = self.outcomes[stream]
            recorded = not stream.startswith("train")
            if recorded and not self._mid_experience:
                self.record.add(stream, scores, outcomes)
                values += self._anytime_values(stream)
                if not self._task_is_open:
                    values += self._summary_values(stream) + self._pictures(stream, outcomes)
            values += self._stream_values(strategy, stream, {task: outcomes[task] for task in scores}, recorded)
        if self._mid_experience:
            self.outcomes.clear()
        return values

    def _stream_values(
        self, strategy: Strategy, stream: str, outcomes: dict[int, list[Outcome]], recorded: bool
    ) -> list[MetricValue]:
        """Over the samples of this evaluation, as Avalanche's stream metrics are."""
        if not recorded:
            scores = score(self.benchmark.metrics, [outcome for found in outcomes.values() for outcome in found])
        elif not self._mid_experience and len(outcomes) == len(self.record.columns(stream).names):
            scores = self.record.scores[stream][str(len(self.record.stages))]["pooled"]
        else:
            scores = self.record.pooled(stream, outcomes)
        stock = {
            f"{ACCURACY}_Stream": as_accuracy(self.benchmark, scores),
            "Loss_Stream": _mean_loss(self._losses[stream]),
        }
        return stock_values(self, strategy, f"eval_phase/{self._names[stream]}_stream/Task000", stock | (scores or {}))

    def _anytime_values(self, stream: str) -> list[MetricValue]:
        samples = self.record.samples_online
        scores = _defined(self.record.anytime.get(stream, {}).get(str(samples)))
        return [self._value(f"{stream}/{metric}/anytime", value, samples) for metric, value in scores.items()]

    def _summary_values(self, stream: str) -> list[MetricValue]:
        tags = {"average": "final", "forgetting": "forgetting", "average_incremental": "average_incremental"}
        tags |= {name: name for name in OF_ROLL_OUTS}
        return [
            self._value(f"{stream}/{metric}/{tag}", entry[name], len(self.record.stages))
            for metric, entry in self.summary(stream).items()
            for tag, name in tags.items()
            if entry.get(name) is not None
        ]

    def _pictures(self, stream: str, outcomes: dict[int, list[Outcome]]) -> list[MetricValue]:
        """The headline metric's matrix and the scenario's own picture, once every task has been trained."""
        record = self.record
        names = record.columns(stream).names
        by_name = {names[task]: found for task, found in outcomes.items() if found}
        trained = {task for stage in record.stages for task in stage["task"]}
        if not trained.issuperset(self.benchmark.tasks) or not by_name:
            return []
        headline = self.benchmark.metrics[0].name
        title = self._title(f"{headline} on {stream}")
        scores = self.summary(stream)[headline]["matrix"]
        matrix = figures.heat_maps({title: Grid(scores, record.stage_names, names)}, ("Scored", "Trained"), headline)
        values = [self._value(f"matrix/{stream}", matrix, len(record.stages))]
        if picture := self.benchmark.picture(by_name):
            picture.suptitle(self._title(stream))
            values.append(self._value(f"predictions/{stream}", picture, len(record.stages)))
        return values


def _defined(scores: Scores | None) -> dict[str, float]:
    return {metric: value for metric, value in (scores or {}).items() if value is not None}


def _mean_loss(sums_and_counts: list[tuple[float, int]]) -> float | None:
    count = sum(count for _, count in sums_and_counts)
    return sum(total for total, _ in sums_and_counts) / count if count else None
