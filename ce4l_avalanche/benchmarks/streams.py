"""Which samples go into which stream, and in what order the tasks come."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from avalanche.benchmarks import CLStream, benchmark_from_datasets, with_classes_timeline, with_task_labels
from avalanche.benchmarks.utils import DataAttribute
from avalanche.benchmarks.utils.classification_dataset import TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from torch.utils.data import Subset

from ..data.records import SPLITS, Item, Records
from ..engine.loading import Samples
from ..errors import InputError, UnavailableError, suggest
from ..evaluation.scoring import EXCLUDED

Rows = dict[str, dict[str, list[int]]]
"""stream -> task -> places in a list of items."""


def natural(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def task_order(tasks: Sequence[str], seed: int) -> list[str]:
    """NumPy's legacy shuffle, as in the authors' runs, repeated if seed 1 or 2 would match an earlier seed."""
    earlier = []
    if seed < min(3, math.factorial(len(tasks))):
        earlier = [task_order(tasks, earlier_seed) for earlier_seed in range(seed)]
    order = sorted(tasks, key=natural)
    rng = np.random.RandomState(seed)
    rng.shuffle(order)
    while order in earlier:
        rng.shuffle(order)
    return order


@dataclass
class Plan:
    tasks: list[str]
    views: list[str]
    items: list[Item]
    """Every sample that a run on these tasks can use, whatever views it trains on."""
    streams: Rows
    has_usual_tasks: bool
    """Whether the tasks are those of the data's default stream, in any order."""

    @property
    def notes(self) -> list[str]:
        notes = []
        for stream, by_task in self.streams.items():
            if empty := [task for task, rows in by_task.items() if not rows]:
                notes.append(f"{stream} has no sample of {', '.join(empty)}, so its means cover the other tasks")
        return notes


def _chosen(kind: str, wanted: Sequence[str], known: list[str], source: object) -> list[str]:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"{source}: has no {kind} {name!r} to train on. Choose from {', '.join(known)}.{suggest(name, known)}"
            )
    if len(set(wanted)) < len(wanted) or not wanted:
        raise InputError(f"Name at least one {kind}, and each only once: got {list(wanted)}.")
    return list(wanted)


def _training_views(records: Records[Item], source: object, views: str | None) -> list[str]:
    known = sorted({item.view for item in records.items if item.split == "train"}, key=natural)
    if not known:
        raise UnavailableError(f"{source}: has no training sample for this scenario. Mark some videos as train.")
    if views is None:
        return known
    wanted = _chosen("view", [view.strip().lower() for view in views.split("+")], known, source)
    return [view for view in known if view in wanted]


def _task_name(task: str | int, known: list[str]) -> str:
    """3 means "task3", unless a task is called "3"."""
    return f"task{task}" if isinstance(task, int) and str(task) not in known else str(task)


def _places(items: Sequence[Item], tasks: list[str], views: list[str]) -> Rows:
    places: Rows = defaultdict(lambda: defaultdict(list))
    for place, item in enumerate(items):
        if item.split != "train":
            prefix = "" if item.task in tasks else EXCLUDED
            places[f"{prefix}{item.split}_{item.view}"][item.task].append(place)
        elif item.view in views:
            places["train"][item.task].append(place)
    return places


def plan_streams(
    records: Records[Item],
    source: object,
    views: str | None = None,
    tasks: Sequence[str | int] | None = None,
    seed: int = 0,
) -> Plan:
    """The arguments are `Benchmark`'s. `source` is the folder that messages name."""
    if strange := {item.split for item in records.items} - set(SPLITS):
        raise InputError(f"{source}: has the split {min(strange)!r}. Write train, val or test.")
    trained_views = _training_views(records, source, views)
    known_tasks = sorted({item.task for item in records.items}, key=natural)
    usual_tasks = records.tasks or known_tasks
    if tasks is None:
        order = task_order([task for task in known_tasks if task in usual_tasks], seed)
    else:
        order = _chosen("task", [_task_name(task, known_tasks) for task in tasks], known_tasks, source)

    items = [item for item in records.items if item.split != "train" or item.task in order]
    places = _places(items, order, trained_views)
    if empty := [task for task in order if not places["train"].get(task)]:
        raise InputError(
            f"{source}: task {empty[0]!r} has no training video in {'+'.join(trained_views)}. Add one to the training "
            "split, or list the tasks to use with --bind 'Run.tasks=[...]' (in Python, tasks=[...])."
        )
    excluded = sorted(name for name in places if name.startswith(EXCLUDED))
    included = sorted(name for name in places if not name.startswith(EXCLUDED))
    if included == ["train"]:
        raise UnavailableError(f"{source}: has no val or test sample for this scenario. Hold out some videos.")

    streams = {name: {task: places[name][task] for task in order} for name in included}
    for name in excluded:
        streams[name] = {task: places[name][task] for task in sorted(places[name], key=natural)}
    return Plan(order, trained_views, items, streams, set(order) == set(usual_tasks))


def avalanche_streams(rows: Rows, samples: Samples, sample_class: Callable[[int], int]) -> list[CLStream]:
    """One experience for each task of each stream, with its `task_name`."""

    def dataset(places: list[int]) -> TaskAwareSupervisedClassificationDataset:
        attributes = [
            DataAttribute([sample_class(place) for place in places], "targets"),
            # Task label 0 throughout: any other would tell the task to the model, and make Joint oversample.
            TaskLabels([0] * len(places)),
            DataAttribute(places, "rows"),
        ]
        return TaskAwareSupervisedClassificationDataset(
            [Subset(samples, places)], data_attributes=attributes, collate_fn=samples.collate
        )

    datasets = {name: [dataset(places) for places in by_task.values()] for name, by_task in rows.items()}
    streams = list(with_classes_timeline(with_task_labels(benchmark_from_datasets(**datasets))).streams.values())
    for stream in streams:
        for experience, task in zip(stream, rows[stream.name], strict=True):
            experience.task_name = task
    return streams
