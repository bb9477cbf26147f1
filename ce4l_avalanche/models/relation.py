"""The multi-scale temporal relation network: what is left of TA3N (Chen et al., ICCV 2019) without alignment."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import AdaptedModel, Features, log_probabilities
from .dropout import dropout

FRAMES = 5
RELATIONS = (
    ((0, 1, 2, 3, 4),),
    ((0, 1, 2, 3), (0, 1, 3, 4), (1, 2, 3, 4)),
    ((0, 1, 2), (0, 2, 4), (1, 2, 4)),
    ((0, 1), (1, 2), (2, 3)),
)


class RelationNetwork(nn.Module):
    """[B, 5, width] -> [B, outputs]: the sum of one small layer over each of ten fixed tuples of frames."""

    frames: Tensor

    def __init__(self, width: int, outputs: int, hidden: int = 512, relation: int = 256) -> None:
        super().__init__()
        self.first = nn.Linear(width, hidden)
        self.scales = nn.ModuleList(nn.Linear(hidden * len(tuples[0]), relation) for tuples in RELATIONS)
        self.last = nn.Linear(relation, outputs)
        for layer in (self.first, self.last):
            nn.init.normal_(layer.weight, std=0.001)
            nn.init.zeros_(layer.bias)
        frames = [frame for tuples in RELATIONS for members in tuples for frame in members]
        self.register_buffer("frames", torch.tensor(frames), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        h = dropout(F.relu(self.first(x)), 0.5, self.training)
        groups = self.frames.split([len(tuples) * len(tuples[0]) for tuples in RELATIONS])
        # All the tuples of a scale go through its layer in one product.
        related = [
            scale(h.index_select(1, frames).view(len(h), len(tuples), -1))
            for scale, frames, tuples in zip(self.scales, groups, RELATIONS, strict=True)
        ]
        return self.last(dropout(F.relu(torch.cat(related, 1)).sum(1), 0.5, self.training))


class WindowClassifier(AdaptedModel):
    """[B, 5, width] -> logits [B, classes], or [B, steps, classes] for a plan."""

    def __init__(self, width: int, classes: int, steps: int | None = None, **sizes: int) -> None:
        super().__init__(nn.Identity(), RelationNetwork(width, classes * (steps or 1), **sizes), width)
        self.shape = (classes,) if steps is None else (steps, classes)

    def decode(self, features: Features, x: Any) -> Tensor:
        return self.head(features.values).unflatten(1, self.shape)

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        targets = y if y.is_floating_point() else F.one_hot(y, self.shape[-1]).flatten(1)
        return design.values[:, 0], targets.to(design.values)

    def from_scores(self, scores: Features, x: Any) -> Tensor:
        return log_probabilities(scores.values[:, 0]).unflatten(1, self.shape)
