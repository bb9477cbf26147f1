"""The figures in the CE4L paper's tables."""

import csv
import functools
from pathlib import Path

from ..results import Results
from .study import Row

_KEY = ("scenario", "metric", "quantity", "method", "views", "stream")


@functools.cache
def published() -> dict[tuple[str, ...], tuple[float, str]]:
    """(scenario, metric, quantity, method, training views, stream) -> the score, and its mark in docs/protocol.md.

    The quantity is "pooled" where the paper's table pools the samples, and "final" where it is a mean over tasks.
    """
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        return {tuple(row[key] for key in _KEY): (float(row["score"]), row["mark"]) for row in csv.DictReader(file)}


def _as_in_the_paper(run: Results) -> bool:
    """On its labels, features and checkpoint, with its stream and evaluator, and every setting at its default."""
    return run["data"]["official"] and not (run["changed"] or run["settings"]["Run.tasks"])


def published_beside(row: Row, views: str, metric: str, quantity: str, stream: str) -> tuple[float, str] | None:
    runs = list(row.on(views).values())
    figure = published().get((runs[0]["scenario"], metric, quantity, row.method, views, stream))
    return figure if figure and all(map(_as_in_the_paper, runs)) else None
