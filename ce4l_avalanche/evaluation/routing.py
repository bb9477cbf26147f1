"""The Avalanche metric that watches a router."""

from typing import Any

import numpy as np
from avalanche.evaluation.metric_results import MetricValue

from ..engine.strategy import Strategy, model_of
from ..models.slots.adapters import RoutedAdapters
from ..models.slots.routers import subspace_distance
from . import figures
from .figures import Grid
from .plugins import BenchmarkMetric
from .scoring import Scored, to_numpy


class RouterMetric(BenchmarkMetric):
    """How often a sample's heaviest adapter is its own task's, over the tasks trained so far."""

    def __init__(self, benchmark: Scored) -> None:
        super().__init__(benchmark)
        self.routing: dict[str, dict[str, Any]] = {}
        self.subspace_distances: list[list[float]] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"routing": self.routing, "subspace_distances": self.subspace_distances}

    def before_eval(self, strategy: Strategy) -> None:
        self._distances: dict[str, dict[str, list[np.ndarray]]] = {}
        """stream -> true task -> each batch's distances [B, adapters]."""

    def after_eval_iteration(self, strategy: Strategy) -> None:
        slot = getattr(model_of(strategy), "slot", None)
        experience = strategy.experience
        task = getattr(experience, "task_name", None)
        if isinstance(slot, RoutedAdapters) and slot.route and task in slot.fitted_tasks:
            self._adapters = slot.fitted_tasks
            tasks = self._distances.setdefault(experience.origin_stream.name, {})
            tasks.setdefault(str(task), []).append(to_numpy(slot.route.distances))

    def after_eval(self, strategy: Strategy) -> list[MetricValue]:
        values = []
        for stream, batches in self._distances.items():
            slot = model_of(strategy).slot
            distances = {task: np.concatenate(parts) for task, parts in batches.items()}
            values.append(self._accuracy(stream, distances, self._adapters))
            if len(slot.fitted_tasks) >= max(len(self.benchmark.tasks), len(self._adapters)):
                values += self._pictures(stream, distances, slot)
        return values

    def _accuracy(self, stream: str, distances: dict[str, np.ndarray], adapters: list[str]) -> MetricValue:
        counts = {task: np.bincount(d.argmin(1), minlength=len(adapters)).tolist() for task, d in distances.items()}
        hits = sum(row[adapters.index(task)] for task, row in counts.items())
        accuracy = 100 * hits / sum(map(sum, counts.values()))
        self.routing[stream] = {"accuracy": accuracy, "counts": counts}
        return self._value(f"router_accuracy/{stream}", accuracy, len(adapters))

    def _pictures(self, stream: str, distances: dict[str, np.ndarray], slot: RoutedAdapters) -> list[MetricValue]:
        adapters = slot.fitted_tasks
        values = []
        if slot.true_task is None:
            plot = figures.residual_plot(distances, adapters, self._title(f"Router distances on {stream}"))
            values.append(self._value(f"router_residuals/{stream}", plot, len(adapters)))
        if self.subspace_distances is None and hasattr(slot.signatures[0], "basis"):
            bases = [signature.get_buffer("basis") for signature in slot.signatures]
            self.subspace_distances = [[subspace_distance(first, second) for second in bases] for first in bases]
            grids = {self._title("Subspaces"): Grid(self.subspace_distances, adapters, adapters)}
            plot = figures.heat_maps(grids, ("Task", "Task"), "Distance")
            values.append(self._value("router_residuals/subspace_distances", plot, len(adapters)))
        return values
