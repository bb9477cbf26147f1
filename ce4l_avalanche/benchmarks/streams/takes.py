"""Which training samples show the same thing from different views."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any


def pair_names(items: Sequence[Any], rows: Sequence[int], shows: Callable[[int], object]) -> dict[int, str]:
    """A name for each of the `rows` whose video has a take. Samples of one name show the same thing.

    Views need not be synchronised: the n-th sample that `shows` something in one video of a take goes with the n-th
    that shows it in another.
    """
    takes = {}
    for row in rows:
        if shows(row) is not None:
            video = items[row].video
            takes[row] = video.take or video.columns.get("take", "").strip()
    so_far = Counter[tuple[object, ...]]()
    names = {}
    for row in sorted((row for row in takes if takes[row]), key=lambda row: items[row].spans()[0].start):
        in_video = items[row].task, items[row].video.name, shows(row)
        names[row] = str((takes[row], shows(row), so_far[in_video]))
        so_far[in_video] += 1
    return names
