"""What a scenario tells the evaluation plugins."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

Outcome = tuple[Any, Any]
"""One sample's prediction and target."""


class Scorer:
    """By default: the highest output against a class index."""

    metrics: tuple[str, ...] = ("top1",)
    """The first is the headline."""

    def read(self, output: Any, y: Any, rng: np.random.Generator) -> list[Outcome]:
        return list(zip(output.argmax(1).tolist(), y.tolist(), strict=True))

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return {self.metrics[0]: 100 * float(np.mean([p == t for p, t in zip(predictions, targets, strict=True)]))}

    def picture(self, outcomes: Mapping[str, Sequence[Outcome]]) -> Figure | None:
        """Predictions beside the truth, given the outcomes of each task."""
        return None

    def score_outcomes(self, outcomes: Sequence[Outcome]) -> dict[str, float] | None:
        return self.score(*zip(*outcomes, strict=True)) if outcomes else None


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Scored(Protocol):
    """A benchmark, as the evaluation sees it."""

    scorer: Scorer
    seed: int
    views: list[str]
    tasks: list[str]
    simulated: bool
    stream_tasks: dict[str, list[str]]
    """The evaluation streams, and the task of each of their experiences."""

    def label_only(self, stream: str) -> tuple[list[dict[str, float] | None], dict[str, float] | None]:
        """What a predictor that sees no video scores on each task, and on all samples."""
        ...
