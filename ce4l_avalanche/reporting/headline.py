"""The table that says which method is better, by how much, and at what cost."""

import math
import statistics
from collections.abc import Sequence

from ..results import OF_ROLL_OUTS, Results, Values, has_uneven_tasks
from .columns import Column, at, cell, lines_of, score_column, summaries, values
from .document import Cell, Summary, Table
from .intervals import MIN_PAIRS, Gap, Ranking, Score, rank
from .names import metric_name
from .settings import commonest, listed, only, own_processing, varying
from .study import MAX_LISTED, Row, Study

GAP = "Gap to best (95%)"
RUNS_ONLY = " (runs only)"
SPLITS = {"test": "Test", "val": "Validation"}


def headline_column(study: Study, views: str, metric: str, stream: str | None = None) -> Column:
    title = metric_name(metric) + (f", {study.keys[stream].view}" if stream else "")
    title += " ↓" if study.lower_is_better(metric) else ""
    streams = [stream] if stream else study.main_streams(views)
    return score_column(study, title, views, streams, metric, study.summary)


def storage_column(study: Study, views: str) -> Column:
    """In bytes, unless some run has counted only its numbers."""
    costs = [run["cost"] for row in study.rows for run in row.on(views).values()]
    if any(cost["storage_bytes"] is None and cost["storage_floats"] is not None for cost in costs):
        return Column("Storage (M floats)", views, at("cost", "storage_floats", factor=1e-6))
    return Column("Storage (MB)", views, at("cost", "storage_bytes", factor=1e-6))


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


def _rank(study: Study, rows: Sequence[Row], column: Column) -> Ranking | None:
    rivals = {}
    for row in (row for row in rows if row.competes):
        scores = values(study, row, column).items()
        rivals[row.key] = {repeat: Score(v, row.on(column.views)[repeat]["influence"]) for repeat, v in scores}
    return rank(rivals, column.better == "lower")


def _gap_cell(gap: Gap, digits: int) -> Cell:
    if gap.mean is None:
        return Cell("no shared run")
    if gap.interval is None:
        return Cell(f"{gap.mean:+z.{digits}f} (too few to tell)", Summary(gap.mean, None, gap.pairs))
    low, high = gap.interval
    text = f"{gap.mean:+z.{digits}f} [{low:z.{digits}f}, {high:z.{digits}f}]" + ("" if gap.covers_videos else RUNS_ONLY)
    covers = "videos and runs" if gap.covers_videos else "runs"
    return Cell(text, Summary(gap.mean, None, gap.pairs, low=low, high=high, interval_over=covers))


def _gap_cells(rows: Sequence[Row], ranking: Ranking | None, digits: int) -> list[Cell | None]:
    if ranking is None:
        return [None] * len(rows)
    cells = {key: _gap_cell(gap, digits) for key, gap in ranking.gaps.items()}
    cells[ranking.best] = Cell("equal" if ranking.tied else "best", value=0.0)
    return [cells.get(row.key) for row in rows]


def _what_intervals_cover(ranking: Ranking, best: Results, split: str) -> list[str]:
    gaps = [gap for gap in ranking.gaps.values() if gap.interval]
    notes = []
    if best["influence"] and (over_videos := [gap for gap in gaps if gap.covers_videos]):
        units = f"{best['influence']['count']:,} {split} {best['influence']['unit']}s"
        notes.append(f"The intervals cover the choice of the {units}, and chance in training.")
        if any(gap.pairs == 1 for gap in over_videos):
            notes.append("An interval from a single run covers the first alone.")
    if not all(gap.covers_videos for gap in gaps):
        notes.append(
            f"An interval marked{RUNS_ONLY} is Student's, and leaves out the choice of videos. Its runs are of an "
            "earlier release, or cannot be paired video by video."
        )
    if any(math.isclose(*gap.interval) for gap in gaps if gap.interval):
        notes.append("An interval without width means that the gap is the same in every run, on these videos.")
    return [" ".join(notes)] if notes else []


def _some(names: Sequence[str]) -> str:
    if len(names) > MAX_LISTED:
        return f"{len(names)} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _verdict(rows: Sequence[Row], ranking: Ranking | None, metric: str, digits: int) -> str:
    if ranking is None:
        return ""
    if len(ranking.tied) == len(ranking.gaps):
        return f"All methods have the same {metric}."
    labels = {row.key: row.label for row in rows}
    level = [labels[key] for key in ranking.gaps if key in ranking.level and key not in ranking.tied]
    behind = {key: gap for key, gap in ranking.gaps.items() if key not in ranking.level}
    unsure = [labels[key] for key, gap in behind.items() if gap.interval is None]
    clear = [(abs(gap.mean or 0), labels[key]) for key, gap in behind.items() if gap.interval]
    tied = [labels[key] for key in ranking.tied]
    best, score = labels[ranking.best], metric.removesuffix(".")
    sentences = [f"{best} ties with {_some(tied)} for the best {score}." if tied else f"{best} has the best {score}."]
    if level:
        sentences.append(f"These runs cannot tell it from {_some(level)}.")
    if clear:
        lead, nearest = min(clear)
        nearest += ", the nearest of those that it beats" if len(clear) > 1 else ""
        sentences.append(f"It is {lead:.{digits}f} ahead of {nearest}.")
    if any(gap.interval and gap.pairs == 1 for gap in behind.values()):
        sentences.append("A lead in a single run may not hold with another seed.")
    if unsure:
        sentences.append(
            f"It shares too few runs, of one seed and task order, with {_some(unsure)} to tell. "
            f"That takes {MIN_PAIRS}, or one that can be paired video by video."
        )
    return " ".join(sentences)


