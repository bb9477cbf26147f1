"""The figures in the CE4L paper's tables."""

import csv
import functools
from pathlib import Path

_KEY = ("scenario", "metric", "quantity", "method", "views", "stream")


@functools.cache
def published() -> dict[tuple[str, ...], tuple[float, str]]:
    """(scenario, metric, quantity, method, training views, stream) -> the score, and its mark in docs/protocol.md.

    The quantity is "pooled" where the paper's table pools the samples, and "final" where it is a mean over tasks.
    """
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        return {tuple(row[key] for key in _KEY): (float(row["score"]), row["mark"]) for row in csv.DictReader(file)}


def paper_methods() -> list[str]:
    """In the order of the paper's rows."""
    return list(dict.fromkeys(key[_KEY.index("method")] for key in published()))
