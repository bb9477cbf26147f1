"""The parts that any gin file or stored run may name, and the names under which parts are written down."""

import functools
import sys
from types import ModuleType
from typing import Any

import avalanche.logging
import avalanche.training
import gin
import torch
from avalanche.core import BasePlugin
from avalanche.training.templates import BaseTemplate
from torchvision.transforms import v2

from ... import benchmarks, training
from ...benchmarks import streams
from ...data import Preprocessing, layouts
from ...engine import Acceleration, Annealing, Recipe
from ...errors import InputError
from ...evaluation.wandb_logger import WandBLogger
from ...models import heads
from .gin_state import as_defined, registration
from .run import Run

_OURS_BY_PACKAGE: dict[str, dict[str, Any]] = {
    "ce4l_avalanche.experiment": {"Run": Run},
    "ce4l_avalanche.engine": {"Recipe": Recipe, "Annealing": Annealing},
    "ce4l_avalanche.benchmarks": {
        "Acceleration": Acceleration,
        "MetaWorld": benchmarks.MetaWorld,
        **benchmarks.BUILT_IN,
        **streams.BUILT_IN,
    },
    "ce4l_avalanche.evaluation": {"WandBLogger": WandBLogger},
    "ce4l_avalanche.training": training.BUILT_IN,
    "ce4l_avalanche.models": heads.BUILT_IN,
    "ce4l_avalanche.data.layouts": layouts.BUILT_IN,
    "avalanche.training": {"Naive": avalanche.training.Naive, "JointTraining": avalanche.training.JointTraining},
}
OURS = {name: part for parts in _OURS_BY_PACKAGE.values() for name, part in parts.items()}
"""These short names always mean these parts."""
_SHORT_NAMES = {part: name for name, part in OURS.items()}


def _subclasses_in(module: ModuleType, base: type) -> dict[str, type]:
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    return {f"{module.__name__}.{name}": cls for name, cls in classes.items() if issubclass(cls, base)}


@functools.cache
def catalogue() -> dict[str, Any]:
    """By full name: our parts, torch's optimisers, schedules and transforms, and Avalanche's parts."""
    return {
        **{f"{package}.{name}": part for package, parts in _OURS_BY_PACKAGE.items() for name, part in parts.items()},
        **_subclasses_in(training, training.MethodStrategy),
        **_subclasses_in(torch.optim, torch.optim.Optimizer),
        **_subclasses_in(torch.optim.lr_scheduler, torch.optim.lr_scheduler.LRScheduler),
        **_subclasses_in(avalanche.training.plugins, BasePlugin),
        **_subclasses_in(avalanche.training, BaseTemplate),
        **_subclasses_in(avalanche.logging, avalanche.logging.BaseLogger),
        **_subclasses_in(v2, v2.Transform),
        "ce4l_avalanche.data.Preprocessing": Preprocessing,
        "gin.singleton": gin.config.singleton,
    }


def in_catalogue(target: Any) -> bool:
    return any(part is target for part in catalogue().values())


def defined_name(target: Any) -> str:
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__qualname__', '')}"


def look_inside(start: Any, path: list[str]) -> Any:
    """`start.a.b`, or None. It reads only what is there, so no module's `__getattr__` can import anything."""
    for name in path:
        start = getattr(start, "__dict__", {}).get(name)
    return start


def written_name(target: Any) -> str:
    """A name that means this class or function and no other, in config.gin and in run.json."""
    if target in _SHORT_NAMES:
        return _SHORT_NAMES[target]
    if listed := next((name for name, part in catalogue().items() if part is target), None):
        return listed
    module = sys.modules.get(getattr(target, "__module__", ""))
    found = look_inside(module, getattr(target, "__qualname__", "").split("."))
    if found is not None and as_defined(found) is target:
        return defined_name(target)
    if entry := registration(target):
        return entry.selector
    raise InputError(f"{target!r} has no name by which a run could find it again. Define it at the top of a module.")
