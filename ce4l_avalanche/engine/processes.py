"""One run in several processes, as torchrun starts them. `models/team.py` says how they share the work."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from avalanche.distributed import DistributedHelper
from avalanche.training import JointTraining, Naive
from avalanche.training.plugins import MIRPlugin
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import InputError
from ..messages import log
from ..models.base import map_tensors
from ..models.team import TEAM
from .strategy import Strategy, model_of, takes_steps


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Under torchrun, this process is one of a team while this lasts. Only the first says anything."""
    if not dist.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    if device.type == "cuda":
        if (wanted := int(os.environ["LOCAL_WORLD_SIZE"])) > torch.cuda.device_count():
            raise InputError(f"{wanted} processes need a GPU each, and this machine has {torch.cuda.device_count()}.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    TEAM.rank, TEAM.size = dist.get_rank(), dist.get_world_size()
    if TEAM.rank:
        log.setLevel(logging.ERROR)
    with patch.object(type(DistributedHelper), "is_distributed", False):  # Or its loaders split up the data.
        yield
    dist.destroy_process_group()  # After a failure it could wait for the others, which torchrun ends by itself.
    TEAM.rank, TEAM.size = 0, 1


def is_first() -> bool:
    """Whether this is the process that writes."""
    return TEAM.rank == 0


def from_each(own: Any) -> Iterator[Any]:
    """The `own` value of every process, one at a time. All must take all of them, and so wait for each other."""
    for source in range(TEAM.size):
        box = [own]
        if TEAM.size > 1:
            dist.broadcast_object_list(box, source)
        yield box[0]


def require_agreement(own: Any, what: str, remedy: str = "Give every machine the same command, data and --out") -> None:
    if list(from_each(own)) != [own] * TEAM.size:
        raise InputError(f"The processes differ in {what}. {remedy}.")


def require_shareable(strategy: Strategy) -> None:
    """Refuse what several processes would get wrong, or would only repeat."""
    if TEAM.size == 1:
        return
    model = model_of(strategy)
    shared = model.shared_out_parts() if hasattr(model, "shared_out_parts") else []
    if not shared and takes_steps(strategy):
        cause = "a head on stored features is not shared out among them"
    elif not isinstance(strategy, Naive | JointTraining):
        cause = f"{type(strategy).__name__} has steps of its own"
    elif any(isinstance(plugin, MIRPlugin) for plugin in strategy.plugins):
        cause = "MIRPlugin takes gradients of its own within a step"
    elif any(isinstance(layer, _BatchNorm) for part in shared for layer in part.modules()):
        cause = "BatchNorm would see only a part of each batch"
    else:
        return
    raise InputError(f"This run cannot use several processes, since {cause}. Start it without torchrun.")


class _Loss(nn.Module):
    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.trained = nn.ParameterList(parameters)
        self.unused = nn.Parameter(parameters[0].new_zeros(1))  # With none, DDP advises against looking for them.

    def forward(self, loss: Tensor) -> Tensor:
        return loss.clone()


class Averaging:
    """`DistributedDataParallel` around the finished loss, and not around the model.

    It then finds every parameter that a step has used, also in a method's penalty or second forward pass.
    """

    def __init__(self) -> None:
        self._trained: list[int] = []
        self._wrapper: Any = None

    def start_step(self, strategy: Strategy) -> None:
        TEAM.step, TEAM.calls = strategy.clock.train_iterations, 0
        if TEAM.size == 1:
            return
        labels = map_tensors(lambda part: str(part.tolist()), strategy.mb_y)
        require_agreement(labels, "their batches", "Every plugin must take its random numbers from the run's seed")
        trained = [parameter for parameter in strategy.model.parameters() if parameter.requires_grad]
        if self._trained != list(map(id, trained)):  # Methods add and freeze parameters between tasks.
            self._trained = list(map(id, trained))
            self._wrapper = nn.parallel.DistributedDataParallel(_Loss(trained), find_unused_parameters=True)

    def before_backward(self, strategy: Strategy) -> None:
        TEAM.step = None
        if TEAM.size > 1:
            strategy.loss = self._wrapper(strategy.loss)
            TEAM.averaging = True

    def after_backward(self) -> None:
        TEAM.averaging = False
