"""Reading gin files into plain statements. gin parses; its global state is never touched."""

import importlib
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gin import config_parser

from ..data.files import read_text
from ..errors import InputError, suggest

_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "gin"


@dataclass(frozen=True)
class Reference:
    name: str


@dataclass(frozen=True)
class Macro:
    name: str


@dataclass(frozen=True)
class Binding:
    """`owner.parameter = value`. A macro's definition has no parameter, and an import has a module as its value."""

    scope: str
    owner: str
    parameter: str
    value: Any
    where: str
    bundled: bool = False


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def find_gin(name: str | Path, beside: Path = Path()) -> Path:
    """Beside the including file (or in the working folder), then among the bundled files."""
    path = Path(name).expanduser()
    for candidate in (beside / path, BUNDLED / path.as_posix().removeprefix("gin/")):
        if candidate.is_file():
            return candidate
    known = [f"gin/{file.relative_to(BUNDLED).as_posix()}" for file in BUNDLED.rglob("*.gin")]
    raise InputError(f"{name}: no such gin file.{suggest(str(name), known) or ' Check the path.'}")


def parse_text(text: str, source: str, beside: Path = Path(), parents: tuple[Path, ...] = ()) -> Iterator[Binding]:
    try:
        statements = list(config_parser.ConfigParser(text, _Delegate()))
    except (SyntaxError, tokenize.TokenError) as error:
        line = error.lineno if isinstance(error, SyntaxError) else error.args[1][0]
        raise InputError(
            f"{source}, line {line}: cannot be read as gin. Write Name.parameter = value, with text in quotes, "
            "True, False and None capitalised, and every bracket closed."
        ) from None
    for statement in statements:
        where = f"{source}, line {statement.location.line_num}" if parents else source
        if isinstance(statement, config_parser.IncludeStatement):
            try:
                included = find_gin(statement.filename, beside)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            yield from parse_file(included, parents)
        elif isinstance(statement, config_parser.ImportStatement):
            try:
                yield Binding("", "import", "", importlib.import_module(statement.module), where)
            except ImportError as error:
                raise InputError(f"{where}: {error}. Install it, or add its folder to PYTHONPATH.") from None
        elif isinstance(statement, config_parser.BindingStatement):
            bundled = bool(parents) and parents[-1].is_relative_to(BUNDLED.resolve())
            yield Binding(statement.scope, statement.selector, statement.arg_name, statement.value, where, bundled)


def parse_file(path: Path, parents: tuple[Path, ...] = ()) -> Iterator[Binding]:
    if path.resolve() in parents:
        raise InputError(f"{parents[-1]}: includes {path}, which leads back to it. Remove one include.")
    yield from parse_text(read_text(path), str(path), path.parent, (*parents, path.resolve()))
