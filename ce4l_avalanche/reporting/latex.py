"""Report tables as LaTeX. Text from the data stays text."""

from collections.abc import Sequence

from .document import Cell, Section, Table

_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*-`"}
_ESCAPES |= {"±": r"$\pm$", "†": r"\dag{}", "‡": r"\ddag{}", "→": r"$\to$", "↓": r"$\downarrow$"}
_ESCAPES |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def _text(text: str) -> str:
    """pdfLaTeX's default fonts have only Latin letters, so other characters appear as their code points."""

    def escaped(char: str) -> str:
        has_glyph = char.isascii() or ("À" <= char <= "ÿ" and char not in "ÐÞðþ")
        return _ESCAPES.get(char, char if has_glyph else f"(U+{ord(char):04X})")

    return "".join(map(escaped, " ".join(text.split())))


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    return rf"\textbf{{{_text(cell.text)}}}" if cell.bold else _text(cell.text)


def _body(table: Table) -> list[str]:
    """The tabular, shrunk to the line's width if it is wider, and its footnotes."""
    lines = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule"]
    lines += [" & ".join(["Method", *map(_text, table.columns)]) + r" \\", r"\midrule"]
    lines += [" & ".join([f"{{{_text(line.label)}}}", *map(_cell, line.cells)]) + r" \\" for line in table.lines]
    lines += [r"\bottomrule", r"\end{tabular}}\par\smallskip"]
    return lines + [rf"{{\footnotesize\raggedright {_text(note)}\par}}" for note in table.notes]


def as_fragment(section: Section, table: Table) -> str:
    """A float for `\\input`, labelled tab:<its file's name>."""
    caption = f"{section.title}. {table.caption}."
    if any(cell and "±" in cell.text for line in table.lines for cell in line.cells):
        caption += " Mean ± standard deviation over runs."
    if any(cell and cell.bold for line in table.lines for cell in line.cells):
        caption += " Bold: the best, and those level with it by a paired 95% interval."
    lines = [r"% Needs \usepackage{booktabs,graphicx}.", r"\begin{table}[htbp]", r"\centering"]
    lines += [rf"\caption{{{_text(caption)}}}", rf"\label{{tab:{table.file}}}", *_body(table)]
    return "\n".join([*lines, r"\end{table}", ""])


def as_latex(sections: Sequence[Section], problems: Sequence[str], legend: Sequence[str]) -> str:
    """One document with every table."""

    def paragraphs(texts: Sequence[str]) -> list[str]:
        return [_text(text) + r"\par" for text in texts]

    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}\usepackage[margin=2cm]{geometry}",
        r"\setlength{\parindent}{0pt}\begin{document}",
        *paragraphs([*problems, *legend]),
    ]
    for section in sections:
        lines += [rf"\section*{{{_text(section.title)}}}", *paragraphs(section.notes)]
        for table in (*section.headlines, *section.details):
            lines += [rf"\subsection*{{{_text(table.caption)}}}", *paragraphs([table.verdict]), *_body(table)]
    return "\n".join([*lines, r"\end{document}", ""])
