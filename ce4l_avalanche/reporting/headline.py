"""The table that says which method is better, by how much, and at what cost."""

import math
import statistics
from collections.abc import Sequence

from .columns import Column, at, cell, lines_of, score_column, summaries, values
from .document import Cell, Summary, Table
from .intervals import MIN_PAIRS, Gap, Ranking, rank
from .names import metric_name
from .settings import commonest, listed, only, own_processing, varying
from .study import MAX_LISTED, Row, Study

GAP = "Gap to best (95%)"
SPLITS = {"test": "Test", "val": "Validation"}


def headline_column(study: Study, views: str, metric: str, stream: str | None = None) -> Column:
    title = metric_name(metric) + (f", {study.keys[stream].view}" if stream else "")
    title += " ↓" if study.lower_is_better(metric) else ""
    streams = [stream] if stream else study.main_streams(views)
    return score_column(study, title, views, streams, metric, study.summary)


def storage_column(views: str) -> Column:
    return Column("Storage (M floats)", views, at("cost", "storage_floats", factor=1e-6))


def time_column(views: str) -> Column:
    return Column("Training (s)", views, at("cost", "train_seconds"))


def ranked_rows(study: Study, views: str) -> list[Row]:
    """The upper bounds, and then the rivals from the best down."""
    column = headline_column(study, views, study.metrics[0])
    sign = 1 if column.better == "lower" else -1

    def place(row: Row) -> tuple[bool, float]:
        scores = values(study, row, column)
        return row.competes, sign * statistics.fmean(scores.values()) if scores else float("inf")

    return sorted((row for row in study.rows if row.on(views)), key=place)


def _digits(found: Sequence[Summary | None]) -> int:
    largest = max((abs(summary.mean) for summary in found if summary), default=0)
    return 1 if largest >= 10 or largest == 0 else 2 if largest >= 1 else 3


def _score_cells(study: Study, rows: Sequence[Row], column: Column, digits: int | None = None) -> list[Cell | None]:
    found = summaries(study, rows, column)
    digits = digits or _digits(found)
    return [cell(summary, digits) for summary in found]


def _cost_cells(study: Study, rows: Sequence[Row], column: Column) -> list[Cell | None]:
    def rounded(cost: float) -> str:
        return f"{cost:,.0f}" if cost >= 100 else "<0.001" if 0 < cost < 0.001 else f"{cost:.3g}"

    return [Cell(rounded(summary.mean), summary) if summary else None for summary in summaries(study, rows, column)]


def _gap_cell(gap: Gap, digits: int) -> Cell:
    if gap.mean is None:
        return Cell("no shared run")
    if gap.interval is None:
        return Cell(f"{gap.mean:+z.{digits}f} (too few to tell)", Summary(gap.mean, None, gap.pairs))
    low, high = gap.interval
    text = f"{gap.mean:+z.{digits}f} [{low:z.{digits}f}, {high:z.{digits}f}]"
    return Cell(text, Summary(gap.mean, None, gap.pairs, low=low, high=high))


def _gap_cells(rows: Sequence[Row], ranking: Ranking | None, digits: int) -> list[Cell | None]:
    if ranking is None:
        return [None] * len(rows)
    cells = {key: _gap_cell(gap, digits) for key, gap in ranking.gaps.items()}
    cells[ranking.best] = Cell("equal" if ranking.all_equal else "best")
    return [cells.get(row.key) for row in rows]


def _some(names: Sequence[str]) -> str:
    if len(names) > MAX_LISTED // 2:
        return f"{len(names)} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _verdict(rows: Sequence[Row], ranking: Ranking | None, metric: str, digits: int) -> str:
    if ranking is None:
        return ""
    if ranking.all_equal:
        return f"All methods have the same {metric}."
    labels = {row.key: row.label for row in rows}
    level = [labels[key] for key in ranking.gaps if key in ranking.level]
    behind = {key: gap for key, gap in ranking.gaps.items() if key not in ranking.level}
    unsure = [labels[key] for key, gap in behind.items() if gap.interval is None]
    clear = [(abs(gap.mean or 0), labels[key]) for key, gap in behind.items() if gap.interval]
    sentences = [f"{labels[ranking.best]} has the best {metric}."]
    if level:
        sentences.append(f"These runs cannot tell it from {_some(level)}.")
    if clear:
        lead, nearest = min(clear)
        nearest += ", the nearest of those that it beats" if len(clear) > 1 else ""
        sentences.append(f"It is {lead:.{digits}f} ahead of {nearest}.")
    if unsure:
        sentences.append(f"It shares too few runs with {_some(unsure)} to tell: that takes {MIN_PAIRS}.")
    return " ".join(sentences)


