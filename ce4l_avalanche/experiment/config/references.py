"""Bindings and references, which behave as in stock gin but belong to one configuration and not to the process.

As in gin, a deep copy of a bound value is what evaluates the references inside it.
"""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import gin

from ...errors import InputError
from ...parts import constructors, name_of
from .gin_state import in_place_of_the_users, registration
from .statements import leaves

Scopes = tuple[str, ...]
Key = tuple[str, Any]
"""A scope such as "a/b", and the class or function that is bound in it."""


@dataclass(eq=False)
class Bindings:
    table: dict[Key, dict[str, Any]] = field(default_factory=dict)
    singletons: dict[str, Any] = field(default_factory=dict)

    def keys_for(self, target: Any, scopes: Scopes) -> list[Key]:
        """Those that apply inside some scopes, the outermost first."""
        return [("/".join(scopes[:depth]), target) for depth in range(len(scopes) + 1)]

    def of(self, target: Any, scopes: Scopes) -> dict[str, Any]:
        return {name: v for key in self.keys_for(target, scopes) for name, v in self.table.get(key, {}).items()}

    def active(self) -> AbstractContextManager[None]:
        """While this lasts, whatever the user decorated gets these bindings, also where their own code calls it."""
        entries = {key: registration(key[1]) for key in self.table}
        table = {(key[0], entry.selector): self.table[key] for key, entry in entries.items() if entry}
        return in_place_of_the_users(table, self.singletons)

    def reached_from(self, value: Any, scopes: Scopes = ()) -> Iterator[Key]:
        """The keys that can apply when `value` is used inside `scopes`, whether or not anything is bound there."""
        waiting = [(value, scopes)]
        seen = set()
        for current, around in waiting:
            for reference in references_in(current):
                inside = reference.scopes or around
                if (reference.func, inside) not in seen:
                    seen.add((reference.func, inside))
                    for key in self.keys_for(reference.func, inside):
                        waiting.append((self.table.get(key, {}), inside))
                        yield key


@dataclass(frozen=True)
class Reference:
    """`@scope/Thing`: calling it calls `func` with its bindings. Without `scopes`, it takes those of the call."""

    func: Any
    scopes: Scopes
    bindings: Bindings = field(compare=False, repr=False)

    def _active_scopes(self) -> Scopes:
        return self.scopes or tuple(gin.current_scope())

    @property
    def keywords(self) -> dict[str, Any]:
        """The bound arguments, not yet evaluated."""
        return self.bindings.of(self.func, self._active_scopes())

    def within(self, scopes: Scopes) -> "Reference":
        return replace(self, scopes=self.scopes or scopes)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The caller's arguments win over the bound ones."""
        own, _ = constructors(self.func)[0]
        given = {*list(own)[: len(args)], *kwargs}
        bound = {name: value for name, value in self.keywords.items() if name not in given}
        for name, parameter in own.items():
            required = parameter.default is parameter.empty or parameter.default is gin.REQUIRED
            if required and name not in given and name not in bound:
                owner = name_of(self.func)
                raise InputError(
                    f"{owner} has no value for {name}. Bind it as {owner}.{name} = ..., "
                    f"or if whatever uses {owner} gives that value, write @{owner} with no brackets."
                )
        entry = registration(self.func)
        with self.bindings.active(), gin.config_scope(list(self._active_scopes())):
            if entry is not None:  # gin's wrapper finds the bindings itself.
                return entry.wrapper(*args, **kwargs)
            return self.func(*args, **copy.deepcopy(bound), **kwargs)

    def __deepcopy__(self, memo: object) -> Any:
        """With nothing to add to a call, it is the class or function itself."""
        bound_anywhere = any(target is self.func for _, target in self.bindings.table)
        return self if self.scopes or bound_anywhere else self.func


@dataclass(frozen=True)
class Call:
    """`@Thing()`: a new result each time that the binding is used."""

    reference: Reference

    def __deepcopy__(self, memo: object) -> Any:
        return self.reference()


@dataclass(frozen=True, eq=False)
class Constant:
    """`%NAME`, for a value from `gin.constant`."""

    name: str
    value: Any

    def __deepcopy__(self, memo: object) -> Any:
        return self.value


def as_reference(value: Any) -> Any:
    return value.reference if isinstance(value, Call) else value


def references_in(value: Any) -> list[Reference]:
    return [leaf for leaf in map(as_reference, leaves(value)) if isinstance(leaf, Reference)]
