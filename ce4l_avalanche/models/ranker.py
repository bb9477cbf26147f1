"""The model that ranks two clips by skill, and its losses (Doughty et al., CVPR 2019)."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import AdaptedModel, Features, moved
from .heads.raan import BRANCHES, FILTERS, RAAN

Variant = Literal["raan", "rn", "tl"]


class ClipPairs(NamedTuple):
    """Distinct `clips` [U, L, C], and `members` [B, 2 or 3]: each sample's two clips, then its reference."""

    clips: Tensor
    members: Tensor

    def to(self, *args: Any, **kwargs: Any) -> "ClipPairs":
        return moved(self, *args, **kwargs)


class Ranking(NamedTuple):
    """`scores` [B, 2] ranks the two clips. The rest serves the losses; branch 0 is positive, 1 negative."""

    scores: Tensor
    filters: Tensor | None = None
    """[B, 2, branch, filter]"""
    uniform: Tensor | None = None
    """[B, 2]"""
    attention: Tensor | None = None
    """[B, 2, branch, filter, L]"""
    distances: Tensor | None = None
    """[B, 2, branch], from the reference. TL only."""


class SkillRanker(AdaptedModel):
    """RN appends the reference to each clip along time. TL uses it for a triplet loss only."""

    classifies = False

    def __init__(self, width: int, variant: Variant = "raan", noise: float = 0.01, hidden: int = 256) -> None:
        super().__init__(nn.Identity(), RAAN(width, hidden), width)
        self.variant, self.noise = variant, noise

    def encode(self, x: ClipPairs) -> Features:
        clips = x.clips
        if self.training and self.noise:
            ranked = clips.new_zeros(len(clips), 1, 1).index_fill_(0, x.members[:, :2].flatten(), self.noise)
            clips = torch.addcmul(clips, ranked, torch.randn_like(clips[0]))
        return Features(self.encoder(clips), x.members, routed=2)

    def decode(self, features: Features, x: Any) -> Ranking:
        assert features.members is not None
        members = features.members
        clip_logits, clip_scores = self.head(features.values)
        steps = F.embedding(members, torch.cat([clip_logits, clip_scores], -1).flatten(1))
        steps = steps.unflatten(-1, (features.values.shape[1], -1))
        steps = (
            torch.cat([steps[:, :2], steps[:, 2:].expand(-1, 2, -1, -1)], 2) if self.variant == "rn" else steps[:, :2]
        )
        logits, scores = steps.mT.split([BRANCHES * FILTERS, BRANCHES + 1], 2)
        attention = logits.softmax(-1).unflatten(2, (BRANCHES, FILTERS))
        filters = 2 * torch.tanh((attention * scores[:, :, :BRANCHES, None]).sum(-1))
        distances = None
        if self.variant == "tl":
            last_filters = clip_logits[..., FILTERS - 1 :: FILTERS].softmax(1)
            pooled = F.embedding(members, (last_filters.mT @ features.values).flatten(1)).unflatten(-1, (BRANCHES, -1))
            distances = torch.linalg.vector_norm(pooled[:, :2] - pooled[:, 2:], dim=-1)
        uniform = 2 * torch.tanh(scores[:, :, BRANCHES].mean(-1))
        return Ranking(filters.mean(-1).sum(-1), filters, uniform, attention, distances)

    def distilled(self, output: Ranking) -> tuple[Tensor, ...]:
        return output.scores.unbind(1)

    def remembered(self, output: Ranking) -> tuple[Tensor, ...]:
        """The scores are sums over the branches, and the paper's DER++ takes their mean."""
        return tuple(scores / BRANCHES for scores in self.distilled(output))

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        assert design.members is not None
        first, second = design.values[design.members[:, :2], 0].unbind(1)
        return first - second, (1 - 2 * y[:, None]).to(first)

    def targets_for(self, classes: int) -> int:
        return 1

    def from_scores(self, scores: Features, x: Any) -> Ranking:
        assert scores.members is not None
        return Ranking(scores.values[scores.members[:, :2], 0, 0])


def skill_loss(output: Ranking, better: Tensor) -> Tensor:
    """Ranking, uniform ranking, disparity and rank-aware hinges, plus 0.1 x (diversity + triplet).

    `better` [B] is 0 or 1. An output with scores alone gets the ranking hinge on those.
    """
    samples = torch.arange(len(better), device=better.device)[:, None]
    order = torch.stack([better, 1 - better], 1)

    def gap(values: Tensor) -> Tensor:
        """Better minus worse."""
        return torch.sub(*values[samples, order].unbind(1))

    if output.filters is None or output.uniform is None or output.attention is None:
        return F.relu(1 - gap(output.scores)).mean()
    high, low = output.filters[samples, order].unbind(1)
    uniform = gap(output.uniform)
    loss = F.relu(1 - (high - low).mean(-1)).sum(1) + F.relu(1 - uniform)
    loss = loss + F.relu(0.05 - ((high - low).amin(-1) - uniform[:, None])).sum(1)
    loss = loss + F.relu(0.15 - ((high[:, 0] - low[:, 1]).amin(-1) - uniform))
    overlap = output.attention @ output.attention.mT - torch.eye(FILTERS, device=better.device)
    loss = loss + 0.1 * torch.linalg.matrix_norm(overlap).sum((1, 2))
    if output.distances is not None:
        loss = loss + 0.1 * F.softplus(gap(output.distances)).sum(1)
    return loss.mean()
