"""Reading gin files into plain statements. Nothing is imported or looked up here."""

import tokenize
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gin import config_parser

from ...errors import InputError, suggest
from ...files import read_text
from ...paths import user_path

_PACKAGE = Path(__file__).parents[2]
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "gin"
DEMO = "demo"
_MACRO = ("macro", "gin.macro")
"""In gin, `M = 1` is short for `M/macro.value = 1`, and `%M` for `@M/macro()`."""


@dataclass(frozen=True)
class Mention:
    """`@scope/name`, or with `called`, `@scope/name()`."""

    scopes: tuple[str, ...]
    name: str
    called: bool


@dataclass(frozen=True)
class Macro:
    name: str


@dataclass(frozen=True)
class Import:
    """`folder` is that of the gin file. `prefix` stands for the module `prefixed` in names, as in Python."""

    module: str
    prefix: str
    prefixed: str
    where: str
    folder: Path


@dataclass(frozen=True)
class Binding:
    """`scope/owner.parameter = value`. A macro's definition has its name as the owner, and no parameter."""

    scope: str
    owner: str
    parameter: str
    value: Any
    where: str
    demo_only: bool = False
    bundled: bool = False
    imports: tuple[Import, ...] = ()
    """Those of its own file."""

    @property
    def scoped_owner(self) -> str:
        return f"{self.scope}/{self.owner}" if self.scope else self.owner


Statement = Binding | Import


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Mention | Macro:
        *scopes, name = scoped_configurable_name.split("/")
        if scopes and evaluate and name in _MACRO:
            return Macro("/".join(scopes))
        return Mention(tuple(scopes), name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def leaves(value: Any) -> Iterator[Any]:
    """All that is inside nested lists, tuples and dicts."""
    if isinstance(value, dict):
        yield from leaves(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {map_leaves(function, key): map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def find_gin(name: str | Path, beside: Path = Path()) -> Path:
    """Beside the including file (or in the working folder), then among the bundled files."""
    path = user_path(name)
    for candidate in (beside / path, BUNDLED / path.as_posix().removeprefix("gin/")):
        if candidate.is_file():
            return candidate
    known = [f"gin/{file.relative_to(BUNDLED).as_posix()}" for file in BUNDLED.rglob("*.gin")]
    raise InputError(f"{name}: no such gin file.{suggest(str(name), known) or ' Check the path.'}")


def _parse(text: str, source: str) -> list[Any]:
    try:
        return list(config_parser.ConfigParser(text, _Delegate()))
    except (SyntaxError, tokenize.TokenError) as error:
        line = error.lineno if isinstance(error, SyntaxError) else error.args[1][0]
        raise InputError(
            f"{source}, line {line}: cannot be read as gin. Write Name.parameter = value, with text in quotes, "
            "True, False and None capitalised, and every bracket closed."
        ) from None
    except TypeError:
        raise InputError(f"{source}: a list or dict cannot be the key of a dict. Use a tuple.") from None


def _import(statement: config_parser.ImportStatement, where: str, folder: Path) -> Import:
    prefix = statement.bound_name()
    prefixed = statement.module if statement.alias or statement.is_from else prefix
    return Import(statement.module, prefix, prefixed, where, folder)


def _binding(statement: config_parser.BindingStatement, where: str, bundled: bool, imports: list[Import]) -> Binding:
    scopes = statement.scope.split("/") if statement.scope else []
    demo_only = scopes[:1] == [DEMO]
    if demo_only:
        scopes = scopes[1:]
    owner, parameter = statement.selector, statement.arg_name
    if scopes and owner in _MACRO and parameter == "value":
        owner, parameter = scopes.pop(), ""
    return Binding("/".join(scopes), owner, parameter, statement.value, where, demo_only, bundled, tuple(imports))


def parse_text(text: str, source: str, beside: Path = Path(), parents: tuple[Path, ...] = ()) -> Iterator[Statement]:
    """The statements in order, with those of included files in their places. `parents` are the open files."""
    bundled = bool(parents) and parents[-1].is_relative_to(BUNDLED.resolve())
    imports: list[Import] = []
    for statement in _parse(text, source):
        where = f"{source}, line {statement.location.line_num}" if parents else source
        if isinstance(statement, config_parser.IncludeStatement):
            try:
                included = find_gin(statement.filename, beside)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            yield from parse_file(included, parents)
        elif isinstance(statement, config_parser.ImportStatement):
            if statement.module != "__gin__.dynamic_registration":  # It is always on.
                imports.append(_import(statement, where, beside))
                yield imports[-1]
        elif isinstance(statement, config_parser.BindingStatement):
            yield _binding(statement, where, bundled, imports)


def parse_file(path: Path, parents: tuple[Path, ...] = ()) -> Iterator[Statement]:
    if path.resolve() in parents:
        raise InputError(f"{parents[-1]}: includes {path}, which leads back to it. Remove one include.")
    yield from parse_text(read_text(path), str(path), path.parent, (*parents, path.resolve()))
