"""Runs that belong in one table, and the tables that the paper makes of them."""

import csv
import functools
import statistics
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..evaluation.continual import LOWER_IS_BETTER
from .grid import PAPER_METHODS
from .render import Entry, Table

Results = dict[str, Any]
Reader = Callable[[Results], float | None]
Column = tuple[str, Reader]
"""The training views of the runs in a column, and how to read its value from one."""
LABEL_ONLY = "label only"
PER_RUN = {"Run.method", "Run.strategy", "Run.plugins", "Run.seed", "Run.views"}
QUANTITIES = {"final": "final average", "pooled": "pooled", "forgetting": "forgetting"}
QUANTITIES |= {"forward_transfer": "forward transfer", "future": "future tasks"}
COSTS = {
    "parameters (M)": ("parameters", 1e-6),
    "trainable in the last task (M)": ("trainable_parameters", 1e-6),
    "storage (M floats)": ("storage_floats", 1e-6),
    "ms a batch": ("ms_per_batch", 1),
    "training (s)": ("train_seconds", 1),
}


def split_settings(run: Results) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that all methods in a table must share, and the method's own."""
    shared = ("Run", "Acceleration", run["settings"]["Run.scenario"].removeprefix("@"))
    common = {k: v for k, v in run["settings"].items() if k.partition(".")[0] in shared and k not in PER_RUN}
    return common, {k: v for k, v in run["settings"].items() if k not in common and k not in ("Run.seed", "Run.views")}


def differences(own: dict[str, Any], everyone: Sequence[dict[str, Any]], changed: Container[str]) -> str:
    """The settings that are not the defaults, or in which some of `everyone` differ from `own`."""
    shown = (name for name in own if name in changed or any(other.get(name) != own[name] for other in everyone))
    return ", ".join(f"{name}={own[name]}" for name in shown)


@functools.cache
def _published() -> dict[tuple[str, ...], tuple[float, str]]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        return {tuple(row[:5]): (float(row[5]), row[6]) for row in list(csv.reader(file))[1:]}


def _at(*path: str) -> Reader:
    def read(run: Results) -> float | None:
        value: Any = run
        for key in path:
            value = (value or {}).get(key)
        return value

    return read


