"""The models that give one answer for a clip of five rows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from .base import AdaptedModel, Features
from .heads import RelationNetwork
from .heads.contract import Head, build_head, require_shape, try_head, warn_of_quiet_fault
from .heads.relation import FRAMES


class ClipRegressor(AdaptedModel):
    """[B, 5, width] -> numbers [B, outputs].

    :param width: the features' channels.
    :param outputs: how many numbers. The targets have the same shape, [B, outputs].
    :param head: makes a module from [B, L, width] to [B, outputs].
    :param sizes: arguments for `RelationNetwork`, if that is the head.
    """

    classifies = False
    rows = FRAMES
    """Of the inputs on which the head is tried."""

    def __init__(self, width: int, outputs: int, head: Head = RelationNetwork, **sizes: int) -> None:
        super().__init__(nn.Identity(), build_head(head, width, outputs, RelationNetwork, sizes), width)
        self.outputs = outputs
        for clips in (2, 1):
            try_head(self.head, self._apply_head, (clips, self.rows, width))
        warn_of_quiet_fault(self.head, self.rows, width)

    def _apply_head(self, clips: Tensor) -> Tensor:
        output = self.head(clips)
        require_shape(self.head, clips, output, [(len(clips), self.outputs)])
        return output

    def decode(self, features: Features, x: Any) -> Tensor:
        return self._apply_head(features.values)

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        if y[0].numel() != self.outputs:
            raise InputError(f"The targets have shape {list(y.shape)}. They must be [{len(y)}, {self.outputs}].")
        return design.values[:, 0], y.reshape(len(y), self.outputs).to(design.values)

    def targets_for(self, classes: int) -> int:
        return self.outputs

    def from_scores(self, scores: Features, x: Any) -> Tensor:
        return scores.values[:, 0]


class StepRegressor(ClipRegressor):
    """The same for inputs of one row, [B, 1, width]."""

    rows = 1


class ClipClassifier(ClipRegressor):
    """[B, 5, width] -> logits [B, classes], or [B, steps, classes] for a plan.

    :param width: the features' channels.
    :param classes: how many there are. A target is a class index, or multi-hot.
    :param steps: the length of a plan. The head then has steps x classes outputs.
    :param head: makes a module from [B, L, width] to [B, outputs].
    :param class_weights: those of the loss. A regression that replaces the head has no loss, so they scale its
        estimates, which is the best decision under these weights.
    :param sizes: arguments for `RelationNetwork`, if that is the head.
    """

    classifies = True
    class_weights: Tensor | None

    def __init__(
        self,
        width: int,
        classes: int,
        steps: int | None = None,
        head: Head = RelationNetwork,
        *,
        class_weights: Sequence[float] | None = None,
        **sizes: int,
    ) -> None:
        super().__init__(width, classes * (steps or 1), head, **sizes)
        weights = None if class_weights is None else torch.tensor(class_weights)
        self.register_buffer("class_weights", weights, persistent=False)
        self.shape = (classes,) if steps is None else (steps, classes)

    def decode(self, features: Features, x: Any) -> Tensor:
        return super().decode(features, x).unflatten(1, self.shape)

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.trained_part(y) if y.is_floating_point() else F.one_hot(y, self.shape[-1])
        return super().least_squares(design, x, targets)

    def targets_for(self, classes: int) -> int:
        return classes * self.outputs // self.shape[-1]

    def from_scores(self, scores: Features, x: Any) -> Tensor:
        estimates = scores.values[:, 0].unflatten(1, self.shape)
        if self.class_weights is not None and not self.slot.gives_logits:
            estimates = estimates * self.class_weights
        return self._as_logits(estimates)
