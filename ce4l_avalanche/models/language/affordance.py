"""The two trained parts of AFD (Xu et al., arXiv 2512.00694): the affordance head and the scheduler."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .frozen import FrozenLanguageModel

PROJECTIONS = ("q_proj", "v_proj")
ROUTER_SPREAD = 4.0
"""Of a centred router's first weights. Different questions then start with different experts."""


class AffordanceHead(nn.Module):
    """Frames [B, L, C] -> states z [B, L, d], and log P_t(a) = log softmax(<w_a, z_t> / temperature)."""

    def __init__(self, width: int, hidden: int, verbs: int, temperature: float) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden))
        self.temporal = nn.ModuleList(nn.Conv1d(hidden, hidden, 3, padding=d, dilation=d) for d in (1, 2))
        self.scores, self.temperature = nn.Linear(hidden, verbs, bias=False), temperature

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        z = self.first(frames).mT
        for layer in self.temporal:
            z = z + F.gelu(layer(z))
        return z.mT, (self.scores(z.mT) / self.temperature).log_softmax(-1)


class Experts(nn.Module):
    """The routed low-rank update of one projection: sum_j alpha_j B_j A_j x / s.

    The matrices have the cap's size from the start, and only each expert's first `rank` rows take part. Unused
    columns of B get no gradient and stay zero, so growing changes no output and leaves the optimiser's state valid.
    """

    def __init__(self, base: nn.Linear, experts: int, cap: int) -> None:
        super().__init__()
        self.a = nn.Parameter(torch.randn(experts, cap, base.in_features) / base.in_features**0.5)
        self.b = nn.Parameter(torch.zeros(experts, cap, base.out_features))

    def forward(self, x: Tensor, gates: Tensor) -> Tensor:
        """`gates` [B, experts * cap] is alpha_j / s on the rows in use, and 0 on the others."""
        return (F.linear(x, self.a.flatten(0, 1)) * gates[:, None]) @ self.b.flatten(0, 1)


class SchedulerLayer(nn.Module):
    ranks: Tensor

    def __init__(self, layer: Any, width: int, hidden: int, divisor: float, experts: int, rank: int, cap: int) -> None:
        super().__init__()
        self.experts = nn.ModuleDict(
            {name: Experts(getattr(layer.self_attn, name), experts, cap) for name in PROJECTIONS}
        )
        self.router = nn.Linear(width, experts, bias=False)
        self.query, self.out = nn.Linear(width, hidden, bias=False), nn.Linear(hidden, width, bias=False)
        nn.init.zeros_(self.out.weight)
        self.register_buffer("ranks", torch.full((experts,), rank))
        self.divisor = float(divisor)
        self.cap = cap
        self.scale = rank

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Weights that are stored without a divisor were trained with the first rank in its place."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.divisor != self.scale:
            destination[f"{prefix}divisor"] = torch.tensor(self.divisor)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self.divisor = float(state_dict.pop(f"{prefix}divisor", self.scale))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def gates(self, pooled: Tensor, routed: bool) -> Tensor:
        # Unrouted, the logits are scaled to zero and not left out, so that the router still has a gradient.
        logits = self.router(pooled) if routed else 0 * self.router(pooled)
        shares = logits.softmax(-1)
        in_use = torch.arange(self.cap, device=pooled.device) < self.ranks[:, None]
        return (shares[..., None] * in_use / self.scale).flatten(1)

    def adapt(self, name: str, gates: Tensor, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + self.experts[name](inputs[0], gates)

    def attend(self, keys: Tensor, values: Tensor, _: nn.Module, inputs: object, h: Tensor) -> Tensor:
        """Cross-attention to the video. It works at the size of the hidden state, which varies a lot by layer."""
        size = h.detach().square().mean(-1, keepdim=True).sqrt() + 1e-6
        return h + size * self.out(F.scaled_dot_product_attention(self.query(h / size), keys, values)) / self.divisor

    def expert_gradients(self) -> Tensor:
        """[experts, all the entries of its matrices]"""
        return torch.cat([p.grad.flatten(1) for p in self.experts.parameters() if p.grad is not None], 1)


class Scheduler(nn.Module):
    """All that the task and replay losses train. That includes the table E_A and the projections W_K and W_V.

    Questions' pooled embeddings are so alike that a router on them soon sends all to one expert. So if `centred`, it
    reads their difference from the mean question of the first training batch.
    """

    centre: Tensor | None

    def __init__(
        self,
        language: FrozenLanguageModel,
        steered: int | None,
        centred: bool,
        inputs: int,
        frames: int,
        hidden: int,
        divisor: float,
        **ranks: int,
    ) -> None:
        super().__init__()
        self.steered = steered
        self.table = nn.Parameter(torch.randn(inputs, hidden))
        self.time = nn.Parameter(
            torch.cos(torch.outer(torch.arange(frames) + 0.5, torch.arange(hidden) % 8 + 1) * torch.pi / frames) / 2
        )
        self.keys, self.values = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)
        self.layers = nn.ModuleList(
            SchedulerLayer(layer, language.width, hidden, divisor, **ranks) for layer in language.last_layers(steered)
        )

        self.register_buffer("centre", torch.zeros(language.width) if centred else None)
        for layer in self.layers if centred else ():
            nn.init.normal_(layer.get_parameter("router.weight"), std=ROUTER_SPREAD)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Weights that are stored without a centre were trained without one."""
        if f"{prefix}centre" not in state_dict:
            self.centre = None
        super()._load_from_state_dict(state_dict, prefix, *args)

    def asked(self, pooled: Tensor) -> Tensor:
        """The questions' `pooled` embeddings [B, width] -> what the routers read, of the same shape."""
        if self.centre is None:
            return pooled
        if self.training:
            self.centre.copy_(torch.where(self.centre.any(), self.centre, pooled.mean(0)))
        return (pooled - self.centre) / pooled.shape[1] ** 0.5

    @contextmanager
    def steering(self, language: FrozenLanguageModel, tokens: Tensor, asked: Tensor, routed: bool) -> Iterator[None]:
        """While this lasts, the language model uses the experts and attends to the video `tokens` [B, L, d]."""
        keys, values = self.keys(tokens), self.values(tokens)
        with ExitStack() as hooks:
            for frozen, layer in zip(language.last_layers(self.steered), self.layers, strict=True):
                assert isinstance(layer, SchedulerLayer)
                gates = layer.gates(asked, routed)
                for name in PROJECTIONS:
                    projection = getattr(frozen.self_attn, name)
                    hooks.enter_context(projection.register_forward_hook(functools.partial(layer.adapt, name, gates)))
                hooks.enter_context(frozen.register_forward_hook(functools.partial(layer.attend, keys, values)))
            yield
