"""A report as HTML, Markdown, LaTeX and CSV. Text from the data stays text in each."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from ..data.text.tables import to_csv
from .document import Section

_TEX = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*-`"}
_TEX |= {"±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}", "→": r"$\to$", "↓": r"$\downarrow$"}
_TEX |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def _in_latex(char: str) -> str:
    """pdfLaTeX's default fonts have only Latin letters, so other characters appear as their code points."""
    has_glyph = char.isascii() or ("À" <= char <= "ÿ" and char not in "ÐÞðþ")
    return _TEX.get(char, char if has_glyph else f"(U+{ord(char):04X})")


def _in_markdown(char: str) -> str:
    return f"\\{char}" if char in "\\`*_[]<>|&$~#!" else char


def _templates(escaped: Callable[[str], str], *delimiters: Any) -> jinja2.Environment:
    """Every value is escaped, as in HTML. What a macro gives is `Markup`, and has been."""

    def finalize(text: str) -> Markup:
        return text if isinstance(text, Markup) else Markup("".join(map(escaped, " ".join(text.split()))))

    options: Any = {"trim_blocks": True, "keep_trailing_newline": True, "autoescape": True, "finalize": finalize}
    return jinja2.Environment(*delimiters, **options | {"loader": _LOADER})


_LOADER = jinja2.PackageLoader(__package__)
_TEMPLATES = {
    ".html": jinja2.Environment(loader=_LOADER, autoescape=True),
    ".md": _templates(_in_markdown),
    ".tex": _templates(_in_latex, "<%", "%>", "<<", ">>"),
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES[Path(template).suffix].get_template(template).render(values)


def as_text(section: Section) -> str:
    """Its first table, for the terminal."""
    table = section.headlines[0]
    rows = [[cell.text if cell else "-" for cell in line.cells] for line in table.lines]
    frame = pd.DataFrame(rows, [line.name for line in table.lines], table.columns)
    return "\n".join(filter(None, [f"{section.title}. {table.caption}.", frame.to_string(), table.verdict]))


def as_frame(section: Section) -> pd.DataFrame:
    """Its first table's means, by method. The columns "low" and "high" have the interval of the gap."""
    table = section.headlines[0]
    rows = []
    for line in table.lines:
        row: dict[str, Any] = {}
        for title, cell in zip(table.columns, line.cells, strict=True):
            if cell:
                row[title] = cell.numbers.mean if cell.numbers else cell.value
            if cell and cell.numbers and cell.numbers.low is not None:
                row |= {"low": cell.numbers.low, "high": cell.numbers.high}
        rows.append(row)
    columns = [*table.columns[:2], "low", "high", *table.columns[2:]]
    return pd.DataFrame(rows, pd.Index([line.name for line in table.lines], name="Method"), columns, dtype=float)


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
