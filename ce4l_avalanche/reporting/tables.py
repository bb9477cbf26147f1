"""The detailed tables that the paper makes of a study."""

from collections.abc import Callable, Sequence
from typing import Any

from ..benchmarks.streams.base import natural
from ..results import Results, StreamKey, unseen_tasks
from .columns import Column, Reader, at, cell, direction, lines_of, score_column, summaries, summarise, values
from .document import Cell, Table
from .headline import SPLITS
from .names import metric_name
from .study import LABEL_ONLY, Row, Study

QUANTITIES = {
    "final": "final average",
    "pooled": "pooled",
    "average_incremental": "average incremental",
    "anytime_auc": "area under the anytime curve",
    "forgetting": "forgetting",
    "forward_transfer": "forward transfer",
    "future": "future tasks",
}
COSTS = {
    "parameters (M)": ("parameters", 1e-6),
    "trainable in the last task (M)": ("trainable_parameters", 1e-6),
    "storage (M floats)": ("storage_floats", 1e-6),
    "storage (MB)": ("storage_bytes", 1e-6),
    "ms a batch": ("ms_per_batch", 1),
    "training (s)": ("train_seconds", 1),
}


def _table(study: Study, title: str, columns: Sequence[Column], digits: int = 2) -> Table:
    rows = [*study.rows, study.label_only]
    cells = [[cell(found, digits, name_missing=True) for found in summaries(study, rows, c)] for c in columns]
    return Table(title, title, [column.title for column in columns], lines_of(rows, cells))


def _scores(study: Study, group: StreamKey, metric: str, quantity: str) -> Table:
    columns = [
        score_column(study, f"{views} → {stream}", views, [stream], metric, quantity)
        for views in study.views
        for stream, key in study.keys.items()
        if key._replace(view=None) == group
    ]
    table = _table(study, f"{metric}: {QUANTITIES[quantity]} ({columns[0].better} is better)", columns)
    table.caption = f"{SPLITS.get(group.split, group.split)}{f' ({group.kind})' if group.kind else ''}, {table.title}"
    return table


def _by_task(study: Study, metric: str) -> Table:
    views = study.views[-1]
    stream = study.main_streams(views)[0]

    def reader(task: str, row_of: Callable[[dict[str, Any]], list[float | None]]) -> Reader:
        def read(run: Results) -> float | None:
            if stream not in run["scores"]:
                return None
            return dict(zip(run["stream_tasks"][stream], row_of(run["scores"][stream][metric]), strict=True)).get(task)

        return read

    columns = []
    any_run = next(iter(study.label_only.on(views).values()))
    for task in sorted(any_run["stream_tasks"].get(stream, ())):
        at_the_end = reader(task, lambda scores: scores["matrix"][-1])
        label_only = reader(task, lambda scores: scores["label_only_by_task"])
        columns.append(Column(task, views, at_the_end, label_only, direction(study, metric)))
    return _table(study, f"{metric}: by task at the end, {views} → {stream}", columns)


def _cotraining(study: Study, metric: str) -> Table:
    """Training on all the views against training on the scored view alone, repeat by repeat."""
    together = study.views[-1]
    streams = [name for name, key in study.keys.items() if "+" in together and key.view in study.views and not key.kind]
    sign = -1 if study.lower_is_better(metric) else 1

    def gain(row: Row, stream: str) -> Cell | None:
        column = score_column(study, stream, together, [stream], metric, "final")
        alone = values(study, row, column._replace(views=study.keys[stream].view or ""))
        shared = {repeat: score for repeat, score in values(study, row, column).items() if repeat in alone}
        gains = {repeat: sign * (score - alone[repeat]) for repeat, score in shared.items()}
        return cell(summarise(study, gains), 2, name_missing=True)

    rows = [*study.rows, study.label_only]
    title = f"{metric}: gain from co-training on {together} (higher is better)"
    return Table(title, title, streams, lines_of(rows, [[gain(row, stream) for row in rows] for stream in streams]))


def _view_gap(study: Study, metric: str) -> Table:
    columns = [
        Column(f"{views} → {split}", views, at("cross_view", split, metric, "gap"), better="lower")
        for views in study.views
        for split in ("test", "val")
    ]
    return _table(study, f"{metric}: gap from the trained view to the unseen (lower is better)", columns)


def _excluded(study: Study, metric: str) -> Table:
    columns = []
    for views in study.views:
        for stream in study.first["excluded"]:
            path = "excluded", stream, "scores", metric
            readers = at(*path, "final"), at(*path, "label_only")
            columns.append(Column(f"{views} → {stream}", views, *readers, direction(study, metric)))
    return _table(study, f"{metric}: tasks left out of the stream", columns)


def unseen_table(study: Study) -> Table:
    """Each kitchen or person, say, that was scored and never trained on."""
    views, metric = study.views[-1], study.metrics[0]
    streams = study.view_streams(views)
    runs = [run for row in study.rows for run in row.on(views).values()]

    def reader(stream: str, task: str) -> Reader:
        return lambda run: unseen_tasks(run, stream).get(task, {}).get(metric)

    columns = []
    for stream in streams:
        for task in sorted({task for run in runs for task in unseen_tasks(run, stream)}, key=natural):
            title = f"{task}, {study.keys[stream].view}" if len(streams) > 1 else task
            columns.append(Column(title, views, reader(stream, task), better=direction(study, metric)))
    title = f"{SPLITS.get(study.split, study.split)} {metric_name(metric)} on each task that was never trained on"
    return _table(study, title, columns, digits=1).drop_empty()


def _routing(study: Study) -> Table:
    columns = [
        Column(f"{views} → {stream}", views, at("router", stream, "accuracy"), better="higher")
        for views in study.views
        for stream in study.keys
    ]
    return _table(study, "Router accuracy", columns)


def _cost(study: Study) -> Table:
    views = study.views[-1]
    columns = [Column(title, views, at("cost", key, factor=factor)) for title, (key, factor) in COSTS.items()]
    return _table(study, f"Cost, trained on {views}", columns, digits=3)


def _contents(table: Table) -> tuple[Any, ...]:
    """The methods' means, as far as they are shown."""
    means = [
        (line.key, column, round(entry.numbers.mean, 3))
        for line in table.lines
        for column, entry in zip(table.columns, line.cells, strict=True)
        if entry and entry.numbers and line.key != LABEL_ONLY
    ]
    return tuple(means)


def detailed_tables(study: Study) -> tuple[list[Table], list[Table]]:
    """Those to show, and those that say nothing: they hold only zeros, or repeat a table above them."""
    metric = study.metrics[0]
    tables = []
    groups = {key._replace(view=None) for key in study.keys.values()}
    for group in sorted(groups, key=lambda group: (bool(group.kind), group.split)):
        tables += [_scores(study, group, each, "final") for each in study.metrics]
        tables += [_scores(study, group, metric, quantity) for quantity in QUANTITIES if quantity != "final"]
    tables += [_by_task(study, metric), _cotraining(study, metric), _view_gap(study, metric), _excluded(study, metric)]
    tables += [_routing(study), _cost(study)]

    shown, silent, seen = [], [], set()
    for table in tables:
        contents = _contents(table.drop_empty())
        if any(mean for _, _, mean in contents) and contents not in seen:
            shown.append(table)
        else:
            silent.append(table)
        seen.add(contents)
    return shown, silent
