"""The figures in the CE4L paper's tables."""

import csv
import functools
from pathlib import Path

from ..results import Results
from .document import Cell, Line, Table
from .study import Row, Study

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


TABLE_31 = (
    "These are not our runs. They used ViT-B/16 with ImageNet-21k weights at 224 pixels, over seeds 1 to 5. Training "
    "masked the classes that a batch lacks, so figures from Si-Blurry's own code do not compare. In the code that the "
    "table rests on, CODA-Prompt's later components never reach the optimiser, and MISA's trains only two of "
    "DualPrompt's experts; ours copies neither fault. FlyPrompt's row is not in the table, but from arXiv 2602.01976, "
    "at second hand."
)


def table_31(study: Study) -> Table | None:
    """For a study under Si-Blurry, on all the classes of one of that table's data sets."""
    run = study.first
    data = run["data"]["layout"], str(sum(map(len, run["stream"]["classes"].values())))
    with Path(__file__).with_name("table31.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["data"], row["classes"]) == data]
    if not rows or not any("a_last" in entry for scores in run["scores"].values() for entry in scores.values()):
        return None
    lines = [
        Line(row["method"], row["method"], [Cell(row[n], value=float(row[n])) for n in ("a_auc", "a_last")], False)
        for row in rows
    ]
    return Table("published", f"As published on {data[0]}: CE4L, Table 31", ["A_AUC", "A_last"], lines, "", [TABLE_31])
