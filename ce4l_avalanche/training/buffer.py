"""The memory of the replay methods."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..engine.loading import samples_behind
from ..engine.randomness import aside
from ..engine.tasks import whole_tasks
from .base import Budget
from .state import FLOAT, count_bytes, count_numbers

SAMPLES_MEASURED = 256
BUFFER_MARK = "ce4l replay buffer"
"""In a buffer's state. It tells a continued run that the method needs the old training samples."""


def sample_bytes(dataset: Any, index: int) -> int:
    """What a copy of its x and y would take. Reading it may draw random numbers, which must change no training."""
    with aside():
        return count_bytes(dataset[index][:2], getattr(samples_behind([dataset]), "float_bytes", FLOAT))


@dataclass
class Entry:
    """A sample in the buffer: its place in its task's data set, and any outputs that are stored with it."""

    index: int
    outputs: list[Tensor] = field(default_factory=list)


@dataclass
class _Share:
    task: int
    dataset: Any
    entries: list[Entry]
    """In random order, so that the first ones are a random sample too."""
    measured: dict[int, int] = field(default_factory=dict)

    def bytes_of(self, entry: Entry) -> int:
        if entry.index not in self.measured:
            self.measured[entry.index] = sample_bytes(self.dataset, entry.index)
        return self.measured[entry.index] + count_bytes(entry.outputs)


_Turn = tuple[int, _Share, Entry]
"""An entry with the number of those that come before it in its task, or in its class."""


def _turns_by_task(shares: Sequence[_Share]) -> list[_Turn]:
    turns = [(turn, share, entry) for share in shares for turn, entry in enumerate(share.entries)]
    return sorted(turns, key=lambda turn: turn[0])


def _turns_by_class(shares: Sequence[_Share]) -> list[_Turn]:
    """Within a class, the tasks take turns."""
    in_task = Counter[tuple[int, int]]()
    candidates = []
    for number, share in enumerate(shares):
        for entry in share.entries:
            label = int(share.dataset.targets[entry.index])
            candidates.append((in_task[number, label], number, label, entry))
            in_task[number, label] += 1
    in_class = Counter[int]()
    turns = []
    for _, number, label, entry in sorted(candidates, key=lambda candidate: candidate[:3]):
        turns.append((in_class[label], shares[number], entry))
        in_class[label] += 1
    return sorted(turns, key=lambda turn: turn[0])


def _affordable(turns: Iterable[_Turn], room: int) -> list[_Turn]:
    """In their order, as many as fit into so many bytes. One that is too large is passed over."""
    taken = []
    passed_over = 0
    for turn, share, entry in turns:
        if (size := share.bytes_of(entry)) <= room:
            room -= size
            taken.append((turn, share, entry))
        elif (passed_over := passed_over + 1) == SAMPLES_MEASURED:
            break
    return taken


def _keep(turns: Iterable[_Turn], shares: Sequence[_Share]) -> None:
    kept = {id(entry) for _, _, entry in turns}
    for share in shares:
        share.entries = [entry for entry in share.entries if id(entry) in kept]


