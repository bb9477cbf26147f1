"""Putting a strategy in the state in which an earlier run ended, with room for the new classes and tasks."""

from functools import partial
from typing import Any

from ...benchmarks import Benchmark
from ...engine.strategy import Strategy, added_plugins, model_of
from ...errors import InputError
from ...training import Method
from ..store.checkpoint import RunCheckpointPlugin
from ..store.ledger import Ledger
from .growth import Growth, widened
from .parent import Parent


class Handover:
    """Making one refuses a model that cannot grow. `own` is the new benchmark's ledger."""

    def __init__(self, parent: Parent, benchmark: Benchmark, own: Ledger) -> None:
        if parent.state is None:
            raise InputError(f"{parent.path}: is gone, and so is this run's checkpoint. Restore one of them.")
        self._parent = parent
        self._state = parent.state
        self._benchmark = benchmark
        self._own = own
        self._old, self._new = len(parent.earlier.info["classes"]), len(benchmark.prediction_info()["classes"])
        self._growth = Growth(self._state["model"], benchmark.make_model().state_dict(), self._old, self._new)

    def _add_last_scores(self, record: dict[str, Any]) -> None:
        """A task's checkpoint is saved before it is scored, so the last scores are only in the results."""
        for stream, by_metric in self._parent.results["scores"].items():
            last_rows = zip(*(entry["matrix"][-1] for entry in by_metric.values()), strict=True)
            tasks = [None if set(row) == {None} else dict(zip(by_metric, row, strict=True)) for row in last_rows]
            seen = {metric: entry["incremental"][-1] for metric, entry in by_metric.items()}
            record["scores"].setdefault(stream, {})[str(len(record["trained"]))] = {"tasks": tasks, "seen": seen}
            if record["samples_online"]:
                record["anytime"].setdefault(stream, {})[str(record["samples_online"])] = seen

    def _old_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        """The old rows with a column for each new task. A task that is now scored on other samples starts anew."""
        benchmark, kept = self._benchmark, {}
        for stream, by_stage in scores.items():
            if stream not in benchmark.stream_tasks or (key := benchmark.stream_keys[stream]).kind == "excluded":
                continue
            changed = self._parent.rescored(self._own, stream).keys()
            for number, stage in by_stage.items():
                scores_of = dict(zip(self._parent.results["stream_tasks"][stream], stage["tasks"], strict=True))
                stage["tasks"] = [None if task in changed else scores_of.get(task) for task in benchmark.rows[stream]]
                if changed and (key.split in benchmark.shared_splits or changed & set(benchmark.tasks[: int(number)])):
                    stage["seen"] = None
            kept[stream] = by_stage
        return kept

    def __call__(self, checkpoint: RunCheckpointPlugin, strategy: Strategy) -> None:
        state = self._growth.apply(self._state)
        scores, router, *others = state["metrics"]
        self._add_last_scores(scores)
        scores["scores"] = self._old_scores(scores["scores"])
        state["metrics"] = [scores, router | {"routing": {}, "subspace_distances": None}, *others]
        for name, saved in state["plugins"]:
            if name == "Monitor":
                saved["events"] = {}
        checkpoint.start_from(strategy, state)
        if self._old != self._new and "classes" in self._benchmark.model_arguments():
            for method in (plugin for plugin in added_plugins(strategy) if isinstance(plugin, Method)):
                method.add_classes(model_of(strategy), partial(widened, old=self._old, new=self._new))
