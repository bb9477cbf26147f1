"""Questions built from the words that describe tasks and segments."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError, UnavailableError
from .derived import by_video
from .questions import narrations_by_video
from .records import Query, Records, Segment, Span


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def _when(segments: Sequence[Segment]) -> list[Query]:
    """Of one video. A sentence that it shows twice, in any case or punctuation, has no single answer."""
    times = Counter(_words(segment.text) for segment in segments)
    queries = []
    for segment in segments:
        span = segment.span
        if times[_words(segment.text)] == 1 and span.stop is not None:
            whole_video = Span(span.file, where=span.where)
            queries.append(Query(*segment.place, whole_video, f"When: {segment.text}?", moment=(span.start, span.stop)))
    return queries


def _what(segments: Sequence[Segment], classes: Sequence[str]) -> list[Query]:
    return [
        Query(*segment.place, segment.span, f"{segment.task}: what is done?", classes[segment.label].replace("_", " "))
        for segment in segments
    ]


def described_queries(form: str, segments: Records[Segment]) -> Records[Query]:
    """A "span" finds a segment's text in its whole video. A "text" gives its label, and is told its task's name."""
    if form not in ("text", "span"):
        raise InputError(f"questions='descriptions' is for the answers 'text' and 'span', not {form!r}.")
    grouped = by_video(segments)
    narrations = narrations_by_video(grouped)
    items = []
    for video, group in grouped.items():
        queries = _when(group) if form == "span" else _what(group, segments.classes)
        items += [replace(query, narrations=narrations.get(video.name, ())) for query in queries]
    if segments.items and not items:
        raise UnavailableError("Grounding needs segments that have an end, and whose text is only once in their video.")
    records = Records(items, segments.classes, segments.tasks, [*segments.notes, "the questions are made by template"])
    records.note(len(segments.items) - len(items), "segments share their text in a video, and are not asked about")
    return records
