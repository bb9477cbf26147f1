"""The scores of a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..results import OF_ROLL_OUTS
from .continual import Row, mean


@dataclass
class Episode:
    """How one roll-out went. Its `film` is empty, or has the pictures [H, W, 3] that the policy saw."""

    success: bool = False
    steps: int = 0
    film: list[np.ndarray] = field(default_factory=list)


def success_rate(episodes: Sequence[Episode], _targets: Any) -> float:
    return 100 * sum(episode.success for episode in episodes) / len(episodes)


def action_error(predicted: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> float:
    """The mean absolute difference, in the actions' own units."""
    return float(np.abs(np.stack(predicted) - np.stack(true)).mean(dtype=np.float64))


def clare_summary(matrix: Sequence[Row], learned: Sequence[int | None]) -> dict[str, float | None]:
    """`auc`, `fwt` and `nbt` as CLARE defines them (Römer et al., 2026), with negative terms of NBT left as they are.

    They are None unless each task has a stage of its own, and was scored after that and every later one.

    :param matrix: `matrix[t][k]` is the success on task k after stage t.
    :param learned: the stage in which each task was trained on, if any.
    """
    stages = {task: stage for task, stage in enumerate(learned) if stage is not None}
    curves: list[Any] = [[row[task] for row in matrix[stage:]] for task, stage in stages.items()]
    if len(set(stages.values())) < len(stages) or any(None in curve for curve in curves):
        return dict.fromkeys(OF_ROLL_OUTS)
    return {
        "auc": mean(map(mean, curves)),
        "fwt": mean(first for first, *_ in curves),
        "nbt": mean(mean(first - score for score in later) for first, *later in curves if first > 0),
    }
