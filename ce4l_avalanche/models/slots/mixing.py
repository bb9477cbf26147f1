"""The residual adapter, and running each sample through those that it chose."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..base import Features
from ..wrapping import is_hooked

Folded = tuple[Tensor, Tensor, Tensor, Tensor]


class Adapter(nn.Module):
    """Eq. 1: x + alpha * Up(GELU(Down(LayerNorm(x)))) at each time step. It starts as the identity."""

    def __init__(self, width: int, bottleneck: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.down, self.up = nn.Linear(width, bottleneck), nn.Linear(bottleneck, width)
        self.alpha = nn.Parameter(torch.zeros(()))
        for layer in (self.down, self.up):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def folded(self) -> Folded:
        """The weights and biases of Down and Up, with the norm's scale and shift, and alpha, folded in.

        That spares every pass over [L, C] but one, and the input gradient of Down.
        """
        down = self.down.weight * self.norm.weight, self.down(self.norm.bias)
        return *down, self.alpha * self.up.weight, self.alpha * self.up.bias

    def forward(self, x: Tensor) -> Tensor:
        if is_hooked(self):
            return x + self.alpha * self.up(F.gelu(self.down(self.norm(x))))
        down, down_bias, up, up_bias = self.folded()
        hidden = F.gelu(F.linear(F.layer_norm(x, x.shape[-1:]), down, down_bias))
        return x + F.linear(hidden, up, up_bias)


def _mix_gathered(folded: Callable[[int], Folded], values: Tensor, weights: Tensor, count: int) -> Tensor:
    """Each sample gathers the parameters of its `count` adapters, so no choice is read on the host."""
    shares, chosen = weights.topk(count)
    normed = F.layer_norm(values, values.shape[-1:])
    every = zip(*map(folded, range(weights.shape[1])), strict=True)
    down, down_bias, up, up_bias = (torch.stack(parts) for parts in every)
    mixed = values
    for place in range(count):
        own = chosen[:, place]
        hidden = F.gelu(normed @ down[own, None].mT + down_bias[own, None, None])
        mixed = mixed + shares[:, place, None, None, None] * (hidden @ up[own, None].mT + up_bias[own, None, None])
    return mixed


def _linear_by_group(x: Tensor, sizes: list[int], weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """The first `sizes[0]` samples go through the first layer, and so on. Flat rows make each call cheaper."""
    rows_of_sample = x.shape[1:-1].numel()
    groups = x.flatten(0, -2).split([size * rows_of_sample for size in sizes])
    outputs = [F.linear(*layer) for layer in zip(groups, weights, biases, strict=True)]
    return torch.cat(outputs).unflatten(0, x.shape[:-1])


def _mix_chosen(folded: Callable[[int], Folded], values: Tensor, weights: Tensor) -> Tensor:
    """The samples are sorted by adapter, and each adapter runs only on those that chose it."""
    owners, rows = (weights.T > 0).nonzero().unbind(1)
    if not len(rows):  # Weights that are not numbers.
        return torch.full_like(values, torch.nan)
    used, sizes = (part.tolist() for part in owners.unique_consecutive(return_counts=True))
    picked = values.index_select(0, rows)
    downs, down_biases, ups, up_biases = zip(*map(folded, used), strict=True)
    hidden = F.gelu(_linear_by_group(F.layer_norm(picked, values.shape[-1:]), sizes, downs, down_biases))
    shares = weights[rows, owners, None, None, None] * (picked + _linear_by_group(hidden, sizes, ups, up_biases))
    return torch.zeros_like(values).index_add_(0, rows, shares.to(values.dtype))


def _mix_by_calls(adapters: Sequence[nn.Module], values: Tensor, weights: Tensor) -> Tensor:
    """Each adapter is called on the samples that chose it, so that its hooks run."""
    mixed = torch.zeros_like(values)
    for adapter, shares in zip(adapters, weights.T, strict=False):
        if len(rows := shares.nonzero()[:, 0]):
            mixed = mixed.index_add(0, rows, (shares[rows, None, None, None] * adapter(values[rows])).to(values.dtype))
    return mixed


def mix(
    folded: Callable[[int], Folded], features: Features, weights: Tensor, count: int, training: bool, hooked: Any = None
) -> Features:
    """Eq. 2. Either way, a sample passes through its own adapters only.

    :param folded: gives an adapter's `folded()` by its number.
    :param weights: [B, adapters], of which each sample has at most `count` above 0.
    :param hooked: the adapters, if any of them has a hook.
    """
    members = features.members
    values = features.values[:, None] if members is None else features.values[members]
    if hooked:
        mixed = _mix_by_calls(hooked, values, weights)
    elif torch.compiler.is_compiling() or (training and not values.is_cpu):
        mixed = _mix_gathered(folded, values, weights, count)
    else:
        mixed = _mix_chosen(folded, values, weights)
    if members is not None:
        members = torch.arange(members.numel(), device=members.device).view_as(members)
    return replace(features, values=mixed.flatten(0, 1), members=members)
