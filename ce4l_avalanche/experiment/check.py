"""`ce4l check`: what a data folder holds, what is wrong with it, and which scenarios can run."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..benchmarks.association import clips_of, footage_problems
from ..benchmarks.skill import require_references
from ..benchmarks.streams import plan_streams
from ..data.detect import open_layout
from ..data.egoexolearn import EgoExoLearn
from ..data.features import length_problems, span_problems, survey
from ..data.layout import Layout
from ..data.records import SPLITS, FeatureFile, Item, Pair, Records, Timeline
from ..data.video import VideoFile
from ..errors import InputError, UnavailableError


def _referenced_pairs(layout: Layout) -> Records[Pair]:
    records = layout.pairs()
    require_references(records.items)
    return records


SCENARIOS: dict[str, Callable[[Layout], Records[Any]]] = {
    "segmentation": lambda layout: layout.timelines(),
    "recognition": lambda layout: layout.segments(),
    "skill": lambda layout: layout.pairs(),
    "skill_rn, skill_tl": _referenced_pairs,
    "anticipation_verb": lambda layout: layout.anticipation("verb"),
    "anticipation_noun": lambda layout: layout.anticipation("noun"),
    "planning": lambda layout: layout.planning(),
    "association": lambda layout: layout.association(),
    "qa": lambda layout: layout.queries("text"),
    "grounding": lambda layout: layout.queries("span"),
    "steps": lambda layout: layout.queries("steps"),
}


def _counts(items: Sequence[Item], splits: bool = True) -> str:
    counts = pd.Series(Counter((i.view, i.split if splits else "all", i.task) for i in items)).unstack(fill_value=0)
    order = sorted(counts.index, key=lambda row: (row[0], SPLITS.index(row[1]) if splits else 0))
    return "\n".join(f"    {line}" for line in counts.loc[order].to_string().splitlines())


class _Inspection:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.lines = layout, list[str]()
        self.problems: list[str] = []
        self._surveys: dict[tuple[FeatureFile, ...], Any] = {}

    def _absent(self, paths: Sequence[Path], cure: str) -> None:
        """A folder with none of its files has not been fetched yet. One that lacks only some is damaged."""
        if not any(path.exists() for path in paths):
            raise UnavailableError(f"{paths[0].parent} has none of the {len(paths):,} files needed. {cure}")

    def _audit(self, items: Sequence[Item]) -> list[str]:
        spans = [span for item in items for span in item.spans()]
        pools = {id(item.references): item.references for item in items if isinstance(item, Pair)}
        files = tuple(
            sorted({s.file for s in spans + [s for pool in pools.values() for s in pool]}, key=lambda f: f.path)
        )
        fetch = "Download them." if isinstance(self.layout, EgoExoLearn) else "Add them, or run `ce4l extract`."
        self._absent([span.file.path for span in {span.file: span for span in spans}.values()], fetch)
        if files not in self._surveys:
            self._surveys[files] = survey(files, values=True)
        shapes, problems = self._surveys[files]
        timelines = [item for item in items if isinstance(item, Timeline)]
        return problems + span_problems(spans, shapes) + length_problems(timelines, shapes)

    def videos(self) -> None:
        videos = self.layout.videos()
        if videos:
            self.lines += [f"{len(videos):,} videos", _counts(videos, not isinstance(self.layout, EgoExoLearn))]
        if any(video.footage.is_file() for video in videos) and not isinstance(self.layout, EgoExoLearn):
            for video in videos:
                with self.layout.collecting():
                    if video.footage.exists() or not video.features.path.exists():
                        VideoFile(video.footage)
        self.problems += self.layout.problems
        self._common = list(self.layout.problems)

    def scenario(self, name: str) -> None:
        layout, details = self.layout, list[str]()
        layout.problems = found = list(self._common)
        try:
            if not isinstance(layout, EgoExoLearn) and (videos := layout.videos()):
                self._absent([video.features.path for video in videos], "Add them, or run `ce4l extract`.")
            records = SCENARIOS[name](layout)
            details = [_counts(records.items)] if records.items else []
            details += [f"    Note: {note}." for note in records.notes]
            if name == "association" and isinstance(layout, EgoExoLearn) and not layout.is_simulated([]):
                clips = clips_of(records.items)
                self._absent(sorted({clip.video.footage for clip in clips}), "Download the videos.")
                found += footage_problems(clips)
            elif records.items:
                found += self._audit(records.items)
            if not found:
                plan_streams(records, layout.root)
            verdict = "cannot run until the problems below are fixed" if found else "can run"
        except UnavailableError as error:
            verdict = f"cannot run. {error}"
        except InputError as error:
            found.append(str(error))
            verdict = "cannot run until the problems below are fixed"
        self.problems += found
        self.lines += [f"\n{name}: {verdict}", *details]


def check(data: Path, features: Path | None = None, split: str | None = None) -> tuple[str, bool]:
    """The report, and whether anything is damaged."""
    layout = open_layout(data, features, split)
    inspection = _Inspection(layout)
    inspection.lines.append(f"{layout.root}: {layout.name} layout{', SIMULATED' if layout.is_simulated([]) else ''}")
    inspection.videos()
    if (layout.root / "segments.csv").exists():  # Its rows can be judged before there are any features.
        with layout.collecting():
            layout.segments()
        inspection.problems += layout.problems
    for name in SCENARIOS:
        inspection.scenario(name)
    problems = list(dict.fromkeys(inspection.problems))
    summary = (
        f"\n{len(problems):,} problems:"
        if problems
        else "\nNo damaged or mismatched file, and no train/test overlap but what the notes say."
    )
    return "\n".join([*inspection.lines, summary, *problems]), bool(problems)
