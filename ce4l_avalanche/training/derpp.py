"""DER++ (Buzzega et al., 2020) under the CE4L protocol."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.strategy import Strategy, batches, model_of
from ..engine.tasks import current_task
from ..errors import require_range
from ..models.base import AdaptedModel, distilled, evaluating
from .base import MethodStrategy
from .distillation import squared_error
from .er import ERPlugin


def _fitted(target: Tensor, like: Tensor) -> Tensor:
    """A stored output under this batch's padding. Outputs are zero on padding, so nothing is lost."""
    if target.shape == like.shape:
        return target
    return F.pad(target, (0, 0) * (target.ndim - 1) + (0, len(like) - len(target)))


class DERppPlugin(ERPlugin):
    """ER, plus `weight` x the squared error to the outputs that the replayed samples had when their task ended.

    The scenario's own loss still covers the whole batch; Avalanche's DER swaps it for cross-entropy.

    :param weight: of the squared error.
    :param memory_ratio: the memory's size, as a share of all the stream's training samples.
    :param replay_ratio: the share of each batch that is replaced. Fractions carry over, so at batch size 1
        every fifth step is a replay.
    :param mem_size: a size in samples, in place of `memory_ratio`.
    :param average_branches: on skill, match the mean of RAAN's branches, as the paper does, and not their sum.
    """

    def __init__(
        self,
        weight: float = 0.5,
        memory_ratio: float = 0.2,
        replay_ratio: float = 0.2,
        mem_size: int | None = None,
        average_branches: bool = True,
    ) -> None:
        require_range(0, weight=weight)
        super().__init__(memory_ratio, replay_ratio, mem_size)
        self.weight = weight
        self.average_branches = average_branches

    def _matched(self, model: nn.Module, output: Any) -> tuple[Tensor, ...]:
        if self.average_branches and isinstance(model, AdaptedModel):
            return model.remembered(output)
        return distilled(model, output)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"average_branches": self.average_branches}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        super().load_state_dict(state, strategy, stream)
        self.average_branches = state["average_branches"]

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        if not self.replayed:
            return
        outputs = [output[-len(self.replayed) :] for output in self._matched(model_of(strategy), strategy.mb_output)]
        targets = []
        for part, output in enumerate(outputs):
            stored = torch.stack([_fitted(entry.outputs[part], output[0]) for entry in self.replayed])
            targets.append(stored if output.is_cpu else stored.pin_memory().to(output.device, non_blocking=True))
        strategy.loss += self.weight * squared_error(outputs, targets)

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        """A stored sample is taken to score no higher for a new class than for its least likely old one."""
        for place in range(len(self.buffer)):
            entry = self.buffer[place]
            entry.outputs = [widen(output, output.amin(-1, keepdim=True)) for output in entry.outputs]
        self.buffer.trim()

    def _remember(self, strategy: Strategy, num_workers: int) -> None:
        task = current_task(strategy, self)
        new = self.buffer.add(task)
        if not new:
            return
        dataset = task.dataset.subset([entry.index for entry in new])
        by_sample: list[tuple[Tensor, ...]] = []
        with evaluating(model_of(strategy)):
            for x, _ in batches(strategy, dataset, num_workers):
                parts = [part.cpu() for part in self._matched(model_of(strategy), strategy.model(x))]
                by_sample += zip(*parts, strict=True)
        for entry, outputs in zip(new, by_sample, strict=True):
            entry.outputs = [output.clone() for output in outputs]
        self.buffer.trim()


class DERpp(MethodStrategy, of=DERppPlugin):
    """`Naive` with `DERppPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
