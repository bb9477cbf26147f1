"""Looking into a part: a class or function, which may come with some of its arguments already chosen.

Such a part is a `functools.partial`, or a gin reference, which has the same `func` and `keywords`.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

Parameters = dict[str, inspect.Parameter]


def class_of(part: Any) -> Any:
    """The class or function itself."""
    return part if isinstance(part, type) else getattr(part, "func", part)


def chosen_arguments(part: Any) -> dict[str, Any]:
    return {} if class_of(part) is part else dict(part.keywords)


def name_of(part: Any) -> str:
    target = class_of(part)
    return getattr(target, "__name__", type(target).__name__)


@functools.lru_cache(maxsize=1024)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except (NameError, AttributeError):  # An annotation that only a type checker can read.
        return inspect.signature(function)


def _named(parameters: list[inspect.Parameter]) -> Parameters:
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def constructors(target: Any) -> list[tuple[Parameters, bool]]:
    """The named parameters of each `__init__` of a class, its own first, and whether that takes **kwargs.

    A function has one entry.
    """
    if isinstance(target, type):
        methods = [vars(base)["__init__"] for base in target.__mro__ if "__init__" in vars(base)]
        lists = [list(_signature(method).parameters.values())[1:] for method in methods if inspect.isfunction(method)]
    elif inspect.isbuiltin(target):
        return [({}, True)]
    else:
        lists = [list(_signature(target).parameters.values())]
    return [(_named(found), any(p.kind is p.VAR_KEYWORD for p in found)) for found in lists] or [({}, False)]


def parameters(part: Any) -> Parameters:
    """What a part takes by name. That includes the parameters of a base class to which it forwards **kwargs."""
    found: Parameters = {}
    for own, forwards in constructors(class_of(part)):
        found |= {name: parameter for name, parameter in own.items() if name not in found}
        if not forwards:
            break
    return found


def still_open(part: Any, name: str) -> bool:
    """Whether a part has this parameter, and its value has not been chosen."""
    return name in parameters(part) and name not in chosen_arguments(part)


def is_literal(value: Any) -> bool:
    """Whether a value can be written into a gin file as it is."""
    if type(value) in (list, tuple):
        return all(map(is_literal, value))
    return type(value) in (type(None), bool, int, str) or (type(value) is float and not math.isnan(value))
