"""What every data layout offers, and how each scenario follows from labelled segments."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, UnavailableError
from .features import length_problems, length_slack, survey
from .files import read_versioned
from .questions import build_questions, narrations_by_video, template_queries
from .records import Item, Pair, Query, Records, Segment, Span, Timeline, Video, Window

SIMULATED_MARKER = "SIMULATED.json"
EXTRACTION_FILE = "extraction.json"
EXTRACTION_FORMAT = 1
CONTEXT_SECONDS = 2
ANTICIPATION_GAP_SECONDS = 1
PLAN_STEPS = 8


def context_span(video: Video, end: float, where: str) -> Span | None:
    """The two seconds up to `end`, both end rows included. None if they begin before the video."""
    if video.rate is None:
        raise UnavailableError(f"{where}: windows in seconds need a frame rate. Add an fps column to videos.csv.")
    if end < CONTEXT_SECONDS:
        return None
    return Span(video.features, int(video.rate * (end - CONTEXT_SECONDS)), int(video.rate * end) + 1, where=where)


def clip_span(video: Video, start: float, stop: float, where: str) -> Span:
    """The rows that a clip touches, given its bounds in rows."""
    first = int(np.floor(start + 1e-6))
    last = max(int(np.ceil(stop - 1e-6)), first + 1)
    return Span(video.features, first, last, slack=length_slack(last), where=where)


def windows(
    candidates: Iterable[tuple[Item, Span | None, Sequence[int]]], classes: list[str], notes: Sequence[str] = ()
) -> Records[Window]:
    candidates = list(candidates)
    kept = [Window(*item.place, span, tuple(labels)) for item, span, labels in candidates if span is not None]
    records = Records(kept, classes, notes=list(notes))
    records.note(len(candidates) - len(kept), "windows begin before their video and were dropped")
    return records


def read_extraction(folder: Path) -> dict[str, Any] | None:
    """What `ce4l extract` recorded about the features in a folder."""
    path = folder / EXTRACTION_FILE
    return read_versioned(path, EXTRACTION_FORMAT) if path.exists() else None


class Layout:
    """A reader gives `videos` and one of `timelines` and `segments`. It overrides what its files state directly.

    Faults in single rows or files go to `problems`, so that one pass finds them all.
    """

    name: str
    extracted_folder: Path
    """Where `ce4l extract` writes."""

    def __init__(self, root: Path, features: Path | None) -> None:
        self.root = root
        self.features_root = features or root
        self.problems: list[str] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError:
            raise
        except InputError as error:
            self.problems.append(str(error))

    def is_simulated(self, items: Iterable[Item]) -> bool:
        """The marker also stands beside the features, so it follows them when they are copied or linked."""
        files = {span.file.path for item in items for span in item.spans()}
        folders = {self.root, self.features_root, *(path.resolve().parent for path in files)}
        return any((folder / SIMULATED_MARKER).exists() for folder in folders)

    def videos(self) -> list[Video]:
        raise NotImplementedError

    def timelines(self) -> Records[Timeline]:
        raise NotImplementedError

    def background(self, classes: list[str]) -> int | None:
        return next((i for i, name in enumerate(classes) if name.lower() in ("background", "sil")), None)

    def segments(self) -> Records[Segment]:
        """Each run of one label, background aside."""
        timelines = self.timelines()
        self.problems += length_problems(timelines.items, survey(t.video.features for t in timelines.items)[0])
        background = self.background(timelines.classes)
        items = []
        for timeline in timelines.items:
            video, labels = timeline.video, timeline.labels
            for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]):
                if (label := int(labels[start])) != background:
                    span = Span(video.features, start, stop, length_slack(len(labels)), timeline.where)
                    seconds = (start / video.rate, stop / video.rate) if video.rate else None
                    items.append(Segment(*video.place, video, span, seconds, label, timelines.classes[label]))
        return Records(items, timelines.classes, timelines.tasks, timelines.notes)

    def segments_by_video(self, segments: Records[Segment]) -> dict[Video, list[Segment]]:
        grouped = defaultdict(list)
        for segment in sorted(segments.items, key=lambda segment: segment.span.start):
            grouped[segment.video].append(segment)
        return dict(sorted(grouped.items(), key=lambda entry: entry[0].name))

    def anticipation(self, target: str) -> Records[Window]:
        segments = self.segments()
        candidates = []
        for segment in segments.items:
            end = (segment.seconds[0] if segment.seconds else 0) - ANTICIPATION_GAP_SECONDS
            candidates.append((segment, context_span(segment.video, end, segment.span.where), [segment.label]))
        records = windows(candidates, segments.classes, segments.notes)
        records.notes.append(f"this data has one kind of label, which stands in for the {target}")
        return records

    def planning(self) -> Records[Window]:
        segments = self.segments()
        candidates = []
        for video, steps in self.segments_by_video(segments).items():
            for index, step in enumerate(steps[:-PLAN_STEPS]):
                # One row early, or the window's last row would already show the first step to predict.
                end = step.seconds[1] - 1 / video.rate if step.seconds and video.rate else 0
                plan = [later.label for later in steps[index + 1 : index + 1 + PLAN_STEPS]]
                candidates.append((step, context_span(video, end, step.span.where), plan))
        if not candidates:
            raise UnavailableError(f"{self.root}: planning needs videos with more than {PLAN_STEPS} segments.")
        records = windows(candidates, segments.classes, segments.notes)
        records.note(len(segments.items) - len(candidates), f"segments have fewer than {PLAN_STEPS} steps after them")
        return records

    def pairs(self) -> Records[Pair]:
        raise UnavailableError(f"{self.root}: skill assessment needs pairs.csv in the own-data layout. Add one.")

    def checked_pairs(self, pairs: list[Pair]) -> Records[Pair]:
        first: dict[frozenset[Span], Pair] = {}
        for pair in pairs:
            if (earlier := first.setdefault(frozenset(pair.spans()), pair)) is not pair:
                self.problems.append(f"{pair.better.where}: repeats the clips of {earlier.better.where}. Keep one.")
        trained = {span for pair in pairs if pair.split == "train" for span in pair.spans()}
        records = Records(pairs)
        mixed = sum(pair.split != "train" and not trained.isdisjoint(pair.spans()) for pair in pairs)
        records.note(mixed, "held-out pairs hold a training clip; the unseen_* streams have the others")
        return records

    def association(self) -> Records[Item]:
        """Training segments, and questions for the other splits."""
        segments = self.segments()
        records: Records[Item] = Records(
            [s for s in segments.items if s.split == "train"], segments.classes, notes=segments.notes
        )
        build_questions(records, [s for s in segments.items if s.split != "train"], self.root)
        return records

    def queries(self, form: str) -> Records[Query]:
        segments = self.segments()
        by_video = self.segments_by_video(segments)
        items = template_queries(form, by_video, narrations_by_video(by_video), segments.classes)
        if segments.items and not items:
            raise UnavailableError(f"{self.root}: grounding needs videos with several segments, or a queries.csv.")
        return Records(items, segments.classes, segments.tasks, [*segments.notes, "the questions are made by template"])
