"""Class-incremental learning."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Annotated

import numpy as np

from ...data.columns import Columns
from ...data.records import Item, Records, Timeline
from ...errors import InputError, require_range, some, suggest
from ...roles import Role
from .base import Stream
from .classes import numbers_first

USUAL_TASKS = 5
OTHERS = "other classes"


def require_classes(records: Records[Item], setting: str) -> None:
    if not records.classes or not all(item.class_ids() for item in records.items):
        raise InputError(f"{setting} goes by class, and this scenario's samples have no class. Leave it out.")


class ByClass(Stream):
    """`first` classes, then `step` at a time. A task is named by its positions in the order, as in "classes 52-61".

    A clip with several classes joins the task that brings the last of them. A video for segmentation joins every
    task that it has frames of, and in each only that task's frames have labels.

    So `ByClass(first=51, step=10, order=1000)` is the protocol of TCD (Park et al., ICCV 2021) on UCF101, and with
    classes named 0 to 99, `order=1993` is iCaRL's order. In a list, a number is a class's index in `benchmark.classes`,
    or its name if the numbers cannot be indices. A list that could mean two things is refused: write names in quotes.

    :param first: the classes of the first task. The default is `step`.
    :param step: those of each later task; the last may have fewer. The default makes about five tasks.
    :param order: a list of classes by name or index, of which any that are left out are only scored. Or a seed,
        which permutes the sorted names as TCD does: numbers by value, then words without regard to case.
        A data set's own ids come before that. The default is the order seed.
    :param revisit: in a run that goes on from another, also learn the new videos of old classes. They join the first
        new task, or are a task of their own.
    """

    pooled = True
    by = "class"

    def __init__(
        self,
        first: int | None = None,
        step: Annotated[int | None, Role.PROBLEM | Role.GOES_ON] = None,
        order: Annotated[int | Sequence[str | int] | None, Role.REPEAT | Role.GOES_ON] = None,
        revisit: Annotated[bool, Role.PROBLEM | Role.GOES_ON] = False,
    ) -> None:
        if isinstance(order, str) or not all(isinstance(size, Integral | None) for size in (first, step)):
            raise InputError("ByClass takes whole numbers as first and step, and a seed or a list as order.")
        require_range(1, first=first, step=step)
        if isinstance(order, int):
            require_range(0, 2**32 - 1, order=order)
        self.first = first
        self.step = step
        self.order = order
        self.revisit = revisit
        self._finished: Mapping[str, Sequence[str]] = {}

    @property
    def title(self) -> str:
        sizes = [f"{name} {size}" for name, size in (("first", self.first), ("step", self.step)) if size]
        return f"by class ({', '.join(sizes)})" if sizes else "by class"

    def after(self, finished: Mapping[str, Sequence[str]]) -> Stream:
        """The old tasks keep their classes, and all other classes follow, `step` at a time."""
        continued = copy.copy(self)
        continued._finished = finished  # noqa: SLF001
        return continued

    def _in_order(self, records: Records[Item], trained: list[str], done: set[str], seed: int) -> list[str]:
        """The classes to learn. Once all of a list are `done`, all the others follow."""
        if isinstance(self.order, Integral):
            seed = int(self.order)
        elif self.order is not None:
            listed = self._listed(list(self.order), records, [*trained, *done])  # type: ignore[arg-type]
            if waiting := [name for name in listed if name not in done]:
                return waiting
        by_name = sorted(set(trained) - done, key=lambda name: (name.casefold(), name))
        by_name = by_name if records.classes_as_read else numbers_first(by_name)
        ids = {name: number for number, name in enumerate(records.published_order)}
        by_name.sort(key=lambda name: ids.get(name, len(ids)))
        return [by_name[place] for place in np.random.RandomState(seed).permutation(len(by_name))]

    def _listed(self, order: Sequence[str | int], records: Records[Item], trained: list[str]) -> list[str]:
        classes = records.classes
        as_names = [str(entry) for entry in order]
        names = [classes[e] if isinstance(e, Integral) and 0 <= e < len(classes) else str(e) for e in order]
        if not records.classes_as_read:
            are_indices = all(0 <= int(entry) < len(classes) for entry in order if isinstance(entry, Integral))
            if are_indices and as_names != names and set(as_names) <= set(trained):
                raise InputError(
                    f"ByClass.order: its numbers could be names, or the indices of the classes {some(names)}. "
                    f"Write names in quotes, as in {as_names[:3]}."
                )
            names = names if are_indices else as_names
        for name in names:
            if name not in trained:
                raise InputError(f"ByClass.order: no training sample has the class {name!r}.{suggest(name, trained)}")
        if len(set(names)) < len(names) or not names:
            raise InputError("ByClass.order must name at least one class, and each only once.")
        return names

    def _groups(self, records: Records[Item], trained: list[str], seed: int) -> dict[str, Sequence[str]]:
        """Each task's classes."""
        groups = dict(self._finished)
        known = {name for group in groups.values() for name in group}
        waiting = self._in_order(records, trained, known, seed)
        if groups:
            first = step = self.step or max(map(len, list(groups.values())[1:] or groups.values()))
        else:
            step = self.step or self._usual_step(len(waiting))
            first = self.first or step
            if first > len(waiting):
                raise InputError(f"ByClass wants {first} classes in its first task, and there are {len(waiting)}.")
        done = len(known)
        size = first
        while waiting:
            group, waiting = waiting[:size], waiting[size:]
            groups[f"classes {done + 1}-{done + len(group)}" if len(group) > 1 else f"class {done + 1}"] = group
            done += len(group)
            size = step
        return groups

    def _usual_step(self, classes: int) -> int:
        if self.first is None:
            return math.ceil(classes / USUAL_TASKS)
        return max(1, math.ceil((classes - self.first) / (USUAL_TASKS - 1)))

    def assign(self, records: Records[Item], columns_of: Columns, seed: int) -> Records[Item]:
        require_classes(records, "ByClass")
        trained = sorted({label for item in records.items if item.split == "train" for label in item.class_ids()})
        groups = self._groups(records, [records.classes[label] for label in trained], seed)

        names = [*groups, OTHERS]
        number_of_name = {name: number for number, group in enumerate(groups.values()) for name in group}
        number_of = [number_of_name.get(name, len(groups)) for name in records.classes]
        items: list[Item] = []
        masked: dict[tuple[int, int], Timeline] = {}  # Synchronised views share one array of labels.
        for item in records.items:
            labels = item.class_ids()
            numbers = sorted({number_of[label] for label in labels})
            if isinstance(item, Timeline):
                for number in numbers:
                    key = id(item.labels), number
                    if key not in masked:
                        masked[key] = item.only([label for label in labels if number_of[label] == number])
                    items.append(replace(item, labels=masked[key].labels, task=names[number]))
            else:
                items.append(replace(item, task=names[numbers[-1]]))
        assigned = replace(records, items=items, tasks=list(groups), notes=list(records.notes))
        unlearned = sum(item.task == OTHERS and item.split != "train" for item in items)
        assigned.note(unlearned, "val or test samples have classes that no task brings, which the headline leaves out")
        return assigned
