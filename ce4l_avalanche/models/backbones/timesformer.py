"""A ViT with divided space-time attention, in the form and under the names of LaViLa's checkpoint."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CLIP_MEAN, CLIP_STD = (122.7709, 116.7460, 104.0937), (68.5005, 66.6322, 70.3232)


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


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
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width, eps=1e-6) for _ in range(3))
        self.timeattn, self.attn = DividedAttention(width, heads, True), DividedAttention(width, heads, False)
        layers = {"fc1": nn.Linear(width, 4 * width), "act": QuickGELU(), "fc2": nn.Linear(4 * width, width)}
        self.mlp = nn.Sequential(OrderedDict(layers))

    def forward(self, x: Tensor, frames: int) -> Tensor:
        timed = x + self.timeattn(self.norm3(x), frames)
        # Unlike in TimeSformer, this residual starts from x again.
        spaced = x + self.attn(self.norm1(timed), frames)
        return spaced + self.mlp(self.norm2(spaced))


class SpaceTimeViT(nn.Module):
    """RGB frames [B, frames, 3, size, size] on the 0-255 scale -> the CLS token [B, width]."""

    def __init__(self, size: int, patch: int, frames: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, patch, patch, bias=False)})
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + (size // patch) ** 2, width))
        self.temporal_embed = nn.Parameter(torch.zeros(1, frames, width))
        self.ln_pre, self.norm = nn.LayerNorm(width), nn.LayerNorm(width, eps=1e-6)
        self.blocks = nn.ModuleList(SpaceTimeBlock(width, heads) for _ in range(layers))

    def forward(self, video: Tensor) -> Tensor:
        count, frames = video.shape[:2]
        mean, std = self.cls_token.new_tensor([CLIP_MEAN, CLIP_STD])[..., None, None]
        patches = (
            self.patch_embed["proj"]((video.flatten(0, 1) - mean) / std).flatten(2).mT.unflatten(0, (count, frames))
        )
        patches = patches + self.pos_embed[:, None, 1:] + self.temporal_embed[:, :, None]
        cls = (self.cls_token + self.pos_embed[:, :1]).expand(count, -1, -1)
        x = self.ln_pre(torch.cat([cls, patches.flatten(1, 2)], 1))
        for block in self.blocks:
            x = block(x, frames)
        return self.norm(x[:, 0])
