"""FeCAM (Goswami et al., NeurIPS 2023)."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import require_range
from ..models.base import AdaptedModel
from ..models.slots.prototypes import MahalanobisReadout
from .class_means import ClassMeans
from .readout import require_room
from .state import FLOAT
from .symmetric import mirrored, triangle_bytes


def shrunk(covariance: Tensor, on: float, off: float) -> Tensor:
    """With `on` x the mean of the diagonal added to that, and `off` x the mean of the other entries added to those."""
    length = len(covariance)
    on_diagonal = covariance.diagonal().mean()
    off_diagonal = (covariance.sum() - covariance.trace()) / max(length * (length - 1), 1)
    covariance = covariance + off * off_diagonal
    covariance.diagonal().add_((on + 1e-6) * on_diagonal - off * off_diagonal + 1e-12)
    return covariance


class FeCAMPlugin(ClassMeans):
    """Predicts the class whose mean is nearest under that class's own correlations. Sums let a class come again.

    From Goswami et al., NeurIPS 2023, with the paper's defaults. Descriptions are scaled to unit length. A prototype is
    the mean of the powers, so that sums suffice; the authors take the power of the mean. It keeps (chunks x width)²
    numbers for each class. More than 4 GiB is refused, so wide features need `chunks=1`.

    :param shrinkage: the paper's gamma 1 and gamma 2. It takes 1, and 100 where classes have few samples.
    :param power: of Tukey's transform. The paper's needs features that are never negative, and ours keeps the sign.
    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, the middle one of those means covers 2 x reach + 1 steps.
    :param growth: for segmentation, each mean further out covers about this many times as many steps.
    :param adapt_encoder: whether the encoder trains on task 1, before it freezes. A frozen backbone gets LoRA.
    :param off_diagonal: gamma 2, if it is not `shrinkage`. For signed features the authors take 0, with `power` 1.
    :param shrink_twice: as the authors' code does on ResNet's features. Their paper shrinks once.
    """

    slot = MahalanobisReadout

    def __init__(
        self,
        shrinkage: float = 1.0,
        power: float = 0.5,
        chunks: int = 5,
        reach: int = 1,
        growth: int = 2,
        adapt_encoder: bool = False,
        off_diagonal: float | None = None,
        shrink_twice: bool = False,
    ) -> None:
        require_range(0, shrinkage=shrinkage, off_diagonal=off_diagonal)
        require_range(0.01, 2, power=power)
        super().__init__(chunks, reach, growth, adapt_encoder)
        self.shrinkage = shrinkage
        self.power = power
        self.off_diagonal = off_diagonal
        self.shrink_twice = shrink_twice
        self._changed: set[int] | None = None
        """The classes with new rows since the last solution. None is all."""

    def require_model(self, model: nn.Module) -> None:
        super().require_model(model)
        if isinstance(model, AdaptedModel):
            classes = getattr(model, "outputs", None) or getattr(model, "classes", 1)
            self._require_room(classes, self._chunks(model) * model.width)

    def _require_room(self, classes: int, length: int) -> None:
        cure = "Lower FeCAMPlugin.chunks: the size goes with its square." if self.chunks > 1 else "Use SLDA."
        require_room(classes * length**2, f"FeCAM's {classes:,} covariances of {length:,} x {length:,}", cure)

    def bytes_needed(self, model: Any, benchmark: Any) -> int:
        length = self._chunks(model) * model.width
        spread = triangle_bytes(length) + FLOAT * length**2
        return super().bytes_needed(model, benchmark) + model.targets_for(benchmark.n_outputs) * spread

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        return {"power": self.power}

    def _start(self, zeros: Tensor) -> None:
        super()._start(zeros)
        length, classes = zeros.shape
        self._require_room(classes, length)
        self.sums["products"] = zeros.new_zeros(classes, length, length)

    def _widen(self, widen: Callable[[Tensor, float], Tensor]) -> None:
        super()._widen(widen)
        self._require_room(len(self.sums["counts"]), len(self.sums["rows"]))
        self.sums["products"] = widen(self.sums["products"].movedim(0, -1), 0.0).movedim(-1, 0).contiguous()
        self._changed = None

    def _clear(self) -> None:
        super()._clear()
        self._changed = None

    def combine(self, other: Self, sign: int) -> None:
        super().combine(other, sign)
        self._changed = None

    def _add_spread(self, rows: Tensor, targets: Tensor) -> None:
        for label in targets.any(0).nonzero().flatten().tolist():
            own = rows[targets[:, label] > 0]
            self.sums["products"][label].addmm_(own.T, own)
            if self._changed is not None:
                self._changed.add(label)

    def _whitening(self, label: int) -> Tensor:
        """A, with AA' the inverse of the class's correlations. With one sample, the distance is Euclidean."""
        count = float(self.sums["counts"][label])
        total = self.sums["rows"][:, label]
        identity = torch.eye(len(total), dtype=total.dtype, device=total.device)
        scatter = mirrored(self.sums["products"][label]) - total.outer(total) / max(count, 1)
        if scatter.trace() <= 1e-9 * self.sums["products"][label].trace():
            return identity
        covariance = scatter / (count - 1)
        off_diagonal = self.shrinkage if self.off_diagonal is None else self.off_diagonal
        for _ in range(2 if self.shrink_twice else 1):
            covariance = shrunk(covariance, self.shrinkage, off_diagonal)
        deviations = covariance.diagonal().sqrt()
        factor = torch.linalg.cholesky(covariance / deviations.outer(deviations))
        return torch.linalg.solve_triangular(factor.T, identity, upper=True)

    def _solve(self, slot: MahalanobisReadout) -> None:
        """Distances between unit vectors are small. The root of the length scales them, and changes no ranking."""
        whitening = slot.whitening
        if self._changed is None:
            whitening = torch.zeros_like(self.sums["products"], dtype=torch.float32)
            self._changed = set(range(len(whitening)))
        for label in self._changed:
            whitening[label] = self._whitening(label) * math.sqrt(math.sqrt(slot.length))
        self._changed = set()
        slot.set_classes(F.normalize(self._means, dim=0).T, whitening, self.sums["counts"] > 0)
