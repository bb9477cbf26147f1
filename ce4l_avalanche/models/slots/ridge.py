"""Ridge regression on fixed random features, solved from running sums: the readouts of Horizon and RanPAC."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..step_order import StepOrder
from .readout import Readout

PENALTIES = (0.03, 0.3, 3.0, 30.0, 300.0)


def _directions(length: int, count: int, seed: int) -> Tensor:
    """NumPy promises that RandomState's numbers never change, so they need not be stored."""
    return torch.from_numpy(np.random.RandomState(seed).standard_normal((length, count))).float()


class RidgeReadout(Readout):
    """phi is the random Fourier features of r at unit length, so phi(r) . phi(s) is about exp(-|r - s|^2 / 2).

    The defaults are what a checkpoint of the first release means by leaving an argument out.

    :param ordered: the number of classes whose order it counts for Viterbi decoding, or 0.
    :param centres_lineups: whether association subtracts the line-up's mean, whatever the scenario says.
    """

    projection: Tensor

    def __init__(
        self,
        *,
        size: int,
        seed: int = 0,
        outputs: int = 0,
        ordered: int = 0,
        centres_lineups: bool = True,
        **description: Any,
    ) -> None:
        description |= {"size": size, "seed": seed, "outputs": outputs}
        super().__init__(ordered=ordered, centres_lineups=centres_lineups, **description)
        self.register_buffer("projection", _directions(self.length, size // 2, seed), persistent=False)
        self.register_buffer("weights", torch.zeros(size // 2 * 2, outputs))
        self.order = StepOrder(ordered) if ordered else None

    def lift(self, vectors: Tensor) -> Tensor:
        angles = F.normalize(vectors, dim=-1) @ self.projection
        return torch.cat([angles.cos(), angles.sin()], -1) / math.sqrt(angles.shape[-1])


class ReluReadout(Readout):
    """phi(r) = ReLU(rP), with Gaussian P."""

    projection: Tensor

    def __init__(self, *, size: int, seed: int = 0, outputs: int = 0, **description: Any) -> None:
        super().__init__(size=size, seed=seed, outputs=outputs, **description)
        self.register_buffer("projection", _directions(self.length, size, seed), persistent=False)
        self.register_buffer("weights", torch.zeros(size, outputs))

    def lift(self, vectors: Tensor) -> Tensor:
        return F.relu(vectors @ self.projection)


@dataclass
class Sums:
    """All that is kept of the rows X and targets Y seen so far. Addition commutes, so their order cannot matter."""

    gram: Tensor
    """X'X"""
    moments: Tensor
    """X'Y"""
    energy: float = 0.0
    """The sum of Y's squares."""
    count: int = 0

    @classmethod
    def like(cls, rows: Tensor) -> Self:
        """Empty, for rows of this width and device."""
        gram = rows.new_zeros(rows.shape[1], rows.shape[1], dtype=torch.float64)
        return cls(gram, gram[:, :0].clone())

    def add(self, rows: Tensor, targets: Tensor) -> None:
        self.gram += rows.T @ rows
        outputs = max(targets.shape[1], self.moments.shape[1])  # Class labels may first appear in a later task.
        self.moments = F.pad(self.moments, (0, outputs - self.moments.shape[1]))
        self.moments[:, : targets.shape[1]] += rows.T @ targets
        self.energy, self.count = self.energy + float(targets.double().square().sum()), self.count + len(rows)

    def solve(self, penalty: float) -> tuple[Tensor, float]:
        """W = (X'X + penalty I)^-1 X'Y, and -2 log of its Gaussian marginal likelihood, up to constants."""
        shifted = self.gram / penalty
        shifted.diagonal().add_(1)
        factor = torch.linalg.cholesky(shifted)
        weights = torch.cholesky_solve(self.moments, factor) / penalty
        residual = max(self.energy - float((weights * self.moments).sum()), 1e-12)
        return weights, self.count * math.log(residual) + 2 * float(factor.diagonal().log().sum())

    def likeliest(self) -> tuple[float, Tensor]:
        """Climb the penalties while the marginal likelihood rises. That needs no held-out sample."""
        best = PENALTIES[0], *self.solve(PENALTIES[0])
        for penalty in PENALTIES[1:]:
            weights, cost = self.solve(penalty)
            if cost >= best[2]:
                break
            best = penalty, weights, cost
        return best[:2]
