"""How one kind of record follows from another: segments and timelines from each other, and windows from segments."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import UnavailableError, some
from .audit.features import length_slack
from .records import Item, Pair, Records, Segment, Span, Timeline, Video, Window

CONTEXT_SECONDS = 2
ANTICIPATION_GAP_SECONDS = 1
PLAN_STEPS = 8
Candidate = tuple[Item, Span | None, Sequence[int]]
"""A window to be: the item that gives its task, view and split, its rows if it has any, and its classes."""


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
    last = max(int(np.ceil(stop - 1e-6)), first + 1) if stop > start else first
    return Span(video.features, first, last, slack=length_slack(last), where=where)


def windows(
    candidates: Sequence[Candidate], classes: list[str], notes: Sequence[str] = (), tasks: list[str] | None = None
) -> Records[Window]:
    kept = [Window(*item.place, span, tuple(labels)) for item, span, labels in candidates if span is not None]
    records = Records(kept, classes, tasks, list(notes))
    records.note(len(candidates) - len(kept), "windows begin before their video and were dropped")
    return records


def by_video(segments: Records[Segment]) -> dict[Video, list[Segment]]:
    """The videos by name, each with its segments in the order of time."""
    grouped = defaultdict(list)
    if mixed := next((segment for segment in segments.items if segment.split != segment.video.split), None):
        raise UnavailableError(
            f"{mixed.span.where}: the segments of {mixed.video.name!r} are in several splits, and this scenario "
            "takes whole videos. Give each video one split."
        )
    for segment in sorted(segments.items, key=lambda segment: segment.span.start):
        grouped[segment.video].append(segment)
    return dict(sorted(grouped.items(), key=lambda entry: entry[0].name))


def _mostly_trained_on(segments: Sequence[Segment]) -> int:
    training = defaultdict(list)
    for span in (segment.span for segment in segments if segment.split == "train"):
        training[span.file].append((span.start, span.stop or 0))
    bounds = {file: np.array(found).T for file, found in training.items()}
    count = 0
    for span in (segment.span for segment in segments if segment.split != "train" and segment.span.file in bounds):
        starts, stops = bounds[span.file]
        shared = np.minimum(stops, span.stop or 0) - np.maximum(starts, span.start)
        count += bool(2 * shared.max() > (span.stop or 0) - span.start)
    return count


def _spans_with_several_labels(segments: Sequence[Segment]) -> list[str]:
    first: dict[object, Segment] = {}
    clashes: dict[object, str] = {}
    for segment in segments:
        place = segment.video.name, segment.seconds or segment.span
        if first.setdefault(place, segment).label != segment.label:
            clashes.setdefault(place, segment.span.where)
    if not clashes:
        return []
    return [
        f"{len(clashes):,} spans have two labels or more (first: {next(iter(clashes.values()))}). Recognition scores "
        "a clip for each label, and only one of them can be right. Give each kind of label a column of its own, and "
        "choose one with Run.label"
    ]


def numbered_segments(named: Sequence[tuple[str, Segment]], videos: int) -> Records[Segment]:
    """Give each (class name, segment) its class index, by the names' order. `videos` is how many are listed."""
    classes = {name: index for index, name in enumerate(sorted({name for name, _ in named}))}
    records = Records([replace(segment, label=classes[name]) for name, segment in named], list(classes))
    labelled = {segment.video.name for segment in records.items}
    records.note(videos - len(labelled), "videos have no segment and are left out")
    splits = defaultdict(set)
    for segment in records.items:
        splits[segment.video.name].add(segment.split)
    shared = sum("train" in found and len(found) > 1 for found in splits.values())
    records.note(shared, "videos have both training and held-out segments")
    if shared:
        records.note(_mostly_trained_on(records.items), "held-out segments lie mostly within training segments")
    records.notes += _spans_with_several_labels(records.items)
    trained = {segment.label for segment in records.items if segment.split == "train"}
    untrained = [name for name, index in classes.items() if index not in trained]
    records.note(len(untrained), f"labels never occur in training: {some(untrained)}")
    return records


def segments_of(timelines: Records[Timeline], background: int | None) -> Records[Segment]:
    """Each run of one label, background aside."""
    items = []
    for timeline in timelines.items:
        video, labels = timeline.video, timeline.labels
        changes = (np.flatnonzero(np.diff(labels)) + 1).tolist()
        for start, stop in itertools.pairwise([0, *changes, len(labels)]):
            label = int(labels[start])
            if label != background:
                span = Span(video.features, start, stop, length_slack(len(labels)), timeline.where)
                seconds = (start / video.rate, stop / video.rate) if video.rate else None
                items.append(Segment(*video.place, video, span, seconds, label, timelines.classes[label]))
    return Records(items, timelines.classes, timelines.tasks, timelines.notes)


def fill_gaps(painted: Records[Timeline], background: int | None) -> None:
    """Rows between segments become the background class. If there is none, it is added as class 0."""
    gaps = sum(int((timeline.labels < 0).sum()) for timeline in painted.items)
    if not gaps:
        return
    share = gaps / sum(len(timeline.labels) for timeline in painted.items)
    note = f"{share:.1%} of the rows lie outside every segment and count as background"
    if share > 0.5:
        note += "; if that is a surprise, check the fps column"
    painted.notes.append(note)
    if background is None:
        painted.classes = ["background", *painted.classes]
    for timeline in painted.items:
        if background is None:
            timeline.labels[:] += 1
        else:
            timeline.labels[timeline.labels < 0] = background


def anticipation_windows(segments: Records[Segment]) -> Records[Window]:
    """The window that ends a second before each segment, with that segment's label."""
    candidates: list[Candidate] = []
    for segment in segments.items:
        start = segment.seconds[0] if segment.seconds else 0
        span = context_span(segment.video, start - ANTICIPATION_GAP_SECONDS, segment.span.where)
        candidates.append((segment, span, [segment.label]))
    return windows(candidates, segments.classes, segments.notes, segments.tasks)


def planning_candidates(segments: Records[Segment]) -> list[Candidate]:
    """The window that ends with each segment, with the labels of the next eight."""
    candidates: list[Candidate] = []
    for video, steps in by_video(segments).items():
        for index, step in enumerate(steps[:-PLAN_STEPS]):
            # One row early, or the window's last row would already show the first step to predict.
            end = step.seconds[1] - 1 / video.rate if step.seconds and video.rate else 0
            plan = [later.label for later in steps[index + 1 : index + 1 + PLAN_STEPS]]
            candidates.append((step, context_span(video, end, step.span.where), plan))
    return candidates


def checked_pairs(pairs: list[Pair], problems: list[str]) -> Records[Pair]:
    """Adds repeated pairs to `problems`, and counts the held-out pairs that hold a training clip."""
    first: dict[frozenset[Span], Pair] = {}
    for pair in pairs:
        earlier = first.setdefault(frozenset(pair.spans()), pair)
        if earlier is not pair:
            problems.append(f"{pair.better.where}: repeats the clips of {earlier.better.where}. Keep one.")
    trained = {span for pair in pairs if pair.split == "train" for span in pair.spans()}
    mixed = sum(pair.split != "train" and not trained.isdisjoint(pair.spans()) for pair in pairs)
    records = Records(pairs)
    records.note(mixed, "held-out pairs hold a training clip; the unseen_* streams have the others")
    return records
