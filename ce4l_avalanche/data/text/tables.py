"""CSV files as people save them, with the file and line of every cell."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

import pandas as pd

from ...errors import InputError
from ...files import read_text

MAX_ROWS = 1_000_000
HEADER_SEARCH_LINES = 100
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]\d(?:[.,]\d+)?)", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GUARD = re.compile(r"^'(?=\s*[=+@-])")
"""What `to_csv` puts before a cell."""


@dataclass
class _Conventions:
    """What the rows of one file must agree on."""

    delimiter: str
    decimal_mark: str = ""
    spellings: dict[tuple[str, str], str] = field(default_factory=dict)


@dataclass(slots=True)
class Row:
    where: str
    cells: dict[str, str]
    conventions: _Conventions

    def get(self, column: str) -> str:
        return self.cells.get(column, "")

    def text(self, column: str) -> str:
        if not self.get(column):
            raise InputError(f"{self.where}: {column} is empty. Fill it in, or delete the row.")
        return self.cells[column]

    def name(self, column: str) -> str:
        """A category, such as a task or a label. Two spellings that differ only in case are ambiguous."""
        value = " ".join(unicodedata.normalize("NFC", self.text(column)).split())
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        first = self.conventions.spellings.setdefault((column, key), value)
        if first != value:
            raise InputError(
                f"{self.where}: {column} {value!r} differs from {first!r} only in case or form. Use one spelling."
            )
        return value

    def others(self, *known: str) -> dict[str, str]:
        """The cells of all the named columns but the `known` ones."""
        return {column: cell for column, cell in self.cells.items() if column and column not in known}

    def number(self, column: str) -> float:
        value = self.text(column)
        if not _NUMBER.fullmatch(value):
            raise InputError(f"{self.where}: {column} is {value!r}. Write a plain number, such as 12.5.")
        if mark := next((m for m in ".," if m in value), ""):
            self.conventions.decimal_mark = self.conventions.decimal_mark or mark
            grouped = mark == self.conventions.delimiter and _GROUPED.fullmatch(value)
            if grouped or mark != self.conventions.decimal_mark:
                raise InputError(
                    f"{self.where}: in {column} {value!r}, {mark!r} may mark decimals or thousands. "
                    "Use one decimal mark in the whole file, and no thousands separator."
                )
        return float(value.replace(",", "."))

    def seconds(self, column: str) -> float:
        """A plain number, HH:MM:SS.ss or MM:SS."""
        value = self.text(column)
        if ":" not in value:
            return self.number(column)
        if not (match := _CLOCK.fullmatch(value)):
            raise InputError(f"{self.where}: {column} is {value!r}. Write seconds, MM:SS or HH:MM:SS.ss.")
        hours, minutes, seconds = match.groups("0")
        return float(3600 * int(hours) + 60 * int(minutes) + Decimal(seconds.replace(",", ".")))

    def integer(self, column: str) -> int:
        value = self.number(column)
        if _GROUPED.fullmatch(self.cells[column]) or not value.is_integer():
            raise InputError(f"{self.where}: {column} is {self.cells[column]!r}. Write a whole number, digits only.")
        return int(value)


def parse_ids(text: str, where: str) -> list[int]:
    """A bracketed list of whole numbers, such as [48, 36]."""
    try:
        ids = json.loads(text)
    except json.JSONDecodeError:
        ids = None
    if not isinstance(ids, list) or any(type(i) is not int for i in ids):
        raise InputError(f"{where}: {text!r} is not a list of class ids. Write it like [48, 36].")
    return ids


@lru_cache(maxsize=4096)
def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    closest: list[str] = []
    for index, line in enumerate(itertools.islice(io.StringIO(text), HEADER_SEARCH_LINES)):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [column_name(cell) for cell in cells]
            if set(required) <= set(header):
                return index, delimiter, header
            closest = max(closest, header, key=lambda names: len(set(names) & set(required)))
    missing = ", ".join(name for name in required if name not in closest)
    raise InputError(f"{path}: no column named {missing}. Give it a header row with {','.join(required)}.")


def _swallows_rows(lines: Sequence[str], delimiter: str, columns: int) -> bool:
    """Whether the `lines` of one record look like rows: about as many cells, and numbers in the same places."""
    first, *others = (line.split(delimiter) for line in lines)
    numbers = [
        place for place, cell in enumerate(first[: columns - 1]) if _NUMBER.fullmatch(cell.strip().replace(":", ""))
    ]
    return any(
        len(cells) >= max(2, columns - 1)
        and all(_NUMBER.fullmatch(cells[place].strip().replace(":", "")) for place in numbers)
        for cells in others
    )


def read_table(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows below the first line that names every required column. All cells stay text."""
    text = read_text(path)
    if text.count("\n") > MAX_ROWS + HEADER_SEARCH_LINES:
        raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows. Split the data set.")
    skipped, delimiter, header = _find_header(path, text, required)
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{path}, line {skipped + 1}: column {repeated[0]} appears twice. Rename or delete one.")
    lines = io.StringIO(text).readlines()[skipped + 1 :]
    # A quote left open swallows the rest of the file; it shows as this closing line going missing.
    end_mark = "\ue000"
    reader = csv.reader(itertools.chain(lines, ["\n", end_mark]), delimiter=delimiter, skipinitialspace=True)
    conventions, rows, line = _Conventions(delimiter), [], skipped + 2
    try:
        for raw in reader:
            where = f"{path}, line {line}"
            record = lines[line - skipped - 2 : reader.line_num]
            line = skipped + 2 + reader.line_num
            cells = [_GUARD.sub("", cell.strip()) for cell in raw]
            if cells == [end_mark] or not any(cells) or [column_name(cell) for cell in cells] == header:
                continue
            if cells[-1].endswith(end_mark):
                raise InputError(f"{where}: a quote is never closed. Close it, or remove it.")
            if len(record) > 1 and _swallows_rows(record, delimiter, len(header)):
                raise InputError(
                    f"{where}: a quote opens here and closes only on line {line - 1}, so the rows between would be "
                    "lost. Remove the quote, or close it on its own line."
                )
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where}: has {len(cells)} cells, and the header {len(header)}. "
                    f"Put quotes around any cell that holds {delimiter!r}."
                )
            rows.append(Row(where, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)), conventions))
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quote that is never closed.") from None
    if not rows:
        raise InputError(f"{path}: has a header but no rows. Add some.")
    return rows


def to_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe."""
    guarded = frame.map(lambda v: f"'{v}" if isinstance(v, str) and v.lstrip().startswith(("=", "+", "-", "@")) else v)
    return guarded.to_csv(index=False, lineterminator="\n")
