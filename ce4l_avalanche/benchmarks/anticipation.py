"""Continual action anticipation."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.layout import Layout
from ..data.records import Records, Window
from ..errors import require_choice
from ..evaluation.metrics import top5_recall
from ..evaluation.scorer import Outcome, Scorer, to_numpy
from .base import Folder, StreamOptions
from .windows import WindowBenchmark


class AnticipationScorer(Scorer):
    metrics = ("top5_recall", "top5_recall_present")

    def read(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(to_numpy(output), to_numpy(y), strict=True))

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return top5_recall(np.stack(predictions), np.stack(targets))


class ContinualAnticipation(WindowBenchmark):
    """Name the verbs or nouns of the action that starts a second after a two-second window.

    y is multi-hot. For the other arguments see `Benchmark`.
    """

    batch_size = 128
    scorer = AnticipationScorer()

    def __init__(
        self,
        data: Folder = None,
        *,
        target: Literal["verb", "noun"] = "verb",
        lr: float = 0.003,
        hidden: int = 512,
        relation: int = 256,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_choice("target", target, ("verb", "noun"))
        self.name, self._word = f"anticipation_{target}", target
        super().__init__(data, lr, hidden, relation, None, **options)

    def _read(self, layout: Layout) -> Records[Window]:
        records = layout.anticipation(self._word)
        if len(records.classes) <= 5:
            records.notes.append("with five classes or fewer, any model has a perfect Top-5 recall")
        return records

    def _targets(self) -> Tensor:
        hot = np.zeros((len(self._items), len(self.classes)), dtype=np.float32)
        for row, window in zip(hot, self._items, strict=True):
            row[list(window.labels)] = 1
        return torch.from_numpy(hot)

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        """-sum_c y_c log softmax(z)_c, with y not divided by its sum."""
        return F.cross_entropy(output, y)

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The task's five most frequent classes."""
        targets = to_numpy(self._samples.targets)
        prior = targets[train].sum(0)
        return [(prior, targets[row]) for row in rows]
