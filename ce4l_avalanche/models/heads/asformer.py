"""ASFormer (Yi, Wen and Jiang, BMVC 2021)."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import require_choice, require_range

Window = Literal["released", "sliding", "whole"]


def local_attention(query: Tensor, key: Tensor, value: Tensor, block: int, window: Window) -> Tensor:
    """On [B, T, C]. The steps of each `block` attend to that block, and to half a block on either side of it.

    The "released" `window` lacks the last of those steps. The "sliding" one has `block` of them around each step.
    """
    steps, width = query.shape[1], block
    margin = block // 2
    if block >= steps:  # One block holds the whole video, and its margins nothing.
        block, margin = steps, 0
    spare = -steps % block

    def windows(values: Tensor) -> Tensor:
        """[B, T, C] -> [B, blocks, block + 2 margins, C]"""
        return F.pad(values, (0, 0, margin, spare + margin)).unfold(1, block + 2 * margin, block).transpose(2, 3)

    queries = F.pad(query, (0, 0, 0, spare)).unflatten(1, (-1, block))
    inside = windows(query.new_ones(1, steps, 1)).transpose(2, 3) > 0
    places = torch.arange(-margin, block + margin, device=query.device)
    if window == "released":
        inside = inside & (places < max(1, width + width // 2 - 1))
    elif window == "sliding":
        offsets = places - torch.arange(block, device=query.device)[:, None]
        near = (-(width // 2) <= offsets) & (offsets < width - width // 2)
        inside = (inside & near) | (offsets == 0)  # A step of the padding needs a key too.
    attended = F.scaled_dot_product_attention(queries, windows(key), windows(value), attn_mask=inside)
    return attended.flatten(1, 2)[:, :steps]


def _normalised_over_time(h: Tensor) -> Tensor:
    """Instance normalisation of [B, T, C] that also takes a video of one step."""
    variance, mean = torch.var_mean(h, 1, correction=0, keepdim=True)
    return (h - mean) * (variance + 1e-5).rsqrt()


class Block(nn.Module):
    """A dilated convolution, then attention over a window of that dilation, with `weight` on its result."""

    def __init__(self, channels: int, dilation: int, weight: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.weight = weight
        self.dilated = nn.Conv1d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.query = nn.Linear(channels, channels // 2)
        self.key = nn.Linear(channels, channels // 2)
        self.value = nn.Linear(channels, channels // 2)
        self.widen = nn.Linear(channels // 2, channels)
        self.mix = nn.Linear(channels, channels)

    def forward(self, h: Tensor, earlier: Tensor | None, window: Window) -> Tensor:
        """[B, T, C]. A decoder takes its values from the `earlier` stage's features."""
        local = F.relu(self.dilated(h.transpose(1, 2))).transpose(1, 2)
        normal = _normalised_over_time(local)
        values = self.value(normal if earlier is None else earlier)
        attended = local_attention(self.query(normal), self.key(normal), values, self.dilation, window)
        joined = local + self.weight * self.widen(F.relu(attended))
        return h + F.dropout(self.mix(joined), 0.5, self.training)


class Stage(nn.Module):
    def __init__(self, width: int, channels: int, classes: int, layers: int, weight: float) -> None:
        super().__init__()
        self.first = nn.Linear(width, channels)
        self.blocks = nn.ModuleList(Block(channels, 2**layer, weight) for layer in range(layers))
        self.last = nn.Linear(channels, classes)

    def forward(self, x: Tensor, earlier: Tensor | None, window: Window) -> tuple[Tensor, Tensor]:
        """The logits, and the features that they come from."""
        h = self.first(x)
        for block in self.blocks:
            h = block(h, earlier, window)
        return self.last(h), h


class ASFormer(nn.Module):
    """An encoder and decoders with local attention: [B, T, width] -> logits [B, 1 + decoders, T, outputs].

    From Yi, Wen and Jiang, BMVC 2021.

    :param width: the features' channels.
    :param outputs: the number of classes.
    :param decoders: each refines the stage before it. Decoder d, from 0, weighs its attention by exp(-3d).
    :param layers: blocks in each stage, with dilations and windows of 1, 2, 4 and so on.
    :param channels: inside a stage. Attention uses half as many.
    :param dropout: the share of the input's channels that are dropped whole. The paper has 0.5 on GTEA.
    :param window: with a dilation of w, each block of w steps attends to 2w steps around it. The authors' "released"
        code hides the last of those, and "whole" hides none. "sliding" is their later correction: w steps around each.
    """

    def __init__(
        self,
        width: int,
        outputs: int,
        decoders: int = 3,
        layers: int = 10,
        channels: int = 64,
        dropout: float = 0.3,
        window: Window = "released",
    ) -> None:
        require_choice("window", window, get_args(Window))
        require_range(0, decoders=decoders)
        require_range(1, layers=layers)
        require_range(2, channels=channels)
        require_range(0, 1, dropout=dropout)
        super().__init__()
        self.dropout = dropout
        self.window = window
        self.encoder = Stage(width, channels, outputs, layers, weight=1.0)
        self.decoders = nn.ModuleList(
            Stage(outputs, channels, outputs, layers, weight=math.exp(-3 * number)) for number in range(decoders)
        )

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, width] -> [B, 1 + decoders, T, outputs]"""
        thinned = F.dropout1d(x.transpose(1, 2), self.dropout, self.training).transpose(1, 2)
        first, features = self.encoder(thinned, None, self.window)
        logits = [first]
        for decoder in self.decoders:
            refined, features = decoder(logits[-1].softmax(-1), features, self.window)
            logits.append(refined)
        return torch.stack(logits, 1)
