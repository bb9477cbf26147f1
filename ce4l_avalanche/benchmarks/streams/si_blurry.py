"""Si-Blurry (Moon et al., ICCV 2023), with the draws of FlyGCL's sampler."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from ...data.columns import Columns
from ...data.records import Item, Records
from ...errors import InputError, require_range
from .base import OnePass, Stream
from .by_class import OTHERS, require_classes


class SiBlurry(Stream):
    """An online stream of tasks of random sizes. A disjoint class lies in one task, and a blurry one leaks to others.

    The loss sees only the classes of its batch, and a test only the classes so far. Results have `a_auc` and `a_last`.

    From Moon et al., ICCV 2023. As in FlyGCL, a test comes after the last batch that one more of its size would carry
    past the count. `a_auc` is the mean of those tests, and `a_last` the accuracy at the end. A shorter stream than
    `test_every` has no `a_auc`. `Run.epochs` has no effect, and no run can go on from it.

    :param tasks: T. A task that the draws leave empty is dropped.
    :param disjoint: n, the percentage of the classes that are disjoint.
    :param blurry: m, the percentage of the other classes' samples that are dealt out anew.
    :param updates: the gradient steps on each batch.
    :param test_every: the samples between two of the tests that A_AUC averages.
    """

    pooled = True
    by = "class"

    def __init__(
        self, tasks: int = 5, disjoint: int = 50, blurry: int = 10, updates: int = 3, test_every: int = 1000
    ) -> None:
        if not all(isinstance(value, int) for value in (tasks, disjoint, blurry, updates, test_every)):
            raise InputError("SiBlurry takes whole numbers. disjoint and blurry are percentages, such as 50.")
        require_range(1, tasks=tasks, updates=updates, test_every=test_every)
        require_range(0, 100, disjoint=disjoint, blurry=blurry)
        self.tasks = tasks
        self.disjoint = disjoint
        self.blurry = blurry
        self.one_pass = OnePass(updates, test_every)

    @property
    def title(self) -> str:
        return f"Si-Blurry (n {self.disjoint}, m {self.blurry})"

    def after(self, finished: Mapping[str, Sequence[str]]) -> Stream:
        raise InputError("Si-Blurry deals all the samples out at once, so no run can go on from it. Use ByClass.")

    def _cuts(self, count: int, generator: torch.Generator) -> list[tuple[int, int]]:
        """Where each task's part of so many things starts and stops."""
        inner = torch.randint(count, (self.tasks - 1,), generator=generator).tolist() if count else []
        return list(itertools.pairwise([0, *sorted(inner or [0] * (self.tasks - 1)), count]))

    def _deal(self, labels: Sequence[int], classes: Sequence[int], seed: int) -> list[list[int]]:
        """For each task, the places of its samples among the `labels`, in the order of training."""
        generator = torch.Generator().manual_seed(seed)

        def shuffled(things: Sequence[int]) -> list[int]:
            return [things[place] for place in torch.randperm(len(things), generator=generator).tolist()]

        def by_task(of_one_kind: list[int]) -> list[list[int]]:
            groups = [set(of_one_kind[start:stop]) for start, stop in self._cuts(len(of_one_kind), generator)]
            return [[place for place, label in enumerate(labels) if label in group] for group in groups]

        order = shuffled(classes)
        count = len(classes) * self.disjoint // 100 // self.tasks * self.tasks
        disjoint, blurry = by_task(order[:count]), by_task(order[count:])
        moving = [stop - start for start, stop in self._cuts(sum(map(len, blurry)) * self.blurry // 100, generator)]
        pool = iter(shuffled([place for own, k in zip(blurry, moving, strict=True) for place in own[:k]]))
        blurry = [[*own[k:], *itertools.islice(pool, k)] for own, k in zip(blurry, moving, strict=True)]
        return [shuffled(first + second) for first, second in zip(disjoint, blurry, strict=True)]

    def assign(self, records: Records[Item], columns_of: Columns, seed: int) -> Records[Item]:
        """A val or test sample belongs to the first task that has its class."""
        require_classes(records, "SiBlurry")
        training = [item for item in records.items if item.split == "train"]
        labels = [item.class_ids()[0] for item in training]
        ids = {name: number for number, name in enumerate(records.published_order)}
        classes = sorted(set(labels), key=lambda label: (ids.get(records.classes[label], len(ids)), label))
        dealt = {f"task{n}": places for n, places in enumerate(filter(None, self._deal(labels, classes, seed)), 1)}
        items = [replace(training[place], task=task) for task, places in dealt.items() for place in places]
        first = {item.class_ids()[0]: item.task for item in reversed(items)}
        held_out = (item for item in records.items if item.split != "train")
        items += [replace(item, task=first.get(item.class_ids()[0], OTHERS)) for item in held_out]
        assigned = replace(records, items=items, tasks=list(dealt), notes=list(records.notes))
        assigned.note(self.tasks - len(dealt), "of Si-Blurry's tasks drew no sample, and are left out")
        return assigned
