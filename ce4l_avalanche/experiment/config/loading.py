"""From gin files and flags to the checked settings of one run."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
from avalanche.core import BasePlugin
from avalanche.logging import BaseLogger
from avalanche.training.templates import BaseTemplate
from torch import nn
from torch.optim import Optimizer

from ...benchmarks import Benchmark, Stream
from ...data.text.tables import column_name
from ...engine.stock import require_possible_in_a_run
from ...errors import InputError, require_range
from ...parts import class_of, name_of
from ...paths import user_path
from ...sizes import byte_count, exact_size
from ..store.checkpoint import require_both_halves
from ..store.folder import RunFolder
from .baselines import frames_for_baselines
from .catalogue import in_catalogue
from .checks import check_binding
from .gin_state import constants
from .modules import import_asked
from .names import Names, StoredNames
from .references import Bindings, Call, Constant, Key, Reference, as_reference
from .run import PART_FIELDS, Run
from .settings import Settings, is_helper
from .statements import (
    DEMO,
    Binding,
    Import,
    Macro,
    Mention,
    Statement,
    find_gin,
    leaves,
    map_leaves,
    parse_file,
    parse_text,
)


class _Resolver:
    """Turns the statements' names into classes, and their macros into values."""

    def __init__(self, statements: Sequence[Binding], names: Names) -> None:
        self.statements = statements
        self.names = names
        self.bindings = Bindings()
        self._macros = [statement for statement in statements if not statement.parameter]

    def value(self, binding: Binding, demo: bool, within: tuple[str, ...] = ()) -> Any:
        """`within` are the macros being expanded."""

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Macro):
                return self._expand(leaf.name, binding.where, demo, within)
            if not isinstance(leaf, Mention):
                return leaf
            if DEMO in leaf.scopes:
                raise InputError(f"{binding.where}: {DEMO}/ is a condition, and cannot be the scope of a reference.")
            if not binding.bundled:
                self.names.note_if_hidden(leaf.name, binding.where)
            target = self.names.find_to_call(leaf.name, binding.where, binding.imports)
            reference = Reference(target, leaf.scopes, self.bindings)
            if leaf.called and within:  # gin evaluates a macro inside a scope of the macro's name.
                reference = reference.within(tuple(within[-1].split("/")))
            return Call(reference) if leaf.called else reference

        return map_leaves(resolve, binding.value)

    def _expand(self, name: str, where: str, demo: bool, within: tuple[str, ...]) -> Any:
        if found := constants(name):
            if len(found) > 1:
                raise InputError(f"{where}: %{name} may mean {' or '.join(found)}. Write it in full.")
            return Constant(*found.popitem())
        if name in within:
            raise InputError(f"{where}: %{name} is defined by way of itself. Give it a value.")
        definitions = [m for m in self._macros if m.scoped_owner == name and (demo or not m.demo_only)]
        if not definitions:
            raise InputError(f"{where}: %{name} has no value. Define it as {name} = ...")
        return self.value(definitions[-1], demo, (*within, name))

    def data_folder(self) -> str | None:
        """It decides whether `demo/` holds, so nothing under `demo/` can set it."""
        for binding in reversed(self.statements):
            plain = binding.parameter == "data" and not binding.scope and not binding.demo_only
            if plain and self.names.find(binding.owner, binding.where, binding.imports) is Run:
                return copy.deepcopy(self.value(binding, demo=False))
        return None

    def bind_all(self, demo: bool) -> dict[int, Key]:
        """Check every binding, and enter those that hold. Returns the key of each, by its place in the list."""
        keys = {}
        last: dict[tuple[Key, str], tuple[Binding, Any]] = {}
        for place, binding in enumerate(self.statements):
            if not binding.parameter:
                continue
            if not binding.bundled:
                self.names.note_if_hidden(binding.owner, binding.where)
            target = self.names.find(binding.owner, binding.where, binding.imports)
            self._require_known_scope(binding, target)
            value = self.value(binding, demo or binding.demo_only)
            if not _is_required(value):
                check_binding(binding, target, value)
            keys[place] = (binding.scope, target)
            if demo or not binding.demo_only:
                last[keys[place], binding.parameter] = binding, value
        for (key, parameter), (binding, value) in last.items():
            if _is_required(value):
                raise InputError(f"{binding.where}: {binding.owner}.{parameter} is %gin.REQUIRED. Give it a value.")
            self.bindings.table.setdefault(key, {})[parameter] = value
        self._require_macros_used()
        return keys

    def _mentioned(self) -> list[Any]:
        return [leaf for statement in self.statements for leaf in leaves(statement.value)]

    def _require_known_scope(self, binding: Binding, target: Any) -> None:
        if not binding.scope or is_helper(target):  # The user's code may open a scope around a helper.
            return
        opened = ["/".join(leaf.scopes) for leaf in self._mentioned() if isinstance(leaf, Mention)]
        opened += [macro.scoped_owner for macro in self._macros]
        if not any(f"{scope}/".startswith(f"{binding.scope}/") for scope in opened):
            raise InputError(
                f"{binding.where}: unknown scope {binding.scope!r}. "
                f"It applies only through a reference such as @{binding.scope}/{binding.owner}."
            )

    def _require_macros_used(self) -> None:
        used = {leaf.name for leaf in self._mentioned() if isinstance(leaf, Macro)}
        for macro in self._macros:
            if macro.scoped_owner not in used and not macro.demo_only:
                raise InputError(
                    f"{macro.where}: nothing uses %{macro.scoped_owner}. Write Name.parameter = value instead."
                )


