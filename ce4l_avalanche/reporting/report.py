"""`ce4l report`: the finished runs below a folder as tables and one HTML page."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ..data.files import write_text
from ..errors import InputError
from ..evaluation import figures
from ..evaluation.continual import mean
from .render import Section, as_csv, as_latex, as_markdown
from .study import LABEL_ONLY, Results, Seed, Study, listed, shared_settings, study_key, tell_namesakes_apart, varying
from .tables import tables_of

LEGEND = (
    "Columns read training views → scored stream. A cell is the mean ± population standard deviation over seeds. "
    "Bold is the best, Joint and the oracle aside. The label-only predictor sees no video."
)
PUBLISHED = (
    "[paper] is the figure of Yan et al., arXiv 2609.23492. † The protocols differ in detail. "
    "‡ They differ so much that the figures do not compare. See docs/protocol.md."
)


def _marked(study: Study, title: str) -> str:
    return f"{title} (simulated)" if study.first["simulated"] else title


def _so_far(scores: Results, stage: int) -> float | None:
    """The first release kept only the matrix."""
    return scores["incremental"][stage] if "incremental" in scores else mean(scores["matrix"][stage][: stage + 1])


def _learning_curves(study: Study, stream: str) -> Figure:
    metric = study.metrics[0]
    views = study.views[-1]
    lines = {}
    levels = {}
    for row in study.runs:
        seeds = [run["scores"][stream][metric] for run in study.by_seed(row, views).values()]
        if not seeds:
            continue
        stages = len(seeds[0]["matrix"])
        if stages == 1:
            levels[row] = mean(scores["final"] for scores in seeds)
        else:
            lines[row] = [mean(_so_far(scores, t) for scores in seeds) for t in range(stages)]
    any_runs = study.by_seed(LABEL_ONLY, views).values()
    levels[LABEL_ONLY] = mean(run["scores"][stream][metric]["label_only"] for run in any_runs)
    known = {name: level for name, level in levels.items() if level is not None}
    title = _marked(study, f"{study.first['scenario']}, {views} → {stream}")
    return figures.curves(lines, known, title, f"{metric}, over the tasks so far")


def _heat_maps(study: Study, row: str, run: Results) -> Iterator[tuple[str, Figure]]:
    """Of one run: its scores after each task, its routing, and the distances between its subspaces."""
    metric = study.metrics[0]
    stream = study.streams[0]
    tasks = run["tasks"]
    title = _marked(study, f"{row}, seed {Seed.of(run)}")
    matrix = run["scores"][stream][metric]["matrix"]
    if len(matrix) > 1:
        figure = figures.heat_map(matrix, tasks, run["stream_tasks"][stream], title, ("scored", "trained"))
        yield f"{metric} on {stream} after each task", figure
    if counts := (run["router"] or {}).get(stream, {}).get("counts"):
        shares = [(100 * np.array(found) / sum(found)).tolist() for found in counts.values()]
        yield f"Routing on {stream} (%)", figures.heat_map(shares, list(counts), tasks, title, ("adapter", "true task"))
    if run["subspace_distances"]:
        yield "Subspace distances", figures.heat_map(run["subspace_distances"], tasks, tasks, title, ("task", "task"))


def _pictures(study: Study) -> Iterator[tuple[str, Figure]]:
    first_split = study.streams[0].partition("_")[0]
    for stream in study.streams:
        if stream.partition("_")[0] == first_split:
            yield "Learning curves", _learning_curves(study, stream)
    for row in study.runs:
        if by_seed := study.by_seed(row, study.views[-1]):
            yield from _heat_maps(study, row, by_seed[min(by_seed)])


def _png(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=100)
    return base64.b64encode(data.getvalue()).decode()


def _section(study: Study, rivals: Sequence[Study]) -> Section:
    """`rivals` are all the studies of its scenario. Its title says how it differs from them."""
    first = study.first
    title = f"{first['scenario']} on {first['data']['name']} ({first['data']['fingerprint'][:8]})"
    title += f", {first['stream']['name']}"
    if first["continues"]:
        title += ", continued"
    differing = varying(shared_settings(rival.first) for rival in rivals)
    if variant := listed(shared_settings(first), differing | set(first["changed"])):
        title += f", {variant}"
    if first["simulated"]:
        title += ", SIMULATED data"

    notes = [f"Seeds {', '.join(map(str, sorted(study.seeds)))}; {first['settings']['Run.epochs']} epochs a task."]
    notes.append(f"Tasks, as under seed {Seed.of(first)}: {', '.join(first['tasks'])}.")
    if conventions := first["conventions"]:
        notes.append(f"Scored with {listed(conventions, conventions)}.")
    if first["continues"]:
        notes.append(f"It continues a run that learned {', '.join(first['continues']['tasks'])}.")
    notes += [f"Note: {note}." for note in first["data"]["notes"]]
    if study.repeated:
        notes.append(f"{study.repeated} runs repeat another's settings and seed, and are left out.")
    if first["data"]["official"]:
        notes.append(PUBLISHED)
    return Section(title, notes, tables_of(study), [(caption, _png(figure)) for caption, figure in _pictures(study)])


def _studies(runs: Sequence[Results]) -> list[Study]:
    tell_namesakes_apart(runs)
    groups = defaultdict(list)
    for run in runs:
        groups[study_key(run)].append(run)
    studies = []
    for group in groups.values():
        if finished := [run for run in group if "scores" in run]:
            studies.append(Study(finished, set(map(Seed.of, group))))
    return studies


def write_report(runs: Sequence[Results], problems: Sequence[str], root: Path) -> Path:
    """Write into `root`/report. Unfinished `runs` count as missing seeds, and `problems` are listed at the top."""
    studies = _studies(runs)
    if not studies:
        raise InputError("\n".join([f"{root}: holds no finished run. Give the folder above the runs.", *problems]))
    sections = []
    for study in studies:
        rivals = [other for other in studies if other.first["scenario"] == study.first["scenario"]]
        sections.append(_section(study, rivals))
    notes = [LEGEND, *problems]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    out = root / "report"
    write_text(out / "report.md", as_markdown(sections, notes))
    write_text(out / "report.csv", as_csv(sections))
    write_text(out / "report.tex", as_latex(sections, notes))
    write_text(out / "index.html", template.render(sections=sections, notes=notes))
    return out
