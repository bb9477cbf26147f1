"""Report tables as Markdown, CSV and LaTeX. Text from the data stays text in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from ..data.tables import to_csv

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "[": "{[}",
    "]": "{]}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}
_LATEX |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "→": r"$\to$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "*": "{*}", "-": "{-}"}


@dataclass
class Entry:
    mean: float
    std: float
    seeds: int
    missing: list[str]
    best: bool = False
    published: float | None = None
    mark: str = ""

    def __str__(self) -> str:
        text = f"{self.mean:.2f}" + (f" ± {self.std:.2f}" if self.seeds > 1 else "")
        text += f" (no seed {', '.join(self.missing)})" if self.missing else ""
        return text + (f" [paper {self.published:.2f}{self.mark}]" if self.published is not None else "")


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: dict[str, list[Entry | None]]


@dataclass
class Section:
    """The runs of one scenario on one data set under one set of scenario settings."""

    title: str
    notes: list[str]
    tables: list[Table]
    pictures: list[tuple[str, str]] = field(default_factory=list)
    """A caption, and a PNG file in base64."""


def as_csv(sections: Sequence[Section]) -> str:
    rows = [
        {"runs": section.title, "table": table.title, "row": name, "column": column}
        | vars(entry)
        | {"missing": " ".join(entry.missing)}
        for section in sections
        for table in section.tables
        for name, entries in table.rows.items()
        for column, entry in zip(table.columns, entries, strict=True)
        if entry
    ]
    return to_csv(pd.DataFrame(rows).rename(columns={"missing": "missing_seeds", "mark": "protocol_mark"}))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#!])", r"\\\1", " ".join(text.split()))


def as_markdown(sections: Sequence[Section], notes: Sequence[str]) -> str:
    lines = ["# CE4L report", *(f"\n{_markdown(note)}" for note in notes)]
    for section in sections:
        lines += [f"\n## {_markdown(section.title)}", *(f"\n{_markdown(note)}" for note in section.notes)]
        for table in section.tables:
            lines.append(f"\n### {_markdown(table.title)}\n")
            grid = [["Method", *map(_markdown, table.columns)], ["---"] + ["---:"] * len(table.columns)]
            for name, entries in table.rows.items():
                grid.append([_markdown(name), *("-" if not e else f"**{e}**" if e.best else str(e) for e in entries)])
            lines += [f"| {' | '.join(cells)} |" for cells in grid]
    return "\n".join(lines) + "\n"


def _latex(text: object) -> str:
    """pdfLaTeX has no glyphs beyond the Latin letters, so other characters appear as their code points."""
    return "".join(
        _LATEX.get(char, char if char.isascii() or "À" <= char <= "ÿ" else f"(U+{ord(char):04X})")
        for char in " ".join(str(text).split())
    )


def as_latex(sections: Sequence[Section], notes: Sequence[str]) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}\usepackage[margin=2cm]{geometry}",
        r"\newcommand{\fit}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}",
        r"\setlength{\parindent}{0pt}\begin{document}",
        *(_latex(note) + r"\par" for note in notes),
    ]
    for section in sections:
        lines += [rf"\section*{{{_latex(section.title)}}}", *(_latex(note) + r"\par" for note in section.notes)]
        for table in section.tables:
            lines += [
                rf"\subsection*{{{_latex(table.title)}}}",
                rf"\fit{{\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            ]
            lines.append(r"\toprule " + " & ".join(["Method", *map(_latex, table.columns)]) + r" \\ \midrule")
            for name, entries in table.rows.items():
                cells = ("--" if not e else rf"\textbf{{{_latex(e)}}}" if e.best else _latex(e) for e in entries)
                lines.append(" & ".join(["{" + _latex(name) + "}", *cells]) + r" \\")
            lines.append(r"\bottomrule\end{tabular}}")
    return "\n".join([*lines, r"\end{document}", ""])
