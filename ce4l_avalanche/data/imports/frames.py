"""A file for each video, with a frame's number and its label on each line, as in Cholec80."""

import csv
import itertools
import re
from pathlib import Path

from ...errors import InputError, some
from ...files import read_lines
from .events import Event, Import

_NUMBERED = re.compile(r'"?\d+"? *([\t,;|]| (?=\S))')


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split(maxsplit=1)
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _frame_column(header: list[str], where: str) -> int:
    """Without a header it is the first. A title has one cell."""
    named = [place for place, name in enumerate(header) if "frame" in name.lower()]
    if len(list(filter(None, header))) > 1 and len(named) != 1:
        raise InputError(f"{where}: needs one column named frame, with the frames' numbers. It has {some(header)}.")
    return named[0] if named else 0


def _read(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The names of the columns after the frames' numbers, and each frame's cells in them."""
    lines = [(where, line) for where, line in read_lines(path) if line.strip(',;|"')]
    numbered = [match for _, line in lines if (match := _NUMBERED.match(line))]
    if not numbered:
        raise InputError(f"{path}: has no line with a frame's number and a label. Write both, with a tab between.")
    table = [(where, _cells(line, numbered[-1][1])) for where, line in lines]
    first = next(place for place, (_, cells) in enumerate(table) if len(cells) > 1 and cells[0].isdecimal())
    where, header = table[first - 1] if first else ("", [])
    header = [""] * (len(table[first][1]) - len(header)) + header if len(header) > 1 else []  # pandas names no index.
    skipped = _frame_column(header, where)
    labels: dict[int, list[str]] = {}
    for where, row in table[first:]:
        number, *cells = row[skipped:] or [""]
        if not number.isdecimal() or int(number) in labels:
            raise InputError(f"{where}: {number!r} is no new frame number. Give each frame one line.")
        labels[int(number)] = cells
    words_of = {frame: " ".join(cells).split() for frame, cells in labels.items()}
    if not header and all(
        len(words) > 1 and words[0].isdecimal() and int(words[0]) > n for n, words in words_of.items()
    ):
        raise InputError(
            f"{path}: seems to have a start and an end on each line. Those go into segments.csv as they are."
        )
    columns = max(place + 1 for cells in labels.values() for place, cell in enumerate(["-", *cells]) if cell) - 1
    header = header[skipped + 1 :]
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
    if uneven := [number for number in numbers if (number - numbers[0]) % step]:
        raise InputError(
            f"{path}: has lines every {step} frames, but also one for frame {uneven[0]}. Space them evenly."
        )
    zero = found.first_frame or 0
    video = found.video(str(path.absolute().with_name(path.stem.removesuffix("-phase"))), str(path))
    for column, tier in enumerate(tiers):
        runs: list[tuple[str, int, int]] = []
        for number in numbers:
            label = "".join(labels[number][column : column + 1])
            joins = runs and runs[-1][0] == label and runs[-1][2] == number
            runs.append((label, runs.pop()[1] if joins else number, number + step))
        for label, start, end in runs:
            found.add_frames(Event(video, label, None, (start - zero, end - zero), tier), found.fps)
    found.leave_out("frames that have no line", count=numbers[-1] - numbers[0] - step * (len(numbers) - 1))
