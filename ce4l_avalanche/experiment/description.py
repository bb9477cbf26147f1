"""What run.json and results.json say of a run, apart from its scores."""

from pathlib import Path
from typing import Any, NamedTuple

from ..benchmarks import Benchmark
from .config.settings import Settings
from .store.folder import FORMAT


class Choices(NamedTuple):
    """What is known of a run only once its data has been read."""

    views: str
    epochs: int
    batch_size: int
    fingerprint: str
    evaluator: str | None

    @classmethod
    def of(cls, benchmark: Benchmark) -> "Choices":
        evaluator = benchmark.conventions.get("evaluator")
        return cls("+".join(benchmark.views), benchmark.epochs, benchmark.batch_size, benchmark.fingerprint, evaluator)


def identify(settings: Settings, choices: Choices) -> dict[str, Any]:
    """All that decides the result, with the scenario's choices filled in, so that two ways to ask compare equal."""
    filled_in = {
        "Run.views": choices.views,
        "Run.epochs": settings.run.epochs or choices.epochs,
        "Run.batch_size": settings.run.batch_size or choices.batch_size,
    }
    flat = settings.flat()
    if choices.evaluator and (name := f"{flat['Run.scenario'].removeprefix('@')}.evaluator") in flat:
        filled_in[name] = choices.evaluator
    return {
        "settings": flat | filled_in,
        "users_parts": settings.users_parts(),
        "data": {"fingerprint": choices.fingerprint},
    }


def _changed(flat: dict[str, Any], settings: Settings, benchmark: Benchmark) -> dict[str, Any]:
    """The settings that are not the defaults, but for those that already show in the run's names."""
    usual = settings.defaults() | {"Run.epochs": benchmark.epochs, "Run.batch_size": benchmark.batch_size}
    scenario = flat["Run.scenario"].removeprefix("@")
    naming = {f"{scenario}.{name}" for variant in benchmark.variants.values() for name in variant}
    naming.add(f"{scenario}.evaluator")  # It shows in the conventions.
    naming |= settings.released
    naming |= {name for name in flat if name.startswith("Run.") and name not in usual}
    return {name: value for name, value in flat.items() if name not in naming and usual.get(name, ...) != value}


def describe(settings: Settings, benchmark: Benchmark) -> dict[str, Any]:
    run = settings.run
    choices = Choices.of(benchmark)
    identity = identify(settings, choices)
    brought = {task: [benchmark.classes[label] for label in new] for task, new in benchmark.new_classes.items()}
    streams = [name for name in benchmark.rows if name == "train" or name in benchmark.stream_tasks]
    return {
        "format": FORMAT,
        "scenario": benchmark.name,
        "method": run.method,
        "views": choices.views,
        "seed": run.seed,
        "order_seed": benchmark.design.order_seed,
        "simulated": benchmark.simulated,
        "tasks": benchmark.tasks,
        "stream": {"name": benchmark.design.title, "tasks": benchmark.tasks, "classes": brought},
        "continues": None,
        "conventions": dict(benchmark.conventions),
        "data": {
            "name": Path(run.data).name if run.data else "demo",
            "layout": benchmark.layout.name,
            "fingerprint": benchmark.fingerprint,
            "official": benchmark.official,
            "samples": {name: [len(rows) for rows in benchmark.rows[name].values()] for name in streams},
            "notes": benchmark.notes,
        },
        "settings": identity["settings"],
        "changed": _changed(identity["settings"], settings, benchmark),
        "shared_parts": settings.shared_parts(),
        "users_parts": identity["users_parts"],
    }
