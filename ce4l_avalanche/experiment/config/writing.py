"""Writing bound values: as gin text, and as the JSON values that runs are compared by."""

import math
from collections.abc import Callable
from typing import Any

from .catalogue import written_name
from .references import Call, Constant, Reference
from .statements import Macro, Mention

Namer = Callable[[Any], str]


def literal(value: Any, name: Namer = written_name) -> str:
    """Text that gin reads back as this value."""
    if isinstance(value, Call):
        return f"{literal(value.reference, name)}()"
    if isinstance(value, Reference):
        return "@" + "/".join([*value.scopes, name(value.func)])
    if isinstance(value, Mention):
        return "@" + "/".join([*value.scopes, value.name]) + ("()" if value.called else "")
    if isinstance(value, Constant | Macro):
        return f"%{value.name}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key, name)}: {literal(item, name)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(literal(item, name) for item in value)}]"
    if isinstance(value, tuple):
        return "(" + " ".join(f"{literal(item, name)}," for item in value) + ")"
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"  # gin has no word for infinity.
    return repr(value)


def as_json(value: Any, name: Namer) -> Any:
    if isinstance(value, Constant) and isinstance(value.value, int | float | str):
        return as_json(value.value, name)
    if isinstance(value, dict):
        return {key if isinstance(key, str) else literal(key, name): as_json(v, name) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, name) for item in value]
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return literal(value, name)
