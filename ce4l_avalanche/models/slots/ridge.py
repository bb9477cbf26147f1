"""Horizon's readout: fixed random features, and a ridge regression on them that is solved from running sums."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..base import Features, Slot, chunk_means

PENALTIES = (0.03, 0.3, 3.0, 30.0, 300.0)
STEPS_AT_ONCE = 1024


class RidgeReadout(Slot):
    """Replaces the head with phi(r) W, where r is unit-length and phi its random Fourier features.

    r joins the means of a clip's `chunks` parts. Where every step gets a prediction, it joins the means of `chunks`
    adjacent windows around the step, each 2 * `reach` + 1 steps long.
    """

    replaces_head = True
    projection: Tensor
    weights: Tensor

    def __init__(self, *, width: int, dense: bool, size: int, chunks: int, reach: int, outputs: int = 0) -> None:
        super().__init__(width=width, dense=dense, size=size, chunks=chunks, reach=reach, outputs=outputs)
        # NumPy promises that RandomState's numbers never change, so the projection need not be stored.
        projection = np.random.RandomState(0).standard_normal((chunks * width, size // 2))
        self.projection = torch.from_numpy(projection).float()
        self.register_buffer("weights", torch.zeros(size // 2 * 2, outputs))

    def _lift(self, vectors: Tensor) -> Tensor:
        """phi(r) . phi(s) approximates exp(-|r - s|^2 / 2)."""
        self.projection = self.projection.to(vectors.device)
        angles = F.normalize(vectors, dim=-1) @ self.projection
        return torch.cat([angles.cos(), angles.sin()], -1) / math.sqrt(angles.shape[-1])

    def _lift_steps(self, sequence: Tensor) -> Tensor:
        chunks, reach = self.arguments["chunks"], self.arguments["reach"]
        local = F.avg_pool1d(sequence.T, 2 * reach + 1, 1, reach, count_include_pad=False).T
        offsets = (torch.arange(chunks) - chunks // 2) * (2 * reach + 1)
        around = (torch.arange(len(local))[:, None] + offsets).clamp(0, len(local) - 1)
        return torch.cat([self._lift(local[part].flatten(1)) for part in around.split(STEPS_AT_ONCE)])

    def design(self, features: Features) -> Features:
        """phi for each sequence [U, 1, size], or for each step [U, L, size], with zeros on padding."""
        values = features.values.float()
        if not self.arguments["dense"]:
            return replace(features, values=self._lift(chunk_means(values, self.arguments["chunks"]))[:, None])
        sequences = zip(values, features.lengths or [None] * len(values), strict=True)
        return replace(features, values=pad_sequence([self._lift_steps(s[:n]) for s, n in sequences], batch_first=True))

    def forward(self, features: Features) -> Features:
        return replace(features, values=self.design(features).values @ self.weights)

    def set_weights(self, weights: Tensor) -> None:
        self.weights, self.arguments["outputs"] = weights.float().contiguous(), weights.shape[1]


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
