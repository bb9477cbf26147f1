"""The base of every backbone, and how prompts get into one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

MORE_THAN_ANY_PREFIX = 8
"""So many tokens leave some to average, once a network has set its class and register tokens aside."""


class Backbone(nn.Module):
    """A pretrained transformer that recognition learns through, from images.

    A subclass loads its weights in `__init__`, sets `blocks`, and writes `forward`. It must give the same weights
    every time that it is made, since a run does not store them.
    """

    blocks: Sequence[nn.Module]
    """Its sites for prompts and LoRA, in order. Each is called with tokens [B, N, C] first, and returns that shape."""
    preprocessing: Any = None
    """A `data.Preprocessing`. The default has 224 pixels and ImageNet's statistics."""
    window: int | None = None
    """For a video model, how many frames it takes. None for an image model."""
    position: Tensor | float = 0.0
    """[C]: the position embedding of its class token, which is added to every prompt."""

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalised images [B, 3, H, W], or for a video model [B, window, 3, H, W] -> features [B, width]."""
        raise NotImplementedError

    def resize(self, size: tuple[int, int]) -> None:
        """Get ready for images of another `size`, (height, width). By default it takes any size as it is."""


def _append(prompt: Tensor, block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    tokens, *others = inputs
    return torch.cat([tokens, prompt.to(tokens.dtype)], 1), *others


def _drop(length: int, block: nn.Module, inputs: Any, tokens: Tensor) -> Tensor:
    return tokens[:, :-length]


def _each_alone(length: int, block: nn.Module, inputs: Any, tokens: Tensor) -> Tensor:
    return tokens[:, -length:].flatten(0, 1)[:, None].expand(-1, MORE_THAN_ANY_PREFIX, -1)


@contextmanager
def prompted(backbone: Backbone, prompts: Mapping[int, Tensor], read: bool = False) -> Iterator[None]:
    """While this lasts, each of the `prompts` [B, L, C] is appended before its block, and dropped after it.

    With `read`, the one prompt stays to the last block. Each of its tokens then stands for a whole picture, so that
    the network's own norm and pooling turn it into a row of features: the backbone gives [B x L, width].
    """
    with ExitStack() as hooks:
        for number, prompt in prompts.items():
            placed = prompt + torch.as_tensor(backbone.position, device=prompt.device)
            hooks.enter_context(backbone.blocks[number].register_forward_pre_hook(partial(_append, placed)))
            last, ending = (-1, _each_alone) if read else (number, _drop)
            hooks.enter_context(backbone.blocks[last].register_forward_hook(partial(ending, prompt.shape[1])))
        yield
