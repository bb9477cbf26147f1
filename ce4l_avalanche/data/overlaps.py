"""Segments that overlap, where each frame can have only one label."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from ..errors import UnavailableError
from .records import Segment, Timeline, Video

Overlap = Literal["later", "shorter"]
"""Which of two segments keeps the frames that they share: the one that starts later, or the shorter one."""
_ROUNDING = 1e-6
_CURE = "Say which label wins, with ContinualSegmentation.overlap = 'later' or 'shorter'."


def _bounds(segment: Segment) -> tuple[float, float]:
    """In seconds where they are known, since segments that only touch may share a row."""
    return segment.seconds or (segment.span.start, segment.span.stop or 0)


def _clashes(segments: Sequence[Segment]) -> Iterator[tuple[Segment, int]]:
    """Each of one video's segments that starts inside segments of other classes, with the number of those."""
    under_way: list[tuple[float, int]] = []
    labels = Counter[int]()
    for segment in sorted(segments, key=_bounds):
        start, end = _bounds(segment)
        while under_way and under_way[0][0] <= start + _ROUNDING:
            labels[heapq.heappop(under_way)[1]] -= 1
        if others := len(under_way) - labels[segment.label]:
            yield segment, others
        heapq.heappush(under_way, (end, segment.label))
        labels[segment.label] += 1


def review(videos: Iterable[Sequence[Segment]], rule: Overlap | None, cure: str = _CURE) -> list[str]:
    """A note on the overlaps of different classes among each video's segments. Without a `rule` they are refused."""
    clashes = [clash for segments in videos for clash in _clashes(segments)]
    if not clashes:
        return []
    pairs, names = sum(count for _, count in clashes), {segment.video.name for segment, _ in clashes}
    found = f"{pairs:,} pairs of segments of different classes overlap, in {len(names):,} videos"
    where = clashes[0][0].span.where
    if rule is None:
        raise UnavailableError(
            f"{where}: overlaps an earlier segment, and a frame can have only one label. In all, {found}. {cure}"
        )
    return [f"{found} (first: {where}), and the {rule} one of each keeps the frames that they share"]


def _precedence(segment: Segment, rule: Overlap | None) -> tuple[float, float]:
    """The highest wins. Where the rule leaves a tie, the other rule decides."""
    start, end = _bounds(segment)
    return (start - end, start) if rule == "shorter" else (start, start - end)


def paint(video: Video, segments: Sequence[Segment], rows: int, rule: Overlap | None) -> Timeline:
    """A video's segments as a label for each row. Rows between them get -1, and those of one class merge."""
    labels = np.full(rows, -1, dtype=np.int32)
    for segment in sorted(segments, key=lambda segment: _precedence(segment, rule)):
        labels[segment.span.start : segment.span.stop] = segment.label
    return Timeline(*video.place, video, labels, segments[0].span.where)
