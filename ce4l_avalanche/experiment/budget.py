"""`Run.memory` and `Run.exemplars`: what a run's methods keep beside the model, and holding them to a limit."""

from typing import Any

from torch import Tensor, nn

from ..benchmarks import Benchmark
from ..engine.criterion import Criterion
from ..engine.strategy import Strategy, added_plugins, model_of
from ..errors import InputError, UnsuitableError
from ..parts import name_of, parameters
from ..sizes import byte_count, rough_size
from ..training import Budget, Method, MethodStrategy
from ..training.state import bytes_in_state, storage_of
from .config.run import Run
from .config.settings import Settings
from .monitor import Monitor
from .store.checkpoint import RunCheckpointPlugin, unsaved_parts


def methods_of(strategy: Strategy) -> list[Any]:
    """Its plugins, without those that any run has."""
    return [p for p in added_plugins(strategy) if not isinstance(p, Criterion | Monitor | RunCheckpointPlugin)]


def _in_slot(strategy: Strategy) -> list[Tensor]:
    """Such as a router's statistics, or a readout. Trained parameters count as the model."""
    slot = getattr(model_of(strategy), "slot", nn.Module())
    saved = slot.state_dict()
    return [buffer for name, buffer in slot.named_buffers() if name in saved]


def numbers_kept(strategy: Strategy) -> int | None:
    """None where a part's state is not known."""
    if unsaved_parts(strategy):
        return None
    return sum(map(Tensor.numel, _in_slot(strategy))) + sum(map(storage_of, [strategy, *methods_of(strategy)]))


def bytes_kept(strategy: Strategy) -> int | None:
    """What those take, with each symmetric matrix counted once."""
    if unsaved_parts(strategy):
        return None
    parts = [strategy, *methods_of(strategy)]
    of_parts = (part.storage_bytes() if isinstance(part, Method) else bytes_in_state(part) for part in parts)
    return sum(buffer.nbytes for buffer in _in_slot(strategy)) + sum(of_parts)


def _room_left(run: Run, methods: list[Method], strategy: Strategy, benchmark: Benchmark) -> int | None:
    if run.memory is None:
        return None
    needed = sum(method.bytes_needed(model_of(strategy), benchmark) for method in methods)
    if needed > byte_count(run.memory):
        raise UnsuitableError(
            f"{run.method} would keep {rough_size(needed)}, and Run.memory is {run.memory}. "
            "Raise that, or give the method or its head a smaller size."
        )
    return byte_count(run.memory) - needed


def apply_budget(settings: Settings, strategy: Strategy, benchmark: Benchmark) -> None:
    """Refuse what cannot fit. A method that can choose its size gets all the room that the others leave."""
    run = settings.run
    if run.memory is None and run.exemplars is None:
        return
    if unsaved := unsaved_parts(strategy):
        raise UnsuitableError(
            f"{unsaved[0].__name__} does not say what it keeps, so it cannot be held to a budget. Give it a "
            "state_dict and a load_state_dict, or leave out Run.memory and Run.exemplars."
        )
    methods = [method for method in methods_of(strategy) if isinstance(method, Method)]
    budget = Budget(_room_left(run, methods, strategy, benchmark), run.exemplars)
    fillers = []
    for method in methods:
        try:
            chosen = method.fill(budget, model_of(strategy), benchmark)
        except InputError as error:
            raise UnsuitableError(str(error)) from None
        owner = type(strategy if isinstance(strategy, MethodStrategy) and strategy.method is method else method)
        fillers += [name_of(owner)] * bool(chosen)
        for argument, value in chosen.items():
            name = settings.name(("", owner), argument)
            settings.from_budget[name] = value
            default = parameters(owner)[argument].default if argument in parameters(owner) else None
            if (("", owner), argument) in settings.given and settings.flat()[name] not in (value, default):
                settings.notes.append(f"the budget overrules {name}")
    if len(fillers) > 1 and run.memory is not None:
        raise UnsuitableError(f"{' and '.join(fillers)} would each fill Run.memory. Use one of them.")


def require_within_budget(run: Run, strategy: Strategy) -> None:
    """For a method that did not say beforehand how much it needs."""
    if run.memory is not None and (kept := bytes_kept(strategy) or 0) > byte_count(run.memory):
        raise UnsuitableError(
            f"{run.method} now keeps {rough_size(kept)}, and Run.memory is {run.memory}, so this run gets no score. "
            "Give the method a smaller size, or a fill() that chooses one."
        )
