"""Continual action recognition."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from ..data.records import Segment
from ..engine.recipe import Recipe
from ..evaluation.metrics import accuracy
from ..evaluation.scoring import Metric, Outcome
from ..models.base import AdaptedModel
from ..models.heads import RelationNetwork
from ..models.heads.contract import Head
from ..roles import Choice
from .base import Folder, Info, NewInput, StreamOptions
from .clips import ClipBenchmark, ClipSamples, likeliest_classes, whole_clip
from .head_choice import HeadChoice
from .needs import Needs


class ContinualRecognition(ClipBenchmark):
    """Classify a segment from the means of its five parts. It is not in the paper, so the settings are ours.

    x is [B, 5, C], y [B], and the output [B, classes].

    :param data: the data folder. None is the simulated demo.
    :param lr: the learning rate.
    :param head: makes a module from [B, 5, width] to [B, classes]. The default is `RelationNetwork`.
    :param hidden: the default head's channels for each frame.
    :param relation: its channels for each tuple of frames.
    :param options: those of `Benchmark`.
    """

    name = "recognition"
    metrics = (Metric("top1", accuracy, better="higher"),)
    default_recipe = Recipe(restart=True)

    def __init__(
        self,
        data: Folder = None,
        *,
        lr: float = 0.001,
        head: Head | None = None,
        hidden: Choice[int] = 256,
        relation: Choice[int] = 128,
        **options: Unpack[StreamOptions],
    ) -> None:
        sizes = {"hidden": hidden, "relation": relation}
        super().__init__(data, lr, HeadChoice(head, RelationNetwork, sizes, ContinualRecognition), **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(lambda layout: layout.segments())

    def load(self, items: Sequence[Segment]) -> ClipSamples:
        return self._clips(items, torch.tensor([segment.label for segment in items]), "average")

    def sample_class(self, row: int) -> int:
        return self.items[row].label

    def shows(self, row: int) -> tuple[int, ...]:
        return (self.items[row].label,)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        return self._cross_entropy(output, y)

    def outcomes(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(output.argmax(1).tolist(), y.tolist(), strict=True))

    def kept_labels(self, outcome: Outcome) -> Outcome:
        return outcome

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The most frequent training class of the whole stream."""
        counts = Counter(self.sample_class(row) for row in sorted(self.training_rows()))
        commonest, _ = counts.most_common(1)[0]
        return [(commonest, self.sample_class(row)) for row in rows]

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        """Logits [classes]."""
        return model(whole_clip(rows))[0]

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: Info) -> dict[str, Any]:
        return likeliest_classes(model(new.clip()[None])[0], info["classes"])
