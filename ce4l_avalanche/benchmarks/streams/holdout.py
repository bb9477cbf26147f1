"""`holdout`: a val split from the training videos."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...data.columns import Columns
from ...data.records import Item, Pair
from ...errors import InputError


def _unit(columns: Mapping[str, str]) -> str:
    """What is held out whole."""
    if columns.get("group") == "":
        raise InputError(f"Video {columns['video']!r} has no group, which holdout goes by. Fill in that column.")
    return columns.get("group", columns["video"]).casefold()


def _choose(training: Sequence[Item], tasks: Sequence[str], units: Sequence[set[str]], share: float) -> set[str]:
    """About `share` of the units of each task and view. No task, view or class loses its last training video."""
    strata: dict[str, set[object]] = defaultdict(set)
    classes: dict[str, set[int]] = defaultdict(set)
    for item, task, names in zip(training, tasks, units, strict=True):
        for name in names:
            strata[name].add((task, item.view))
            classes[name].update(item.class_ids())
    sizes = Counter(stratum for found in strata.values() for stratum in found)
    left = sizes + Counter[object](label for found in classes.values() for label in found)

    def held(stratum: object) -> int:
        return sizes[stratum] - left[stratum]

    def has_room(name: str) -> bool:
        return all(held(stratum) < round(share * sizes[stratum]) for stratum in strata[name])

    def fills_a_gap(name: str) -> bool:
        return any(not held(stratum) for stratum in strata[name])

    chosen = set()
    shuffled = sorted(strata, key=lambda name: hashlib.sha256(name.encode()).digest())
    for wanted in (has_room, fills_a_gap):
        for name in shuffled:
            keys = [*strata[name], *classes[name]]
            if name not in chosen and wanted(name) and all(left[key] > 1 for key in keys):
                chosen.add(name)
                left.subtract(keys)
    return chosen


def hold_out(
    items: Sequence[Item], tasks: Sequence[str], share: float, columns: Columns
) -> tuple[list[Item], list[Item], list[str]]:
    """The items that stay as they are, those that become val, and notes. No seed changes the choice."""
    training = [item for item in items if item.split == "train"]
    units = [set(map(_unit, columns.of_each_video(item))) for item in training]
    training_tasks = [task for item, task in zip(items, tasks, strict=True) if item.split == "train"]
    chosen = _choose(training, training_tasks, units, share)
    kind = "groups" if training and "group" in columns.of_each_video(training[0])[0] else "videos"
    if not chosen:
        raise InputError(f"holdout finds no training {kind} to spare: each is the last of its task, view or class.")

    kept = [item for item in items if item.split == "test"]
    val = []
    for item, names in zip(training, units, strict=True):
        held = bool(names & chosen)
        if isinstance(item, Pair) and item.references and not held:
            references = tuple(span for span in item.references if _unit(columns.of_span(span)) not in chosen)
            held = not references
            if 0 < len(references) < len(item.references):
                item = replace(item, references=references)
        if held:
            val.append(replace(item, split="val"))
        else:
            kept.append(item)

    notes = [f"val is {len(chosen):,} of the {len(set().union(*units)):,} training {kind}, with {len(val):,} samples"]
    if own := sum(item.split == "val" for item in items):
        notes.append(f"the data's own {own:,} val samples are left out, since holdout takes their place")
    return kept, val, notes
