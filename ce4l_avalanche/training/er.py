"""Experience replay (Rolnick et al., 2019) under the CE4L protocol."""

import math
from collections.abc import Sequence
from typing import Any

from avalanche.benchmarks.utils import concat_datasets
from avalanche.training.plugins import ReplayPlugin
from torch import nn

from ..engine.loading import BatchSource, datasets_of, draw_batches
from ..engine.strategy import Strategy
from ..engine.tasks import all_tasks, current_task, ends_task, starts_task, whole_tasks
from ..errors import InputError, require_range
from ..sizes import rough_size
from .base import Budget, Method, MethodStrategy
from .buffer import SAMPLES_MEASURED, Entry, ReplayBuffer, sample_bytes


class ERPlugin(ReplayPlugin, Method):
    """Samples from a `ReplayBuffer` replace the end of each batch. Avalanche's plugin adds to the batch instead.

    :param memory_ratio: the memory's size, as a share of all the stream's training samples.
    :param replay_ratio: the share of each batch that is replaced. Fractions carry over, so at batch size 1
        every fifth step is a replay.
    :param mem_size: a size in samples, in place of `memory_ratio`.
    """

    def __init__(self, memory_ratio: float = 0.2, replay_ratio: float = 0.2, mem_size: int | None = None) -> None:
        require_range(0, 1, memory_ratio=memory_ratio, replay_ratio=replay_ratio)
        require_range(1, mem_size=mem_size)
        super().__init__(mem_size or 0)
        self.memory_ratio = memory_ratio
        self.replay_ratio = replay_ratio
        self.mem_size = mem_size
        self.buffer = ReplayBuffer(mem_size or 0)
        self.replayed: list[Entry] = []
        """The entries of the current batch's last samples."""
        self._memory: list[Any] = []
        self._in_earlier_pieces = 0

    def before_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        task = current_task(strategy, self)
        if not self.buffer.capacity and not self.buffer.budget:
            self.buffer.capacity = self._capacity(task)
        if starts_task(strategy):
            self._memory = [dataset.train() for dataset in self.buffer.datasets()]
            self._in_earlier_pieces = 0
        self._loader = strategy.dataloader
        self._plan: list[list[int]] = []
        """For each batch of the epoch, the places in the buffer that it replays."""
        self._source = None
        if len(self.buffer):
            pinned = strategy.device.type == "cuda"
            self._source = BatchSource([*datasets_of(self._loader), *self._memory], num_workers, pinned)

    def _capacity(self, task: Any) -> int:
        total = sum(len(experience.dataset) for experience in all_tasks(task))
        capacity = round(self.memory_ratio * total)
        if not capacity:
            raise InputError(f"{self.memory_ratio:.0%} of {total} samples leaves no memory. Raise memory_ratio.")
        return capacity

    def _replays_due(self, samples: int) -> int:
        return math.floor(self.replay_ratio * samples + 1e-9)

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if self._source is None:
            return
        batches = draw_batches(self._loader)
        buffer_start = sum(map(len, datasets_of(self._loader)))
        seen = self._in_earlier_pieces + strategy.clock.train_exp_epochs * sum(map(len, batches))
        self._plan = []
        for batch in batches:
            size = len(batch)
            kept, count = self._mixture(size, seen)
            places = self.buffer.sample(count)
            batch[kept:] = [buffer_start + place for place in places]
            self._plan.append(places)
            seen += size
        strategy.dataloader = self._source.loader(batches)

    def _mixture(self, size: int, seen: int) -> tuple[int, int]:
        """How many of a batch's samples stay and how many come from memory, after `seen` samples of the task."""
        count = self._replays_due(seen + size) - self._replays_due(seen)
        return size - count, count

    def before_training_iteration(self, strategy: Strategy, **kwargs: Any) -> None:
        places = self._plan[strategy.clock.train_epoch_iterations] if self._plan else []
        self.replayed = [self.buffer[place] for place in places]

    def after_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        self._in_earlier_pieces += strategy.train_epochs * len(strategy.experience.dataset)
        self._loader = self._source = None
        if ends_task(strategy):
            self._remember(strategy, num_workers)
            self.storage_policy.buffer = concat_datasets(self.buffer.datasets())

    def _remember(self, strategy: Strategy, num_workers: int) -> None:
        self.buffer.add(current_task(strategy, self))

    def state_dict(self) -> dict[str, Any]:
        return self.buffer.state_dict()

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        self.buffer.load_state_dict(state, stream)

    def storage(self) -> int:
        return self.buffer.storage()

    def storage_bytes(self) -> int:
        return self.buffer.storage_bytes()

    def fill(self, budget: Budget, model: nn.Module, benchmark: Any) -> dict[str, Any]:
        if budget.exemplars and (getattr(model, "dense", False) or not getattr(model, "classifies", True)):
            raise InputError(
                f"Run.exemplars goes by class, and a sample of {benchmark.name} has no single class. Use Run.memory."
            )
        datasets = [task.dataset for task in whole_tasks(benchmark.train_stream).values()]
        some = ((dataset, index) for dataset in datasets for index in range(min(len(dataset), SAMPLES_MEASURED)))
        if budget.memory is not None and not any(sample_bytes(*sample) <= budget.memory for sample in some):
            size = rough_size(sample_bytes(datasets[-1], 0))
            raise InputError(f"Replay has no room for a single sample, of about {size}. Raise Run.memory.")
        self.buffer.budget = budget
        return {"memory_ratio": None, "mem_size": None}


class ER(MethodStrategy, of=ERPlugin):
    """`Naive` with `ERPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
