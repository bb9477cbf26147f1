"""RanPAC (McDonnell et al., NeurIPS 2023)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.strategy import Strategy
from ..errors import require_range
from ..models.base import AdaptedModel
from ..models.slots.ridge import ReluReadout, Sums
from .horizon import MAX_SIZE
from .readout import ReadoutMethod

PENALTIES = [10.0**exponent for exponent in range(-8, 9)]
ROWS_TRIED = 2560
"""The penalty is chosen on at most this many random rows of a task, which bounds the time and memory."""
SMALLEST_PENALTY = 1e-10
"""As a share of the Gram matrix's trace. Anything less is lost in the rounding."""


def best_penalty(rows: Tensor, targets: Tensor) -> float:
    """The one whose fit to the first 80% of the `rows` has the least squared error on the others."""
    cut = max(1, int(0.8 * len(rows)))
    fitted, tried = rows[:cut], rows[cut:]
    spectrum, basis = torch.linalg.eigh(fitted @ fitted.T)  # The dual form, since rows are fewer than features.
    overlaps, rotated = tried @ fitted.T @ basis, basis.T @ targets[:cut]
    penalties = [max(penalty, SMALLEST_PENALTY * float(spectrum.sum())) for penalty in PENALTIES]
    errors = [(overlaps / (spectrum + penalty) @ rotated - targets[cut:]).square().sum() for penalty in penalties]
    return penalties[int(torch.stack(errors).argmin())]


class RanPACPlugin(ReadoutMethod):
    """Ridge regression on ReLU(rP), from running sums, for a fixed Gaussian P.

    :param size: M, the number of random features. The state is size x size numbers.
    :param penalty: the ridge penalty. By default it is chosen on a fifth of the latest task, as in the authors' code.
    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, the middle one of those means covers 2 x reach + 1 steps.
    :param growth: for segmentation, each mean further out covers about this many times as many steps.
    :param adapt_encoder: whether an encoder that has weights trains on task 1, before it freezes.
    """

    slot = ReluReadout

    def __init__(
        self,
        size: int = 10000,
        penalty: float | None = None,
        chunks: int = 5,
        reach: int = 1,
        growth: int = 2,
        adapt_encoder: bool = False,
    ) -> None:
        require_range(1, MAX_SIZE, size=size)
        require_range(1e-8, penalty=penalty)
        super().__init__(chunks, reach, growth, adapt_encoder)
        self.size = size
        self.penalty = penalty
        self.sums: Sums | None = None
        self._chosen = 1.0
        self._trial: tuple[Tensor, Tensor, Tensor] | None = None
        """Random ranks, rows and targets from the task in training. They are dropped when it ends."""

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        return {"size": self.size}

    def _add(self, rows: Tensor, targets: Tensor) -> None:
        self.sums = self.sums or Sums.like(rows)
        self.sums.add(rows.double(), targets.double())
        ranks = torch.rand(len(rows)).to(rows.device)
        outputs = self.sums.moments.shape[1]
        parts = [part for part in (self._trial, (ranks, rows, targets)) if part]
        ranks, kept = torch.cat([part[0] for part in parts]).sort()
        kept = kept[:ROWS_TRIED]
        rows = torch.cat([part[1] for part in parts])
        targets = torch.cat([F.pad(part[2], (0, outputs - part[2].shape[1])) for part in parts])
        self._trial = ranks[:ROWS_TRIED], rows[kept], targets[kept]

    def _choose_penalty(self) -> None:
        if self._trial is not None and self.penalty is None:
            _, rows, targets = self._trial
            self._chosen = best_penalty(rows.double(), targets.double())

    def _end_task(self, strategy: Strategy) -> None:
        self._choose_penalty()
        self._trial = None

    def _solve(self, slot: ReluReadout) -> None:
        assert self.sums is not None
        self._choose_penalty()
        penalty = max(self.penalty or self._chosen, SMALLEST_PENALTY * float(self.sums.gram.trace()))
        slot.set_weights(self.sums.solve(penalty)[0])

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        if self.sums is not None and isinstance(model.slot, ReluReadout):
            self.sums.moments = widen(self.sums.moments, 0.0)
            model.slot.set_weights(widen(model.slot.weights, 0.0))

    def state_dict(self) -> dict[str, Any]:
        return {} if self.sums is None else dict(vars(self.sums))

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if state:
            self.sums = Sums(**self._restored(state, strategy))
