"""The base of every stream, and the order of tasks."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from ...data.columns import Columns
from ...data.records import Item, Records
from ...errors import InputError, suggest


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


def chosen(kind: str, wanted: Sequence[str], known: list[str], source: object) -> list[str]:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"{source}: has no {kind} {name!r} to train on. Choose from {', '.join(known)}.{suggest(name, known)}"
            )
    if len(set(wanted)) < len(wanted) or not wanted:
        raise InputError(f"Name at least one {kind}, and each only once: got {list(wanted)}.")
    return list(wanted)


class OnePass(NamedTuple):
    """Si-Blurry's protocol: the samples come in the stream's own order, and classes that are absent are masked."""

    updates: int
    test_every: int

    def test_points(self, sizes: Sequence[int]) -> list[int]:
        """The samples seen at each test, for batches of these `sizes`: one more would pass the next multiple."""
        points: list[int] = []
        for seen, size in zip(itertools.accumulate(sizes), sizes, strict=True):
            if seen + size > self.test_every * (len(points) + 1):
                points.append(seen)
        return points


class Stream:
    """Turns samples into named tasks. Write `task_of`, and `arrange` if the tasks have an order of their own."""

    pooled: ClassVar[bool] = False
    """Whether the headline, and the score over the tasks so far, pool their samples. Otherwise they are means."""
    by: Literal["class", "view"] | None = None
    """Set where each task is a group of classes whose name does not tell which, or one view under its name."""
    one_pass: OnePass | None = None

    def task_of(self, item: Item, columns: Mapping[str, str]) -> str:
        """The name of a sample's task. It is asked for the samples of every split.

        :param item: the sample.
        :param columns: its video's row of videos.csv, or its properties in a published data set.
        """
        raise InputError(f"The stream {type(self).__name__} has no task_of(). Write it. See docs/streams.md.")

    def arrange(self, tasks: list[str], seed: int) -> list[str]:
        """The tasks to train on, in their order. Any that is left out is only scored. By default, all, shuffled.

        :param tasks: all that have training samples, sorted by name.
        :param seed: the order seed.
        """
        return task_order(tasks, seed)

    def assign(self, records: Records[Item], columns_of: Columns, seed: int) -> Records[Item]:
        """The records with each item in its task, and with `tasks` in training order.

        Write this in place of the other two if a sample's task depends on other samples.

        :param records: what the scenario read.
        :param columns_of: gives an item's columns.
        :param seed: the order seed.
        """
        items = [replace(item, task=self._name(item, columns_of(item))) for item in records.items]
        trained = sorted({item.task for item in items if item.split == "train"}, key=natural)
        return replace(records, items=items, tasks=self.arrange(trained, seed))

    def _name(self, item: Item, columns: Mapping[str, str]) -> str:
        name = self.task_of(item, columns)
        if not isinstance(name, str | int) or name == "":
            raise InputError(f"{type(self).__name__}.task_of gives {name!r}. It must give a task's name.")
        return str(name)

    def after(self, finished: Mapping[str, Sequence[str]]) -> "Stream":
        """The stream for a continued run. By default it is the same, and a task is known by its name.

        :param finished: the earlier run's tasks, each with the classes that it brought.
        """
        return self

    def with_videos(self, finished: Mapping[str, Sequence[str]]) -> "Stream":
        """Likewise, for a stream whose tasks would move with new data.

        :param finished: the earlier run's tasks, each with its videos of all splits.
        """
        return self

    def before_holdout(self, records: Records[Item], columns_of: Columns) -> tuple["Stream", list[str]]:
        """The stream to use under `holdout`, and each item's task, of which that takes a share. By default, the data's.

        :param records: before any training video has become val.
        :param columns_of: gives an item's columns.
        """
        return self, [item.task for item in records.items]

    @property
    def title(self) -> str:
        """Names the stream in results, TensorBoard and reports."""
        return type(self).__name__
