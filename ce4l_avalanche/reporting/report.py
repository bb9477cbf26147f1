"""`ce4l report`: the finished runs below a folder as one page, with its tables and figures as files."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from ..errors import InputError
from ..files import atomic, read_versioned, write_json, write_text
from ..messages import log, progress
from ..results import Description, Values
from .document import Picture, Section
from .films import film_strips
from .headline import headline
from .names import FileNames, scenario_name
from .pictures import drawings_of
from .plots import STYLE, method_colours
from .published import table_31
from .render import as_csv, render
from .settings import briefly, listed, only, varying
from .study import Repeat, Study, studies_of
from .tables import detailed_tables, unseen_table

FORMAT = 1
"""Of files.json, which lists the tables and figures that a report wrote."""

LEGEND = (
    "A cell is the mean ± population standard deviation over runs: seeds and task orders. ↓ marks where lower is "
    "better. In the details, columns read training views → scored stream.",
    "The gap is a method's score minus the best method's, over the runs that share a seed and a task order. Its 95% "
    "interval is a paired bootstrap over whole test videos, or their groups, together with those runs. It is not "
    "corrected for the number of methods.",
    "Bold is the best mean, whether or not the others can be told from it. Joint and the oracle are upper bounds, and "
    "do not compete. The label-only predictor sees no video. Storage is what a method keeps beside its trained "
    "parameters.",
)
PUBLISHED = (
    "[paper] is the figure of Yan et al., arXiv 2609.23492. † The protocols differ in detail. "
    "‡ They differ so much that the figures do not compare. See docs/protocol.md."
)
_IN_TITLES = {
    "Run.label": "labelled by {}",
    "Run.split_column": "split by {}",
    "ContinualSegmentation.lookahead": "looking {} s ahead",
    "Run.memory": "within {}",
    "Run.exemplars": "{} exemplars a class",
}


def _plain_title(study: Study) -> str:
    run = study.first
    words = [f"{scenario_name(run['scenario'])} on {run['data']['name']}", run["stream"]["name"]]
    for name, phrase in _IN_TITLES.items():
        if study.problem.get(name) is not None:
            words.append(phrase.format(study.problem[name]))
    if run["continues"]:
        words.append("continued")
    if study.problem.get("Run.val_only"):
        words.append("tuning on validation")
    if run["simulated"]:
        words.append("SIMULATED data")
    return ", ".join(words)


def _titles(studies: Sequence[Study]) -> list[str]:
    """Studies with the same plain title also say how they differ."""

    def traits(study: Study) -> Values:
        run = study.first
        found = {"tasks": " ".join(sorted(run["tasks"])), "data version": run["data"]["history"][:8]}
        return study.problem | found | {"after": " ".join(run["continues"]["tasks"]) if run["continues"] else None}

    namesakes = defaultdict(list)
    for study in studies:
        namesakes[_plain_title(study)].append(traits(study))
    differing = {title: varying(group) for title, group in namesakes.items()}
    titles = []
    for study in studies:
        title = _plain_title(study)
        apart = briefly(only(traits(study), differing[title]))
        titles.append(f"{title} ({apart})" if apart else title)
    return titles


def _notes(study: Study) -> list[str]:
    run = study.first
    notes = [
        f"Seeds {', '.join(study.repeats_but())}. "
        f"Tasks under seed {study.repeat_name(Repeat.of(run))}: {', '.join(run['tasks'])}."
    ]
    if changed := only(study.problem, run["changed"].keys() - _IN_TITLES):
        notes.append(f"All runs have {listed(changed)}.")
    if run["conventions"]:
        notes.append(f"Scored with {listed(run['conventions'])}.")
    if run["continues"]:
        notes.append(f"It continues a run that learned {', '.join(run['continues']['tasks'])}.")
    notes += [f"Note: {note}." for note in run["data"]["notes"]]
    if study.left_out:
        notes.append(f"Left out for repeating another run's settings and seed: {study.left_out}.")
    return notes


def _section(study: Study, title: str, files: FileNames) -> Section:
    section = Section(
        title, [headline(study, v) for v in reversed(study.views)], _notes(study), *detailed_tables(study)
    )
    section.memory = study.problem.get("Run.memory")
    if (unseen := unseen_table(study)).columns:
        section.headlines.append(unseen)
    if published := table_31(study):
        section.headlines.append(published)
    for table in section.headlines:
        table.file = files.new(title, table.title)
    for table in section.details:
        table.file = files.new(title, table.caption.partition(" (")[0])
    for table in (*section.headlines, *section.details):
        if any(c and c.numbers and c.numbers.published is not None for line in table.lines for c in line.cells):
            table.notes.append(PUBLISHED)
    return section


def _save(figure: Figure, pdf: Path) -> str:
    """Returns the same figure as SVG in base64."""
    with atomic(pdf) as partial:
        figure.savefig(partial, format="pdf", metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # It has been laid out.
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()


def _draw(studies: Sequence[Study], sections: Sequence[Section], out: Path, problems: list[str]) -> None:
    colours = method_colours({row.method for study in studies for row in study.rows})
    files = FileNames()
    todo = [
        (section, study.first["simulated"], views, drawing)
        for study, section in zip(studies, sections, strict=True)
        for views, drawing in drawings_of(study, studies, colours, problems)
    ]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # A browser has its own fonts.
        for section, simulated, views, drawing in progress(todo, desc="Figures", unit="figure"):
            figure = drawing.draw()
            if simulated:
                figure.suptitle("SIMULATED data", fontsize=9)
            file = files.new(section.title, views, drawing.name)
            svg = _save(figure, out / "figures" / f"{file}.pdf")
            section.pictures.append(Picture(drawing.caption, svg, file, drawing.leading))


def _write_pages(sections: Sequence[Section], out: Path, problems: Sequence[str]) -> None:
    for file, template in (("index.html", "report.html"), ("report.md", "report.md"), ("report.tex", "report.tex")):
        write_text(out / file, render(template, sections=sections, problems=problems, legend=LEGEND))


def _remove_outdated(out: Path, sections: Sequence[Section]) -> None:
    """A table of an earlier report must not stay in a paper with numbers that no longer hold. Other files stay."""
    written = {
        "tables": [f"{table.file}.tex" for section in sections for table in (*section.headlines, *section.details)],
        "figures": [f"{picture.file}.pdf" for section in sections for picture in section.pictures],
    }
    listing = out / "files.json"
    earlier = read_versioned(listing, FORMAT) if listing.exists() else {}
    for folder, names in written.items():
        outdated = set(earlier.get(folder, ())) - set(names)
        for file in (out / folder).glob("*"):
            if file.name in outdated:
                file.unlink()
    write_json(listing, {"format": FORMAT, **written})


def write_report(runs: Sequence[Description], problems: Sequence[str], root: Path) -> list[Section]:
    """Write into `root`/report. Unfinished `runs` count as missing seeds, and `problems` are listed at the top.

    The figures take longest, so the page is first written without them.
    """
    studies = studies_of(runs)
    if not studies:
        raise InputError("\n".join([f"{root}: holds no finished run. Give the folder above the runs.", *problems]))
    out = root / "report"
    problems = list(problems)
    files = FileNames()
    sections = [_section(study, title, files) for study, title in zip(studies, _titles(studies), strict=True)]
    for study, section in zip(studies, sections, strict=True):
        section.strips += film_strips(study, problems)
    _write_pages(sections, out, problems)
    for section in sections:
        for table in (*section.headlines, *section.details):
            write_text(out / "tables" / f"{table.file}.tex", render("table.tex", section=section, table=table))
    write_text(out / "report.csv", as_csv(sections))
    log.info("Wrote %s. Drawing its figures.", out / "index.html")
    _draw(studies, sections, out, problems)
    _write_pages(sections, out, problems)
    _remove_outdated(out, sections)
    return sections
