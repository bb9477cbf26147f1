"""The ViT of VideoMAEv2 (Wang et al., CVPR 2023), under the names of its authors' files."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...weights import Weights

FRAMES, TUBELET, SIDE = 16, 2, 224
SIZES = {
    "vit_s": {"width": 384, "layers": 12, "heads": 6, "hidden": 1536, "patch": 16},
    "vit_b": {"width": 768, "layers": 12, "heads": 12, "hidden": 3072, "patch": 16},
    "vit_g": {"width": 1408, "layers": 40, "heads": 16, "hidden": 6144, "patch": 14},
}


def _sinusoids(tokens: int, width: int) -> Tensor:
    angles = torch.arange(tokens).double()[:, None] / 10000 ** (torch.arange(0, width, 2).double() / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1).float()


class VideoViT(nn.Module):
    """Normalised frames [B, 16, 3, 224, 224] -> the mean token [B, width].

    :param tuned: whether the norm follows that mean. After pretraining alone, it comes before.
    """

    positions: Tensor

    def __init__(self, tuned: bool, width: int, layers: int, heads: int, hidden: int, patch: int) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        norm: Any = partial(nn.LayerNorm, eps=1e-6)
        tubelet = (TUBELET, patch, patch)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv3d(3, width, tubelet, tubelet)})
        self.register_buffer("positions", _sinusoids(FRAMES // TUBELET * (SIDE // patch) ** 2, width), persistent=False)
        ratio = (hidden + 0.5) / width  # timm rounds the product down.
        self.blocks = nn.Sequential(
            *(Block(width, heads, ratio, qkv_bias=True, norm_layer=norm) for _ in range(layers))
        )
        self.norm = nn.Identity() if tuned else norm(width)
        self.fc_norm = norm(width) if tuned else nn.Identity()

    def forward(self, video: Tensor) -> Tensor:
        tokens = self.patch_embed["proj"](video.transpose(1, 2)).flatten(2).mT + self.positions
        return self.fc_norm(self.norm(self.blocks(tokens)).mean(1))


def load(size: str, weights: Weights) -> VideoViT:
    """The files have a bias for queries and one for values, and none for keys."""
    tensors = weights.tensors
    for block in [name.removesuffix("q_bias") for name in tensors if name.endswith(".q_bias")]:
        query, value = tensors.pop(f"{block}q_bias"), tensors.pop(f"{block}v_bias")
        tensors[f"{block}qkv.bias"] = torch.cat([query, torch.zeros_like(query), value])
    model = VideoViT(any(name.endswith("fc_norm.weight") for name in tensors), **SIZES[size])
    weights.load(model)
    return model
