"""Continual action anticipation."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from ..data.layout import Layout
from ..data.records import Records, Window
from ..errors import require_choice
from ..evaluation.metrics import top5_recall
from ..evaluation.scoring import Metric, Outcome, to_numpy
from ..models.base import AdaptedModel
from ..models.heads import RelationNetwork
from ..models.heads.contract import Head
from ..roles import Training
from .base import Folder, StreamOptions
from .clips import (
    FORECASTING_RECIPE,
    ClipBenchmark,
    ClipSamples,
    last_rows,
    last_window,
    likeliest_classes,
    look_ahead_notes,
)
from .head_choice import HeadChoice
from .needs import Needs
from .predicting import Info, NewInput


def _read(layout: Layout, target: str) -> Records[Window]:
    records = layout.anticipation(target)
    records.notes += look_ahead_notes(layout)
    if len(records.classes) <= 5:
        records.notes.append("with five classes or fewer, any model has a perfect Top-5 recall")
    return records


class ContinualAnticipation(ClipBenchmark):
    """Name the verbs or nouns of the action that starts a second after a two-second window.

    x is [B, 5, C]. y is multi-hot, and like the output it is [B, classes].

    :param data: the data folder. None is the simulated demo.
    :param target: which kind of word to name. An action is a verb with its noun; EgoExoLearn has none.
    :param lr: the learning rate that the schedule starts from.
    :param head: makes a module from [B, 5, width] to [B, classes]. The default is `RelationNetwork`.
    :param hidden: the default head's channels for each frame.
    :param relation: its channels for each tuple of frames.
    :param options: those of `Benchmark`.
    """

    name = "anticipation"
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "anticipation_verb": {"target": "verb"},
        "anticipation_noun": {"target": "noun"},
    }
    metrics = (
        Metric("top5_recall", top5_recall, better="higher"),
        Metric("top5_recall_present", top5_recall, better="higher"),
    )
    batch_size = 128
    default_recipe = FORECASTING_RECIPE
    paper_views = ("ego", "exo", "ego+exo")

    def __init__(
        self,
        data: Folder = None,
        *,
        target: Literal["verb", "noun", "action"] = "verb",
        lr: float = 0.003,
        head: Head | None = None,
        hidden: Training[int] = 512,
        relation: Training[int] = 256,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("target", target, ("verb", "noun", "action"))
        self.name = f"anticipation_{target}"
        self.variant = {"target": target}
        sizes = {"hidden": hidden, "relation": relation}
        super().__init__(data, lr, HeadChoice(head, RelationNetwork, sizes, ContinualAnticipation), **options)

    @classmethod
    def needs(cls, **variant: Any) -> Needs:
        return Needs(partial(_read, **variant))

    def load(self, items: Sequence[Window]) -> ClipSamples:
        if self.layout.evaluator != "egoexolearn" and self.metrics is ContinualAnticipation.metrics:
            self.lead_with("top5_recall_present")  # As in RULSTM. The other is below 100 for a perfect model.
        hot = np.zeros((len(items), len(self.classes)), dtype=np.float32)
        for row, window in zip(hot, items, strict=True):
            row[list(window.labels)] = 1
        return self._clips(items, torch.from_numpy(hot), "interpolate")

    def sample_class(self, row: int) -> int:
        return self.items[row].labels[0]

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """-sum_c y_c log softmax(z)_c, with y not divided by its sum."""
        return self._cross_entropy(output, y)

    def kept_outcome(self, outcome: Outcome) -> Outcome:
        """The five likeliest classes, and the true ones."""
        scores, hot = outcome
        return np.argsort(-scores, kind="stable")[:5], np.flatnonzero(hot)

    def guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The task's five most frequent classes."""
        targets = to_numpy(self.samples.targets)
        prior = targets[train].sum(0)
        return [(prior, targets[row]) for row in rows]

    @classmethod
    def exported(cls, model: AdaptedModel, rows: Tensor, info: Info) -> Tensor:
        """Logits [classes]."""
        return model(last_rows(rows, info))[0]

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: Info) -> dict[str, Any]:
        return likeliest_classes(model(last_window(new))[0], info["classes"])
