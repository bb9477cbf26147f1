"""Continual action planning."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.layout import PLAN_STEPS, Layout
from ..data.records import Records, Window
from ..evaluation.metrics import planning_scores, sample_plans
from ..evaluation.scorer import Outcome, Scorer, to_numpy
from ..models.base import AdaptedModel
from .base import Folder, NewInput, StreamOptions
from .windows import WindowBenchmark

PRIOR_DRAWS = 20


class PlanningScorer(Scorer):
    metrics = ("aued", "ed@8")

    def read(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(sample_plans(to_numpy(output.softmax(-1)), rng), to_numpy(y), strict=True))

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return planning_scores(np.stack(predictions), np.stack(targets))


class ContinualPlanning(WindowBenchmark):
    """Name the next eight steps from a two-second window. The output is [B, 8, classes].

    For the other arguments see `Benchmark`.
    """

    name, batch_size = "planning", 16
    scorer = PlanningScorer()

    def __init__(
        self,
        data: Folder = None,
        *,
        lr: float = 0.003,
        hidden: int = 512,
        relation: int = 256,
        **options: Unpack[StreamOptions],
    ) -> None:
        super().__init__(data, lr, hidden, relation, PLAN_STEPS, **options)

    def _read(self, layout: Layout) -> Records[Window]:
        return layout.planning()

    def _targets(self) -> Tensor:
        return torch.tensor([window.labels for window in self._items])

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(output.flatten(0, 1), y.flatten())

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """Plans sampled from the task's class frequencies at each step. Repeated draws steady the figure."""
        targets, rng = self._samples.targets.cpu(), np.random.default_rng(0)
        prior = to_numpy(F.one_hot(targets[train], len(self.classes)).sum(0))
        priors = np.broadcast_to(prior, (len(rows), *prior.shape))
        plans = np.concatenate([sample_plans(priors, rng) for _ in range(PRIOR_DRAWS)])
        return list(zip(plans, to_numpy(targets[rows * PRIOR_DRAWS]), strict=True))

    @classmethod
    def _predict_one(cls, model: AdaptedModel, recipe: dict[str, Any], new: NewInput) -> dict[str, Any]:
        return {"plan": [recipe["classes"][label] for label in cls._probabilities(model, new).argmax(-1)]}
