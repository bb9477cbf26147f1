"""A scenario: tell how many feature rows a segment lasts. Run it with length.gin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ce4l_avalanche.benchmarks import Benchmark, ClipSamples, Needs, NewInput
from ce4l_avalanche.data import Segment
from ce4l_avalanche.evaluation import Metric
from ce4l_avalanche.models import AdaptedModel, ClipRegressor


def mean_absolute_error(predictions: list[np.ndarray], targets: list[np.ndarray]) -> float:
    return float(np.abs(np.stack(predictions) - np.stack(targets)).mean())


class SegmentLength(Benchmark):
    """x is a clip [B, 5, C]. y and the output are its length, [B, 1]."""

    name = "length"
    metrics = (Metric("mae", mean_absolute_error, better="lower"),)
    model_class = ClipRegressor

    @classmethod
    def needs(cls) -> Needs:
        return Needs(lambda layout: layout.segments())

    def load(self, items: Sequence[Segment]) -> ClipSamples:
        lengths = [[segment.span.stop - segment.span.start] for segment in items]
        return ClipSamples(items, torch.tensor(lengths, dtype=torch.float32))

    def model_arguments(self) -> dict[str, Any]:
        return {"width": self.samples.width, "outputs": 1, "hidden": 64, "relation": 32}

    def loss(self, output: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return (output - y).abs().mean()

    def guess(self, train: list[int], rows: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Without video: the median length in the task's training data."""
        lengths = self.samples.targets.cpu().numpy()
        median = np.median(lengths[train], axis=0)
        return [(median, lengths[row]) for row in rows]

    @classmethod
    def predict_one(cls, model: AdaptedModel, new: NewInput, info: dict[str, Any]) -> dict[str, Any]:
        return {"rows": model(new.clip()[None]).item()}