class Study:
    """`runs[row][views][seed]`, where a row is a method under one set of its own settings."""

    def __init__(self, results: Sequence[Results], seeds: set[int]) -> None:
        self.first, self.seeds, self.repeated = results[0], seeds, 0
        self.runs: dict[str, dict[str, dict[int, Results]]] = {}
        rank = {method: place for place, method in enumerate(PAPER_METHODS)}
        own = {id(run): split_settings(run)[1] for run in results}
        for run in sorted(results, key=lambda run: (rank.get(run["method"], len(rank)), run["method"])):
            variant = differences(
                own[id(run)], [own[id(r)] for r in results if r["method"] == run["method"]], run["changed"]
            )
            by_seed = self.runs.setdefault(run["method"] + (f" ({variant})" if variant else ""), {}).setdefault(
                run["views"], {}
            )
            self.repeated += by_seed.setdefault(run["seed"], run) is not run
        self.views = sorted({run["views"] for run in results}, key=lambda views: (views.count("+"), views))
        self.streams = list(dict.fromkeys(stream for run in results for stream in run["scores"]))
        self.metrics = list(self.first["scores"][self.streams[0]])

    def entry(self, values: dict[int, float | None]) -> Entry | None:
        known = {seed: value for seed, value in values.items() if value is not None}
        if not known:
            return None
        numbers = list(known.values())
        return Entry(statistics.fmean(numbers), statistics.pstdev(numbers), len(known), sorted(self.seeds - set(known)))

    def values(self, row: str, views: str, read: Reader) -> dict[int, float | None]:
        """The label-only row is the same under every method, so it takes any run of each seed."""
        rows = self.runs.values() if row == LABEL_ONLY else [self.runs[row]]
        return {seed: read(run) for by_views in rows for seed, run in by_views.get(views, {}).items()}

    def _table(self, title: str, columns: dict[str, Column], baseline: dict[str, Column], sign: int) -> Table:
        rows = {row: [self.entry(self.values(row, *column)) for column in columns.values()] for row in self.runs}
        upper_bounds = [row for row in rows if row.startswith("joint") or "router=oracle" in row]
        for column in zip(*(entries for row, entries in rows.items() if row not in upper_bounds), strict=True):
            rivals = [entry for entry in column if entry] if sign else []
            for entry in rivals if len(rivals) > 1 else []:
                entry.best = sign * entry.mean == max(sign * rival.mean for rival in rivals)
        rows[LABEL_ONLY] = [self.entry(self.values(LABEL_ONLY, *baseline[c])) if baseline else None for c in columns]
        return Table(title, list(columns), rows)

    def _columns(self, streams: Sequence[str], reader: Callable[[str], Reader]) -> dict[str, Column]:
        return {f"{views} → {stream}": (views, reader(stream)) for views in self.views for stream in streams}

    def _scores(self, streams: Sequence[str], metric: str, quantity: str) -> Table:
        lower = quantity == "forgetting" or (metric in LOWER_IS_BETTER and quantity != "forward_transfer")
        baseline = {"final": "label_only", "pooled": "label_only_pooled"}.get(quantity)
        table = self._table(
            f"{metric}: {QUANTITIES[quantity]} ({'lower' if lower else 'higher'} is better)",
            self._columns(streams, lambda stream: _at("scores", stream, metric, quantity)),
            self._columns(streams, lambda stream: _at("scores", stream, metric, baseline)) if baseline else {},
            -1 if lower else 1,
        )
        # The paper's association table pools the questions; its other tables are read as means over tasks.
        if self.first["data"]["official"] and quantity == (
            "pooled" if self.first["scenario"] == "association" else "final"
        ):
            for row, entries in table.rows.items():
                for column, entry in zip(table.columns, entries, strict=True):
                    key = (self.first["scenario"], metric, row.partition(" ")[0], *column.split(" → "))
                    runs = self.runs.get(row, {}).get(key[3], {}).values()
                    if entry and key in _published() and not any(run["changed"] for run in runs):
                        entry.published, entry.mark = _published()[key]
        return table

    def _cotraining(self, metric: str) -> Table:
        """Training on all the views against training on the scored view alone, seed by seed."""
        both, sign = self.views[-1], -1 if metric in LOWER_IS_BETTER else 1
        streams = [stream for stream in self.streams if "+" in both and stream.partition("_")[2] in self.views]
        rows: dict[str, list[Entry | None]] = {row: [] for row in (*self.runs, LABEL_ONLY)}
        for row, entries in rows.items():
            for stream in streams:
                read = _at("scores", stream, metric, "label_only" if row == LABEL_ONLY else "final")
                together, alone = self.values(row, both, read), self.values(row, stream.partition("_")[2], read)
                pairs = {seed: (score, alone.get(seed)) for seed, score in together.items()}
                entries.append(
                    self.entry({s: sign * (a - b) for s, (a, b) in pairs.items() if a is not None and b is not None})
                )
        return Table(f"{metric}: gain from co-training on {both} (higher is better)", streams, rows)

    def _by_task(self, stream: str, metric: str) -> Table:
        def reader(task: str, label_only: bool) -> Reader:
            def read(run: Results) -> float | None:
                scores = run["scores"][stream][metric]
                return (scores["label_only_by_task"] if label_only else scores["matrix"][-1])[run["tasks"].index(task)]

            return read

        columns = [
            {task: (self.views[-1], reader(task, flag)) for task in sorted(self.first["tasks"])}
            for flag in (False, True)
        ]
        sign = -1 if metric in LOWER_IS_BETTER else 1
        return self._table(f"{metric}: by task at the end, {self.views[-1]} → {stream}", columns[0], columns[1], sign)

    def _all_tables(self) -> Iterator[Table]:
        headline, sign = self.metrics[0], -1 if self.metrics[0] in LOWER_IS_BETTER else 1
        splits = list(dict.fromkeys(stream.partition("_")[0] for stream in self.streams))
        for split in splits:
            streams = [stream for stream in self.streams if stream.startswith(f"{split}_")]
            yield from (self._scores(streams, metric, "final") for metric in self.metrics)
            yield from (self._scores(streams, headline, quantity) for quantity in list(QUANTITIES)[1:])
        yield self._by_task(self.streams[0], headline)
        yield self._cotraining(headline)
        gaps = self._columns(
            [s for s in splits if s in ("val", "test")], lambda s: _at("cross_view", s, headline, "gap")
        )
        yield self._table(f"{headline}: gap from the trained view to the unseen (lower is better)", gaps, {}, -1)
        left_out = [
            self._columns(
                list(self.first["excluded"]), functools.partial(_excluded, metric=headline, quantity=quantity)
            )
            for quantity in ("final", "label_only")
        ]
        yield self._table(f"{headline}: tasks left out of the stream", left_out[0], left_out[1], sign)
        yield self._table("Router accuracy", self._columns(self.streams, lambda s: _at("router", s, "accuracy")), {}, 1)
        costs = {name: (self.views[-1], _scaled(_at("cost", key), factor)) for name, (key, factor) in COSTS.items()}
        yield self._table(f"Cost, trained on {self.views[-1]}", costs, {}, 0)

    def tables(self) -> list[Table]:
        return [table for table in self._all_tables() if any(any(entries) for entries in table.rows.values())]


def _excluded(stream: str, metric: str, quantity: str) -> Reader:
    return _at("excluded", stream, "scores", metric, quantity)


def _scaled(read: Reader, factor: float) -> Reader:
    return lambda run: None if (value := read(run)) is None else value * factor
