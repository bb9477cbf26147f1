"""What `ce4l tune --space` searches."""

import ast
import math
import re
from dataclasses import dataclass
from random import Random
from typing import Any

from ...errors import InputError
from .grid_plan import swept_bindings

_RANGES = ("uniform", "loguniform", "int", "logint")
_FORMS = "uniform(0, 1), loguniform(1e-4, 1e-2), int(1, 8), logint(8, 512) or a list such as [8, 16]"


@dataclass
class Axis:
    """One setting, with either a `kind` of range between two `values`, or with no kind a choice among bindings."""

    name: str
    kind: str | None
    values: list[Any]

    def suggest(self, trial: Any) -> Any:
        if self.kind is None:
            return trial.suggest_categorical(self.name, self.values)
        draw = trial.suggest_int if self.kind.endswith("int") else trial.suggest_float
        return draw(self.name, *self.values, log=self.kind.startswith("log"))

    @property
    def size(self) -> float:
        """How many values it has."""
        if self.kind is None:
            return len(self.values)
        return self.values[1] - self.values[0] + 1 if self.kind.endswith("int") else math.inf

    def draw(self, rng: Random) -> Any:
        """Any of them with equal chance."""
        if self.kind is None:
            return rng.choice(self.values)
        return (rng.randint if self.kind.endswith("int") else rng.uniform)(*self.values)

    def binding(self, value: Any) -> str:
        return f"{self.name}={value!r}" if self.kind else value


def _bounds(text: str, kind: str, inside: str) -> list[Any]:
    try:
        low, high = ast.literal_eval(inside)
    except (ValueError, SyntaxError, TypeError):
        raise InputError(f"--space {text!r}: write two numbers in the brackets, as in {_FORMS}.") from None
    whole = kind.endswith("int")
    if not all(type(bound) in ((int,) if whole else (int, float)) and math.isfinite(bound) for bound in (low, high)):
        raise InputError(f"--space {text!r}: the bounds of {kind} must be {'whole ' if whole else ''}numbers.")
    if low >= high or (kind.startswith("log") and low <= 0):
        raise InputError(f"--space {text!r}: give the lower bound first, and on a log scale keep it above 0.")
    return [low, high] if whole else [float(low), float(high)]


def parse_axis(text: str) -> Axis:
    name, _, values = (part.strip() for part in text.partition("="))
    kind, inside = call.groups() if (call := re.fullmatch(r"(\w+)\s*\((.*)\)", values)) else (None, values)
    if kind in _RANGES:
        return Axis(name, kind, _bounds(text, kind, inside))
    try:
        if kind in (None, "choice"):
            listed = inside if kind is None or inside.lstrip().startswith("[") else f"[{inside}]"
            return Axis(name, None, list(dict.fromkeys(swept_bindings(f"{name}={listed}"))))
    except InputError:
        pass
    raise InputError(f"--space {text!r}: write Name.param=, and then {_FORMS}.")
