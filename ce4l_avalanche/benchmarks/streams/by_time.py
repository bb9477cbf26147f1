"""One task for each period of time."""

import bisect
import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...data.columns import Columns
from ...data.records import Item, Records
from ...data.text.tables import column_name
from ...data.text.times import read_times
from ...errors import InputError, some, suggest
from .base import Stream

MOST = 1000


def _name(number: int) -> str:
    return f"period {number}"


def _beginnings(times: Sequence[float], periods: int) -> list[int]:
    """The index in the sorted `times` at which each period begins. Each in turn takes its share of those left."""
    firsts = [place for place, time in enumerate(times) if place == 0 or time != times[place - 1]]
    chosen = [0]
    for left in range(periods, 1, -1):
        start = firsts[chosen[-1]]
        ideal = start + (len(times) - start) / left
        possible = range(chosen[-1] + 1, len(firsts) - left + 2)
        chosen.append(min((abs(firsts[number] - ideal), number) for number in possible)[1])
    return [firsts[number] for number in chosen]


class ByTime(Stream):
    """Periods in the order of time, each with about as many training videos. Videos of one time stay together.

    The training videos of all views decide the cuts, and a val or test video joins the period of its time. A sample of
    two videos goes by the later one. `order_seed` has no effect. In a continued run, the old periods keep their videos,
    and all new videos make the next one, with a note if some are older than that.

    Dates need a year of four digits. In a column of dates such as 03/04/2021, one that can be read only one way decides
    for all, and otherwise it is refused. Dots put the day first.

    :param name: a column of videos.csv, with dates or numbers.
    :param periods: how many tasks to cut it into.
    """

    def __init__(self, name: str = "date", periods: int = 4) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"ByTime.name is {name!r}. Name a column of videos.csv.")
        if not isinstance(periods, int) or not 1 <= periods <= MOST:
            raise InputError(f"ByTime.periods is {periods!r}. It must be a whole number from 1 to {MOST:,}.")
        self.name = column_name(name)
        self.periods = periods
        self.finished: Mapping[str, Sequence[str]] = {}
        """In a continued run, the videos of each old period."""
        self.were_training: set[str] = set()
        """Before `holdout`, which so moves no cut."""

    @property
    def title(self) -> str:
        return f"by {self.name}, in {self.periods} periods"

    def with_videos(self, finished: Mapping[str, Sequence[str]]) -> Stream:
        """The old periods keep their videos. All others are cut into the periods that are left, or else make one."""
        later = copy.copy(self)
        later.finished = finished
        return later

    def before_holdout(self, records: Records[Item], columns_of: Columns) -> tuple[Stream, list[str]]:
        """Each period gives its share, and the cuts stay where they are without `holdout`."""
        fixed = copy.copy(self)
        fixed.were_training = {v for item in records.items if item.split == "train" for v in columns_of.videos(item)}
        return fixed, [item.task for item in self.assign(records, columns_of, 0).items]

    def _cell(self, video: Mapping[str, str]) -> str:
        if self.name not in video:
            raise InputError(
                f"ByTime: video {video['video']!r} has no column {self.name!r}. It has: {', '.join(video)}."
                f"{suggest(self.name, video)}"
            )
        if not video[self.name]:
            raise InputError(f"Video {video['video']!r} has no {self.name}, so it is in no period. Fill that in.")
        return video[self.name]

    def _periods(self, cells: list[str], times: Mapping[str, float]) -> dict[str, list[str]]:
        """The `cells` of the new training videos, in order, under the name of their period."""
        done = max((n for n in range(1, MOST + len(self.finished) + 1) if _name(n) in self.finished), default=0)
        count = max(1, self.periods - done)
        if self.finished and not cells:
            raise InputError("ByTime: the data has no training video that is new to the earlier run. Add some.")
        if (different := len({times[cell] for cell in cells})) < count:
            raise InputError(
                f"ByTime: the training videos{' that are new' * bool(self.finished)} have {different} different "
                f"values of {self.name}, which is too few for {count} periods."
            )
        in_order = sorted(cells, key=lambda cell: (times[cell], cell))
        bounds = [*_beginnings([times[cell] for cell in in_order], count), len(in_order)]
        return {
            _name(number): in_order[first:stop]
            for number, (first, stop) in enumerate(itertools.pairwise(bounds), done + 1)
        }

    def assign(self, records: Records[Item], columns_of: Columns, seed: int) -> Records[Item]:
        """Only training videos decide the cuts. A sample of two videos goes by the later one."""
        cells = {v["video"]: self._cell(v) for item in records.items for v in columns_of.of_each_video(item)}
        times = read_times(list(dict.fromkeys(cells.values())), self.name)
        latest = [max(columns_of.videos(item), key=lambda video: times[cells[video]]) for item in records.items]

        old = {video: task for task, videos in reversed(list(self.finished.items())) for video in videos}
        trained = {video for item, video in zip(records.items, latest, strict=True) if item.split == "train"}
        trained |= self.were_training.intersection(latest)
        periods = self._periods([cells[video] for video in trained - set(old)], times)
        names = list(periods)
        cuts = [times[within[0]] for within in periods.values()][1:]

        items = [
            replace(item, task=old.get(video) or names[bisect.bisect_right(cuts, times[cells[video]])])
            for item, video in zip(records.items, latest, strict=True)
        ]
        spans = "; ".join(f"{name} is {within[0]} to {within[-1]}" for name, within in periods.items())
        notes = [*records.notes, f"by the training videos' {self.name}, {spans}"]
        old_end = max((times[cells[video]] for video in trained.intersection(old)), default=-math.inf)
        if early := sorted(video for video in set(latest) - set(old) if times[cells[video]] < old_end):
            notes.append(f"{len(early):,} videos of {names[0]} are older than the end of the old ones: {some(early)}")
        return replace(records, items=items, tasks=[*self.finished, *names], notes=notes)
