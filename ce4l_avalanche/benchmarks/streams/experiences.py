"""Planned rows as Avalanche's streams."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from avalanche.benchmarks import (
    CLStream,
    EagerCLStream,
    OnlineCLExperience,
    benchmark_from_datasets,
    with_classes_timeline,
    with_task_labels,
)
from avalanche.benchmarks.utils import DataAttribute
from avalanche.benchmarks.utils.classification_dataset import TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from avalanche.benchmarks.utils.flat_data import FlatData
from torch.utils.data import Subset

from ...data.records import Item
from ...engine.loading import Samples
from .sampling import ByTask

_OF_THE_TASK = ("task_name", "task_label", "task_labels", "previous_classes", "classes_seen_so_far", "future_classes")


def avalanche_streams(
    rows: dict[str, ByTask], items: Sequence[Item], samples: Samples, sample_class: Callable[[int], int]
) -> list[CLStream]:
    """One experience for each task of each stream, with its `task_name`."""

    def dataset(places: list[int]) -> TaskAwareSupervisedClassificationDataset:
        attributes = [
            DataAttribute([sample_class(place) for place in places], "targets"),
            # Task label 0 throughout: any other would tell the task to the model, and make Joint oversample.
            # Avalanche fails to join flattened labels to those of iCaRL's memory.
            TaskLabels(FlatData([[0] * len(places)], can_flatten=False)),
            DataAttribute(places, "rows"),
            # These stay with a sample in any stream that is derived from ours, and so tell the evaluator what it is.
            DataAttribute([(items[place].task, items[place].view) for place in places], "tasks_and_views"),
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


def _pieces_of(task: Any, size: int, seed: int | None) -> list[OnlineCLExperience]:
    shuffled = list(range(len(task.dataset)))
    if seed is not None:
        shuffled = np.random.default_rng([seed, task.current_experience]).permutation(len(shuffled)).tolist()
    starts = range(0, len(shuffled), size)
    pieces = []
    for start in starts:
        piece = OnlineCLExperience(
            dataset=task.dataset.subset(shuffled[start : start + size]),
            origin_experience=task,
            is_first_subexp=start == starts[0],
            is_last_subexp=start == starts[-1],
            sub_stream_length=len(starts),
            access_task_boundaries=True,
        )
        for name in _OF_THE_TASK:
            setattr(piece, name, getattr(task, name))
        piece.classes_in_this_experience = piece.dataset.targets.uniques
        pieces.append(piece)
    return pieces


def in_pieces(tasks: CLStream, size: int, seed: int | None) -> CLStream:
    """Each task's samples, `size` at a time. A `seed` shuffles them."""
    pieces = [piece for task in tasks for piece in _pieces_of(task, size, seed)]
    return EagerCLStream(tasks.name, pieces)
