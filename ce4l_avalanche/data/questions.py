"""Questions built from labelled segments, for data that brings none."""

import difflib
import functools
import random
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, UnavailableError
from .records import Item, Narration, Query, Question, Records, Segment, Span, Video

CHOICES = 20
STEPS_IN_A_CLIP = 3
# A question, and the segments that its clip covers, counted from the one that it asks about.
TEXT_TEMPLATES = (("What is done?", 0, 1), ("What is done first?", 0, 2), ("What is done last?", -1, 1))


def build_questions(records: Records[Item], segments: Sequence[Segment], root: Path) -> None:
    """Ask for each segment's match among clips of its split from other views: one of its label, the rest not.

    Where the views are synchronised, the match is the very same moment.

    The seed is fixed, so that every run on the same data answers the same questions.
    """
    rng = random.Random(0)
    pools: dict[tuple[str, str], list[Segment]] = {}
    matches: dict[tuple[object, ...], list[Segment]] = defaultdict(list)
    for split, view in sorted({(segment.split, segment.view) for segment in segments}):
        pools[split, view] = [s for s in segments if s.split == split and s.view != view]
        for other in pools[split, view]:
            matches[split, view, other.label].append(other)
            matches[split, view, other.video.take, other.span.start].append(other)
    asked = []
    for segment in segments:
        same = matches[segment.split, segment.view, segment.label]
        others = len(pools[segment.split, segment.view]) - len(same)
        if segment.video.take:
            same = matches[segment.split, segment.view, segment.video.take, segment.span.start]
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
    """Text asks about each segment, alone or as the first or last of two. Steps and spans ask about three in a row."""
    words = [" ".join(name.replace("_", " ").replace(",", " ").split()) for name in classes]
    queries = []
    for video, segments in by_video.items():
        names, ask = (
            [words[segment.label] for segment in segments],
            functools.partial(_ask, narrations.get(video.name, ())),
        )
        for index, name in enumerate(names):
            group, listed = segments[index : index + STEPS_IN_A_CLIP], names[index : index + STEPS_IN_A_CLIP]
            if form == "text":
                question, first, stop = TEXT_TEMPLATES[index % len(TEXT_TEMPLATES)]
                queries.append(ask(segments[index + first : index + stop], question, answer=name))
            elif index % STEPS_IN_A_CLIP:
                continue
            elif form == "steps":
                queries.append(ask(group, "Which steps happen?", steps=tuple(listed)))
            elif len(group) > 1:
                queries += [
                    ask(group, f"When: {word}?", moment=(segment.span.start, segment.span.stop or 0))
                    for segment, word in zip(group, listed, strict=True)
                    if listed.count(word) == 1
                ]
    return queries


def _ask(narrations: tuple[Narration, ...], group: Sequence[Segment], question: str, **answer: Any) -> Query:
    clip = replace(max((segment.span for segment in group), key=lambda span: span.stop or 0), start=group[0].span.start)
    return Query(*group[0].place, clip, question, narrations=narrations, **answer)


def in_words(label: str) -> str:
    """Such as "stir or move dish", for Ego4D's "stir_/_move_dish"."""
    return " ".join(label.strip('"').replace("/", " or ").replace("_", " ").split())


def moment_question(name: str, known: Sequence[str]) -> str:
    """The one of the `known` questions that asks for the class `name`. A whole question is taken as it is."""
    if name.startswith("When: "):
        return name
    if (exact := f"When: {name}?") in known:
        return exact
    classes = {question.removeprefix("When: ").removesuffix("?"): question for question in known}
    alike = [label for label in classes if in_words(label).casefold() == in_words(name).casefold()]
    if len(alike) != 1:
        nearest = ", ".join(map(repr, difflib.get_close_matches(name, classes, cutoff=0)))
        raise InputError(
            f"{name!r} is not a class of this run. The nearest are {nearest}. To ask it anyway, write {exact!r}."
        )
    return classes[alike[0]]


def moment_queries(
    video: Video, found: Mapping[str, Sequence[tuple[float, float]]], asked: Sequence[str], where: str = ""
) -> list[Query]:
    """One query for each of the `asked` classes, whose moments in this video are `found`.

    A held-out video is asked for all of them, so that false alarms count. A training video is asked for those that it
    shows, and for as many that it does not.
    """
    absent = [name for name in asked if name not in found]
    if video.split == "train":
        absent = sorted(absent, key=lambda name: zlib.crc32(f"{video.name} {name}".encode()))[: len(found)]
    clip = Span(video.features, where=where)
    return [
        Query(*video.place, clip, f"When: {name}?", moments=tuple(found.get(name, ())))
        for name in asked
        if name in found or name in absent
    ]


def template_moments(
    trained_only: bool,
    by_video: Mapping[Video, Sequence[Segment]],
    narrations: Mapping[str, tuple[Narration, ...]],
    classes: Sequence[str],
) -> list[Query]:
    """Each video is asked for the classes of its task. With `trained_only`, a training video for those in training."""
    words = [" ".join(name.replace("_", " ").split()) for name in classes]
    of_task: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for video, segments in by_video.items():
        for in_training in {False, video.split == "train"}:
            of_task[video.task, in_training].update(words[segment.label] for segment in segments)
    queries = []
    for video, segments in by_video.items():
        if len({segment.split for segment in segments}) > 1 or any(s.span.stop is None for s in segments):
            continue
        found = defaultdict(list)
        for segment in segments:
            found[words[segment.label]].append((float(segment.span.start), float(segment.span.stop or 0)))
        names = sorted(of_task[video.task, trained_only and video.split == "train"])
        asked = moment_queries(video, found, names, segments[0].span.where)
        queries += [replace(query, narrations=narrations.get(video.name, ())) for query in asked]
    return queries
