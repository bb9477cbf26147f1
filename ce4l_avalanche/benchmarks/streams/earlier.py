"""What a benchmark must know of a finished run, to go on from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...data.columns import Columns
from ...data.records import Item, Records
from ...errors import InputError, some


@dataclass
class Earlier:
    tasks: Mapping[str, Sequence[str]]
    """In training order, each with the classes that it brought."""
    info: Mapping[str, Any]
    """What its `prediction_info` gave."""
    fingerprint: str
    videos: Mapping[str, Mapping[str, Sequence[str]]]
    """task -> split -> the names of its videos, where the run has recorded them."""
    views: Mapping[str, Sequence[str]]
    """Those that each task was trained on."""
    trained: Sequence[str]
    """The videos that it and its ancestors were trained on."""
    replays: bool
    """Whether its method needs the old training samples."""
    missing: list[Path] = field(default_factory=list)
    """The files of old training samples that the method needs and that are gone. `kept` finds them."""

    def videos_by_task(self) -> dict[str, list[str]]:
        """Of all splits together."""
        return {task: [name for names in self.videos.get(task, {}).values() for name in names] for task in self.tasks}

    def renumber(self, records: Records[Item]) -> Records[Item]:
        """The old classes keep their ids, and new ones follow."""
        return records.with_classes(list(dict.fromkeys([*self.info["classes"], *records.classes])))

    def notes(self, classes: Sequence[str]) -> list[str]:
        """`classes` are the old and the new."""
        new = classes[len(self.info["classes"]) :]
        old = {name.casefold(): name for name in self.info["classes"]}
        for name in new:
            if name.casefold() in old:
                raise InputError(
                    f"The class {name!r} differs from the earlier run's {old[name.casefold()]!r} only in case. "
                    "Use the old spelling."
                )
        return [f"{len(new):,} classes are new: {some(new)}"] if new else []

    def with_new_samples(self, records: Records[Item], columns: Columns) -> Records[Item]:
        """The training samples of old tasks that those did not have, moved to the first new task.

        Any that an earlier run has learned that way stay in the task that did.
        """
        tasks = list(records.tasks or ())
        receiver = next((task for task in tasks if task not in self.tasks), f"more samples {len(tasks) + 1}")
        lists = {task: set(found.get("train", ())) for task, found in self.videos.items()}
        held_out = {
            name for found in self.videos.values() for s, names in found.items() if s != "train" for name in names
        }
        order = list(self.tasks)

        def placed(item: Item) -> Item:
            if (
                item.split != "train"
                or item.task not in lists
                or not held_out.isdisjoint(videos := columns.videos(item))
            ):
                return item
            learned_in = (task for task in order[order.index(item.task) :] if lists.get(task, set()).issuperset(videos))
            return replace(item, task=next(learned_in, receiver))

        items = list(map(placed, records.items))
        is_used = receiver not in tasks and any(item.task == receiver for item in items)
        return replace(records, items=items, tasks=tasks + [receiver] * is_used)

    def new_among(self, tasks: Sequence[str], source: object) -> list[str]:
        new = [task for task in tasks if task not in self.tasks]
        old = {task.casefold(): task for task in self.tasks}
        if same := next((task for task in new if task.casefold() in old), None):
            raise InputError(
                f"The task {same!r} differs from the earlier run's {old[same.casefold()]!r} only in case. "
                "Use the old spelling."
            )
        if not new:
            raise InputError(
                f"{source}: has no task that is new to the earlier run, which learned {', '.join(self.tasks)}. "
                "Give new videos a new task, or in a stream by class bind ByClass.revisit = True."
            )
        return new

    def kept(
        self, items: Sequence[Item], shared: Sequence[str], columns: Columns, files_of: Callable[[Item], list[Path]]
    ) -> tuple[list[Item], list[str]]:
        """The new tasks' samples, and those that the old tasks had, where they are needed and still there.

        Returns them, and notes. `shared` are the splits whose samples belong to no task.
        """
        known = {task: {split: set(names) for split, names in found.items()} for task, found in self.videos.items()}
        moved = self._no_longer_in_training(items, columns)
        kept = []
        leaked: set[str] = set()
        added = unscored = 0
        for item in items:
            old = item.task in self.tasks or item.split in shared
            if not moved.isdisjoint(columns.videos(item)):
                leaked |= moved.intersection(columns.videos(item))
            elif not old:
                kept.append(item)
            elif item.task in known and not known[item.task].get(item.split, set()).issuperset(columns.videos(item)):
                added += 1
            elif item.split != "train" or self.replays:
                gone = [path for path in files_of(item) if not path.exists()]
                if not gone:
                    kept.append(item)
                elif item.split == "train":
                    self.missing += gone
                else:
                    unscored += 1
        notes = Records[Item]([])
        notes.note(added, "samples are new to an old task, or in another split now, and are neither learned nor scored")
        notes.note(unscored, "val or test samples of the old tasks have lost their files")
        trained_on = "val or test videos were trained on by an earlier run, and are not scored"
        notes.note(len(leaked), f"{trained_on}: {some(sorted(leaked))}. If these are other videos, rename them")
        return kept, notes.notes

    def _no_longer_in_training(self, items: Sequence[Item], columns: Columns) -> set[str]:
        """The videos that were for training alone, and are now held out whole."""
        held_out = (names for found in self.videos.values() for split, names in found.items() if split != "train")
        training = (columns.videos(item) for item in items if item.split == "train")
        return set(self.trained).difference(*held_out, *training)
