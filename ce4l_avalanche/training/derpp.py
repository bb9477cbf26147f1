"""DER++ (Buzzega et al., 2020) under the CE4L protocol."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import require_range
from ..models.base import distilled, evaluating
from .base import PluginStrategy, batches, count_numbers, squared_error
from .er import ERPlugin


def _fitted(target: Tensor, like: Tensor) -> Tensor:
    """A stored output under this batch's padding. Outputs are zero on padding, so nothing is lost."""
    if target.shape == like.shape:
        return target
    return F.pad(target, (0, 0) * (target.ndim - 1) + (0, len(like) - len(target)))


class DERppPlugin(ERPlugin):
    """ER, plus `weight` x the squared error to the outputs that the replayed samples had when their task ended.

    The scenario's own loss still covers the whole batch; Avalanche's DER swaps it for cross-entropy.
    """

    def __init__(
        self, weight: float = 0.5, memory_ratio: float = 0.2, replay_ratio: float = 0.2, mem_size: int | None = None
    ) -> None:
        require_range(0, weight=weight)
        super().__init__(memory_ratio, replay_ratio, mem_size)
        self.weight = weight
        self.targets: list[Sequence[Tensor]] = []
        """The outputs of each sample in the memory."""

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        if self.replayed:
            outputs = [output[-len(self.replayed) :] for output in distilled(strategy.model, strategy.mb_output)]
            targets = [
                torch.stack([_fitted(self.targets[place][part], output[0]) for place in self.replayed]).to(
                    output.device
                )
                for part, output in enumerate(outputs)
            ]
            strategy.loss += self.weight * squared_error(outputs, targets)

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        sizes = [len(kept) for _, kept in self.kept]
        super().after_training_exp(strategy, **kwargs)
        old, self.targets = iter(self.targets), []
        for size, (_, kept) in zip(sizes, self.kept, strict=False):
            self.targets += [next(old) for _ in range(size)][: len(kept)]
        if new := self.kept[-1][1]:
            with evaluating(strategy.model):
                for x, _ in batches(strategy, self._datasets[-1].subset(new), kwargs.get("num_workers", 0)):
                    outputs = [output.cpu() for output in distilled(strategy.model, strategy.model(x))]
                    self.targets += [[part.clone() for part in sample] for sample in zip(*outputs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"targets": self.targets}

    def load_state_dict(self, state: dict[str, Any], strategy: Any, stream: Sequence[Any]) -> None:
        super().load_state_dict(state, strategy, stream)
        self.targets = state["targets"]

    def storage(self) -> int:
        return super().storage() + count_numbers(self.targets)


class DERpp(PluginStrategy, plugin=DERppPlugin):
    """`Naive` with `DERppPlugin`."""