def _footnotes(rows: Sequence[Row], views: str) -> tuple[dict[str, str], list[str]]:
    """What sets a row apart, by its key; and what holds for all the others."""
    usual = commonest([row.tuning for row in rows])
    by_row = {}
    changed = set()
    devices = {run["cost"]["device"] for row in rows for run in row.on(views).values()}
    for row in rows:
        runs = row.on(views).values()
        changed |= set(next(iter(runs))["changed"])
        apart = {name: value for name, value in row.tuning.items() if usual.get(name, ...) != value}
        remarks = [listed(row.own | own_processing(next(iter(runs))) | apart)]
        remarks += dict.fromkeys(caveat for run in runs for caveat in run["caveats"])
        if len(devices) > 1:
            remarks.append("timed on " + " and ".join(sorted({run["cost"]["device"] for run in runs})))
        if any(remarks):
            by_row[row.key] = f"* {row.label}: {'; '.join(filter(None, remarks))}."
    differing = varying(row.tuning for row in rows)
    common = only(usual, changed | differing | {"Run.epochs"})
    return by_row, [f"{'Unless noted' if differing else 'All methods'}: {listed(common)}."]


def _caption(study: Study, views: str) -> str:
    split = study.split
    caption = f"{SPLITS.get(split, split)} scores after the last task, trained on {views}"
    if study.summary == "pooled":
        caption += ", over all classes" if study.first["stream"]["by"] == "class" else ", over all samples"
    return caption + (", as the mean of the views" if len(study.main_streams(views)) > 1 else "")


def headline(study: Study, views: str) -> Table:
    methods = ranked_rows(study, views)
    rows = [*methods, study.label_only]
    metric, *other_metrics = study.metrics
    main = headline_column(study, views, metric)
    digits = _digits(summaries(study, rows, main))
    ranking = rank({row.key: values(study, row, main) for row in rows if row.competes}, main.better == "lower")

    columns = {main.title: _score_cells(study, rows, main), GAP: _gap_cells(rows, ranking, digits)}
    beside = [headline_column(study, views, other) for other in other_metrics]
    if len(each_view := study.view_streams(views)) > 1:
        beside += [headline_column(study, views, metric, stream) for stream in each_view]
    columns |= {column.title: _score_cells(study, rows, column) for column in beside}

    # A method that learns nothing forgets nothing, so the least forgetting is not marked as the best.
    forgetting = score_column(study, "Forgetting ↓", views, study.main_streams(views), metric, "forgetting")
    columns[forgetting.title] = _score_cells(study, rows, forgetting._replace(better=None), digits)
    storage, time = storage_column(views), time_column(views)
    stored = zip(rows, _cost_cells(study, rows, storage), strict=True)
    columns[storage.title] = [Cell("all data") if row.upper_bound == "joint" else floats for row, floats in stored]
    columns[time.title] = _cost_cells(study, rows, time)
    counts = [len(row.on(views)) for row in methods]
    total = len(study.repeats)
    columns["Runs"] = [*(Cell(f"{count} of {total}" if count < total else str(count)) for count in counts), None]

    by_row, general = _footnotes(methods, views)
    if ranking and any(gap.interval and math.isclose(*gap.interval) for gap in ranking.gaps.values()):
        general.append("An interval without width means that the gap is the same in every run, on these videos.")
    lines = lines_of(rows, list(columns.values()))
    lines = [line._replace(label=f"{line.label}*") if line.key in by_row else line for line in lines]
    verdict = _verdict(rows, ranking, metric_name(metric), digits)
    title = f"{study.split}, trained on {views}"
    return Table(
        title, _caption(study, views), list(columns), lines, verdict, [*by_row.values(), *general]
    ).drop_empty()
