"""From a name in a gin file or a stored run to its class or function."""

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import InputError, suggest
from .catalogue import OURS, catalogue, defined_name, look_inside
from .gin_state import as_defined, registered
from .modules import import_module, own_folder, stored_run_may_call
from .statements import Import


def _ends_with(full: str, name: str) -> bool:
    return f".{full}".endswith(f".{name}")


def _is_nameable(value: Any) -> bool:
    return isinstance(value, type) or inspect.isroutine(value)


class Names:
    """The names of one configuration. It makes the configuration's imports.

    A name means, in this order: one of our short names; a path from an import; a class or function in an imported
    module, or one registered with gin; an optimiser, schedule, strategy or plugin of torch or Avalanche.

    :param imports: the import statements.
    :param asked: the modules of `--import`.
    :param folders: more places to look for modules.
    """

    def __init__(self, imports: Sequence[Import], asked: Sequence[ModuleType] = (), folders: Sequence[Path] = ()):
        self.imports = imports
        self.asked = asked
        self.modules = list(dict.fromkeys([*asked, *self._load(folders)]))
        self.notes: list[str] = []

    def _load(self, folders: Sequence[Path]) -> list[ModuleType]:
        return [import_module(line.module, [line.folder, *folders], line.where) for line in self.imports]

    def find(self, name: str, where: str, nearby: Sequence[Import] = ()) -> Any:
        """`nearby` are the imports of the file that the name stands in. Their prefixes come first."""
        if name in OURS:
            return OURS[name]
        found = self._by_path(name, [*nearby, *self.imports]) or self._the_users(name) or self._catalogued(name)
        if not found:
            raise self._unknown(name, where)
        if len(found) > 1:
            raise InputError(f"{where}: {name} may mean {' or '.join(map(defined_name, found))}. Write it in full.")
        return found[0]

    def find_to_call(self, name: str, where: str, nearby: Sequence[Import] = ()) -> Any:
        """For the name in a reference."""
        return self.find(name, where, nearby)

    def note_if_hidden(self, name: str, where: str) -> None:
        """Say so if one of our short names hides a class of the user's."""
        for theirs in self._the_users(name) if name in OURS else ():
            if theirs is not OURS[name]:
                self.notes.append(f"{where}: {name} means our class. For the other, write {defined_name(theirs)}")

    def _by_path(self, name: str, imports: Sequence[Import]) -> list[Any]:
        prefix, *path = name.split(".")
        starts = [sys.modules.get(line.prefixed) for line in imports if line.prefix == prefix]
        starts += [sys.modules[prefix] for module in self.asked if module.__name__.partition(".")[0] == prefix]
        found = (look_inside(start, path) for start in starts)
        return [as_defined(value) for value in found if _is_nameable(value)][:1]

    def _the_users(self, name: str) -> list[Any]:
        short = name.rpartition(".")[2]
        found = registered(name)
        packages = [sys.modules.get(module.__name__.partition(".")[0]) for module in self.modules]
        for module in [*self.modules, *(package for package in packages if package and own_folder(package))]:
            value = vars(module).get(short)
            if _is_nameable(value) and _ends_with(f"{module.__name__}.{short}", name):
                found.append(as_defined(value))
        return list(dict.fromkeys(found))

    def _catalogued(self, name: str) -> list[Any]:
        if f"{name}Plugin" in OURS:  # Avalanche's strategy EWC, where our EWCPlugin is far more likely meant.
            return []
        found = [p for full, p in catalogue().items() if _ends_with(full, name) or _ends_with(defined_name(p), name)]
        return list(dict.fromkeys(found))

    def _unknown(self, name: str, where: str) -> InputError:
        module, _, short = name.rpartition(".")
        known = [*OURS, *(full.rpartition(".")[2] for full in catalogue())]
        known += [word for module in self.modules for word, value in vars(module).items() if _is_nameable(value)]
        if f"{name}Plugin" in OURS:
            hint = f" Did you mean '{name}Plugin'?"
        elif module and not any(_ends_with(imported.__name__, module) for imported in self.modules):
            hint = suggest(name, catalogue()) if short not in known else ""
            hint += f" If it is in a module, add the line: import {module}"
        else:
            hint = suggest(short, known) or " If it is yours, import its module. docs/configuration.md lists ours."
        return InputError(f"{where}: unknown gin name {name!r}.{hint}")


class StoredNames(Names):
    """The names in a run's own files, which may be someone else's. Nothing is imported, and little may be called."""

    def _load(self, folders: Sequence[Path]) -> list[ModuleType]:
        return [sys.modules[line.module] for line in self.imports if line.module in sys.modules]

    def _by_path(self, name: str, imports: Sequence[Import]) -> list[Any]:
        words = name.split(".")
        found = (look_inside(sys.modules.get(".".join(words[:cut])), words[cut:]) for cut in range(1, len(words)))
        return [as_defined(value) for value in found if _is_nameable(value)][:1]

    def find_to_call(self, name: str, where: str, nearby: Sequence[Import] = ()) -> Any:
        target = self.find(name, where, nearby)
        if not stored_run_may_call(target, self.asked):
            raise self._not_asked_for(name, getattr(target, "__module__", None) or "its module", where)
        return target

    def _unknown(self, name: str, where: str) -> InputError:
        module = name.rpartition(".")[0]
        if any(asked.__name__ == module for asked in self.asked):
            return InputError(f"{where}: the run was made with {name}, which {module} no longer has. Restore it.")
        absent = (line.module for line in self.imports if line.module not in sys.modules)
        return self._not_asked_for(name, module or next(absent, "MODULE"), where)

    @staticmethod
    def _not_asked_for(name: str, module: str, where: str) -> InputError:
        return InputError(
            f"{where}: the run was made with {name}, and a stored run imports and calls nothing by itself. "
            f"If you trust it, add --import {module} (in Python, imports=[{module!r}])."
        )
