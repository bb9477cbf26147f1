"""One quantity of each run, summed up as a column of cells."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..results import Results, mean_over
from .document import Cell, Line, Summary
from .intervals import leaders
from .published import published_beside
from .study import Repeat, Row, Study

Reader = Callable[[Results], float | None]
Better = Literal["higher", "lower"]
_LABEL_ONLY = {"final": "label_only", "pooled": "label_only_pooled"}


class Column(NamedTuple):
    title: str
    views: str
    """Those that its runs trained on."""
    read: Reader
    read_label_only: Reader | None = None
    better: Better | None = None
    """Without it, nothing is bold."""
    in_paper: tuple[str, str, str] | None = None
    """The metric, quantity and stream under which the paper may have a figure."""


def at(*path: str, factor: float = 1) -> Reader:
    def read(run: Results) -> float | None:
        value: Any = run
        for key in path:
            value = (value or {}).get(key)
        return None if value is None else value * factor

    return read


def direction(study: Study, metric: str) -> Better:
    return "lower" if study.lower_is_better(metric) else "higher"


def score_column(study: Study, title: str, views: str, streams: Sequence[str], metric: str, quantity: str) -> Column:
    """A quantity of results.json, as the mean over `streams`."""

    def reader(name: str) -> Reader:
        return lambda run: mean_over(run["scores"], list(streams), metric, name)

    label_only = reader(_LABEL_ONLY[quantity]) if quantity in _LABEL_ONLY else None
    fixed: dict[str, Better] = {"forgetting": "lower", "forward_transfer": "higher"}
    in_paper = (metric, quantity, streams[0]) if len(streams) == 1 else None
    return Column(title, views, reader(quantity), label_only, fixed.get(quantity) or direction(study, metric), in_paper)


def values(study: Study, row: Row, column: Column) -> dict[Repeat, float]:
    read = column.read_label_only if row is study.label_only else column.read
    if read is None:
        return {}
    return {repeat: value for repeat, run in row.on(column.views).items() if (value := read(run)) is not None}


def summarise(study: Study, by_repeat: Mapping[Repeat, float]) -> Summary | None:
    if not by_repeat:
        return None
    numbers = list(by_repeat.values())
    missing = ", ".join(study.repeats_but(by_repeat))
    return Summary(statistics.fmean(numbers), statistics.pstdev(numbers), len(numbers), missing)


def summaries(study: Study, rows: Sequence[Row], column: Column) -> list[Summary | None]:
    """One for each row, with the best marked and the published figures added."""
    found = [summarise(study, values(study, row, column)) for row in rows]
    means = {row.key: summary.mean for row, summary in zip(rows, found, strict=True) if summary and row.competes}
    best = leaders(means, column.better == "lower") if column.better else []
    for row, summary in zip(rows, found, strict=True):
        if summary:
            summary.best = row.key in best and len(best) < len(means)
        if summary and column.in_paper and (figure := published_beside(row, column.views, *column.in_paper)):
            summary.published, summary.protocol_mark = figure
    return found


def cell(summary: Summary | None, digits: int, name_missing: bool = False) -> Cell | None:
    if summary is None:
        return None
    text = f"{summary.mean:z.{digits}f}"
    if summary.seeds > 1:
        text += f" ± {summary.std:.{digits}f}"
    if name_missing and summary.missing_seeds:
        text += f" (no seed {summary.missing_seeds})"
    if summary.published is not None:
        text += f" [paper {summary.published:.2f}{summary.protocol_mark}]"
    return Cell(text, summary)


def lines_of(rows: Sequence[Row], columns: Sequence[Sequence[Cell | None]]) -> list[Line]:
    return [Line(row.key, row.label, [cells[i] for cells in columns], row.competes) for i, row in enumerate(rows)]
