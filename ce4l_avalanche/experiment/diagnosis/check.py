"""`ce4l check`: what a data folder holds, what is wrong with it, and which scenarios can run."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pandas as pd

from ...benchmarks import Benchmark
from ...benchmarks.streams import ByClass, ByColumn
from ...benchmarks.streams.design import Design
from ...benchmarks.streams.plan import plan_streams
from ...data.audit.features import FeatureAudit
from ...data.audit.review import review
from ...data.layout import Layout
from ...data.records import SPLITS, Item
from ...errors import InputError, UnavailableError

_DAMAGED = "cannot run until the problems below are fixed"


def _counts(items: Sequence[Item], splits: bool = True) -> str:
    """A table of views and splits against tasks."""
    counts = pd.Series(Counter((i.view, i.split if splits else "all", i.task) for i in items)).unstack(fill_value=0)
    order = sorted(counts.index, key=lambda row: (row[0], SPLITS.index(row[1]) if row[1] in SPLITS else 0))
    return "\n".join(f"    {line}" for line in counts.loc[order].to_string().splitlines())


def _judge(scenario: Benchmark, layout: Layout, audit: FeatureAudit, said: Sequence[str]) -> tuple[str, list[str]]:
    """The verdict on a scenario, and the lines below it. Its problems go to the layout's.

    The notes that have been `said` are not repeated.
    """
    details = []
    try:
        layout.require_features()
        records = scenario.read(layout)
        if records.items:
            details.append(_counts(records.items))
        details += [f"    Note: {note}." for note in records.notes + review(records, layout) if note not in said]
        if records.items:
            layout.problems += scenario.find_problems(layout, records, audit)
        if layout.problems:
            return _DAMAGED, details
        if not layout.holdout:
            plan_streams(records, layout, Design(ByClass() if layout.by_class else ByColumn()))
    except UnavailableError as error:
        return f"cannot run. {error}", details
    except InputError as error:
        layout.problems.append(str(error))
        return _DAMAGED, details
    return "can run", details


def check(layout: Layout, scenarios: Sequence[Benchmark]) -> tuple[str, bool]:
    """The report, and whether anything is damaged."""
    lines = [f"{layout.root}: {layout.name} layout{', SIMULATED' if layout.is_simulated() else ''}"]
    counts = layout.counts()
    if counts:
        table = pd.DataFrame(counts).T.fillna(0).astype(int).map("{:,}".format)
        lines += ["As read:", *(f"    {line}" for line in table.to_string().splitlines())]
    if videos := layout.videos():
        lines += [f"{len(videos):,} videos", _counts(videos, layout.videos_have_splits)]
    lines += [f"Note: {note}." for note in layout.review_features()]
    layout.inspect_footage()
    of_every_scenario = list(layout.problems)
    labels = layout.inspect_labels()
    said = labels.notes + review(labels, layout) if labels else []
    lines += [f"Note: {note}." for note in said]
    problems = list(layout.problems)

    alike = defaultdict(list)
    for scenario in scenarios:
        alike[type(scenario), scenario.needs].append(scenario)
    audit = FeatureAudit(layout.how_to_get_features)
    names_by_verdict: dict[str, list[str]] = defaultdict(list)
    for group in alike.values():
        layout.problems = list(of_every_scenario)
        verdict, details = _judge(group[0], layout, audit, said)
        names = [scenario.name for scenario in group]
        if details:
            lines += [f"\n{', '.join(names)}: {verdict}", *details]
        else:
            names_by_verdict[verdict] += names
        problems += layout.problems
    lines += [f"\n{', '.join(names)}: {verdict}" for verdict, names in names_by_verdict.items()]

    problems = list(dict.fromkeys(problems))
    if problems:
        lines += [f"\n{len(problems):,} problems:", *problems]
    else:
        overlap = [line.strip() for line in dict.fromkeys(lines) if "are copies of training" in line]
        ending = "." if overlap else ", and no train/test overlap but what the notes say."
        lines += [f"\nNo damaged or mismatched file{ending}", *overlap[:1]]
    return "\n".join(lines), bool(problems)
