"""A report as HTML, Markdown and CSV. Text from the data stays text in each."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from ..data.text.tables import to_csv
from .document import Cell, Section, Table


def as_html(sections: Sequence[Section], problems: Sequence[str], legend: Sequence[str]) -> str:
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(sections=sections, problems=problems, legend=legend)


def as_csv(sections: Sequence[Section]) -> str:
    rows = [
        {"runs": section.title, "table": table.title, "row": line.key, "column": column} | vars(cell.numbers)
        for section in sections
        for table in (*section.headlines, *section.details, *section.silent)
        for line in table.lines
        for column, cell in zip(table.columns, line.cells, strict=True)
        if cell and cell.numbers
    ]
    return to_csv(pd.DataFrame(rows))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", " ".join(text.split()))


def _markdown_cell(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    return f"**{_markdown(cell.text)}**" if cell.bold else _markdown(cell.text)


def _paragraphs(texts: Sequence[str]) -> list[str]:
    return [_markdown(text) for text in texts if text]


def _markdown_table(table: Table) -> list[str]:
    grid = [["Method", *map(_markdown, table.columns)], ["---"] + ["---:"] * len(table.columns)]
    grid += [[_markdown(line.label), *map(_markdown_cell, line.cells)] for line in table.lines]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
    return [f"### {_markdown(table.caption)}", *_paragraphs([table.verdict]), body, *_paragraphs(table.notes)]


def as_markdown(sections: Sequence[Section], problems: Sequence[str], legend: Sequence[str]) -> str:
    blocks = ["# CE4L report", *_paragraphs(problems)]
    for section in sections:
        blocks.append(f"## {_markdown(section.title)}")
        blocks += [block for table in section.headlines for block in _markdown_table(table)]
        blocks += [*_paragraphs(section.notes), "<details><summary>Details</summary>"]
        blocks += [block for table in section.details for block in _markdown_table(table)]
        blocks.append("</details>")
    return "\n\n".join([*blocks, "---", *_paragraphs(legend)]) + "\n"
