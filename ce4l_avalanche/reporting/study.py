"""Runs that belong in one table, sorted into rows."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, cast

from ..results import Description, Results, Values, keys_of, view_streams
from ..sizes import byte_count
from .names import METHODS, method_name
from .settings import as_key, briefly, listed, only, sort_settings, tell_namesakes_apart, varying

LABEL_ONLY = "label only"
MAX_LISTED = 10
_MAX_VARIANT_LETTERS = 32


def _classes_by_task(run: Description) -> dict[str, list[str]]:
    """Only under a stream by class, whose tasks have the same names in every order."""
    return run["stream"]["classes"] if run["stream"]["by"] == "class" else {}


class Repeat(NamedTuple):
    """A seed, a task order, and whatever the user's parts declare as repeats. Runs are averaged and paired by these."""

    seed: int
    order_seed: int
    order: tuple[str, ...]
    draws: str

    @classmethod
    def of(cls, run: Description) -> "Repeat":
        classes = _classes_by_task(run)
        order = tuple("+".join(classes.get(task) or [task]) for task in run["tasks"])
        repeats = [name for name, role in run["roles"].items() if "repeat" in role]
        draws = [name for name in repeats if name.rpartition(".")[0] in run["users_parts"]]
        return cls(run["seed"], run["order_seed"], order, listed(only(run["settings"], draws)))


@dataclass
class Row:
    """A method under one set of settings."""

    key: str
    """Its name in report.csv."""
    label: str
    method: str = LABEL_ONLY
    own: Values = field(default_factory=dict)
    """Those of the method's own settings that are not the defaults, or that tell it from another row."""
    tuning: Values = field(default_factory=dict)
    runs: dict[str, dict[Repeat, Results]] = field(default_factory=dict)
    """By training views."""
    upper_bound: str | None = None

    @property
    def competes(self) -> bool:
        """Joint and the oracle are upper bounds, and no rivals."""
        return self.key != LABEL_ONLY and not self.upper_bound

    def on(self, views: str) -> dict[Repeat, Results]:
        return self.runs.get(views, {})


class Study:
    """Finished runs on one problem. `repeats` includes those of the unfinished ones."""

    def __init__(self, results: Sequence[Results], repeats: set[Repeat]) -> None:
        self.first = results[0]
        self.problem = sort_settings(self.first).problem
        self.repeats = sorted(repeats)
        self.views = sorted({run["views"] for run in results}, key=lambda views: (views.count("+"), views))
        self.keys = {name: key for run in results for name, key in keys_of(run).items()}
        self.headlines = {run["views"]: run["headline"] for run in results if run["headline"]}
        """By training views."""
        headline = self.headlines[self.first["views"]]
        self.split, self.summary = headline["split"], headline["summary"]
        scored = (metric for run in results for metric in run["scores"].get(headline["streams"][0], ()))
        self.metrics = list(dict.fromkeys([headline["metric"], *scored]))
        self.memory = byte_count(memory) if (memory := self.problem.get("Run.memory")) else None
        self.left_out = 0
        """How many runs have the same row, views and repeat as another."""
        self._orders_by_seeds = Counter(seeds_and_order[:2] for seeds_and_order in {repeat[:3] for repeat in repeats})

        by_method = defaultdict(list)
        for run in results:
            by_method[run["method"]].append(run)
        places = {method: place for place, method in enumerate(METHODS)}
        methods = sorted(by_method, key=lambda method: (places.get(method, len(places)), method))
        self.rows = [row for method in methods for row in self._rows_of(method, by_method[method])]
        self.label_only = Row(LABEL_ONLY, "Label only")
        """Its scores are the same under every method, so it takes any run of each repeat."""
        for run in sorted(results, key=lambda run: 0 in run["data"]["samples"]["train"]):  # Not all know it.
            self.label_only.runs.setdefault(run["views"], {}).setdefault(Repeat.of(run), run)

    def _rows_of(self, method: str, runs: Sequence[Results]) -> list[Row]:
        kinds = [sort_settings(run) for run in runs]
        differing = varying(kind.own | kind.tuning for kind in kinds)
        rows: dict[str, Row] = {}
        for run, kind in zip(runs, kinds, strict=True):
            telling = only(kind.own | kind.tuning, differing)
            identity = as_key(telling)
            if identity not in rows:
                own = only(kind.own, differing | {*run["changed"], *run["from_budget"]})
                key = f"{method} ({listed(own | telling)})" if own or telling else method
                rows[identity] = Row(key, briefly(telling), method, own, kind.tuning, {}, run["upper_bound"])
            by_repeat = rows[identity].runs.setdefault(run["views"], {})
            self.left_out += by_repeat.setdefault(Repeat.of(run), run) is not run
        _name_variants(method, list(rows.values()))
        return list(rows.values())

    def lower_is_better(self, metric: str) -> bool:
        return metric in self.first["lower_is_better"]

    def repeat_name(self, repeat: Repeat) -> str:
        words = [repeat.draws] if repeat.draws else []
        if self._orders_by_seeds[repeat[:2]] > 1:
            words.append(f"order {' > '.join(repeat.order)}")
        elif repeat.order_seed != repeat.seed:
            words.append(f"order {repeat.order_seed}")
        return f"{repeat.seed} ({', '.join(words)})" if words else str(repeat.seed)

    def repeats_but(self, present: Container[Repeat] = ()) -> list[str]:
        """The names of the first few that are not `present`."""
        absent = list(islice((repeat for repeat in self.repeats if repeat not in present), MAX_LISTED + 1))
        return [*map(self.repeat_name, absent[:MAX_LISTED]), *["..."] * (len(absent) > MAX_LISTED)]

    def view_streams(self, views: str) -> list[str]:
        """In the reported split, the stream of each view that was trained on."""
        return view_streams(self.keys, self.split, views.split("+"))

    def main_streams(self, views: str) -> list[str]:
        """Those behind the headline."""
        return self.headlines[views]["streams"]


def _name_variants(method: str, rows: Sequence[Row]) -> None:
    """Each row's label holds the settings that tell it apart. Where those are too long, a number stands for them."""
    variants = [row.label for row in rows]
    numbered = len(set(variants)) < len(rows) or max(map(len, variants)) > _MAX_VARIANT_LETTERS
    for number, row in enumerate(rows, 1):
        words = [f"variant {number}" if numbered else row.label]
        if row.upper_bound == "oracle" and "oracle" not in words[0]:
            words.append("oracle")
        variant = ", ".join(filter(None, words))
        row.label = f"{method_name(method)} ({variant})" if variant else method_name(method)


def problem_key(run: Description, but: Container[str] = ()) -> str:
    """Equal for runs on one problem, `but` for some settings."""
    problem = {name: value for name, value in sort_settings(run).problem.items() if name not in but}
    classes = sorted(name for brought in _classes_by_task(run).values() for name in brought)
    data = [run["simulated"], run["data"]["history"], sorted(run["tasks"]), classes]
    earlier = sorted(run["continues"]["tasks"]) if run["continues"] else None
    return as_key([run["scenario"], data, earlier, problem])


def studies_of(runs: Sequence[Description]) -> list[Study]:
    """One for each problem that has a finished run. Smaller budgets come first, and those on validation alone last."""
    tell_namesakes_apart(runs)
    groups = defaultdict(list)
    for run in runs:
        groups[problem_key(run)].append(run)
    studies = []
    for group in groups.values():
        if finished := [cast(Results, run) for run in group if "scores" in run]:
            studies.append(Study(finished, set(map(Repeat.of, group))))
    return sorted(studies, key=lambda study: (bool(study.problem.get("Run.val_only")), study.memory or 0))
