"""`ce4l check`: what a data folder holds, what is wrong with it, and which scenarios can run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ...benchmarks import Benchmark, Needs
from ...benchmarks.streams import ByClass, ByColumn
from ...benchmarks.streams.design import Design
from ...benchmarks.streams.plan import plan_streams
from ...data.audit.features import FeatureAudit
from ...data.audit.folder import audit_extraction, audit_footage, audit_labels, require_features
from ...data.audit.review import copies, misspellings
from ...data.layout import Layout
from ...data.records import SPLITS, Item, Records
from ...errors import InputError, UnavailableError

_DAMAGED = "cannot run until the problems below are fixed"


def _counts(items: Sequence[Item], splits: bool = True) -> str:
    """A table of views and splits against tasks."""
    counts = pd.Series(Counter((i.view, i.split if splits else "all", i.task) for i in items)).unstack(fill_value=0)
    order = sorted(counts.index, key=lambda row: (row[0], SPLITS.index(row[1]) if row[1] in SPLITS else 0))
    return "\n".join(f"    {line}" for line in counts.loc[order].to_string().splitlines())


def _notes(records: Records[Any], layout: Layout, overlaps: list[str]) -> list[str]:
    found = copies(records.items, layout)
    overlaps.extend(found)
    return records.notes + misspellings(records) + found


def _judge(
    needs: Needs, layout: Layout, audit: FeatureAudit, said: Sequence[str], overlaps: list[str]
) -> tuple[str, list[str]]:
    """The verdict on a scenario, and the lines below it. Its problems go to the layout's.

    The notes that have been `said` are not repeated. Those on copies of training videos are added to `overlaps`.
    """
    details = []
    try:
        require_features(layout)
        records = needs.read(layout)
        if records.items:
            details.append(_counts(records.items))
        details += [f"    Note: {note}." for note in _notes(records, layout, overlaps) if note not in said]
        if records.items:
            layout.problems += needs.find_problems(layout, records, audit)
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


def check(layout: Layout, scenarios: Sequence[type[Benchmark]]) -> tuple[str, bool]:
    """The report, and whether anything is damaged."""
    lines = [f"{layout.root}: {layout.name} layout{', SIMULATED' if layout.is_simulated() else ''}"]
    counts = layout.counts()
    if counts:
        table = pd.DataFrame(counts).T.fillna(0).astype(int).map("{:,}".format)
        lines += ["As read:", *(f"    {line}" for line in table.to_string().splitlines())]
    if videos := layout.videos():
        lines += [f"{len(videos):,} videos", _counts(videos, layout.videos_have_splits)]
    lines += [f"Note: {note}." for note in audit_extraction(layout)]
    if layout.one_source:
        audit_footage(layout)
    of_every_scenario = list(layout.problems)
    labels = audit_labels(layout) if layout.one_source else None
    overlaps: list[str] = []
    said = _notes(labels, layout, overlaps) if labels else []
    lines += [f"Note: {note}." for note in said]
    problems = list(layout.problems)

    alike = defaultdict(list)
    for scenario in scenarios:
        for name, needs in scenario.needs_by_name().items():
            alike[scenario, needs].append(name)
    audit = FeatureAudit(layout.how_to_get_features)
    names_by_verdict: dict[str, list[str]] = defaultdict(list)
    for (_, needs), names in alike.items():
        layout.problems = list(of_every_scenario)
        verdict, details = _judge(needs, layout, audit, said, overlaps)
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
        ending = f".\nNote: {overlaps[0]}." if overlaps else ", and no train/test overlap but what the notes say."
        lines.append(f"\nNo damaged or mismatched file{ending}")
    return "\n".join(lines), bool(problems)
