"""The multi-scale temporal relation network: what is left of TA3N (Chen et al., ICCV 2019) without alignment."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import require_range
from ..dropout import dropout

FRAMES = 5
RELATIONS = (
    ((0, 1, 2, 3, 4),),
    ((0, 1, 2, 3), (0, 1, 3, 4), (1, 2, 3, 4)),
    ((0, 1, 2), (0, 2, 4), (1, 2, 4)),
    ((0, 1), (1, 2), (2, 3)),
)


class RelationNetwork(nn.Module):
    """The paper's head for clips: the sum of one small layer over each of ten fixed tuples of five frames.

    From Chen et al., ICCV 2019.

    :param width: the features' channels.
    :param outputs: how many numbers it gives for a clip.
    :param hidden: the channels of each frame after the first layer.
    :param relation: the channels of each tuple.
    """

    frames: Tensor

    def __init__(self, width: int, outputs: int, hidden: int = 512, relation: int = 256) -> None:
        require_range(1, hidden=hidden, relation=relation)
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
        """[B, 5, width] -> [B, outputs]"""
        h = dropout(F.relu(self.first(x)), 0.5, self.training)
        groups = self.frames.split([len(tuples) * len(tuples[0]) for tuples in RELATIONS])
        # All the tuples of a scale go through its layer in one product.
        related = [
            scale(h.index_select(1, frames).view(len(h), len(tuples), -1))
            for scale, frames, tuples in zip(self.scales, groups, RELATIONS, strict=True)
        ]
        return self.last(dropout(F.relu(torch.cat(related, 1)).sum(1), 0.5, self.training))
