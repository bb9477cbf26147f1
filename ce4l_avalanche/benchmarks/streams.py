"""Which samples go into which stream, and in what order the tasks come."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.records import Item, Records
from ..errors import InputError, UnavailableError, suggest
from ..evaluation.plugins import EXCLUDED


def natural(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def task_order(tasks: Sequence[str], seed: int) -> list[str]:
    """NumPy's legacy shuffle, as in the authors' runs, repeated if seed 1 or 2 would match an earlier seed."""
    earlier = [task_order(tasks, s) for s in range(seed)] if seed < min(3, math.factorial(len(tasks))) else []
    order, rng = sorted(tasks, key=natural), np.random.RandomState(seed)
    rng.shuffle(order)
    while order in earlier:
        rng.shuffle(order)
    return order


@dataclass
class Plan:
    tasks: list[str]
    views: list[str]
    items: list[Item]
    """Every sample that a run on these tasks can use, whatever views it trains on."""
    streams: dict[str, dict[str, list[int]]]
    """stream -> task -> places in `items`."""


def _chosen(kind: str, wanted: Sequence[str], known: list[str], source: object) -> list[str]:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"{source}: has no {kind} {name!r} to train on. Choose from {', '.join(known)}.{suggest(name, known)}"
            )
    if len(set(wanted)) < len(wanted) or not wanted:
        raise InputError(f"Name at least one {kind}, and each only once: got {list(wanted)}.")
    return list(wanted)


def plan_streams(
    records: Records[Item],
    source: object,
    views: str | None = None,
    tasks: Sequence[str | int] | None = None,
    seed: int = 0,
) -> Plan:
    known_tasks = sorted({item.task for item in records.items}, key=natural)
    known_views = sorted({item.view for item in records.items if item.split == "train"}, key=natural)
    if not known_views:
        raise UnavailableError(f"{source}: has no training sample for this scenario. Mark some videos as train.")
    if views is not None:
        wanted = _chosen("view", [view.strip().lower() for view in views.split("+")], known_views, source)
        known_views = [view for view in known_views if view in wanted]
    if tasks is None:
        order = task_order([task for task in known_tasks if task in (records.tasks or known_tasks)], seed)
    else:
        names = [
            f"task{task}" if isinstance(task, int) and str(task) not in known_tasks else str(task) for task in tasks
        ]
        order = _chosen("task", names, known_tasks, source)
    items = [item for item in records.items if item.split != "train" or item.task in order]
    places: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, item in enumerate(items):
        if item.split != "train":
            places[f"{'' if item.task in order else EXCLUDED}{item.split}_{item.view}"][item.task].append(place)
        elif item.view in known_views:
            places["train"][item.task].append(place)
    if empty := [task for task in order if not places["train"].get(task)]:
        raise InputError(
            f"{source}: task {empty[0]!r} has no training video in {'+'.join(known_views)}. Add one to the training "
            "split, or list the tasks to use with --bind 'Run.tasks=[...]' (in Python, tasks=[...])."
        )
    if all(name == "train" or name.startswith(EXCLUDED) for name in places):
        raise UnavailableError(f"{source}: has no val or test sample for this scenario. Hold out some videos.")
    streams = {
        name: {task: found[task] for task in (sorted(found, key=natural) if name.startswith(EXCLUDED) else order)}
        for name, found in sorted(places.items(), key=lambda entry: (entry[0].startswith(EXCLUDED), entry[0]))
    }
    return Plan(order, known_views, items, streams)
