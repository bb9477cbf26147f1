"""Segments as people write them: what is dropped or cut, and when that is too much to be an accident."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..errors import InputError
from .features.facts import Facts
from .records import FeatureFile, Segment

MAX_DROPPED = 0.05
MAX_OVERHANG_SECONDS = 2
SMALL_PART = 0.55
Named = tuple[str, Segment]
"""A segment with the name of its class."""

_CAUSES = {
    "end no later than they start": (
        "A segment must start before it ends. Are the two swapped, is end a duration, or are the times rounded too far?"
    ),
    "repeat an earlier one": "Were two tables, or two annotators' labels, joined?",
    "start after their video's end": "Is the fps right, and are the times in seconds?",
}
_EMPTY, _REPEATED, _OUTSIDE = _CAUSES


def _sort_key(name: str, segment: Segment) -> tuple[object, ...]:
    return segment.video.name, segment.span.start, segment.seconds or (0, segment.span.stop), name


def _is_empty(segment: Segment) -> bool:
    start, end = segment.seconds or (segment.span.start, segment.span.stop)
    return end is not None and end <= start


def _overhangs(segments: Sequence[Segment], facts: Mapping[FeatureFile, Facts]) -> list[int]:
    """The rows by which each passes the end of its features, where that may be cut, and otherwise 0.

    Nothing is cut in a video that any segment passes by more, since loading then names the real fault.
    """
    past = [s.span.stop - facts[s.span.file].rows if s.span.stop and s.span.file in facts else 0 for s in segments]
    faulty = {
        segment.span.file
        for segment, rows in zip(segments, past, strict=True)
        if rows > max(segment.span.slack, MAX_OVERHANG_SECONDS * (segment.video.rate or 0) + 1)
    }
    return [0 if segment.span.file in faulty else max(rows, 0) for segment, rows in zip(segments, past, strict=True)]


def _coverage(segments: Sequence[Segment], facts: Mapping[FeatureFile, Facts]) -> list[str]:
    reached: dict[FeatureFile, float] = defaultdict(float)
    for span in (segment.span for segment in segments if segment.span.file in facts):
        rows = facts[span.file].rows
        reached[span.file] = max(reached[span.file], (span.stop or rows) / max(rows, 1))
    small = [share for share in reached.values() if share <= SMALL_PART]
    if not small or len(small) < 0.9 * len(reached):
        return []
    return [
        f"in {len(small):,} of {len(reached):,} videos the segments end within the first {max(small):.0%} of the "
        "features, so the wrong rows may be scored. Check that fps is the features' rows a second, that times are "
        "in seconds and not minutes, and that the features are not transposed"
    ]


def tidied(named: Sequence[Named], facts: Mapping[FeatureFile, Facts]) -> tuple[list[Named], list[str]]:
    """The sound segments, in an order that does not depend on that of the rows, and notes on the others."""
    kept: dict[tuple[object, ...], Named] = {}
    dropped: dict[str, list[str]] = defaultdict(list)
    cut = []
    overhangs = _overhangs([segment for _, segment in named], facts)
    for (name, segment), overhang in zip(named, overhangs, strict=True):
        key = _sort_key(name, segment)
        span = segment.span
        if _is_empty(segment):
            dropped[_EMPTY].append(span.where)
        elif key in kept and kept[key][1].split != segment.split:
            raise InputError(f"{span.where}: is in both {kept[key][1].split} and {segment.split}. Keep it in one.")
        elif key in kept:
            dropped[_REPEATED].append(span.where)
        elif overhang and span.start >= facts[span.file].rows:
            dropped[_OUTSIDE].append(span.where)
        else:
            # Reading stops at the file's end by itself. `stop` stays, since stored runs know their data by it.
            kept[key] = name, replace(segment, span=replace(span, slack=overhang)) if overhang else segment
            if overhang > 1:  # One row is only rounding.
                cut.append(span.where)

    count = sum(map(len, dropped.values()))
    if count > MAX_DROPPED * len(named):
        fault, places = max(dropped.items(), key=lambda entry: len(entry[1]))
        raise InputError(
            f"{places[0]}: {len(places):,} of the {len(named):,} segments {fault}, as this one does. "
            f"That is too many to drop. {_CAUSES[fault]}"
        )
    notes = [
        f"{len(places):,} segments {fault} and were dropped (first: {places[0]})" for fault, places in dropped.items()
    ]
    if cut:
        notes.append(f"{len(cut):,} segments end shortly after their video and were cut (first: {cut[0]})")
    ordered = [kept[key] for key in sorted(kept)]
    return ordered, notes + _coverage([segment for _, segment in ordered], facts)
