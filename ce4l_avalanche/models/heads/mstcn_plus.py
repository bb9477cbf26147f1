"""MS-TCN++ (Li et al., TPAMI 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import require_range
from .mstcn import Stage


class DualDilatedLayer(nn.Module):
    """Joins a convolution that looks far with one that looks near."""

    def __init__(self, channels: int, dilations: tuple[int, int]) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(nn.Conv1d(channels, channels, 3, padding=d, dilation=d) for d in dilations)
        self.fuse = nn.Conv1d(2 * channels, channels, 1)

    def forward(self, h: Tensor) -> Tensor:
        """[B, C, T]"""
        both = torch.cat([convolution(h) for convolution in self.dilated], 1)
        return h + F.dropout(F.relu(self.fuse(both)), 0.5, self.training)


class MSTCNPlus(nn.Module):
    """MS-TCN whose first stage has dual dilated layers: [B, T, width] -> logits [B, 1 + refinements, T, outputs].

    MS-TCN++, from Li et al., TPAMI 2020.

    :param width: the features' channels.
    :param outputs: the number of classes.
    :param first_layers: in the first stage. Of each layer's two dilations, one doubles and the other halves.
    :param refinements: the stages of MS-TCN that follow.
    :param layers: in each of those.
    :param channels: inside every stage.
    """

    def __init__(
        self,
        width: int,
        outputs: int,
        first_layers: int = 11,
        refinements: int = 3,
        layers: int = 10,
        channels: int = 64,
    ) -> None:
        require_range(1, first_layers=first_layers, layers=layers, channels=channels)
        require_range(0, refinements=refinements)
        super().__init__()
        dilations = [2**layer for layer in range(first_layers)]
        self.first = nn.Sequential(
            nn.Conv1d(width, channels, 1),
            *(DualDilatedLayer(channels, pair) for pair in zip(reversed(dilations), dilations, strict=True)),
            nn.Conv1d(channels, outputs, 1),
        )
        self.refinements = nn.ModuleList(Stage(outputs, channels, outputs, layers) for _ in range(refinements))

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, width] -> [B, 1 + refinements, T, outputs]"""
        logits = [self.first(x.transpose(1, 2)).transpose(1, 2)]
        for stage in self.refinements:
            logits.append(torch.stack([stage(video) for video in logits[-1].softmax(-1)]))
        return torch.stack(logits, 1)
