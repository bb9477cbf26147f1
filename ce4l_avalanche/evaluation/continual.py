"""Summaries of a score matrix, and of several views."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from ..results import StreamKey

Row = Sequence[float | None]


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _gain(score: float | None, baseline: float | None, sign: int) -> float | None:
    return None if score is None or baseline is None else sign * (score - baseline) + 0.0


def _best(scores: Iterable[float | None], sign: int) -> float | None:
    return max((score for score in scores if score is not None), key=lambda score: sign * score, default=None)


def continual_summary(
    matrix: Sequence[Row], before: Row | None = None, lower_is_better: bool = False
) -> dict[str, float | None]:
    """`final`, `forgetting`, `forward_transfer` and `future`.

    Forgetting is the best score before the last task minus the last, so it can be negative. Whatever the metric's
    direction, positive forgetting is bad and positive transfer is good.

    :param matrix: `matrix[t][j]` is task j after training task t. None marks a missing score. With fewer rows than
        tasks, it is a stream that is still under way.
    :param before: the untrained model's row.
    :param lower_is_better: the metric's direction.
    """
    learned = [task if task < len(matrix) else None for task in range(len(matrix[-1]))]
    return staged_summary(matrix, before, learned, lower_is_better)


def in_order_learned(learned: Sequence[int | None], stage: int) -> list[int]:
    """The tasks that have been trained on by the end of `stage`."""
    return [task for _, task in sorted((s, task) for task, s in enumerate(learned) if s is not None and s <= stage)]


def staged_summary(
    matrix: Sequence[Row], before: Row | None, learned: Sequence[int | None], lower_is_better: bool
) -> dict[str, float | None]:
    """`continual_summary` where a stage may bring any number of tasks. Task j is first trained on in `learned[j]`."""
    sign = -1 if lower_is_better else 1
    last = len(matrix) - 1
    first = {task: learned[task] or 0 for task in in_order_learned(learned, last)}
    final = mean(matrix[last][task] for task in first)
    if any(mean(row) is None for row in matrix):  # A stage that was not scored may have held any task's best.
        return {"final": final, "forgetting": None, "forward_transfer": None, "future": None}

    best = {task: _best((row[task] for row in matrix[stage:last]), sign) for task, stage in first.items()}
    forgetting = mean(_gain(best[task], matrix[last][task], sign) for task in first)
    transfer = None
    if before:
        transfer = mean(_gain(matrix[stage - 1][task], before[task], sign) for task, stage in first.items() if stage)
    tasks = [*first, *(task for task in range(len(learned)) if task not in first)]
    ahead = (mean(row[t] for t in tasks if first.get(t, last + 1) > stage) for stage, row in enumerate(matrix))
    future = mean(ahead) if last or len(first) == 1 else None
    return {"final": final, "forgetting": forgetting, "forward_transfer": transfer, "future": future}


def area_under(curve: Sequence[tuple[int, float | None]]) -> float | None:
    """The mean height of (samples seen, score) points, each weighted by the samples since the point before."""
    area = 0.0
    reached = 0
    for samples, value in curve:
        if value is not None:
            area += value * (samples - reached)
            reached = samples
    return area / reached if reached else None


def cross_view_summary(
    scores: Mapping[StreamKey, Any], trained: Sequence[str], lower_is_better: Container[str]
) -> dict[str, Any]:
    """For each split and metric: the trained views against the others. A positive gap is a loss on the others."""
    summary: dict[str, Any] = {}
    for split in ("val", "test"):
        views = {key.view: scores[key] for key in scores if key.split == split and key.view and not key.kind}
        for metric in next(iter(views.values()), ()):
            unseen = [views[view][metric] for view in views if view not in trained]
            within = mean(views[view][metric]["final"] for view in views if view in trained)
            outside = mean(entry["final"] for entry in unseen)
            summary.setdefault(split, {})[metric] = {
                "within_view": within,
                "unseen_view": outside,
                "gap": _gain(within, outside, -1 if metric in lower_is_better else 1),
                "unseen_forgetting": mean(entry["forgetting"] for entry in unseen),
            }
    return summary
