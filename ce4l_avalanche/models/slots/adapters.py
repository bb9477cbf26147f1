"""The two slots that choose among adapters."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ..base import Features, Slot, chunk_means
from ..wrapping import is_hooked
from .mixing import Adapter, Folded, mix
from .routers import ROUTERS, Statistics, distances_to


class Route(NamedTuple):
    """How the last batch was routed: both [B, adapters]."""

    distances: Tensor
    weights: Tensor


class _Routing(Slot):
    route: Route | None = None

    def keep_routes(self, samples: Tensor) -> None:
        self.route = self.route and Route(*(part[samples] for part in self.route))


class Signature(nn.Module):
    """A router's statistics of one task. Their shapes depend on the data, so loading takes them as they come."""

    def __init__(self, statistics: Statistics | None = None) -> None:
        super().__init__()
        for name, value in (statistics or {}).items():
            self.register_buffer(name, value.float().contiguous())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for key in state_dict:
            if key.startswith(prefix):
                self.register_buffer(key.removeprefix(prefix), torch.empty_like(state_dict[key]))
        super()._load_from_state_dict(state_dict, prefix, *args)


class _Prepared(NamedTuple):
    """What every batch of one evaluation would work out alike."""

    distances: Callable[[Tensor], Tensor]
    folded: Callable[[int], Folded]


def _changes(convert: Callable[[Tensor], Tensor], like: Tensor) -> bool:
    probe = like.new_zeros(1)
    address = probe.data_ptr()
    return convert(probe) is not probe or probe.data_ptr() != address


