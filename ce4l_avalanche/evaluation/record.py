"""The scores of a run so far: a matrix for each stream and metric, and what follows from it."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from ..errors import some
from ..results import Entry, StreamKey
from .contents import Columns, Contents, merged
from .continual import Row, area_under, in_order_learned, mean, staged_summary
from .scoring import Metric, Outcome, Scored, Scores, score


class Record:
    """Stage s is the model after s tasks. Stage 0 is the untrained one."""

    def __init__(self, benchmark: Scored) -> None:
        self.benchmark = benchmark
        self.stage_names: list[str] = []
        self.stages: list[Contents] = []
        """What each stage after 0 trained on."""
        self.scores: dict[str, dict[str, dict[str, Any]]] = {}
        """stream -> stage -> the scores of its "tasks", of all "pooled", and of those "seen" pooled."""
        self.derived: dict[str, Columns] = {}
        """The streams that are not the benchmark's own."""
        self.samples_online = 0
        self.anytime: dict[str, dict[str, Scores]] = {}
        """stream -> samples seen -> the scores over the tasks so far."""

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("stage_names", "scores", "samples_online", "anytime")}
        return state | {"trained": self.stages, "derived": {name: asdict(c) for name, c in self.derived.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("stage_names", "scores", "samples_online", "anytime"):
            setattr(self, name, state[name])
        self.stages = state["trained"]
        self.derived = {name: Columns(**stored) for name, stored in state["derived"].items()}

    def set_stages(self, stages: list[list[str]]) -> None:
        """Take it that training went through these of the benchmark's tasks."""
        self.stages = [{"task": tasks} for tasks in stages]
        self.stage_names = [tasks[0] if len(tasks) == 1 else "all" for tasks in stages]

    def add_stage(self, name: str, contents: Contents) -> None:
        self.stage_names.append(name)
        self.stages.append(contents)

    def extend_stage(self, contents: Contents) -> None:
        """One more piece of the last task. The scores taken before it are no longer that stage's."""
        self.stages[-1] = merged([self.stages[-1], contents])
        for by_stage in self.scores.values():
            by_stage.pop(str(len(self.stages)), None)

    def columns(self, stream: str) -> Columns:
        return self.derived.get(stream) or Columns.of_own(self.benchmark, stream)

    def own_keys(self) -> dict[str, StreamKey]:
        """Of the benchmark's own streams that have been scored."""
        return {name: self.benchmark.stream_keys[name] for name in self.scores if name not in self.derived}

    def is_excluded(self, stream: str) -> bool:
        return stream not in self.derived and self.benchmark.stream_keys[stream].kind == "excluded"

    def key_for(self, name: str, columns: Columns) -> str:
        """The stream's name, with a number if another stream of that name has been scored."""
        key = name
        number = 1
        while (key in self.derived or key in self.scores) and self.columns(key) != columns:
            number += 1
            key = f"{name} ({number})"
        if key not in self.benchmark.rows or Columns.of_own(self.benchmark, key) != columns:
            self.derived[key] = columns
        return key

    def seen(self, stream: str, stage: int) -> list[int]:
        """The stream's experiences that count as trained on by `stage`."""
        return in_order_learned(self.columns(stream).learned(self.stages), stage - 1)

    def classes_seen(self) -> list[int]:
        return [label for stage in self.stages for label in stage.get("class", ())]

    def pooled(self, stream: str, outcomes: dict[int, list[Outcome]]) -> Scores | None:
        """The scores of several experiences' samples together."""
        together = [outcome for task in sorted(outcomes) for outcome in outcomes[task]]
        known = self.columns(stream).rows
        rows = [row for task in sorted(outcomes) for row in known[task]] if known else []
        if len(rows) == len(together):
            together = self.benchmark.pool(rows, together)
        return score(self.benchmark.metrics, together)

    def add(self, stream: str, scores: dict[int, Scores | None], outcomes: dict[int, list[Outcome]]) -> None:
        """Enter some experiences' `scores`. `outcomes` has all those that the present model has been scored on."""
        columns = self.columns(stream)
        now = len(self.stages)
        stage = self.scores.setdefault(stream, {}).setdefault(str(now), {"tasks": [None] * len(columns.names)})
        for task, by_metric in scores.items():
            stage["tasks"][task] = by_metric or stage["tasks"][task]
        if len(outcomes) == len(columns.names):
            stage["pooled"] = self.pooled(stream, outcomes)
        seen = self.seen(stream, now)
        if not seen or not set(seen) <= set(outcomes):
            return
        if columns.pooled:
            stage["seen"] = self.pooled(stream, {task: outcomes[task] for task in seen}) or stage.get("seen")
        if self.samples_online:
            so_far = {metric.name: self.so_far(stream, now, metric.name) for metric in self.benchmark.metrics}
            if self.benchmark.test_points is not None:
                classes = set(self.classes_seen())
                so_far = score(self.benchmark.metrics, [o for t in seen for o in outcomes[t] if o[1] in classes]) or {}
            known: Scores = {name: value for name, value in so_far.items() if value is not None}
            self.anytime.setdefault(stream, {})[str(self.samples_online)] = known

    def row(self, stream: str, stage: int, metric: str) -> Row:
        """Each experience's score after a stage."""
        by_task = self.scores.get(stream, {}).get(str(stage), {}).get("tasks")
        if by_task is None:
            return [None] * len(self.columns(stream).names)
        return [(scores or {}).get(metric) for scores in by_task]

    def cell(self, stream: str, stage: int, task: int, metric: str) -> float | None:
        """One entry of a `row`."""
        by_task = self.scores.get(stream, {}).get(str(stage), {}).get("tasks")
        return None if by_task is None or by_task[task] is None else by_task[task].get(metric)

    def is_undefined(self, stream: str, stage: int, task: int, metric: str) -> bool:
        """Whether the task was scored after a stage, and the metric has no value on it."""
        by_task = self.scores.get(stream, {}).get(str(stage), {}).get("tasks")
        scores = (by_task and by_task[task]) or {}
        return metric in scores and scores[metric] is None

    def _counts(self, stream: str, stage: int, task: int, metric: str) -> bool:
        """Whether a mean over tasks needs this one's score."""
        return self.columns(stream).has_samples(task) and not self.is_undefined(stream, stage, task, metric)

    def so_far(self, stream: str, stage: int, metric: str, seen: list[int] | None = None) -> float | None:
        """The score after a stage, over the tasks or classes seen by then."""
        columns = self.columns(stream)
        if columns.pooled:
            return (self.scores[stream].get(str(stage), {}).get("seen") or {}).get(metric)
        row = self.row(stream, stage, metric)
        seen = self.seen(stream, stage) if seen is None else seen
        if any(row[task] is None and self._counts(stream, stage, task, metric) for task in seen):
            return None
        return mean(row[task] for task in seen)

    def _continual(
        self, stream: str, matrix: list[Row], before: Row, learned: list[int | None], metric: Metric
    ) -> dict[str, float | None]:
        """A summary of the tasks that happen to have been scored would pass for one of them all."""
        summary = staged_summary(matrix, before, learned, metric.lower_is_better)
        first = {task: stage for task, stage in enumerate(learned) if stage is not None}
        scored = [task for task in first if self._counts(stream, len(matrix), task, metric.name)]
        if any(matrix[-1][task] is None for task in scored):
            return dict.fromkeys(summary)
        if any(before[task] is None for task in scored):
            summary["forward_transfer"] = None
        unknown_best = {task for task, stage in first.items() if matrix[stage][task] is None}
        others = [None if task in unknown_best else stage for task, stage in enumerate(learned)]
        if unknown_best:
            summary["forgetting"] = staged_summary(matrix, before, others, metric.lower_is_better)["forgetting"]
        return summary

    def _entry(self, stream: str, metric: Metric, learned: list[int | None]) -> Entry:
        stages = range(1, len(self.stages) + 1)
        before = self.row(stream, 0, metric.name)
        matrix = [self.row(stream, stage, metric.name) for stage in stages]
        entry: dict[str, Any] = {"matrix": matrix, "before": before}
        entry |= dict.fromkeys(["final", "forgetting", "forward_transfer", "future"])
        if matrix and self.is_excluded(stream):
            entry["final"] = mean(matrix[-1])
        elif matrix:
            entry |= self._continual(stream, matrix, before, learned, metric)
            entry |= self.benchmark.scorer.summarise(matrix, learned) if self.benchmark.scorer else {}
        entry["pooled"] = (self.scores[stream].get(str(len(matrix)), {}).get("pooled") or {}).get(metric.name)

        steps = [self.so_far(stream, stage, metric.name, in_order_learned(learned, stage - 1)) for stage in stages]
        due = [
            any(self._counts(stream, stage, task, metric.name) for task in in_order_learned(learned, stage - 1))
            for stage in stages
        ]
        complete = all(step is not None for step, is_due in zip(steps, due, strict=True) if is_due)
        entry["incremental"] = steps
        entry["average_incremental"] = mean(steps) if complete else None
        if self.samples_online:
            points = self.anytime.get(stream, {}).items()
            curve = [(int(samples), scores.get(metric.name)) for samples, scores in points]
            entry["anytime"] = [list(point) for point in curve]
            entry["anytime_auc"] = area_under(curve)
            if self.benchmark.test_points is not None:
                tests = [dict(curve).get(samples) for samples in self.benchmark.test_points]
                entry["a_auc"] = None if None in tests else mean(tests)
                entry["a_last"] = entry["pooled"]
        return entry

    def summary(self, stream: str) -> dict[str, Entry]:
        """By metric: the matrix and its summaries. What was not evaluated, or does not apply, is None."""
        learned = self.columns(stream).learned(self.stages)
        return {metric.name: self._entry(stream, metric, learned) for metric in self.benchmark.metrics}

    def _label_only(self, stream: str) -> tuple[list[Scores | None], Scores | None]:
        columns = self.columns(stream)
        if columns.rows is None or (stream in self.derived and not any(columns.rows)):
            return [None] * len(columns.names), None
        return self.benchmark.label_only(dict(zip(columns.names, columns.rows, strict=True)))

    def notes(self) -> list[str]:
        """On the metrics that are undefined on some tasks, for the model as it is now."""
        notes = []
        for stream in self.scores:
            metrics_by_tasks = defaultdict(list)
            for metric in self.benchmark.metrics:
                names = enumerate(self.columns(stream).names)
                if tasks := [name for n, name in names if self.is_undefined(stream, len(self.stages), n, metric.name)]:
                    metrics_by_tasks[some(tasks)].append(metric.name)
            notes += [
                f"in {stream}, the mean of {' and of '.join(metrics)} leaves out {tasks}, where it is undefined"
                for tasks, metrics in metrics_by_tasks.items()
            ]
        return notes

    def result(self) -> dict[str, Any]:
        """By stream: its `summary`, with the label-only scores."""
        scores = {stream: self.summary(stream) for stream in self.scores}
        for stream, summary in scores.items():
            by_task, pooled = self._label_only(stream)
            for metric, entry in summary.items():
                entry["label_only_by_task"] = [None if task is None else task[metric] for task in by_task]
                entry["label_only"] = mean(entry["label_only_by_task"])
                entry["label_only_pooled"] = None if pooled is None else pooled[metric]
        return scores
