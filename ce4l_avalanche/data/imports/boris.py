"""BORIS's exports of aggregated and of tabular events.

Its clock runs through all the videos of an observation, and starts at the observation's offset.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ...files import read_text
from ..finding import FileFinder
from ..text.tables import Row, read_table
from ..video.decoding import is_footage
from ..video.video_file import inspect_video_file
from .events import POINT, Event, Import

State = tuple[Row, float, float]
_OLDER_OFFSET = re.compile(r'^"?Time offset \(s\)"?[,;\t]"?(-?\d+(?:\.\d+)?)', re.MULTILINE | re.IGNORECASE)
"""Older tabular exports have it above the header."""


def _either(row: Row, *columns: str) -> str:
    return next(filter(None, map(row.get, columns)), "")


def _media(row: Row) -> str:
    return _either(row, "media_file_name", "media_file_path", "media_file")


def _kind(row: Row) -> str:
    return _either(row, "behavior_type", "status").upper()


def _paired(rows: list[Row], found: Import) -> Iterator[State]:
    started: dict[tuple[str, ...], Row] = {}
    for row in sorted(rows, key=lambda row: row.seconds("time")):
        key = row.get("subject"), row.get("behavior"), *(v for k, v in row.cells.items() if k.startswith("modifier"))
        if _kind(row) == "STOP" and key in started:
            yield started[key], started.pop(key).seconds("time"), row.seconds("time")
        elif _kind(row) == "START" and key not in started:
            started[key] = row
        elif _kind(row) in ("START", "STOP"):
            raise InputError(f"{row.where}: a {_kind(row)} out of turn. In BORIS, fix the unpaired events.")
        elif _kind(row) == "POINT":
            found.leave_out(POINT)
        else:
            raise InputError(f"{row.where}: is no START, STOP or POINT. Export the tabular events again.")
    found.leave_out("events that never stop", count=len(started))


def _states(rows: list[Row], found: Import) -> Iterator[State]:
    if "start_(s)" in rows[0].cells:
        for row in rows:
            if _kind(row) == "POINT":
                found.leave_out(POINT)
            else:
                yield row, row.seconds("start_(s)"), row.seconds("stop_(s)")
    elif "time" in rows[0].cells:
        yield from _paired(rows, found)
    else:
        raise InputError(f"{rows[0].where}: has neither Start (s) nor Time. Export aggregated or tabular events.")


def _playlist(rows: list[Row], found: Import) -> list[tuple[str, float | None]]:
    """The first player's videos in their order, each with its seconds where those can be known."""
    first = rows[0]
    if source := re.match(r"player #1:([^|]*)", first.get("source"), re.IGNORECASE):
        media, lengths = source[1].split(";"), first.get("media_duration_(s)").split("|")[0].split(";")
        if len(media) == len(lengths) > 1:
            return [(found.video(name, first.where), float(n)) for name, n in zip(media, lengths, strict=True)]
    in_order = sorted(rows, key=lambda row: row.seconds("start_(s)" if "start_(s)" in row.cells else "time"))
    if any(_media(row) in ("", "NA", "LIVE") for row in rows):
        raise InputError(f"{first.where}: this observation has no video. Export only observations of media files.")
    videos = list(dict.fromkeys(found.video(_media(row), row.where) for row in in_order))
    files = list(map(FileFinder(found.out / "videos", is_footage).find, videos))
    if len(videos) > 1 and all(files) and first.get("total_length"):
        seconds = [inspect_video_file(file, quickly=True) for file in files if file]
        if math.isclose(sum(seconds), first.number("total_length"), abs_tol=1):  # Otherwise one has no event.
            return list(zip(videos, seconds, strict=True))
    return [(video, None) for video in videos]


def _add_observation(rows: list[Row], offset: float, found: Import) -> None:
    playlist = _playlist(rows, found)
    edges = list(itertools.accumulate((seconds or math.inf for _, seconds in playlist), initial=0.0))
    for row, start, stop in _states(rows, found):
        event = Event(found.video(_media(row), row.where), row.text("behavior"), subject=row.get("subject"))
        start, stop = start - offset, stop - offset
        if playlist[0][1] is None and event.video != playlist[0][0]:
            cure = f"Put its videos into {found.out / 'videos'}, or export with BORIS 8 or later"
            found.leave_out(f"events in an observation's later videos, since their start is not known. {cure}")
        elif not 0 <= start < min(stop, edges[-1]):
            found.add(event._replace(seconds=(start, min(stop, edges[-1]))))
        else:
            for (video, _), (begins, ends) in zip(playlist, itertools.pairwise(edges), strict=True):
                if start < ends and begins < stop:
                    found.add(event._replace(video=video, seconds=(max(start - begins, 0), min(stop, ends) - begins)))


def read_boris(path: Path, found: Import) -> None:
    observations = defaultdict(list)
    for row in read_table(path, ["subject", "behavior"]):
        observations[row.get("observation_id")].append(row)
    above = _OLDER_OFFSET.search(read_text(path))
    for rows in observations.values():
        offset = (
            rows[0].number("time_offset_(s)") if rows[0].get("time_offset_(s)") else float(above[1] if above else 0)
        )
        _add_observation(rows, offset, found)
