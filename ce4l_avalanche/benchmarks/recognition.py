"""Continual action recognition."""

from collections import Counter
from typing import Unpack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.layout import Layout
from ..data.records import Records, Segment
from ..evaluation.scorer import Outcome, Scorer
from .base import Folder, StreamOptions
from .windows import WindowBenchmark


class ContinualRecognition(WindowBenchmark):
    """Classify a segment from the means of its five parts. It is not in the paper, so the settings are ours.

    For the other arguments see `Benchmark`.
    """

    name, batch_size, resampling = "recognition", 16, "average"
    scorer = Scorer()

    def __init__(
        self,
        data: Folder = None,
        *,
        lr: float = 0.001,
        hidden: int = 256,
        relation: int = 128,
        **options: Unpack[StreamOptions],
    ) -> None:
        super().__init__(data, lr, hidden, relation, None, **options)

    def _read(self, layout: Layout) -> Records[Segment]:
        return layout.segments()

    def _target(self, row: int) -> int:
        return self._items[row].label

    def _targets(self) -> Tensor:
        return torch.tensor([segment.label for segment in self._items])

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(output, y)

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The most frequent training class of the whole stream."""
        commonest = Counter(map(self._target, sorted(self._training_rows()))).most_common(1)[0][0]
        return [(commonest, self._target(row)) for row in rows]

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam([{"params": model.parameters(), "protocol": {"restart": True}}], lr=self._lr)
