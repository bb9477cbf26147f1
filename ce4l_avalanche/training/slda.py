"""Streaming linear discriminant analysis (Hayes and Kanan, CVPR Workshops 2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import require_range
from ..models.base import AdaptedModel
from ..models.slots.prototypes import LinearReadout
from .class_means import ClassMeans
from .readout import require_room
from .symmetric import mirrored, triangle_bytes


class SLDAPlugin(ClassMeans):
    """A mean for each class and one covariance for all, updated sample by sample. It has no base initialisation.

    The t-th sample adds (t - 1) / t times the outer product of its distance from its class's mean so far.

    From Hayes and Kanan, CVPR Workshops 2020. It gives the scores of Avalanche's `StreamingLDA`. It keeps (chunks x
    width)² numbers, and more than 4 GiB is refused.

    :param shrinkage: epsilon, in the precision ((1 - epsilon) covariance + epsilon I)^-1.
    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, the middle one of those means covers 2 x reach + 1 steps.
    :param growth: for segmentation, each mean further out covers about this many times as many steps.
    :param adapt_encoder: whether the encoder trains on task 1, before it freezes. A frozen backbone gets LoRA.
    """

    slot = LinearReadout

    def __init__(
        self, shrinkage: float = 1e-4, chunks: int = 5, reach: int = 1, growth: int = 2, adapt_encoder: bool = False
    ) -> None:
        require_range(1e-8, 1, shrinkage=shrinkage)
        super().__init__(chunks, reach, growth, adapt_encoder)
        self.shrinkage = shrinkage

    def require_model(self, model: nn.Module) -> None:
        super().require_model(model)
        if isinstance(model, AdaptedModel):
            require_room((self._chunks(model) * model.width) ** 2, "SLDA's covariance", "Lower SLDAPlugin.chunks.")

    def bytes_needed(self, model: Any, benchmark: Any) -> int:
        return super().bytes_needed(model, benchmark) + triangle_bytes(self._chunks(model) * model.width)

    def why_not_exact(self, in_any_order: bool) -> str | None:
        return "SLDA's covariance depends on the order of the samples" if in_any_order else None

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        return {"unit": False}

    def _start(self, zeros: Tensor) -> None:
        super()._start(zeros)
        self.sums["scatter"] = zeros.new_zeros(len(zeros), len(zeros))

    def _add_spread(self, rows: Tensor, targets: Tensor) -> None:
        """The paper's updates for all the samples at once, from each class's cumulative sums."""
        members = targets > 0
        earlier = self.sums["counts"].sum() + members.flatten().cumsum(0).view_as(members) - 1
        weighted = []
        for label in members.any(0).nonzero().flatten().tolist():
            own = rows[members[:, label]]
            sums_before = self.sums["rows"][:, label] + own.cumsum(0) - own
            counts_before = self.sums["counts"][label] + torch.arange(len(own), device=own.device)
            distances = own - sums_before / counts_before.clamp(min=1)[:, None]
            seen = earlier[members[:, label], label, None]
            weighted.append(distances * (seen / (seen + 1)).sqrt())
        if weighted:
            joined = torch.cat(weighted)
            self.sums["scatter"].addmm_(joined.T, joined)

    def _solve(self, slot: LinearReadout) -> None:
        counts = self.sums["counts"]
        shrunk = (1 - self.shrinkage) * mirrored(self.sums["scatter"]) / counts.sum().clamp(min=1)
        shrunk.diagonal().add_(self.shrinkage)
        weights = torch.linalg.solve(shrunk, self._means)
        slot.set_classes(weights, -(weights * self._means).sum(0) / 2, counts > 0)
