"""A model's arguments as JSON in run.json, with any classes by name, and the way back."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError
from ..config.catalogue import in_catalogue, written_name
from ..config.gin_state import as_defined, constants
from ..config.names import StoredNames
from ..config.references import Bindings, Call, Constant, Reference
from ..config.settings import Settings, plain_defaults
from ..config.statements import leaves


def encode(value: Any) -> Any:
    """One argument as JSON."""
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, Constant):
        return {"constant": value.name}
    if isinstance(value, Call):
        return {"call": encode(value.reference)}
    if isinstance(value, Reference):
        return {"part": written_name(value.func), "scopes": list(value.scopes)}
    if isinstance(value, partial):
        return {"partial": encode([value.func, value.args, value.keywords])}
    if hasattr(value, "__qualname__"):
        return {"part": written_name(as_defined(value)), "scopes": []}
    raise InputError(
        f"The model's arguments hold a {type(value).__name__}, which a run cannot store. Use JSON values and classes."
    )


def store_model(arguments: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The entries of run.json from which `StoredModel` gets the scenario and these arguments back."""
    scenario = settings.scenario.func
    keys = list(settings.bindings.reached_from(arguments))
    has_users_code = not in_catalogue(scenario) or any(callable(value) for value in arguments.values())
    if has_users_code:  # It may call anything that the user decorated.
        keys += settings.helper_keys
    bound = [
        [scope, written_name(target), encode(settings.bindings.table[scope, target])]
        for scope, target in dict.fromkeys(keys)
        if (scope, target) in settings.bindings.table and target is not scenario
    ]
    parts = [*(target for _, target in keys), *(leaf for leaf in leaves(arguments) if isinstance(leaf, type))]
    theirs = [part for part in parts if not in_catalogue(part) and part is not scenario]
    defaults = {written_name(target): encode(plain_defaults(target)) for target in theirs}
    model = {name: encode(value) for name, value in arguments.items()}
    return {"scenario": written_name(scenario), "model": model, "bindings": bound, "defaults": defaults}


class StoredModel:
    """What `store_model` wrote. Each name goes through `names`, which refuses all that a stored run may not call."""

    def __init__(self, stored: dict[str, Any], names: StoredNames, where: str) -> None:
        self._names = names
        self._where = where
        self.bindings = Bindings()
        self.scenario = names.find_to_call(stored["scenario"], where)
        self._arguments = {name: self._decode(value) for name, value in stored["model"].items()}
        for scope, owner, values in stored["bindings"]:
            self.bindings.table[scope, names.find(owner, where)] = self._decode(values)
        for owner, values in stored.get("defaults", {}).items():
            self._keep_defaults(names.find(owner, where), self._decode(values))

    def _keep_defaults(self, target: Any, in_training: dict[str, Any]) -> None:
        """The user may since have edited a default. The weights were trained with the old one."""
        now = plain_defaults(target)
        for name, value in in_training.items():
            if name in now and now[name] != value:
                self.bindings.table.setdefault(("", target), {}).setdefault(name, value)

    def arguments(self) -> dict[str, Any]:
        return copy.deepcopy(self._arguments)

    def _decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self._decode(item) for item in value]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self._decode(items))
            case {"dict": pairs}:
                return dict(self._decode(pairs))
            case {"constant": name}:
                if name not in constants(name):
                    raise InputError(f"{self._where}: the run uses %{name}. Add --import with the module that sets it.")
                return Constant(name, constants(name)[name])
            case {"call": reference}:
                return Call(self._decode(reference))
            case {"part": name, "scopes": scopes}:
                return Reference(self._names.find_to_call(name, self._where), tuple(scopes), self.bindings)
            case {"partial": parts}:
                function, args, keywords = copy.deepcopy(self._decode(parts))
                return partial(function, *args, **keywords)
        return value
