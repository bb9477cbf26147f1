"""Acting between the batches of an epoch: copying the next to a GPU, or taking up an epoch where it broke off."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor


class _Routed:
    """Stands in for a loader during one epoch. Its batches pass through `route`."""

    def __init__(self, loader: Any, route: Callable[[Any], Iterator[Any]]) -> None:
        self._inner = loader
        self._route = route

    def __iter__(self) -> Iterator[Any]:
        return self._route(self._inner)

    def __len__(self) -> int:
        return len(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_inner"), name)


def route_batches(strategy: Any, route: Callable[[Any], Iterator[Any]]) -> None:
    """Until `end_routing`, the strategy trains on `route(its loader)`."""
    strategy.dataloader = _Routed(strategy.dataloader, route)


def end_routing(strategy: Any) -> None:
    while isinstance(strategy.dataloader, _Routed):
        strategy.dataloader = strategy.dataloader._inner


def _tensors(field: Any) -> list[Tensor]:
    parts = field if isinstance(field, tuple) else [field]
    return [part for part in parts if isinstance(part, Tensor) and part.is_cuda]


def prefetched(loader: Iterable[Any], device: torch.device) -> Iterator[list[Any]]:
    """The batches on the GPU. Each is copied on a stream of its own, while the one before it is trained on."""
    copying = torch.cuda.Stream(device)
    ready: deque[list[Any]] = deque()
    for batch in loader:
        with torch.cuda.stream(copying):
            ready.append([field.to(device, non_blocking=True) for field in batch])
        if len(ready) > 1:
            yield ready.popleft()
        training = torch.cuda.current_stream(device)
        training.wait_stream(copying)  # The GPU waits, and the host goes on.
        for field in ready[0]:
            for tensor in _tensors(field):
                tensor.record_stream(training)  # Or the next copy could reuse its memory too early.
    yield from ready


class BetweenSteps(SupervisedPlugin):
    """Calls `on_gap(strategy)` when every plugin is done with one step, and the next has not begun.

    It must come after any plugin that replaces the loader.
    """

    def __init__(self, on_gap: Callable[[Any], None]) -> None:
        super().__init__()
        self._on_gap = on_gap
        self._skip: tuple[int, Callable[[Any], None]] | None = None

    def skip(self, batches: int, then: Callable[[Any], None]) -> None:
        """The coming epoch loads its first `batches` without training on them, and calls `then(strategy)`."""
        self._skip = batches, then

    def before_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        route_batches(strategy, lambda loader: self._with_gaps(strategy, loader))

    def _with_gaps(self, strategy: Any, loader: Any) -> Iterator[Any]:
        batches, steps = iter(loader), len(loader)
        if self._skip:
            (count, then), self._skip = self._skip, None
            for _ in islice(batches, count):
                pass
            then(strategy)
        for batch in batches:
            yield batch
            if strategy.clock.train_epoch_iterations < steps:
                self._on_gap(strategy)

    def after_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        end_routing(strategy)
