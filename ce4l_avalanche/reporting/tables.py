"""The tables that the paper makes of a study."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from .published import published
from .render import Entry, Table
from .study import LABEL_ONLY, Results, Seed, Study

Reader = Callable[[Results], float | None]
Better = Literal["higher", "lower"]
QUANTITIES = {
    "final": "final average",
    "pooled": "pooled",
    "average_incremental": "average incremental",
    "anytime_auc": "area under the anytime curve",
    "forgetting": "forgetting",
    "forward_transfer": "forward transfer",
    "future": "future tasks",
}
_LABEL_ONLY_QUANTITIES = {"final": "label_only", "pooled": "label_only_pooled"}
COSTS = {
    "parameters (M)": ("parameters", 1e-6),
    "trainable in the last task (M)": ("trainable_parameters", 1e-6),
    "storage (M floats)": ("storage_floats", 1e-6),
    "ms a batch": ("ms_per_batch", 1),
    "training (s)": ("train_seconds", 1),
}


class Column(NamedTuple):
    title: str
    views: str
    """Those that its runs trained on."""
    read: Reader
    read_label_only: Reader | None = None


def _at(*path: str, factor: float = 1) -> Reader:
    def read(run: Results) -> float | None:
        value: Any = run
        for key in path:
            value = (value or {}).get(key)
        return None if value is None else value * factor

    return read


def _better(study: Study, metric: str) -> Better:
    return "lower" if study.lower_is_better(metric) else "higher"


def _entry(study: Study, by_seed: dict[Seed, float | None]) -> Entry | None:
    known = {seed: value for seed, value in by_seed.items() if value is not None}
    if not known:
        return None
    numbers = list(known.values())
    return Entry(
        statistics.fmean(numbers), statistics.pstdev(numbers), len(known), [*map(str, sorted(study.seeds - set(known)))]
    )


def _cell(study: Study, row: str, column: Column) -> Entry | None:
    read = column.read_label_only if row == LABEL_ONLY else column.read
    if read is None:
        return None
    return _entry(study, {seed: read(run) for seed, run in study.by_seed(row, column.views).items()})


def _competes(row: str) -> bool:
    """Joint and the oracle are upper bounds, and no rivals."""
    return row != LABEL_ONLY and not row.startswith("joint") and "router=oracle" not in row


def _mark_the_best(table: Table, better: Better) -> None:
    for column in zip(*(entries for row, entries in table.rows.items() if _competes(row)), strict=True):
        rivals = [entry for entry in column if entry]
        if len(rivals) > 1:
            best = (min if better == "lower" else max)(entry.mean for entry in rivals)
            for entry in rivals:
                entry.best = entry.mean == best


def _table(study: Study, title: str, columns: Sequence[Column], better: Better | None) -> Table:
    rows = {row: [_cell(study, row, column) for column in columns] for row in (*study.runs, LABEL_ONLY)}
    table = Table(title, [column.title for column in columns], rows)
    if better:
        _mark_the_best(table, better)
    return table


def _scores(study: Study, streams: Sequence[str], metric: str, quantity: str) -> Table:
    fixed: dict[str, Better] = {"forgetting": "lower", "forward_transfer": "higher"}
    better = fixed.get(quantity) or _better(study, metric)
    baseline = _LABEL_ONLY_QUANTITIES.get(quantity)
    places = [(views, stream) for views in study.views for stream in streams]
    columns = []
    for views, stream in places:
        label_only = _at("scores", stream, metric, baseline) if baseline else None
        columns.append(Column(f"{views} → {stream}", views, _at("scores", stream, metric, quantity), label_only))
    table = _table(study, f"{metric}: {QUANTITIES[quantity]} ({better} is better)", columns, better)
    if study.first["data"]["official"]:
        _add_published(study, table, places, metric, quantity)
    return table


def _add_published(study: Study, table: Table, places: Sequence[tuple[str, str]], metric: str, quantity: str) -> None:
    """Only beside runs with the default settings. `places` are the columns' training views and streams."""
    for row in study.runs:
        method = row.partition(" ")[0]
        for (views, stream), entry in zip(places, table.rows[row], strict=True):
            figure = published().get((study.first["scenario"], metric, quantity, method, views, stream))
            if entry and figure and not any(run["changed"] for run in study.by_seed(row, views).values()):
                entry.published, entry.mark = figure


