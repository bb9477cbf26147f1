"""The common part of NCM, SLDA and FeCAM: sums for each class."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.strategy import Strategy
from .readout import ReadoutMethod
from .state import DOUBLE, FLOAT


class ClassMeans(ReadoutMethod):
    """A row counts for every class in its target, so a plan has a mean for each class at each of its steps."""

    needs_classes = True

    def __init__(self, chunks: int, reach: int, growth: int, adapt_encoder: bool) -> None:
        super().__init__(chunks, reach, growth, adapt_encoder)
        self.sums: dict[str, Tensor] = {}
        """"counts" [K] and "rows" [length, K], and a subclass's own, which are symmetric."""

    def _add(self, rows: Tensor, targets: Tensor) -> None:
        known = len(self.sums.get("counts", ()))
        outputs = max(known, targets.shape[1])  # Class labels may first appear in a later task.
        if not known:
            self._start(rows.double().new_zeros(rows.shape[1], outputs))
        elif outputs > known:
            self._widen(lambda tensor, _: F.pad(tensor, (0, outputs - known)))
        rows = rows.double()
        targets = F.pad(targets.double(), (0, outputs - targets.shape[1]))
        self._add_spread(rows, targets)
        self.sums["counts"] += targets.sum(0)
        self.sums["rows"] += rows.T @ targets

    def _start(self, zeros: Tensor) -> None:
        """`zeros` is [length, K]."""
        self.sums = {"counts": zeros[0].clone(), "rows": zeros}

    def _clear(self) -> None:
        self.sums = {}

    def _add_spread(self, rows: Tensor, targets: Tensor) -> None:
        """Add to the subclass's own sums, before the counts and rows change."""

    def _widen(self, widen: Callable[[Tensor, float], Tensor]) -> None:
        self.sums |= {name: widen(self.sums[name], 0.0) for name in ("counts", "rows")}

    @property
    def _means(self) -> Tensor:
        """[length, K], and zero for a class with no sample."""
        counts = self.sums["counts"]
        return self.sums["rows"] / torch.where(counts > 0, counts, 1.0)

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        if self.sums:
            self._widen(widen)
            self._solve(model.slot)

    def class_sums(self) -> Tensor:
        return self.sums["rows"]

    def combine(self, other: Self, sign: int) -> None:
        self.sums = {name: sums + sign * other.sums[name] for name, sums in self.sums.items()}

    def bytes_needed(self, model: Any, benchmark: Any) -> int:
        """For each class, a sum and a count, and the readout's weights and bias."""
        return (DOUBLE + FLOAT) * model.targets_for(benchmark.n_outputs) * (self._chunks(model) * model.width + 1)

    def _state(self, symmetric: Callable[[Tensor], Any]) -> dict[str, Any]:
        return {name: sums if name in ("counts", "rows") else symmetric(sums) for name, sums in self.sums.items()}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if state:
            self.sums = self._restored(state, strategy)
