"""What run.json and results.json say of a run, apart from its scores."""

from pathlib import Path

from avalanche.training import JointTraining

from ..benchmarks import Benchmark
from ..engine.strategy import Strategy, caveats_of, takes_steps
from ..results import Description, Values
from ..roles import Role
from .config.settings import Settings
from .store.identity import Identity
from .store.upgrades import FORMAT, fingerprint_like


def identify(settings: Settings, benchmark: Benchmark) -> Identity:
    """With the scenario's choices filled in, so that two ways to ask compare equal."""
    flat = settings.flat() | {
        "Run.views": "+".join(benchmark.chosen_views),
        "Run.epochs": settings.run.epochs or benchmark.epochs,
        "Run.batch_size": settings.run.batch_size or benchmark.batch_size,
    }
    resolved = {settings.of_scenario(name): value for name, value in benchmark.resolved.items()}
    flat |= {name: value for name, value in resolved.items() if name in flat}
    return Identity(flat, settings.users_parts(), benchmark.fingerprint)


def differences(stored: Identity, settings: Settings, benchmark: Benchmark, parent: str | None = None) -> list[str]:
    """How the run of these `settings` differs from a `stored` one."""
    fingerprint = fingerprint_like(stored.fingerprint, benchmark)
    incidental = [name for name, role in settings.roles().items() if Role.INCIDENTAL in role]
    now = identify(settings, benchmark)._replace(fingerprint=fingerprint, parent=parent)
    return now.differences(stored, settings.defaults(), incidental)


def _changed(flat: Values, settings: Settings, benchmark: Benchmark) -> Values:
    """The settings that are not the defaults, but for those that already show in the run's names or conventions."""
    usual = settings.defaults() | {"Run.epochs": benchmark.epochs, "Run.batch_size": benchmark.batch_size}
    usual |= dict.fromkeys(["Run.memory", "Run.exemplars"])
    shown = {
        settings.of_scenario(name) for names in (benchmark.resolved, *benchmark.variants.values()) for name in names
    }
    shown |= settings.adopted | ({f"Run.{name}" for name in vars(settings.run)} - set(usual))
    return {name: value for name, value in flat.items() if name not in shown and usual.get(name, ...) != value}


def _unused(settings: Settings, strategy: Strategy) -> list[str]:
    idle = [] if takes_steps(strategy) else [name for name, role in settings.roles().items() if Role.TRAINING in role]
    return [name for name in settings.flat() if name in idle or name in settings.from_budget]


def describe(settings: Settings, benchmark: Benchmark, strategy: Strategy) -> Description:
    run, design = settings.run, benchmark.design
    identity, roles = identify(settings, benchmark), settings.roles()
    brought = {task: [benchmark.classes[label] for label in new] for task, new in benchmark.new_classes.items()}
    streams = [name for name in benchmark.rows if name == "train" or name in benchmark.stream_tasks]
    is_told = any(getattr(plugin, "is_told_the_task", False) for plugin in strategy.plugins)
    return {
        "format": FORMAT,
        "scenario": benchmark.name,
        "method": f"{run.method}",
        "upper_bound": "joint" if isinstance(strategy, JointTraining) else "oracle" if is_told else None,
        "views": benchmark.views_title,
        "seed": run.seed,
        "order_seed": design.order_seed,
        "simulated": benchmark.simulated,
        "tasks": benchmark.tasks,
        "stream": {
            "name": design.title,
            "by": design.stream.by,
            "holdout": design.holdout,
            "tasks": benchmark.tasks,
            "classes": brought,
        },
        "continues": None,
        "conventions": dict(benchmark.conventions),
        "caveats": caveats_of(strategy, benchmark),
        "data": {
            "name": Path(run.data).name if run.data else "demo",
            "layout": benchmark.layout.name,
            "fingerprint": benchmark.fingerprint,
            "history": benchmark.fingerprint,
            "official": benchmark.official,
            "samples": {name: [len(rows) for rows in benchmark.rows[name].values()] for name in streams},
            "notes": list(benchmark.notes),
        },
        "settings": identity.settings,
        "roles": {name: roles[name].words() for name in identity.settings},
        "changed": _changed(identity.settings, settings, benchmark),
        "unused": _unused(settings, strategy),
        "from_budget": {name: value for name, value in settings.from_budget.items() if value is not None},
        "lacked": settings.lacked,
        "shared_parts": settings.shared_parts(),
        "users_parts": identity.users_parts,
    }