def _by_task(study: Study, stream: str, metric: str) -> Table:
    def reader(task: str, row_of: Callable[[dict[str, Any]], list[float | None]]) -> Reader:
        return lambda run: dict(
            zip(run["stream_tasks"][stream], row_of(run["scores"][stream][metric]), strict=True)
        ).get(task)

    views = study.views[-1]
    columns = []
    for task in sorted(study.first["stream_tasks"][stream]):
        at_the_end = reader(task, lambda scores: scores["matrix"][-1])
        label_only = reader(task, lambda scores: scores["label_only_by_task"])
        columns.append(Column(task, views, at_the_end, label_only))
    return _table(study, f"{metric}: by task at the end, {views} → {stream}", columns, _better(study, metric))


def _cotraining(study: Study, metric: str) -> Table:
    """Training on all the views against training on the scored view alone, seed by seed."""
    together = study.views[-1]
    streams = [stream for stream in study.streams if "+" in together and stream.partition("_")[2] in study.views]

    def gain(row: str, stream: str) -> Entry | None:
        read = _at("scores", stream, metric, "label_only" if row == LABEL_ONLY else "final")
        alone = {seed: read(run) for seed, run in study.by_seed(row, stream.partition("_")[2]).items()}
        gains: dict[Seed, float | None] = {}
        for seed, run in study.by_seed(row, together).items():
            score, baseline = read(run), alone.get(seed)
            if score is not None and baseline is not None:
                gains[seed] = baseline - score if study.lower_is_better(metric) else score - baseline
        return _entry(study, gains)

    rows = {row: [gain(row, stream) for stream in streams] for row in (*study.runs, LABEL_ONLY)}
    return Table(f"{metric}: gain from co-training on {together} (higher is better)", streams, rows)


def _view_gap(study: Study, splits: Sequence[str], metric: str) -> Table:
    columns = [
        Column(f"{views} → {split}", views, _at("cross_view", split, metric, "gap"))
        for views in study.views
        for split in splits
        if split in ("val", "test")
    ]
    return _table(study, f"{metric}: gap from the trained view to the unseen (lower is better)", columns, "lower")


def _excluded(study: Study, metric: str) -> Table:
    columns = []
    for views in study.views:
        for stream in study.first["excluded"]:
            path = "excluded", stream, "scores", metric
            columns.append(Column(f"{views} → {stream}", views, _at(*path, "final"), _at(*path, "label_only")))
    return _table(study, f"{metric}: tasks left out of the stream", columns, _better(study, metric))


def _routing(study: Study) -> Table:
    columns = [
        Column(f"{views} → {stream}", views, _at("router", stream, "accuracy"))
        for views in study.views
        for stream in study.streams
    ]
    return _table(study, "Router accuracy", columns, "higher")


def _cost(study: Study) -> Table:
    views = study.views[-1]
    columns = [Column(title, views, _at("cost", key, factor=factor)) for title, (key, factor) in COSTS.items()]
    return _table(study, f"Cost, trained on {views}", columns, None)


def tables_of(study: Study) -> list[Table]:
    """All that have any entry."""
    headline = study.metrics[0]
    splits = list(dict.fromkeys(stream.partition("_")[0] for stream in study.streams))
    tables = []
    for split in splits:
        streams = [stream for stream in study.streams if stream.partition("_")[0] == split]
        tables += [_scores(study, streams, metric, "final") for metric in study.metrics]
        tables += [_scores(study, streams, headline, quantity) for quantity in QUANTITIES if quantity != "final"]
    tables += [
        _by_task(study, study.streams[0], headline),
        _cotraining(study, headline),
        _view_gap(study, splits, headline),
        _excluded(study, headline),
        _routing(study),
        _cost(study),
    ]
    return [table for table in tables if any(any(entries) for entries in table.rows.values())]
