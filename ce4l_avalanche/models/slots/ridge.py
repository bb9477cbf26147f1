"""Ridge regression on fixed random features, solved from running sums: the readouts of Horizon and RanPAC."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..step_order import StepOrder
from .prototypes import NEVER
from .readout import Readout

PENALTIES = (0.03, 0.3, 3.0, 30.0, 300.0)
SHARPNESS = 22.0
"""From a cosine to a logit. It was chosen on videos that were held out of three data sets' training splits."""
FEW = 20
"""A class of so many samples has half a say in the centre."""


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


class CosineReadout(RidgeReadout):
    """Logits that go with the cosine between phi and each class's mean, once both are centred and whitened.

    Unlike a regression, it does not favour the classes that have more samples.
    """

    gives_logits = True
    middle: Tensor
    factor: Tensor
    """The lower triangle of L, row by row. L^-1 whitens."""
    bias: Tensor

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        size = len(self.weights)
        self.register_buffer("middle", torch.zeros(size))
        self.register_buffer("factor", torch.zeros(size * (size + 1) // 2))
        self.register_buffer("bias", torch.zeros(self.weights.shape[1]))
        self.register_buffer("lower", torch.eye(size), persistent=False)
        self.register_load_state_dict_post_hook(_unfold_factor)

    def score(self, lifted: Tensor) -> Tensor:
        whitened = torch.linalg.solve_triangular(self.lower, (lifted - self.middle).float().T, upper=False).T
        return SHARPNESS * F.normalize(whitened, dim=-1) @ self.weights + self.bias

    def unknown(self, confidence: Any, top_logit: Any) -> Any:
        return np.clip(1 - top_logit / SHARPNESS, 0, 1)

    def fit(self, sums: "Sums", penalty: float) -> None:
        """Whiten by the scatter within the classes, with the `penalty` on its diagonal."""
        assert sums.totals is not None
        met = sums.totals > 1e-6
        means = sums.moments / torch.where(met, sums.totals, torch.inf)
        say = sums.totals / (sums.totals + FEW)
        middle = means @ say / say.sum() if met.sum() > 1 else torch.zeros_like(means[:, 0])
        scatter = sums.gram - means @ sums.moments.T
        scatter.diagonal().add_(penalty)
        lower = torch.linalg.cholesky(scatter)
        directions = torch.linalg.solve_triangular(lower, means - middle[:, None], upper=False)
        self.set_weights(F.normalize(directions, dim=0, eps=1e-6) * met)
        self.middle, self.lower = middle.float(), lower.float().contiguous()
        self.factor = torch.cat([row[: place + 1] for place, row in enumerate(self.lower)])
        self.bias = torch.where(met, 0.0, NEVER)


def _unfold_factor(slot: Any, _: Any) -> None:
    slot.lower = torch.zeros_like(slot.lower).masked_scatter(
        torch.ones_like(slot.lower, dtype=torch.bool).tril(), slot.factor
    )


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
    totals: Tensor | None = None
    """The sums of Y's columns, where they are kept."""

    @classmethod
    def like(cls, rows: Tensor, with_totals: bool = False) -> Self:
        """Empty, for rows of this width and device."""
        gram = rows.new_zeros(rows.shape[1], rows.shape[1], dtype=torch.float64)
        return cls(gram, gram[:, :0].clone(), totals=gram[0, :0].clone() if with_totals else None)

    def add(self, rows: Tensor, targets: Tensor) -> None:
        self.gram += rows.T @ rows
        outputs = max(targets.shape[1], self.moments.shape[1])  # Class labels may first appear in a later task.
        self.moments = F.pad(self.moments, (0, outputs - self.moments.shape[1]))
        self.moments[:, : targets.shape[1]] += rows.T @ targets
        self.energy, self.count = self.energy + float(targets.double().square().sum()), self.count + len(rows)
        if self.totals is not None:
            self.totals = F.pad(self.totals, (0, outputs - len(self.totals)))
            self.totals[: targets.shape[1]] += targets.double().sum(0)

    def combine(self, other: Self, sign: int) -> None:
        """Add the sums of other rows, or with the `sign` -1 take them away."""
        for name, value in vars(other).items():
            if value is not None:
                setattr(self, name, getattr(self, name) + sign * value)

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