class RoutedAdapters(_Routing):
    """One adapter for each task. Training uses the newest; evaluation routes on the features alone (Eq. 8).

    With `readout` in the `rule`, as (parts, outputs), each task also has a linear layer that adds to the head's
    logits. It sees the means of that many parts of a clip, or with 0 parts each step. Only the nearest task's is used,
    since the logits of two tasks have no common scale. This is ours, not the paper's.
    """

    def __init__(self, *, width: int, bottleneck: int, tasks: Sequence[str] = (), fitted: int = 0, **rule: Any) -> None:
        super().__init__(width=width, bottleneck=bottleneck, tasks=list(tasks), fitted=fitted, **rule)
        self.adapters = nn.ModuleList(Adapter(width, bottleneck) for _ in tasks)
        self.signatures = nn.ModuleList(Signature() for _ in range(fitted))
        self.readouts: Any = nn.ModuleList(self._readout() for _ in tasks if "readout" in rule)
        self.true_task: str | None = None
        """Set for the oracle ablation only."""
        self.random = np.random.default_rng(0)
        self._prepared: _Prepared | None = None

    def hold(self) -> None:
        """Nothing in the slot will change until `release`, or until it trains again."""
        if self.signatures and not is_hooked(self.adapters):
            with torch.no_grad():
                folded = [self._folded(number) for number in range(len(self.signatures))]
            self._prepared = _Prepared(self._measure(), folded.__getitem__)

    def release(self) -> None:
        self._prepared = None

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.release()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Avalanche moves the model before each experience that it scores. The slot only grows at its ends."""
        ends = [part[place] for part in (self.adapters, self.signatures, self.readouts) if part for place in (0, -1)]
        if not any(_changes(fn, next(chain(end.parameters(), end.buffers()), torch.zeros(1))) for end in ends):
            return self
        self.release()
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, *args: Any) -> None:
        self.release()
        super()._load_from_state_dict(*args)

    def _folded(self, number: int) -> Folded:
        return self.adapters[number].folded()  # type: ignore[operator]

    def _measure(self) -> Callable[[Tensor], Tensor]:
        """In double precision, since a residual is a small difference of large sums."""
        tasks = [{name: value.double() for name, value in task.named_buffers()} for task in self.signatures]
        return distances_to(ROUTERS[self.arguments["router"]], tasks)

    @property
    def tasks(self) -> list[str]:
        return self.arguments["tasks"]

    @property
    def fitted_tasks(self) -> list[str]:
        """Those that the router knows. A task in training has an adapter, but is not among them yet."""
        return self.tasks[: len(self.signatures)]

    def add_task(self, name: str) -> None:
        """The new adapter starts as a copy of the one before."""
        width, bottleneck = self.arguments["width"], self.arguments["bottleneck"]
        self.adapters.append(copy.deepcopy(self.adapters[-1]) if self.tasks else Adapter(width, bottleneck))
        if "readout" in self.arguments:
            self.readouts.append(self._readout())
        self.tasks.append(name)

    def _readout(self) -> nn.Linear:
        parts, outputs = self.arguments["readout"]
        layer = nn.Linear(max(parts, 1) * self.arguments["width"], outputs)
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
        return layer

    def newest_parameters(self) -> list[nn.Parameter]:
        return [*self.adapters[-1].parameters(), *self.readouts[-1:].parameters()]

    def widen_readouts(self, widen: Callable[[Tensor, float], Tensor]) -> None:
        for layer in self.readouts:
            layer.weight.data = widen(layer.weight.data.T, 0.0).T.contiguous()
            layer.bias.data = widen(layer.bias.data, 0.0)
            layer.out_features = self.arguments["readout"][1] = len(layer.bias)

    def after_head(self, output: Any, features: Features) -> Any:
        if not self.readouts:
            return output
        parts, _ = self.arguments["readout"]
        inputs = chunk_means(features.values, parts)[:, None] if parts else features.values
        if self.route is None:
            added = self.readouts[-1](inputs)
        elif is_hooked(self.readouts):
            every = torch.stack([layer(inputs) for layer in self.readouts], 1)
            added = every[torch.arange(len(every), device=every.device), self.route.distances.argmin(1)]
        else:
            nearest = self.route.distances.argmin(1)
            weights = torch.stack([layer.weight for layer in self.readouts])[nearest]
            added = inputs @ weights.mT + torch.stack([layer.bias for layer in self.readouts])[nearest, None]
        return output + (added.view_as(output) if parts else added[:, None])

    def fit_next(self, vectors: Tensor) -> None:
        statistics = ROUTERS[self.arguments["router"]].fit(vectors.cpu().double(), self.arguments["size"])
        self.release()
        self.signatures.append(Signature(statistics).to(vectors.device))
        self.arguments["fitted"] = len(self.signatures)

    def unfit_last(self) -> None:
        self.release()
        del self.signatures[-1]
        self.arguments["fitted"] = len(self.signatures)

    def _distances(self, vectors: Tensor) -> Tensor:
        rule, count = self.arguments["router"], len(self.signatures)
        if rule == "random" and torch.compiler.is_compiling():
            raise InputError("A run with the random router cannot be exported: its draw would be frozen.")
        if rule == "random":
            return torch.from_numpy(self.random.random((len(vectors), count))).to(vectors.device)
        if self.true_task in self.fitted_tasks:
            wrong = [0.0 if task == self.true_task else torch.inf for task in self.fitted_tasks]
            return vectors.new_tensor(wrong).expand(len(vectors), -1)
        measure = self._prepared.distances if self._prepared else self._measure()
        return measure(vectors.double()).mean(1)

    def forward(self, features: Features) -> Features:
        self.route = None
        if self.training or not self.signatures:
            return replace(features, values=self.adapters[-1](features.values)) if self.tasks else features
        distances = self._distances(features.routing_vectors(self.arguments["chunks"]))
        nearest, chosen = distances.topk(min(self.arguments["top_k"], distances.shape[1]), largest=False)
        sharpness = self.arguments["gamma"] if self.arguments["weighted"] else 0
        shares = torch.where(nearest.isinf(), -torch.inf, -sharpness * nearest).softmax(1)
        self.route = Route(distances, torch.zeros_like(distances).scatter(1, chosen, shares).float())
        folded = self._prepared.folded if self._prepared and not torch.is_grad_enabled() else self._folded
        hooked = not self._prepared and is_hooked(self.adapters) and self.adapters
        return mix(folded, features, self.route.weights, chosen.shape[1], training=False, hooked=hooked)


class AdapterPool(_Routing):
    """L2P+: learned keys pick the `top_k` adapters by cosine, and their outputs are averaged."""

    usage: Tensor
    recent: Tensor

    def __init__(self, *, width: int, bottleneck: int, size: int, top_k: int) -> None:
        super().__init__(width=width, bottleneck=bottleneck, size=size, top_k=top_k)
        self.adapters = nn.ModuleList(Adapter(width, bottleneck) for _ in range(size))
        self.keys = nn.Parameter(torch.empty(size, width).uniform_(-1, 1))
        self.register_buffer("usage", torch.ones(size))
        self.register_buffer("recent", torch.zeros(size))
        self.key_loss: Tensor | None = None

    def end_epoch(self) -> None:
        self.usage += self.recent
        self.recent.zero_()

    def forward(self, features: Features) -> Features:
        distances = 1 - (F.normalize(features.routing_vectors(1), dim=-1) @ F.normalize(self.keys, dim=-1).T).mean(1)
        # In training, much-used adapters look further away, which spreads the tasks over the pool.
        handicapped = distances * self.usage / self.usage.sum() if self.training else distances
        chosen = handicapped.topk(min(self.arguments["top_k"], len(self.keys)), largest=False).indices
        picked = torch.zeros_like(distances).scatter(1, chosen, 1.0).float()
        if self.training:
            self.recent += picked.sum(0)
            self.key_loss = distances.gather(1, chosen).mean()
        self.route = Route(distances.detach(), picked / chosen.shape[1])
        adapters: Any = self.adapters
        hooked = is_hooked(adapters) and adapters
        return mix(lambda n: adapters[n].folded(), features, self.route.weights, chosen.shape[1], self.training, hooked)