def _is_required(value: Any) -> bool:
    return isinstance(value, Constant) and value.value is gin.REQUIRED


def _import_paths(statements: Sequence[Binding]) -> list[Path]:
    """They are needed before any name can be looked up, so only plain text counts."""
    given = [s.value for s in statements if (s.owner, s.parameter) == ("Run", "import_paths")]
    return [user_path(folder) for folder in leaves(given[-1:]) if isinstance(folder, str)]


def _is_a(part: Any, base: type) -> bool:
    return isinstance(class_of(part), type) and issubclass(class_of(part), base)


def _make_run(bindings: Bindings, data: str | None) -> Run:
    values: dict[str, Any] = {"strategy": Reference(Run.strategy, (), bindings)}
    for name, value in bindings.of(Run, ()).items():
        values[name] = map_leaves(as_reference, value) if name in PART_FIELDS else copy.deepcopy(value)
    run = Run(**values)
    run.plugins = list(run.plugins)
    run.memory = None if run.memory is None else exact_size(byte_count(run.memory))
    run.label, run.split_column = (name and column_name(name) for name in (run.label, run.split_column))
    if not _is_a(run.scenario, Benchmark):
        if run.scenario is None:
            raise InputError("No scenario is set. Add one, as in --gin gin/scenarios/segmentation.gin.")
        raise InputError(f"Run.scenario is {name_of(run.scenario)}. It must be a subclass of benchmarks.Benchmark.")
    if run.method is None:
        raise InputError("No method is set. Add one, as in --gin gin/methods/vista.gin.")
    if data is None and run.features is not None:
        raise InputError("--features needs --data, the folder with the annotations.")
    if not _is_a(run.strategy, BaseTemplate):
        raise InputError(f"Run.strategy is {name_of(run.strategy)}. It must be a strategy, such as @Naive.")
    for plugin in run.plugins:
        if isinstance(class_of(plugin), type) and not _is_a(plugin, BasePlugin):
            raise InputError(f"Run.plugins holds {name_of(plugin)}. Each must be an Avalanche plugin.")
    for logger in run.loggers:
        if isinstance(class_of(logger), type) and not _is_a(logger, BaseLogger):
            raise InputError(f"Run.loggers holds {name_of(logger)}. Each must be a subclass of Avalanche's BaseLogger.")
    if isinstance(class_of(run.stream), type) and not _is_a(run.stream, Stream):
        raise InputError(f"Run.stream is {name_of(run.stream)}. It must be a benchmarks.Stream, such as @ByClass().")
    for kind in map(class_of, [run.strategy, *(plugin for plugin in run.plugins if _is_a(plugin, BasePlugin))]):
        require_possible_in_a_run(kind)
        require_both_halves(kind)
    require_range(1, epochs=run.epochs, batch_size=run.batch_size, eval_batch_size=run.eval_batch_size)
    require_range(1, exemplars=run.exemplars)
    require_range(0, workers=run.workers, checkpoint_minutes=run.checkpoint_minutes)
    run.data = data and str(user_path(data).absolute())
    run.features = run.features and str(user_path(run.features).absolute())
    run.continues = run.continues and str(user_path(run.continues).absolute())
    return run


