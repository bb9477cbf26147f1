"""A ViT with divided space-time attention, under the names of LaViLa's and EgoVLPv2's checkpoints."""

from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class Style(NamedTuple):
    """What the tower keeps of the image model that it was grown from. The statistics are on the 0-255 scale."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    activation: type[nn.Module]
    eps: float
    first_norm: bool
    """Whether a norm comes before the blocks. The patches then have no bias."""


CLIP = Style((122.7709, 116.7460, 104.0937), (68.5005, 66.6322, 70.3232), QuickGELU, 1e-6, first_norm=True)
IMAGENET = Style((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), nn.GELU, 1e-5, first_norm=False)


class DividedAttention(nn.Module):
    """CLS attends to every token. A patch attends to CLS, and to its own frame or its own place in all frames."""

    def __init__(self, width: int, heads: int, over_time: bool) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads, self.over_time = heads, over_time

    def forward(self, x: Tensor, frames: int) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        cls = F.scaled_dot_product_attention(qkv[0, :, :, :1], qkv[1], qkv[2])
        groups = qkv[:, :, :, 1:].unflatten(3, (frames, -1))
        groups = groups.transpose(3, 4) if self.over_time else groups
        shared = qkv[1:, :, :, None, :1].expand(-1, -1, -1, groups.shape[3], -1, -1)
        keys, values = torch.cat([shared, groups[1:]], 4).flatten(2, 3)
        patches = F.scaled_dot_product_attention(groups[0].flatten(1, 2), keys, values).unflatten(1, (self.heads, -1))
        patches = patches.transpose(2, 3) if self.over_time else patches
        return self.proj(torch.cat([cls, patches.flatten(2, 3)], 2).transpose(1, 2).flatten(2))


class SpaceTimeBlock(nn.Module):
    def __init__(self, width: int, heads: int, style: Style) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width, eps=style.eps) for _ in range(3))
        self.timeattn, self.attn = DividedAttention(width, heads, True), DividedAttention(width, heads, False)
        layers = {"fc1": nn.Linear(width, 4 * width), "act": style.activation(), "fc2": nn.Linear(4 * width, width)}
        self.mlp = nn.Sequential(OrderedDict(layers))

    def forward(self, x: Tensor, frames: int) -> Tensor:
        timed = x + self.timeattn(self.norm3(x), frames)
        # Unlike in TimeSformer, this residual starts from x again.
        spaced = x + self.attn(self.norm1(timed), frames)
        return spaced + self.mlp(self.norm2(spaced))


class SpaceTimeViT(nn.Module):
    """RGB frames [B, frames, 3, size, size] on the 0-255 scale -> the CLS token [B, width]."""

    def __init__(
        self, size: int, patch: int, frames: int, width: int, layers: int, heads: int, style: Style = CLIP
    ) -> None:
        super().__init__()
        self.style = style
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, patch, patch, bias=not style.first_norm)})
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + (size // patch) ** 2, width))
        self.temporal_embed = nn.Parameter(torch.zeros(1, frames, width))
        self.ln_pre = nn.LayerNorm(width) if style.first_norm else nn.Identity()
        self.norm = nn.LayerNorm(width, eps=style.eps)
        self.blocks = nn.ModuleList(SpaceTimeBlock(width, heads, style) for _ in range(layers))

    def forward(self, video: Tensor) -> Tensor:
        mean, std = self.cls_token.new_tensor([self.style.mean, self.style.std])[..., None, None]
        return self.on_normalised((video - mean) / std)

    def _times(self, frames: int) -> Tensor:
        """[1, frames, width]. More frames than it was trained with are placed between those."""
        if frames <= self.temporal_embed.shape[1]:
            return self.temporal_embed[:, :frames]
        return F.interpolate(self.temporal_embed.mT, frames, mode="linear", align_corners=True).mT

    def on_normalised(self, video: Tensor) -> Tensor:
        count, frames = video.shape[:2]
        patches = self.patch_embed["proj"](video.flatten(0, 1)).flatten(2).mT.unflatten(0, (count, frames))
        patches = patches + self.pos_embed[:, None, 1:] + self._times(frames)[:, :, None]
        cls = (self.cls_token + self.pos_embed[:, :1]).expand(count, -1, -1)
        x = self.ln_pre(torch.cat([cls, patches.flatten(1, 2)], 1))
        for block in self.blocks:
            x = block(x, frames)
        return self.norm(x[:, 0])