def _shared_settings(rows: Sequence[Row], views: str) -> tuple[Values, list[str]]:
    """The usual value of each setting that any method may tune, and a note with those that are worth listing."""
    runs = {row.key: next(iter(row.on(views).values())) for row in rows}
    trained = [row for row in rows if "Run.epochs" in row.tuning]
    usual = commonest([row.tuning for row in trained or rows])
    differing = {name for name in usual if any(row.tuning.get(name, usual[name]) != usual[name] for row in rows)}
    worth_listing = differing | varying(row.tuning for row in trained) | {"Run.epochs"}
    common = only(usual, worth_listing.union(*(run["changed"] for run in runs.values())))
    of_all = {name: value for name, value in common.items() if all(name in row.tuning for row in rows)}
    of_trained = {name: value for name, value in common.items() if name not in of_all}
    unless = ", unless noted" if differing else ""
    groups = {"All methods": of_all, "Methods that train a head": of_trained}
    return usual, [
        f"{whose}{unless}: {listed(settings, rounded=True)}." for whose, settings in groups.items() if settings
    ]


def _footnotes(rows: Sequence[Row], views: str) -> tuple[dict[str, str], list[str]]:
    """What sets a row apart, by its key; and what holds for all the others."""
    usual, general = _shared_settings(rows, views)
    by_row = {}
    devices = {run["cost"]["device"] for row in rows for run in row.on(views).values()}
    for row in rows:
        runs = row.on(views).values()
        apart = {name: value for name, value in row.tuning.items() if usual.get(name, ...) != value}
        remarks = [listed(row.own | own_processing(next(iter(runs))) | apart, rounded=True)]
        if len(plugins := next(iter(runs))["settings"].get("Run.plugins") or ()) > 1:
            remarks.append(f"with the plugins {_some([str(plugin).strip('@()') for plugin in plugins])}")
        remarks += dict.fromkeys(caveat for run in runs for caveat in run["caveats"])
        if len(devices) > 1:
            remarks.append("timed on " + " and ".join(sorted({run["cost"]["device"] for run in runs})))
        if any(remarks):
            by_row[row.key] = f"* {row.label}: {'; '.join(filter(None, remarks))}."
    notes = (note for row in rows for run in row.on(views).values() for note in run["score_notes"])
    return by_row, general + [f"Note: {note}." for note in dict.fromkeys(notes)]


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
    ranking = _rank(study, rows, main)

    columns = {main.title: _score_cells(study, rows, main), GAP: _gap_cells(rows, ranking, digits)}
    beside = [headline_column(study, views, other) for other in other_metrics]
    if has_uneven_tasks(next(iter(methods[0].on(views).values()))):
        pooled = score_column(study, f"{main.title}, pooled", views, study.main_streams(views), metric, "pooled")
        beside.insert(0, pooled)
    beside[:0] = [
        score_column(study, title, views, study.main_streams(views), metric, quantity)
        for title, quantity in (("A_AUC", "a_auc"), ("A_last", "a_last"))
    ]
    for name, better in OF_ROLL_OUTS.items():
        column = score_column(
            study, name.upper() + " ↓" * (better == "lower"), views, study.main_streams(views), metric, name
        )
        beside.append(column._replace(better=better if better == "higher" else None))
    if len(each_view := study.view_streams(views)) > 1:
        beside += [headline_column(study, views, metric, stream) for stream in each_view]
    columns |= {column.title: _score_cells(study, rows, column) for column in beside}

    for name, title, better, places in (("ece", "ECE ↓", "lower", 2), ("unknown_auroc", "Unknown AUROC", "higher", 1)):
        column = Column(title, views, at("confidence", study.split, name), better=better)
        columns[title] = _score_cells(study, rows, column, places)

    # A method that learns nothing forgets nothing, so the least forgetting is not marked as the best.
    forgetting = score_column(study, "Forgetting ↓", views, study.main_streams(views), metric, "forgetting")
    columns[forgetting.title] = _score_cells(study, rows, forgetting._replace(better=None), digits)
    storage, time = storage_column(study, views), time_column(views)
    stored = zip(rows, _cost_cells(study, rows, storage), strict=True)
    columns[storage.title] = [Cell("all data") if row.upper_bound == "joint" else floats for row, floats in stored]
    columns[time.title] = _cost_cells(study, rows, time)
    counts = [len(row.on(views)) for row in methods]
    total = len(study.repeats)
    columns["Runs"] = [
        *(Cell(f"{count} of {total}" if count < total else str(count), value=count) for count in counts),
        None,
    ]

    by_row, general = _footnotes(methods, views)
    if ranking:
        best = next(run for row in rows if row.key == ranking.best for run in row.on(views).values())
        general[:0] = _what_intervals_cover(ranking, best, study.split)
    lines = lines_of(rows, list(columns.values()))
    lines = [line._replace(has_footnote=line.key in by_row) for line in lines]
    verdict = _verdict(rows, ranking, metric_name(metric), digits)
    title = f"{study.split}, trained on {views}"
    return Table(
        title, _caption(study, views), list(columns), lines, verdict, [*by_row.values(), *general]
    ).drop_empty()
