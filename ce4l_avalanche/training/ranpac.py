"""RanPAC (McDonnell et al., NeurIPS 2023)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from ..engine.strategy import Strategy
from ..errors import require_choice, require_range
from ..models.base import AdaptedModel
from ..models.slots.ridge import ReluReadout, Sums
from .random_features import MAX_SIZE, RandomFeatures, Seed

FEATURES_TRIED = 2048
"""The likelihood is that of at most so many features, which bounds the time."""
PENALTIES = [10.0**exponent for exponent in range(-8, 9)]
ROWS_TRIED = 2560
"""A penalty that the last task chooses goes by at most this many random rows, which bounds the time and memory."""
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


def likeliest_penalty(sums: Sums) -> float:
    """Climb the marginal likelihood in half decades, from a tenth of the Gram matrix's mean diagonal.

    A penalty for more features than were tried is larger in proportion, as their inner products are.
    """
    tried = Sums(sums.gram[:FEATURES_TRIED, :FEATURES_TRIED], sums.moments[:FEATURES_TRIED], sums.energy, sums.count)
    start = float(tried.gram.diagonal().mean()) / 10 or 1.0
    cost = functools.cache(lambda step: tried.solve(start * 10 ** (step / 2))[1])
    step = 0
    direction = 1 if cost(1) < cost(0) else -1
    while abs(step) < 8 and cost(step + direction) < cost(step):
        step += direction
    return start * 10 ** (step / 2) * len(sums.gram) / len(tried.gram)


class RanPACPlugin(RandomFeatures):
    """Ridge regression on ReLU(rP), from running sums, for a fixed Gaussian P.

    From McDonnell et al., NeurIPS 2023. The authors choose the penalty on a fifth of the latest task; here that is on
    at most 2,560 rows. On CaptainCook4D's val split by kitchen, 2,048 features then scored from 25 to 76 in top-1,
    depending on which kitchen came last, and with the likelihood 76. That search goes in half decades on the first
    2,048 features, and is scaled to the full size. For segmentation, the result is multiplied by the root of the 43
    steps that a description covers. We chose this rule on val and held-out training videos of CaptainCook4D, N-UCLA,
    GTEA and 50 Salads.

    :param size: M, the number of random features. The state is a symmetric matrix of size x size.
    :param penalty: the ridge penalty. By default it is chosen.
    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, the middle one of those means covers 2 x reach + 1 steps.
    :param growth: for segmentation, each mean further out covers about this many times as many steps.
    :param adapt_encoder: whether the encoder trains on task 1, before it freezes. A frozen backbone gets LoRA.
    :param seed: of the random features. The default is the benchmark's, or else 0.
    :param max_classes: under `Run.memory`, which then chooses the `size`, the classes that it leaves room for.
    :param chosen_by: what chooses the penalty: the marginal "likelihood" of all the data so far, or the error on a
        fifth of the "last_task", as in the authors' code. After a small task, that can be far off.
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
        seed: Seed = None,
        max_classes: int = 128,
        chosen_by: Literal["likelihood", "last_task"] = "likelihood",
    ) -> None:
        require_range(1, MAX_SIZE, size=size)
        require_range(1e-8, penalty=penalty)
        require_choice("chosen_by", chosen_by, ("likelihood", "last_task"))
        super().__init__(size, seed, max_classes, chunks, reach, growth, adapt_encoder)
        self.penalty = penalty
        self.chosen_by = chosen_by
        self._chosen = 1.0
        self._trial: tuple[Tensor, Tensor, Tensor] | None = None
        """Random ranks, rows and targets from the task in training. They are dropped when it ends."""

    def why_not_exact(self, in_any_order: bool) -> str | None:
        by_last_task = self.chosen_by == "last_task" and self.penalty is None
        return "this RanPAC chooses its penalty on the samples of its last task" if by_last_task else None

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        return {"size": self.size, "seed": self._seed_in_use}

    def _add(self, rows: Tensor, targets: Tensor) -> None:
        self.sums = self.sums or Sums.like(rows)
        self.sums.add(rows.double(), targets.double())
        if self.chosen_by == "last_task":
            self._keep_some(rows, targets, self.sums.moments.shape[1])

    def _keep_some(self, rows: Tensor, targets: Tensor, outputs: int) -> None:
        ranks = torch.rand(len(rows)).to(rows.device)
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
        if self.penalty is None and self.chosen_by == "likelihood":
            # Neighbouring steps share their input, and the likelihood takes each for new evidence.
            self._chosen = likeliest_penalty(self.sums) * (math.sqrt(slot.span) if slot.arguments["dense"] else 1)
        penalty = max(self.penalty or self._chosen, SMALLEST_PENALTY * float(self.sums.gram.trace()))
        slot.set_weights(self.sums.solve(penalty)[0])

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if state:
            self.sums = Sums(**self._restored(state, strategy))
