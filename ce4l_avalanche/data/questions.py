"""Questions built from labelled segments, for data that brings none."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UnavailableError
from .records import Item, Narration, Query, Question, Records, Segment, Video

CHOICES = 20
STEPS_IN_A_CLIP = 3


def build_questions(records: Records[Item], segments: Sequence[Segment], root: Path) -> None:
    """Ask for each segment's match among clips of its split from other views: one of its label, the rest not.

    The seed is fixed, so that every run on the same data answers the same questions.
    """
    rng = random.Random(0)
    pools: dict[tuple[str, str], list[Segment]] = {}
    matches: dict[tuple[str, str, int], list[Segment]] = defaultdict(list)
    for split, view in sorted({(segment.split, segment.view) for segment in segments}):
        pools[split, view] = [s for s in segments if s.split == split and s.view != view]
        for other in pools[split, view]:
            matches[split, view, other.label].append(other)
    asked = []
    for segment in segments:
        same = matches[segment.split, segment.view, segment.label]
        others = len(pools[segment.split, segment.view]) - len(same)
        if same and others:
            asked.append((segment, same, others))
    if not asked:
        raise UnavailableError(f"{root}: association needs val or test segments with the same label in two views.")
    wrong = min(CHOICES - 1, *(others for _, _, others in asked))
    for query, same, _ in asked:
        pool, drawn = pools[query.split, query.view], dict[int, Segment]()
        while len(drawn) < wrong:
            index = rng.randrange(len(pool))
            if pool[index].label != query.label:
                drawn[index] = pool[index]
        choices, answer = list(drawn.values()), rng.randrange(wrong + 1)
        choices.insert(answer, rng.choice(same))
        records.items.append(Question(*query.place, query, tuple(choices), answer))
    records.note(len(asked), f"questions with {wrong + 1} choices were built from the labels")
    records.note(len(segments) - len(asked), "segments have no match in another view and are not asked about")


def narrations_by_video(by_video: Mapping[Video, Sequence[Segment]]) -> dict[str, tuple[Narration, ...]]:
    """Labels as weak verb supervision, for training videos only."""
    return {
        video.name: tuple(Narration(s.span.start, s.span.stop or 0, (s.label,)) for s in segments)
        for video, segments in by_video.items()
        if video.split == "train"
    }


def template_queries(
    form: str,
    by_video: Mapping[Video, Sequence[Segment]],
    narrations: Mapping[str, tuple[Narration, ...]],
    classes: Sequence[str],
) -> list[Query]:
    """Text: name one segment. Steps: list three in a row. Span: find a label that occurs once in those three."""
    words = [" ".join(name.replace("_", " ").replace(",", " ").split()) for name in classes]
    size = 1 if form == "text" else STEPS_IN_A_CLIP
    queries = []
    for video, segments in by_video.items():
        for first in range(0, len(segments), size):
            group = segments[first : first + size]
            names = [words[segment.label] for segment in group]
            clip = replace(max((s.span for s in group), key=lambda span: span.stop or 0), start=group[0].span.start)
            query = Query(*video.place, clip, "", narrations=narrations.get(video.name, ()))
            if form == "text":
                queries.append(replace(query, question="What is being done?", answer=names[0]))
            elif form == "steps":
                queries.append(replace(query, question="Which steps happen?", steps=tuple(names)))
            elif len(group) > 1:
                queries += [
                    replace(query, question=f"When: {name}?", moment=(s.span.start, s.span.stop or 0))
                    for s, name in zip(group, names, strict=True)
                    if names.count(name) == 1
                ]
    return queries
