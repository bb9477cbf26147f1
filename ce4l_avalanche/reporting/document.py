"""What a report consists of, whatever the format that it is written in."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Summary:
    """The numbers behind a cell. The fields are columns of report.csv."""

    mean: float
    std: float | None
    seeds: int
    missing_seeds: str = ""
    best: bool = False
    published: float | None = None
    protocol_mark: str = ""
    low: float | None = None
    high: float | None = None
    interval_over: str = ""


@dataclass
class Cell:
    text: str
    numbers: Summary | None = None
    value: float = math.nan
    """What the text means, for a cell without `numbers`."""

    @property
    def bold(self) -> bool:
        return bool(self.numbers and self.numbers.best)


class Line(NamedTuple):
    key: str
    name: str
    cells: list[Cell | None]
    competes: bool
    has_footnote: bool = False

    @property
    def label(self) -> str:
        return f"{self.name}*" if self.has_footnote else self.name


@dataclass
class Table:
    title: str
    """Its name in report.csv."""
    caption: str
    columns: list[str]
    lines: list[Line]
    verdict: str = ""
    notes: list[str] = field(default_factory=list)
    file: str = ""

    def drop_empty(self) -> "Table":
        """Take out the rows and columns that have no entry."""
        used = [any(line.cells[column] for line in self.lines) for column in range(len(self.columns))]
        self.columns = [title for title, is_used in zip(self.columns, used, strict=True) if is_used]
        self.lines = [line for line in self.lines if any(line.cells)]
        for line in self.lines:
            line.cells[:] = [cell for cell, is_used in zip(line.cells, used, strict=True) if is_used]
        return self


class Picture(NamedTuple):
    caption: str
    svg: str
    """In base64."""
    file: str
    leading: bool
    """Whether it stands before the folded details."""


class FilmStrip(NamedTuple):
    title: str
    films: list[tuple[str, str]]
    """Each one's caption, and its GIF in base64."""


@dataclass
class Section:
    """The runs of one study."""

    title: str
    headlines: list[Table]
    notes: list[str]
    details: list[Table]
    silent: list[Table]
    """Tables that say nothing. Only report.csv has them."""
    memory: str | None = None
    """Its budget."""
    pictures: list[Picture] = field(default_factory=list)
    strips: list[FilmStrip] = field(default_factory=list)
