"""What gin may set on a part, and the checks on one binding."""

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from avalanche.training.templates import BaseTemplate, SupervisedTemplate

from ...benchmarks import Benchmark
from ...data import Layout
from ...errors import InputError, suggest
from ...parts import Parameters, constructors, parameters
from .gin_state import registration
from .references import Call, Constant, Reference
from .run import Run
from .statements import Binding
from .writing import literal

_PLAIN_TYPES = (int, float, bool, str, type(None), Path)
_LATER_OPTIONS = {"label", "split_column", "feature_key", "lmdb_dtype"}
"""A user's scenario may have had a setting of such a name before `Benchmark` did."""


def _given_by_the_run(target: Any) -> set[str]:
    if isinstance(target, type) and issubclass(target, Benchmark):
        its_own = {name for own, _ in constructors(target)[: -len(constructors(Benchmark))] for name in own}
        return set(parameters(Benchmark)) - (its_own & _LATER_OPTIONS)
    if isinstance(target, type) and issubclass(target, Layout):
        return set(parameters(Layout))
    if isinstance(target, type) and issubclass(target, BaseTemplate):
        return {"method", *parameters(SupervisedTemplate)}
    return set()


def bindable(target: Any) -> Parameters:
    """The parameters that gin may set. Those that say where the data is, and a strategy's loop, come from `Run`."""
    closed = _given_by_the_run(target)
    if entry := registration(target):
        closed |= set(entry.denylist or ())
        closed |= set(parameters(target)) - set(entry.allowlist or parameters(target))
    return {name: parameter for name, parameter in parameters(target).items() if name not in closed}


def _takes_any_name(target: Any) -> bool:
    """Whether it has **kwargs that end in no base class with a fixed list of parameters."""
    return not _given_by_the_run(target) and all(forwards for _, forwards in constructors(target))


def _fits(value: Any, hint: Any) -> bool:
    """False only where the value surely does not suit the annotation."""
    if isinstance(value, Constant):
        return _fits(value.value, hint)
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if isinstance(value, Call):  # What a function returns is not known yet, but a class gives no plain value.
        return not isinstance(value.reference.func, type) or not (hint in _PLAIN_TYPES or origin is Literal)
    if origin is Literal:
        return value in members
    if origin in (Sequence, list):
        return isinstance(value, list | tuple) and all(_fits(item, members[0]) for item in value if members)
    if origin is Callable or type in (hint, origin):
        return isinstance(value, Reference)
    if hint in _PLAIN_TYPES:
        return type(value) is hint or (hint is float and type(value) is int)
    return True


def _wanted(hint: Any) -> str:
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_wanted, typing.get_args(hint)))
    if origin is Literal:
        return " or ".join(map(repr, typing.get_args(hint)))
    if origin is Callable or type in (hint, origin):
        return "a reference such as @Name"
    if origin in (Sequence, list) and typing.get_args(hint):
        return f"a list, with each entry {_wanted(typing.get_args(hint)[0])}"
    return "None" if hint is type(None) else inspect.formatannotation(hint).replace("pathlib.", "")


def check_binding(binding: Binding, target: Any, value: Any) -> None:
    """Refuse an unknown parameter, a value of the wrong type, and a path with a backslash escape."""
    where = binding.where
    name = f"{binding.owner}.{binding.parameter}"
    known = bindable(target)
    if binding.parameter not in known:
        if _takes_any_name(target) and binding.parameter not in parameters(target):
            return
        if binding.parameter in parameters(Run):
            hint = f" Use Run.{binding.parameter}."
        else:
            hint = suggest(binding.parameter, known) or f" It has: {', '.join(known) or 'none'}."
        raise InputError(f"{where}: unknown gin name {name!r}.{hint}")
    hint = known[binding.parameter].annotation
    hint = typing.get_args(hint)[0] if typing.get_origin(hint) is typing.Annotated else hint
    if not _fits(value, hint):
        raise InputError(f"{where}: {name} is {literal(value)}. It must be {_wanted(hint)}.")
    is_ours = getattr(target, "__module__", "").startswith(__name__.partition(".")[0])
    if is_ours and isinstance(value, str) and not value.replace("\u3000", "").replace("\xa0", "").isprintable():
        raise InputError(f"{where}: {name} is {value!r}, with a backslash escape. Use forward slashes.")
