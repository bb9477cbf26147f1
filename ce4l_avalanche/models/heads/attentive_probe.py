"""The attentive probe, after V-JEPA's (Bardes et al., 2024)."""

import torch
from torch import Tensor, nn

from ...errors import InputError, require_range
from .relation import FRAMES


class AttentiveProbe(nn.Module):
    """A learned query attends to a clip's rows, and a small network follows: [B, 5, width] -> [B, outputs].

    V-JEPA's tokens know their place in time and ours do not, so each row gets a learned position.

    After Bardes et al., 2024.

    :param width: the features' channels.
    :param outputs: how many numbers it gives for a clip.
    :param channels: that each row is first mapped to.
    :param heads: of the attention.
    """

    def __init__(self, width: int, outputs: int, channels: int = 256, heads: int = 8) -> None:
        require_range(1, channels=channels, heads=heads)
        if channels % heads:
            raise InputError(f"AttentiveProbe has {channels} channels. They must be a multiple of its {heads} heads.")
        super().__init__()
        self.first = nn.Linear(width, channels)
        self.positions = nn.Parameter(0.02 * torch.randn(FRAMES, channels))
        self.query = nn.Parameter(0.02 * torch.randn(1, 1, channels))
        self.norm = nn.LayerNorm(channels)
        self.attention = nn.MultiheadAttention(channels, heads, batch_first=True)
        self.network = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 4 * channels), nn.GELU(), nn.Linear(4 * channels, channels)
        )
        self.last = nn.Linear(channels, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """[B, 5, width] -> [B, outputs]"""
        rows = self.norm(self.first(x) + self.positions)
        query = self.query.expand(len(x), -1, -1)
        attended, _ = self.attention(query, rows, rows, need_weights=False)
        pooled = (query + attended)[:, 0]
        return self.last(pooled + self.network(pooled))
