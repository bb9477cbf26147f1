"""What a stream holds, judged by its samples and not by its name, so that a derived one is scored as what it is."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from ..engine.loading import samples_behind
from ..engine.tasks import whole_task
from .scoring import Scored

KINDS = ("task", "view", "class")
"""What may tell the experiences of a stream apart, in the order in which they are tried."""
Contents = dict[str, list[Any]]
"""For each kind, the values that occur. "place" has the experience's number, with the length of its stream."""


def _place(experience: Any) -> str:
    stream = experience.origin_stream
    listed = stream if isinstance(stream, Sized) else stream.exps_iter
    return f"{experience.current_experience}/{len(listed) if isinstance(listed, Sized) else '?'}"


def contents_of(experience: Any) -> Contents:
    dataset = experience.dataset
    pairs = dataset.tasks_and_views.uniques if hasattr(dataset, "tasks_and_views") else ()
    classes = dataset.targets.uniques if hasattr(dataset, "targets") else ()
    task = whole_task(experience)
    # The name wins over the samples: under blur, a task holds a few of every other's.
    tasks = [task.task_name] if hasattr(task, "task_name") else sorted({name for name, _ in pairs})
    return {
        "task": tasks,
        "view": sorted({view for _, view in pairs}),
        "class": sorted(map(int, classes)),
        "place": [] if task is None else [_place(task)],
    }


def merged(parts: Sequence[Contents]) -> Contents:
    return {kind: sorted({value for part in parts for value in part.get(kind, ())}) for kind in (*KINDS, "place")}


def name_of_task(experience: Any) -> str:
    task = whole_task(experience)
    return "all" if task is None else getattr(task, "task_name", f"experience {task.current_experience}")


def _are_apart(values: Sequence[list[Any]]) -> bool:
    every = [value for found in values for value in found]
    return bool(every) and len(set(every)) == len(every)


@dataclass
class Columns:
    """The experiences of a stream that is scored. It is stored as JSON."""

    names: list[str]
    kind: str
    """What tells them apart."""
    values: list[list[Any]]
    """Each one's values of that kind."""
    pooled: bool
    """Whether the score over those seen so far pools their samples."""
    rows: list[list[int]] | None = field(repr=False)
    """Each one's places among the benchmark's samples, where they are known."""

    @classmethod
    def of_own(cls, benchmark: Scored, name: str) -> "Columns":
        by_task = benchmark.rows[name]
        return cls(
            list(by_task),
            "place" if benchmark.stream_keys[name].split in benchmark.shared_splits else "task",
            [[task] for task in by_task],
            benchmark.pooled,
            list(by_task.values()),
        )

    @classmethod
    def of(cls, benchmark: Scored, stream: Any) -> "Columns":
        """Of any stream. One that equals the benchmark's stream of that name is taken as that."""
        experiences = list(stream)
        datasets = [experience.dataset for experience in experiences]
        rows = [list(getattr(dataset, "rows", ())) for dataset in datasets]
        if stream.name in benchmark.rows and rows == list(benchmark.rows[stream.name].values()):
            return cls.of_own(benchmark, stream.name)

        contents = [contents_of(experience) for experience in experiences]
        by_kind = {kind: [found[kind] for found in contents] for kind in (*KINDS, "place")}
        kind = next((kind for kind in KINDS if _are_apart(by_kind[kind])), "place")
        named = kind in ("task", "view") and all(len(values) == 1 for values in by_kind[kind])
        names = [values[0] if named else f"experience {number}" for number, values in enumerate(by_kind[kind])]
        ours = all(samples_behind([dataset]) is benchmark.samples for dataset in datasets if len(dataset))
        return cls(names, kind, by_kind[kind], _are_apart(by_kind["class"]), rows if ours else None)

    def has_samples(self, number: int) -> bool:
        return self.rows is None or bool(self.rows[number])

    def learned(self, stages: Sequence[Contents]) -> list[int | None]:
        """For each experience, the first stage of training that had any of its tasks, views or classes.

        Where none of those tells them apart, experience n goes with experience n of an equally long training
        stream, as is usual in Avalanche. Failing that too, all count from the first stage.
        """
        first: dict[Any, int] = {}
        for number, stage in enumerate(stages):
            for value in stage.get(self.kind, ()):
                first.setdefault(value, number)
        learned = [min((first[value] for value in values if value in first), default=None) for values in self.values]
        if self.kind == "place" and stages and all(stage is None for stage in learned):
            return [0] * len(learned)
        return learned
