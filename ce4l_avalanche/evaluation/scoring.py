"""What a scenario tells the evaluation plugins."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from ..errors import InputError, require_choice
from ..results import StreamKey, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import Tensor

Outcome = tuple[Any, Any]
"""One sample's prediction and target."""
Scores = dict[str, float | None]
"""By metric. None marks one that is undefined on these samples."""


@dataclass(frozen=True)
class Metric:
    """A score, and which way it is better. Forgetting, transfer and the ranking in reports follow from that.

    :param name: in results, TensorBoard and reports.
    :param function: (predictions, targets) -> a number, from two lists with an entry for each sample. It may
        instead give a dict of several scores by name. Metrics that share it then cost one call. Where a score is
        undefined, as AUC is on one class, it gives NaN, and those samples are left out with a note.
    :param better: "higher" or "lower".
    """

    name: str
    function: Callable[[list[Any], list[Any]], float | Mapping[str, float]]
    _: KW_ONLY
    better: Literal["higher", "lower"]

    def __post_init__(self) -> None:
        require_choice(f"{self.name}: better", self.better, ("higher", "lower"))

    @property
    def lower_is_better(self) -> bool:
        """`better` as a truth value."""
        return self.better == "lower"


def score(metrics: Sequence[Metric], outcomes: Sequence[Outcome]) -> Scores | None:
    """Every metric on some samples. None if there are no samples."""
    if not outcomes:
        return None
    predictions = [prediction for prediction, _ in outcomes]
    targets = [target for _, target in outcomes]
    values = {function: function(predictions, targets) for function in dict.fromkeys(m.function for m in metrics)}
    return {metric.name: _number(metric, values[metric.function]) for metric in metrics}


def _number(metric: Metric, value: Any) -> float | None:
    try:
        number = float(value[metric.name] if isinstance(value, Mapping) else value)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"The metric {metric.name} gives {value!r}. It must give one number.") from None
    if math.isinf(number):
        raise FloatingPointError(f"The metric {metric.name} is {number}, so the run has no score.")
    return None if math.isnan(number) else number


def to_numpy(tensor: "Tensor") -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Scorer(Protocol):
    """Scores a task by other means than a pass over stored samples, such as roll-outs.

    That is dear, so it is asked only for the tasks that have been trained on, or never will be.
    """

    unit: str
    """What a report calls one of its samples."""

    def __call__(self, model: Any, rows: Sequence[int]) -> list[Outcome]:
        """An outcome for each of the `rows`, which are places in the benchmark's items."""

    def summarise(self, matrix: Sequence[Sequence[float | None]], learned: Sequence[int | None]) -> Scores:
        """Its own summaries of a `matrix` [stage, task], given the stage in which each task was `learned`."""


class Scored(Protocol):
    """A benchmark, as the evaluation sees it. `benchmarks.Benchmark` describes each member."""

    metrics: Sequence[Metric]
    seed: int
    views: list[str]
    tasks: list[str]
    simulated: bool
    pooled: bool
    test_points: list[int] | None
    shared_splits: list[str]
    held_out_tasks: dict[int, str]
    stream_keys: dict[str, StreamKey]
    samples: Any
    rows: dict[str, dict[str, list[int]]]
    stream_tasks: dict[str, list[str]]
    scores_training_samples: bool
    scorer: Scorer | None

    @property
    def headline(self) -> tuple[str, Summary]: ...

    def outcomes(self, output: Any, y: Any, rng: np.random.Generator) -> list[Outcome]: ...

    def picture(self, outcomes: Mapping[str, Sequence[Outcome]]) -> "Figure | None": ...

    def pool(self, rows: Sequence[int], outcomes: list[Outcome]) -> list[Outcome]: ...

    def label_only(self, stream: str | Mapping[str, list[int]]) -> tuple[list[Scores | None], Scores | None]: ...
