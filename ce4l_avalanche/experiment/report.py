"""`ce4l report`: the finished runs below a folder as tables and one HTML page."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ..data.files import write_text
from ..errors import InputError
from ..evaluation import figures
from ..evaluation.continual import mean
from .folder import RunFolder
from .render import Section, as_csv, as_latex, as_markdown
from .study import LABEL_ONLY, Results, Study, differences, split_settings

LEGEND = (
    "Columns read training views → scored stream. A cell is the mean ± population standard deviation over seeds. "
    "Bold is the best, Joint and the oracle aside. The label-only predictor sees no video."
)
PUBLISHED = (
    "[paper] is the figure of Yan et al., arXiv 2609.23492. † The protocols differ in detail. "
    "‡ They differ so much that the figures do not compare. See docs/protocol.md."
)


def _key(run: Results) -> str:
    """Runs may be averaged only if this is equal."""
    return json.dumps(
        [run["scenario"], run["simulated"], run["data"]["fingerprint"], split_settings(run)[0]], sort_keys=True
    )


def _pictures(study: Study) -> Iterator[tuple[str, Figure]]:
    metric, views = study.metrics[0], study.views[-1]
    mark = " (simulated)" if study.first["simulated"] else ""
    rows = {row: by_views[views] for row, by_views in study.runs.items() if views in by_views}
    for stream in [
        stream for stream in study.streams if stream.partition("_")[0] == study.streams[0].partition("_")[0]
    ]:
        lines, levels = {}, {}
        for row, by_seed in rows.items():
            scores = [run["scores"][stream][metric] for run in by_seed.values()]
            if len(scores[0]["matrix"]) == 1:
                levels[row] = mean(s["final"] for s in scores)
            else:
                lines[row] = [
                    mean(mean(s["matrix"][t][: t + 1]) for s in scores) for t in range(len(scores[0]["matrix"]))
                ]
            baseline = mean(s["label_only"] for s in scores)
        known = {name: level for name, level in (levels | {LABEL_ONLY: baseline}).items() if level is not None}
        title = f"{study.first['scenario']}, {views} → {stream}{mark}"
        yield "Learning curves", figures.curves(lines, known, title, f"{metric}, mean over the tasks so far")
    stream = study.streams[0]
    for row, by_seed in rows.items():
        run = by_seed[min(by_seed)]
        tasks, matrix, title = run["tasks"], run["scores"][stream][metric]["matrix"], f"{row}, seed {run['seed']}{mark}"
        if len(matrix) > 1:
            yield (
                f"{metric} on {stream} after each task",
                figures.heat_map(matrix, tasks, tasks, title, ("scored", "trained")),
            )
        if counts := (run["router"] or {}).get(stream, {}).get("counts"):
            shares = [(100 * np.array(found) / sum(found)).tolist() for found in counts.values()]
            yield (
                f"Routing on {stream} (%)",
                figures.heat_map(shares, list(counts), tasks, title, ("adapter", "true task")),
            )
        if run["subspace_distances"]:
            yield (
                "Subspace distances",
                figures.heat_map(run["subspace_distances"], tasks, tasks, title, ("task", "task")),
            )


def _png(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=100)
    return base64.b64encode(data.getvalue()).decode()


def _section(runs: list[Results], seeds: set[int], rivals: list[Results]) -> Section:
    study, first = Study(runs, seeds), runs[0]
    variant = differences(split_settings(first)[0], [split_settings(run)[0] for run in rivals], first["changed"])
    title = f"{first['scenario']} on {first['data']['name']} ({first['data']['fingerprint'][:8]})"
    title += f", {variant}" * bool(variant) + ", SIMULATED data" * first["simulated"]
    settings = first["settings"]
    notes = [f"Seeds {', '.join(map(str, sorted(seeds)))}; {settings['Run.epochs']} epochs a task."]
    notes += [f"Note: {note}." for note in first["data"]["notes"]]
    notes += [f"{study.repeated} runs repeat another's settings and seed, and are left out."] * bool(study.repeated)
    notes += [PUBLISHED] * first["data"]["official"]
    return Section(title, notes, study.tables(), [(caption, _png(figure)) for caption, figure in _pictures(study)])


def write_report(root: Path) -> Path:
    finished, seeds, notes = defaultdict(list), defaultdict(set), [LEGEND]
    for path in sorted({file.parent for name in ("run.json", "results.json") for file in root.rglob(name)}):
        folder = RunFolder(path)
        try:
            run = folder.read_results() if folder.results.exists() else folder.read_description()
            seeds[_key(run)].add(run["seed"])
        except (InputError, KeyError) as error:
            notes.append(f"Left out: {error if isinstance(error, InputError) else f'{path} is not a run of ce4l.'}")
            continue
        if "scores" in run:
            finished[_key(run)].append(run)
        else:
            notes.append(f"Not finished: {path.relative_to(root)}")
    if not finished:
        raise InputError("\n".join([f"{root}: holds no finished run. Give the folder above the runs.", *notes[1:]]))
    firsts = [runs[0] for runs in finished.values()]
    sections = [
        _section(runs, seeds[key], [run for run in firsts if run["scenario"] == runs[0]["scenario"]])
        for key, runs in finished.items()
    ]
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    out = root / "report"
    write_text(out / "report.md", as_markdown(sections, notes))
    write_text(out / "report.csv", as_csv(sections))
    write_text(out / "report.tex", as_latex(sections, notes))
    write_text(out / "index.html", template.render(sections=sections, notes=notes))
    return out
