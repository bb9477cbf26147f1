"""Dropout at p = 0.5 from one random bit a value. On the CPU, torch's own draws take longer than the layers."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BITS_DOUBLED = 2.0 * ((torch.arange(256)[:, None] >> torch.arange(8)) & 1)


def half_mask(like: Tensor) -> Tensor:
    """0 or 2 with equal chance, in the shape of `like`."""
    words = torch.empty(-(-like.numel() // 64), dtype=torch.int64).random_(-(2**63), None)
    mask = _BITS_DOUBLED.to(like.dtype).index_select(0, words.view(torch.uint8).int())
    return mask.view(-1)[: like.numel()].view(like.shape)


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    if training and p == 0.5 and x.is_cpu:
        return x * half_mask(x)
    return F.dropout(x, p, training)
