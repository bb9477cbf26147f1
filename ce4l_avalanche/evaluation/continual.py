"""Summaries of a score matrix, and of several views."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

LOWER_IS_BETTER = frozenset({"ed@8", "aued"})
Row = Sequence[float | None]


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that exist."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _gain(score: float | None, baseline: float | None, sign: int) -> float | None:
    return None if score is None or baseline is None else sign * (score - baseline) + 0.0


def continual_summary(
    matrix: Sequence[Row], before: Row | None = None, lower_is_better: bool = False
) -> dict[str, float | None]:
    """`final`, `forgetting`, `forward_transfer` and `future`, from `matrix[t][j]`: task j after training task t.

    Forgetting is the best score before the last task minus the last, so it can be negative. Whatever the metric's
    direction, positive forgetting is bad and positive transfer is good. `before` is the untrained model's row.
    None marks a missing score. A matrix with fewer rows than tasks is a stream that is still under way.
    """
    sign, last = -1 if lower_is_better else 1, len(matrix) - 1
    history = [[row[j] for row in matrix[j:last]] for j in range(last)]
    best = [max((s for s in scores if s is not None), key=lambda s: sign * s, default=None) for scores in history]
    summary = {
        "final": mean(matrix[last][: last + 1]),
        "forgetting": mean(_gain(best[j], matrix[last][j], sign) for j in range(last)),
        "forward_transfer": mean(_gain(matrix[t][t + 1], before[t + 1], sign) for t in range(last)) if before else None,
        "future": mean(mean(row[t + 1 :]) for t, row in enumerate(matrix)),
    }
    if any(mean(row) is None for row in matrix):  # A stage that was not scored may have held any task's best.
        return dict.fromkeys(summary) | {"final": summary["final"]}
    return summary


def cross_view_summary(scores: Mapping[str, Any], trained: Sequence[str]) -> dict[str, Any]:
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
                "gap": _gain(within, outside, -1 if metric in LOWER_IS_BETTER else 1),
                "unseen_forgetting": mean(entry["forgetting"] for entry in unseen),
            }
    return summary
