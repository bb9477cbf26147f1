"""From gin bindings to the checked, complete settings of one run."""

import inspect
import os
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from avalanche.training import JointTraining, Naive

from .. import benchmarks, training
from ..benchmarks.base import Benchmark
from ..errors import InputError, require_range, suggest
from .gin_files import Binding, Macro, Reference, find_gin, parse_file, parse_text

DEMO_SCOPE = "demo"


@dataclass
class Run:
    """The `Run.*` bindings. Where a value is None, the scenario chooses."""

    scenario: type | None = None
    method: str | None = None
    """The name in results and folders."""
    strategy: type = Naive
    plugins: Sequence[type] = ()
    data: str | None = None
    features: str | None = None
    split: str | int | None = None
    views: str | None = None
    tasks: Sequence[str | int] | None = None
    seed: int = 0
    epochs: int | None = None
    batch_size: int | None = None
    eval_batch_size: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: int = 0
    checkpoint_minutes: float = 5.0


# These may change between the start of a run and its resumption. The data is compared by its contents instead.
INCIDENTAL = {f"Run.{name}" for name in ("data", "features", "device", "workers", "checkpoint_minutes")}
INCIDENTAL |= {"Run.eval_batch_size", "Acceleration.resident", "ContinualAssociation.checkpoint"}


def _built_in() -> dict[str, type]:
    plugins = [getattr(training, name) for name in training.__all__ if name.endswith("Plugin")]
    scenarios = [getattr(benchmarks, name) for name in benchmarks.__all__]
    return {cls.__name__: cls for cls in (Run, Naive, JointTraining, *plugins, *scenarios)}


def parameters(cls: Any) -> dict[str, inspect.Parameter]:
    """What gin may set. A scenario's data and stream options come from `Run`."""
    found = {} if issubclass(cls, Naive | JointTraining) else inspect.signature(cls.__init__, eval_str=True).parameters
    fixed = ("self", "data") if issubclass(cls, Benchmark) else ("self",)
    return {n: p for n, p in found.items() if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD) and n not in fixed}


def _fits(value: Any, hint: Any) -> bool:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if origin is Literal:
        return value in members
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(_fits(item, members[0]) for item in value)
    if hint in (int, float, bool, str, type(None), Path):
        return type(value) is hint or (hint is float and type(value) is int)
    return hint is not type or isinstance(value, type)


def _plain(value: Any) -> Any:
    if isinstance(value, type):
        return f"@{value.__name__}"
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return _plain(value) if isinstance(value, type) else repr(value)


@dataclass
class Settings:
    run: Run
    arguments: dict[type, dict[str, Any]]
    """For the scenario, each plugin and `Acceleration`, with the defaults filled in."""
    unused: list[Binding]
    """Bindings from the command line for something that this run does not use."""
    ignored: list[Binding]
    """The same from the user's gin files, which may well serve several methods."""

    def _all(self) -> dict[type, dict[str, Any]]:
        return {Run: vars(self.run), **self.arguments}

    def flat(self) -> dict[str, Any]:
        """What decides the result, as JSON values."""
        every = {f"{cls.__name__}.{k}": _plain(v) for cls, values in self._all().items() for k, v in values.items()}
        return {name: value for name, value in every.items() if name not in INCIDENTAL}

    def defaults(self) -> dict[str, Any]:
        return {f"{cls.__name__}.{k}": _plain(p.default) for cls in self._all() for k, p in parameters(cls).items()}

    def gin(self) -> str:
        """A file that repeats the run."""
        own = [cls for cls in (*self._all(), self.run.strategy) if cls not in _built_in().values()]
        blocks = ["\n".join(f"import {module}" for module in dict.fromkeys(cls.__module__ for cls in own))]
        for cls, values in self._all().items():
            blocks.append("\n".join(f"{cls.__name__}.{name} = {_literal(value)}" for name, value in values.items()))
        return "\n\n".join(filter(None, blocks)) + "\n"


