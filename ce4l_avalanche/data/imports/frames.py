"""A file for each video, with a frame's number and its label on each line, as in Cholec80."""

import csv
import itertools
import re
from pathlib import Path

from ...errors import InputError
from ...files import read_lines
from .events import Event, Import

_NUMBERED = re.compile(r'"?\d+"? *([\t,;|]| (?=\S))')


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split(maxsplit=1)
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _read(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The names of the columns after the first, and each frame's cells in them."""
    lines = [(where, line) for where, line in read_lines(path) if line.strip(',;|"')]
    starts = (place for place, (_, line) in enumerate(lines) if _NUMBERED.match(line))
    if (first := next(starts, None)) is None:
        raise InputError(f"{path}: has no line with a frame's number and a label. Write both, with a tab between.")
    delimiter = _NUMBERED.findall(lines[-1][1] if _NUMBERED.match(lines[-1][1]) else lines[first][1])[0]
    while first < len(lines) - 1 and not _cells(lines[first][1], delimiter)[0].isdecimal():  # A title with a number.
        first += 1
    labels: dict[int, list[str]] = {}
    for where, line in lines[first:]:
        number, *cells = _cells(line, delimiter)
        if not number.isdecimal() or int(number) in labels:
            raise InputError(f"{where}: {number!r} is no new frame number. Give each frame one line.")
        labels[int(number)] = cells
    columns = max(place + 1 for cells in labels.values() for place, cell in enumerate(["-", *cells]) if cell) - 1
    header = _cells(lines[first - 1][1], delimiter)[1:] if first else []
    return [""] if columns < 2 else (header + [f"column {n + 2}" for n in range(len(header), columns)])[
        :columns
    ], labels


def read_frames(path: Path, found: Import) -> None:
    """Where only every n-th frame has a line, each line stands for n frames."""
    tiers, labels = _read(path)
    numbers = sorted(labels)
    step = min((after - before for before, after in itertools.pairwise(numbers)), default=1)
    if numbers[0] == 1 and found.first_frame is None:
        raise InputError(
            f"{path}: starts at frame 1. Say what number a video's first frame has, with --first-frame 0 or 1."
        )
    zero = found.first_frame or 0
    video = found.video(path.stem.removesuffix("-phase"), str(path))
    for column, tier in enumerate(tiers):
        runs: list[tuple[str, int, int]] = []
        for number in numbers:
            label = "".join(labels[number][column : column + 1])
            joins = runs and runs[-1][0] == label and runs[-1][2] == number
            runs.append((label, runs.pop()[1] if joins else number, number + step))
        for label, start, end in runs:
            found.add_frames(Event(video, label, None, (start - zero, end - zero), tier), found.fps)
    found.leave_out("frames that have no line", count=numbers[-1] - numbers[0] - step * (len(numbers) - 1))