class ReplayBuffer:
    """A memory that the tasks share equally. It holds indices into their data sets, and no copies.

    `buffer[place]` is an entry, with an `index` and a list `outputs` for any tensors to keep with the sample.
    Indices count through `datasets()` end to end.

    :param capacity: how many samples it holds at most.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.budget: Budget | None = None
        """If there is one, it takes the place of the `capacity`."""
        self._set_shares([])

    def _set_shares(self, shares: list[_Share]) -> None:
        self._shares = shares
        self._entries = [entry for share in shares for entry in share.entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: int) -> Entry:
        return self._entries[place]

    def add(self, experience: Any) -> list[Entry]:
        """Make room for an experience, and take in a random part of it. Returns the new entries.

        Every task gets the same number of entries, and the remainder goes to the earliest.
        """
        dataset = experience.dataset
        shuffled = [Entry(index) for index in torch.randperm(len(dataset)).tolist()]
        shares = [*self._shares, _Share(experience.current_experience, dataset, shuffled)]
        self._fit(shares)
        self._set_shares(shares)
        return shares[-1].entries

    def trim(self) -> None:
        """Call this once entries have got outputs, which count against a `budget`."""
        if self.budget:
            self._fit(self._shares)
            self._set_shares(self._shares)

    def places_with(self, experience: Any) -> list[int]:
        """How many samples each task in `datasets()`, and last the `experience`, would keep if that were added."""
        every = [Entry(index) for index in range(len(experience.dataset))]
        shares = [*(replace(share) for share in self._shares if share.entries), _Share(0, experience.dataset, every)]
        self._fit(shares)
        return [len(share.entries) for share in shares]

    def _turns(self, shares: list[_Share]) -> list[_Turn]:
        return _turns_by_task(shares)

    def _fit(self, shares: list[_Share]) -> None:
        """Drop entries until the rest fit."""
        if self.budget is None:
            self._fit_capacity(shares)
            return
        memory, exemplars = self.budget.memory, self.budget.exemplars
        turns = [turn for turn in _turns_by_class(shares) if turn[0] < exemplars] if exemplars else self._turns(shares)
        _keep(turns if memory is None else _affordable(turns, memory), shares)

    def _fit_capacity(self, shares: list[_Share]) -> None:
        size, remainder = divmod(self.capacity, len(shares))
        for number, share in enumerate(shares):
            share.entries = share.entries[: size + 1 if number < remainder else size]

    def sample(self, count: int) -> list[int]:
        """`count` random indices, without replacement unless the buffer is too small for that."""
        drawn: list[int] = []
        while len(drawn) < count:
            drawn += torch.randint(len(self), (count - len(drawn),)).tolist()
            if len(self) >= count:
                drawn = list(dict.fromkeys(drawn))
        return drawn

    def datasets(self) -> list[Any]:
        """The samples, as one Avalanche data set for each task that has any."""
        shares = (share for share in self._shares if share.entries)
        return [share.dataset.subset([entry.index for entry in share.entries]) for share in shares]

    def storage(self) -> int:
        """The numbers that the outputs and copies of the samples would take, estimated from 256 of each task."""
        total = count_numbers([entry.outputs for entry in self._entries])
        for dataset in self.datasets():
            measured = [dataset[index][:2] for index in range(min(SAMPLES_MEASURED, len(dataset)))]
            total += round(count_numbers(measured) * len(dataset) / len(measured))
        return total

    def storage_bytes(self) -> int:
        """What the outputs and copies of the samples would take."""
        return sum(share.bytes_of(entry) for share in self._shares for entry in share.entries)

    def state_dict(self) -> dict[str, Any]:
        """The indices and the outputs."""
        return {
            BUFFER_MARK: True,
            "kept": [[share.task, [entry.index for entry in share.entries]] for share in self._shares],
            "targets": [entry.outputs for entry in self._entries],
        }

    def load_state_dict(self, state: dict[str, Any], stream: Sequence[Any]) -> None:
        """Take back what `state_dict` gave. The indices refer to the experiences of the training `stream`."""
        tasks = whole_tasks(stream)
        self._set_shares([_Share(task, tasks[task].dataset, [*map(Entry, kept)]) for task, kept in state["kept"]])
        for entry, outputs in zip(self._entries, state["targets"], strict=False):
            entry.outputs = outputs


class ClassBalancedBuffer(ReplayBuffer):
    """Classes share the memory equally, and any places that a small one cannot fill go to the others.

    Within a class, the tasks share its places in the same way. `sample` draws every class equally often.
    """

    def _set_shares(self, shares: list[_Share]) -> None:
        super()._set_shares(shares)
        labels = [int(share.dataset.targets[entry.index]) for share in shares for entry in share.entries]
        sizes = Counter(labels)
        self._chances = torch.tensor([1 / sizes[label] for label in labels])

    def _turns(self, shares: list[_Share]) -> list[_Turn]:
        return _turns_by_class(shares)

    def _fit_capacity(self, shares: list[_Share]) -> None:
        _keep(self._turns(shares)[: self.capacity], shares)

    def sample(self, count: int) -> list[int]:
        """`count` places, with replacement."""
        return torch.multinomial(self._chances, count, replacement=True).tolist() if count else []