class _Resolver:
    def __init__(self, bindings: Sequence[Binding]) -> None:
        self.classes = _built_in()
        for module in (binding.value for binding in bindings if binding.owner == "import"):
            self.classes = {n: c for n, c in vars(module).items() if isinstance(c, type)} | self.classes
        self.macros = {b.owner: b for b in bindings if not b.parameter and b.owner != "import"}
        self.used_macros: set[str] = set()

    def find(self, name: str, where: str) -> type:
        short = name.rpartition(".")[2]
        if short not in self.classes:
            hint = (
                f" Did you mean '{short}Plugin'?" if f"{short}Plugin" in self.classes else suggest(short, self.classes)
            )
            raise InputError(
                f"{where}: unknown gin name {name!r}.{hint or ' See docs/configuration.md for the names.'}"
            )
        return self.classes[short]

    def value(self, raw: Any, where: str, within: tuple[str, ...] = ()) -> Any:
        if isinstance(raw, Macro):
            if raw.name not in self.macros or raw.name in within:
                raise InputError(f"{where}: %{raw.name} has no value. Define it as {raw.name} = ...")
            self.used_macros.add(raw.name)
            return self.value(self.macros[raw.name].value, where, (*within, raw.name))
        if isinstance(raw, Reference):
            return self.find(raw.name, where)
        return [self.value(item, where, within) for item in raw] if isinstance(raw, list | tuple) else raw

    def checked(self, binding: Binding) -> tuple[type, Any]:
        where, name = binding.where, f"{binding.owner}.{binding.parameter}"
        if binding.scope not in ("", DEMO_SCOPE):
            raise InputError(f"{where}: unknown scope {binding.scope!r}. The only scope is {DEMO_SCOPE}/.")
        owner = self.find(binding.owner, where)
        known = parameters(owner)
        if binding.parameter not in known:
            hint = f" Use Run.{binding.parameter}." if binding.parameter in parameters(Run) else ""
            hint = hint or suggest(binding.parameter, known) or f" It has: {', '.join(known) or 'none'}."
            raise InputError(f"{where}: unknown gin name {name!r}.{hint}")
        value, kind = self.value(binding.value, where), known[binding.parameter].annotation
        if not _fits(value, kind):
            wanted = inspect.formatannotation(kind).replace("collections.abc.", "").replace("pathlib.", "")
            raise InputError(f"{where}: {name} is {_literal(value)}. It must be {wanted}.")
        if isinstance(value, str) and not value.replace("\u3000", "").replace("\xa0", "").isprintable():
            raise InputError(f"{where}: {name} is {value!r}, with a backslash escape. Use forward slashes.")
        return owner, value


def load_settings(files: Sequence[str | Path], binds: Sequence[str] = (), **flags: Any) -> Settings:
    """Later bindings win: the files in order, then `binds`, then `flags`, which are `Run` fields."""
    given = [binding for text in binds for binding in parse_text(text, f"--bind {text!r}")]
    given += [Binding("", "Run", name, value, f"--{name}") for name, value in flags.items() if value is not None]
    bindings = [binding for file in files for binding in parse_file(find_gin(file))] + given
    resolver = _Resolver(bindings)
    checked = [(binding, *resolver.checked(binding)) for binding in bindings if binding.parameter]
    if idle := [macro for name, macro in resolver.macros.items() if name not in resolver.used_macros]:
        raise InputError(f"{idle[0].where}: nothing uses %{idle[0].owner}. Write Name.parameter = value instead.")

    def values(cls: type, *scopes: str) -> dict[str, Any]:
        return {b.parameter: value for b, owner, value in checked if owner is cls and b.scope in ("", *scopes)}

    data = values(Run).get("data")
    data = os.environ.get("CE4L_DATA") if data is None else data
    scopes = (DEMO_SCOPE,) if data is None else ()
    run = Run(**values(Run, *scopes))
    run.data = data
    if run.scenario is None or not issubclass(run.scenario, Benchmark):
        raise InputError("No scenario is set. Add one, as in --gin gin/scenarios/segmentation.gin.")
    if run.method is None:
        raise InputError("No method is set. Add one, as in --gin gin/methods/vista.gin.")
    if data is None and run.features is not None:
        raise InputError("--features needs --data, the folder with the annotations.")
    if not issubclass(run.strategy, Naive | JointTraining) or not all(hasattr(p, "state_dict") for p in run.plugins):
        raise InputError("Run.strategy must be @Naive or @JointTraining, and each of Run.plugins needs a state_dict.")
    require_range(1, epochs=run.epochs, batch_size=run.batch_size, eval_batch_size=run.eval_batch_size)
    require_range(0, workers=run.workers, checkpoint_minutes=run.checkpoint_minutes)
    run.data, run.features = (path and str(Path(path).expanduser().absolute()) for path in (run.data, run.features))
    arguments = {
        cls: {n: p.default for n, p in parameters(cls).items() if p.default is not p.empty} | values(cls, *scopes)
        for cls in (run.scenario, *run.plugins, benchmarks.Acceleration)
    }
    aside = [binding for binding, owner, _ in checked if not binding.bundled and owner not in (Run, *arguments)]
    return Settings(run, arguments, [b for b in aside if b in given], [b for b in aside if b not in given])


def refuse_unused(bindings: Sequence[Binding]) -> None:
    if bindings:
        raise InputError(f"{bindings[0].where}: no run here uses {bindings[0].owner}. Remove it, or add its gin file.")
