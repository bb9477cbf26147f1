"""How the processes of one run share a model's work.

Each process has the whole batch, and does all that is cheap: the head, the loss, masks, memories and scores. Only the
costly call, such as a backbone's, is shared out, and its results are gathered. So a method needs to know nothing of it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from ..errors import InputError
from .base import map_tensors

Output = TypeVar("Output")


@dataclass
class Team:
    """This process's place in its run. `engine.processes` sets it."""

    rank: int = 0
    size: int = 1
    step: int | None = None
    """The number of the training step whose loss is being made."""
    calls: int = 0
    """The shared calls of that step so far."""
    averaging: bool = False
    """Whether gradients are now being averaged over the processes."""


TEAM = Team()


@contextmanager
def alone() -> Iterator[None]:
    """While this lasts, nothing is shared out, so each process may work on a batch of its own."""
    size, TEAM.size = TEAM.size, 1
    try:
        yield
    finally:
        TEAM.size = size


class _Gather(torch.autograd.Function):
    """[n, ...] from each process -> [size x n, ...] in all."""

    @staticmethod
    def forward(context: Any, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(TEAM.size)]
        dist.all_gather(parts, part)
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        """Every process has the same `gradient`. The factor turns the coming average into a sum."""
        if not TEAM.averaging:
            raise InputError("A method takes gradients of its own within a step, so it needs a single process.")
        return TEAM.size * gradient.chunk(TEAM.size)[TEAM.rank]


def shared_out(work: Callable[[slice], Output], count: int) -> Output:
    """`work(slice(None))` for a batch of `count` samples, of which each process works on some.

    It gives tensors with a row for each sample. Gradients outside a step are not averaged, so there nothing is shared.
    """
    if TEAM.size == 1 or (torch.is_grad_enabled() and TEAM.step is None):
        return work(slice(None))
    each = -(-count // TEAM.size)
    start = min(TEAM.rank * each, count - 1)  # A process with no sample repeats one, and its result is dropped.
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        TEAM.calls += 1
        torch.manual_seed(hash((torch.initial_seed(), TEAM.step or 0, TEAM.calls, TEAM.rank)))  # Its own dropout.
        own = work(slice(start, start + each))

    def gathered(part: Tensor) -> Tensor:
        return _Gather.apply(torch.cat([part, part.new_zeros(each - len(part), *part.shape[1:])]))[:count]

    return map_tensors(gathered, own)
