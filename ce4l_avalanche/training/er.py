"""Experience replay (Rolnick et al., 2019) under the CE4L protocol."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from avalanche.benchmarks.utils import concat_datasets
from avalanche.benchmarks.utils.data_loader import MultiDatasetDataLoader
from avalanche.training.plugins import ReplayPlugin

from ..data.loading import BatchSource
from ..errors import InputError, require_range
from .base import Method, PluginStrategy, count_numbers, whole_stream


class ERPlugin(ReplayPlugin, Method):
    """Memory replaces a share of each batch; Avalanche's plugin adds to it. The memory holds indices, not copies.

    :param memory_ratio: the memory's size, as a share of all the stream's training samples.
    :param replay_ratio: the share of each batch that is replaced. Fractions carry over, so at batch size 1
        every fifth step is a replay.
    :param mem_size: a size in samples, in place of `memory_ratio`.
    """

    mem_size: int

    def __init__(self, memory_ratio: float = 0.2, replay_ratio: float = 0.2, mem_size: int | None = None) -> None:
        require_range(0, 1, memory_ratio=memory_ratio, replay_ratio=replay_ratio)
        require_range(1, mem_size=mem_size)
        super().__init__(mem_size or 0)
        self.memory_ratio, self.replay_ratio = memory_ratio, replay_ratio
        self.kept: list[tuple[int, list[int]]] = []
        """Each past experience's number, and its samples in random order, so that thinning keeps the first ones."""
        self.replayed: list[int] = []
        """The places in the memory of the current batch's last samples."""
        self._datasets: list[Any] = []

    def _memory(self) -> list[Any]:
        return [data.subset(kept) for data, (_, kept) in zip(self._datasets, self.kept, strict=True) if kept]

    def before_training_exp(self, strategy: Any, num_workers: int = 0, **kwargs: Any) -> None:
        if not self.mem_size:
            total = sum(len(experience.dataset) for experience in whole_stream(strategy))
            self.mem_size = round(self.memory_ratio * total)
            if not self.mem_size:
                raise InputError(f"{self.memory_ratio:.0%} of {total} samples leaves no memory. Raise memory_ratio.")
        self._loader = loader = strategy.dataloader
        self._plan: list[list[int]] = []
        current = loader.datasets if isinstance(loader, MultiDatasetDataLoader) else [loader.dataset]
        memory = [data.train() for data in self._memory()]
        self._current_size, self._memory_size = sum(map(len, current)), sum(map(len, memory))
        self._source = BatchSource([*current, *memory], num_workers, strategy.device.type == "cuda") if memory else None

    def before_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        if self._source is None:
            return
        loader = self._loader._get_loader() if isinstance(self._loader, MultiDatasetDataLoader) else self._loader
        order = list(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
        seen = strategy.clock.train_exp_epochs * sum(map(len, order))
        self._plan = []
        for batch in order:
            due = [math.floor(self.replay_ratio * samples + 1e-9) for samples in (seen, seen + len(batch))]
            seen, count = seen + len(batch), due[1] - due[0]
            self._plan.append(self._draw(count))
            batch[len(batch) - count :] = [self._current_size + place for place in self._plan[-1]]
        strategy.dataloader = self._source.loader(order)

    def _draw(self, count: int) -> list[int]:
        """Without replacement, unless the memory is too small for that."""
        drawn: list[int] = []
        while len(drawn) < count:
            drawn += torch.randint(self._memory_size, (count - len(drawn),)).tolist()
            if self._memory_size >= count:
                drawn = list(dict.fromkeys(drawn))
        return drawn

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        self.replayed = self._plan[strategy.clock.train_epoch_iterations] if self._plan else []

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        """Tasks get equal shares, and the remainder goes to the earliest."""
        dataset = strategy.experience.dataset
        self._datasets.append(dataset)
        self.kept.append((strategy.experience.current_experience, torch.randperm(len(dataset)).tolist()))
        share, remainder = divmod(self.mem_size, len(self.kept))
        self.kept = [(task, kept[: share + (i < remainder)]) for i, (task, kept) in enumerate(self.kept)]
        self.storage_policy.buffer = concat_datasets(self._memory())
        self._loader = self._source = None

    def state_dict(self) -> dict[str, Any]:
        return {"kept": self.kept}

    def load_state_dict(self, state: dict[str, Any], strategy: Any, stream: Sequence[Any]) -> None:
        self.kept = [(task, kept) for task, kept in state["kept"]]
        self._datasets = [stream[task].dataset for task, _ in self.kept]

    def storage(self) -> int:
        """What copies of the samples would take, estimated from at most 256 of each task."""
        samples = ([data[i][:2] for i in range(min(256, len(data)))] for data in self._memory())
        sizes = (len(kept) for _, kept in self.kept if kept)
        return sum(round(count_numbers(some) * size / len(some)) for some, size in zip(samples, sizes, strict=True))


class ER(PluginStrategy, plugin=ERPlugin):
    """`Naive` with `ERPlugin`."""
