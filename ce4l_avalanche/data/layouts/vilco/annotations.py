"""Ego4D's JSON files as clips with their queries or moments."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import InputError
from ....files import read_json
from ...text.fields import safe_id, split_name

SAME_SECONDS = 1e-3


class Asking(NamedTuple):
    question: str
    template: str | None
    start: float
    end: float


class Moment(NamedTuple):
    label: int
    start: float
    end: float


@dataclass
class Clip:
    name: str
    split: str
    seconds: float | None
    recording: str
    """The long video that it is cut from."""
    where: str
    queries: list[Asking] = field(default_factory=list)
    moments: list[Moment] = field(default_factory=list)


@contextmanager
def _expecting(where: object, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{where}: is not {what} ({cause}). Download the file again.") from None


def _time(value: Any) -> float:
    if not math.isfinite(seconds := float(value)):
        raise ValueError(f"a time is {value}")
    return seconds


def _length(seconds: float, where: str) -> float:
    if seconds <= 0:
        raise InputError(f"{where}: the clip lasts {seconds:g} seconds. Download the file again.")
    return seconds


def _clip_length(entry: dict[str, Any], where: str) -> float | None:
    kind = next((kind for kind in ("video", "clip") if f"{kind}_end_sec" in entry), None)
    return _length(_time(entry[f"{kind}_end_sec"]) - _time(entry[f"{kind}_start_sec"]), where) if kind else None


def read_nlq(path: Path, split: str) -> tuple[list[Clip], int]:
    """The clips in the file's order, and how many queries have no text."""
    clips, empty = [], 0
    with _expecting(path, "one of Ego4D's NLQ files"):
        entries = [(video, entry) for video in read_json(path)["videos"] for entry in video["clips"]]
        names = [safe_id(entry["clip_uid"], str(path)) for _, entry in entries]
    for name, (video, entry) in zip(names, entries, strict=True):
        where = f"{path}, clip {name}"
        with _expecting(where, "a clip with queries"):
            clip = Clip(name, split, _clip_length(entry, where), str(video.get("video_uid", name)), where)
            for query in (query for notes in entry["annotations"] for query in notes["language_queries"]):
                if text := " ".join((query.get("query") or "").split()):
                    template = " ".join((query.get("template") or "").split()) or None
                    times = _time(query["clip_start_sec"]), _time(query["clip_end_sec"])
                    clip.queries.append(Asking(text, template, *times))
                else:
                    empty += 1
        clips.append(clip)
    return clips, empty


def _repeats(new: Moment, old: Moment) -> bool:
    return new.label == old.label and max(abs(new.start - old.start), abs(new.end - old.end)) <= SAME_SECONDS


def read_mq(path: Path) -> tuple[list[Clip], dict[int, str]]:
    """The train and val clips in the file's order, without repeated moments, and the classes' names by id."""
    clips = []
    labels: dict[int, str] = {}
    with _expecting(path, "ViLCo's file of clip annotations"):
        entries = list(read_json(path).items())
    for name, entry in entries:
        where = f"{path}, clip {name}"
        with _expecting(where, "a clip with moments"):
            split = split_name(entry["subset"], where)
            if split == "test":
                continue
            seconds = _length(_time(entry["duration"]), where)
            clip = Clip(safe_id(name, where), split, seconds, str(entry.get("video_id", name)), where)
            for note in entry["annotations"]:
                start, end = map(_time, note["segment"])
                moment = Moment(int(note["label_id"]), start, end)
                if labels.setdefault(moment.label, note["label"].strip()) != note["label"].strip():
                    raise InputError(f"{where}: label id {moment.label} has two names. Download the file again.")
                if not any(_repeats(moment, earlier) for earlier in clip.moments):
                    clip.moments.append(moment)
        clips.append(clip)
    return clips, labels
