"""Runs that belong in one table, sorted into rows."""

import json
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from .published import paper_methods

Results = dict[str, Any]
LABEL_ONLY = "label only"
_OF_THE_METHOD = {"Run.method", "Run.strategy", "Run.plugins"}
_OF_THE_RUN = {"Run.seed", "Run.order_seed", "Run.views"}


class Seed(NamedTuple):
    """One repeat of a run."""

    seed: int
    order: int

    @classmethod
    def of(cls, run: Results) -> "Seed":
        return cls(run["seed"], run["order_seed"])

    def __str__(self) -> str:
        return str(self.seed) if self.order == self.seed else f"{self.seed} (order {self.order})"


def _is_shared(name: str, run: Results) -> bool:
    return name.rpartition(".")[0] in run["shared_parts"] and name not in _OF_THE_METHOD | _OF_THE_RUN


def shared_settings(run: Results) -> dict[str, Any]:
    """Those that all methods in a table must agree on."""
    return {name: value for name, value in run["settings"].items() if _is_shared(name, run)}


def method_settings(run: Results) -> dict[str, Any]:
    settings = run["settings"].items()
    return {name: value for name, value in settings if not _is_shared(name, run) and name not in _OF_THE_RUN}


def tell_namesakes_apart(runs: Sequence[Results]) -> None:
    """Where runs use classes of one name from different modules, the full name becomes one of their settings."""
    full_names = defaultdict(set)
    for run in runs:
        for short, full in run["users_parts"].items():
            full_names[short].add(full)
    for run in runs:
        for short, full in run["users_parts"].items():
            if len(full_names[short]) > 1:
                run["settings"][f"{short}.class"] = full


def varying(everyone: Iterable[dict[str, Any]]) -> set[str]:
    """The settings that do not have one value throughout."""
    everyone = list(everyone)
    names = {name for settings in everyone for name in settings}
    return {name for name in names if any(other.get(name) != everyone[0].get(name) for other in everyone)}


def listed(settings: dict[str, Any], names: Container[str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items() if name in names)


def study_key(run: Results) -> str:
    """Runs may be averaged only if this is equal."""
    shared = [run["scenario"], run["simulated"], run["data"]["fingerprint"], shared_settings(run)]
    return json.dumps(shared, sort_keys=True)


class Study:
    """Finished runs with one `study_key`. `seeds` includes those of the unfinished ones."""

    def __init__(self, results: Sequence[Results], seeds: set[Seed]) -> None:
        self.first = results[0]
        self.seeds = seeds
        self.views = sorted({run["views"] for run in results}, key=lambda views: (views.count("+"), views))
        self.streams = list(dict.fromkeys(stream for run in results for stream in run["scores"]))
        self.metrics = list(self.first["scores"][self.streams[0]])
        self.runs: dict[str, dict[str, dict[Seed, Results]]] = {}
        """row -> training views -> seed -> run. A row is a method under one set of its own settings."""
        self.repeated = 0
        """How many runs are left out, because another has the same row, views and seed."""

        by_method = defaultdict(list)
        for run in results:
            by_method[run["method"]].append(run)
        places = {method: place for place, method in enumerate(paper_methods())}
        for method in sorted(by_method, key=lambda method: (places.get(method, len(places)), method)):
            self._add_rows(method, by_method[method])

    def _add_rows(self, method: str, runs: Sequence[Results]) -> None:
        differing = varying(map(method_settings, runs))
        for run in runs:
            variant = listed(method_settings(run), differing | set(run["changed"]))
            row = f"{method} ({variant})" if variant else method
            by_seed = self.runs.setdefault(row, {}).setdefault(run["views"], {})
            if Seed.of(run) in by_seed:
                self.repeated += 1
            else:
                by_seed[Seed.of(run)] = run

    def by_seed(self, row: str, views: str) -> dict[Seed, Results]:
        """The label-only row is the same under every method, so it takes any run of each seed."""
        rows = self.runs.values() if row == LABEL_ONLY else [self.runs[row]]
        return {seed: run for by_views in rows for seed, run in by_views.get(views, {}).items()}

    def lower_is_better(self, metric: str) -> bool:
        return metric in self.first["lower_is_better"]