def _way_to_use(name: str, target: Any) -> str:
    if _is_a(target, Optimizer):
        return f" from gin. To set it, add Recipe.optimizer = @{name}"
    if _is_a(target, nn.Module) and not in_catalogue(target):
        return " from gin. If your own code makes it, decorate it with @gin.configurable"
    return ""


def read_statements(files: Sequence[str | Path]) -> list[Statement]:
    return [statement for file in files for statement in parse_file(find_gin(file))]


def resolve(statements: Sequence[Statement]) -> Bindings:
    """The bindings of any gin statements, on real data and with no run around them."""
    names = Names([statement for statement in statements if isinstance(statement, Import)])
    resolver = _Resolver([statement for statement in statements if isinstance(statement, Binding)], names)
    resolver.bind_all(demo=False)
    return resolver.bindings


def _overruled(on_the_line: Sequence[tuple[Binding, Key]]) -> list[str]:
    """Where the command line sets one thing in two ways."""
    last = {(key, binding.parameter): binding for binding, key in on_the_line}
    pairs = ((binding, last[key, binding.parameter]) for binding, key in on_the_line)
    return [
        f"{winner.where} overrides {binding.where}"
        for binding, winner in pairs
        if binding.value != winner.value and binding.demo_only == winner.demo_only
    ]


def load_settings(
    files: Sequence[str | Path],
    binds: Sequence[str] = (),
    imports: Sequence[str | Path] = (),
    stored: bool = False,
    **flags: Any,
) -> Settings:
    """Later bindings win: the `files` in order, then `binds`, then `flags`, which are `Run` fields.

    :param imports: the modules of `--import`.
    :param stored: the files are a run's own, and not the user's, so they may import nothing.
    """
    from_files = read_statements(files)
    given = [statement for text in binds for statement in parse_text(text, f"--bind {text!r}")]
    given += [Binding("", "Run", name, value, f"--{name}") for name, value in flags.items() if value is not None]
    lines = [statement for statement in (*from_files, *given) if isinstance(statement, Import)]
    statements = [statement for statement in (*from_files, *given) if isinstance(statement, Binding)]

    names = (StoredNames if stored else Names)(lines, import_asked(imports), _import_paths(statements))
    resolver = _Resolver(statements, names)
    data = resolver.data_folder()
    if data is None:
        data = os.environ.get("CE4L_DATA")
    keys = resolver.bind_all(demo=data is None)
    settings = Settings(_make_run(resolver.bindings, data), resolver.bindings, names.modules)

    if settings.run.online and settings.run.epochs != 1:
        settings.notes.append("an online stream is one pass, so Run.epochs is 1")
        settings.run.epochs = 1
    settings.notes += dict.fromkeys(names.notes)
    on_the_line = [(statements[place], key) for place, key in keys.items() if statements[place] in given]
    settings.overruled = _overruled(on_the_line)
    for place, key in keys.items():
        binding = statements[place]
        if not binding.bundled:
            settings.given[key, binding.parameter] = binding.where
        if binding.bundled or settings.uses(key):
            continue
        if binding in given:
            settings.unused.append(binding)
        else:  # One file may well serve several methods.
            note = f"{binding.where} has no effect, since this run does not use {binding.scoped_owner}"
            settings.notes.append(note + _way_to_use(binding.owner, key[1]))
    for text in frames_for_baselines(settings):
        settings.notes.append(f"without AFD, the affordance tokens may hide the video. Bind {text}")
    for folder in (RunFolder(Path(file).parent) for file in files):
        if folder.config in map(Path, files) and folder.description.exists():
            settings.adopt(folder.read_description()["lacked"])
    return settings


def refuse_unused(bindings: Sequence[Binding]) -> None:
    if bindings:
        first = bindings[0]
        raise InputError(
            f"{first.where}: no run here uses {first.scoped_owner}. Remove it, or add its gin file or a reference to "
            "it. Even the default optimiser needs one, as in Recipe.optimizer = @Adam."
        )
