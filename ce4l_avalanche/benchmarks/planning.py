"""Continual action planning."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.derived import PLAN_STEPS
from ..data.layout import Layout
from ..data.records import Records, Window
from ..evaluation.metrics import planning_scores, sample_plans
from ..evaluation.scoring import Metric, Outcome, to_numpy
from ..models.base import AdaptedModel
from ..models.heads import RelationNetwork
from ..models.heads.contract import Head
from ..roles import Training
from .base import Folder, StreamOptions
from .clips import FORECASTING_RECIPE, ClipBenchmark, ClipSamples, last_rows, last_window, look_ahead_notes
from .head_choice import HeadChoice
from .needs import Needs
from .predicting import Info, NewInput

PRIOR_DRAWS = 20


def _read(layout: Layout) -> Records[Window]:
    records = layout.planning()
    records.notes += look_ahead_notes(layout)
    return records


class ContinualPlanning(ClipBenchmark):
    """Name the next eight steps from a two-second window. x is [B, 5, C], y [B, 8], and the output [B, 8, classes].

    :param data: the data folder. None is the simulated demo.
    :param lr: the learning rate that the schedule starts from.
    :param head: makes a module from [B, 5, width] to [B, 8 x classes]. The default is `RelationNetwork`.
    :param hidden: the default head's channels for each frame.
    :param relation: its channels for each tuple of frames.
    :param options: those of `Benchmark`.
    """

    name = "planning"
    metrics = (Metric("aued", planning_scores, better="lower"), Metric("ed@8", planning_scores, better="lower"))
    steps = PLAN_STEPS
    default_recipe = FORECASTING_RECIPE
    why_not_by_class = "a plan runs through eight steps, so nearly every one has a class of the last task"
    paper_views = ("ego", "exo", "ego+exo")

    def __init__(
        self,
        data: Folder = None,
        *,
        lr: float = 0.003,
        head: Head | None = None,
        hidden: Training[int] = 512,
        relation: Training[int] = 256,
        **options: Unpack[StreamOptions],
    ) -> None:
        sizes = {"hidden": hidden, "relation": relation}
        super().__init__(data, lr, HeadChoice(head, RelationNetwork, sizes, ContinualPlanning), **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(_read)

    def load(self, items: Sequence[Window]) -> ClipSamples:
        return self._clips(items, torch.tensor([window.labels for window in items]), "interpolate")

    def sample_class(self, row: int) -> int:
        return self.items[row].labels[0]

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return self._cross_entropy(output.flatten(0, 1), y.flatten())

    def outcomes(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(sample_plans(to_numpy(output.softmax(-1)), rng), to_numpy(y), strict=True))

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """Plans sampled from the task's class frequencies at each step. Repeated draws steady the figure."""
        targets = self.samples.targets.cpu()
        prior = to_numpy(F.one_hot(targets[train], len(self.classes)).sum(0))
        priors = np.broadcast_to(prior, (len(rows), *prior.shape))
        rng = np.random.default_rng(0)
        plans = np.concatenate([sample_plans(priors, rng) for _ in range(PRIOR_DRAWS)])
        return list(zip(plans, to_numpy(targets[rows * PRIOR_DRAWS]), strict=True))

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        """Logits [8, classes]."""
        return model(last_rows(rows, info))[0]

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: Info) -> dict[str, Any]:
        return {"plan": [info["classes"][label] for label in model(last_window(new))[0].argmax(-1)]}
