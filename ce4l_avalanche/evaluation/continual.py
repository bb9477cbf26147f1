"""Summaries of a score matrix, and of several views."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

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
    sign = -1 if lower_is_better else 1
    last = len(matrix) - 1
    final = mean(matrix[last][: last + 1])
    if any(mean(row) is None for row in matrix):  # A stage that was not scored may have held any task's best.
        return {"final": final, "forgetting": None, "forward_transfer": None, "future": None}

    best = [_best((row[task] for row in matrix[task:last]), sign) for task in range(last)]
    forgetting = mean(_gain(best[task], matrix[last][task], sign) for task in range(last))
    transfer = None
    if before:
        transfer = mean(_gain(matrix[task - 1][task], before[task], sign) for task in range(1, last + 1))
    future = mean(mean(row[stage + 1 :]) for stage, row in enumerate(matrix))
    return {"final": final, "forgetting": forgetting, "forward_transfer": transfer, "future": future}


def cross_view_summary(
    scores: Mapping[str, Any], trained: Sequence[str], lower_is_better: Container[str]
) -> dict[str, Any]:
    """For each split and metric: the trained views against the others. A positive gap is a loss on the others."""
    summary: dict[str, Any] = {}
    for split in ("val", "test"):
        views = {name.removeprefix(f"{split}_"): scores[name] for name in scores if name.startswith(f"{split}_")}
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
