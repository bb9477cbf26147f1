"""What a benchmark must know of a finished run, to go on from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...data.columns import Columns
from ...data.records import Item, Records
from ...errors import InputError
from ...evaluation.scoring import SHARED


@dataclass
class Earlier:
    tasks: Mapping[str, Sequence[str]]
    """In training order, each with the classes that it brought."""
    info: Mapping[str, Any]
    """What its `prediction_info` gave."""
    fingerprint: str
    videos: Mapping[str, Mapping[str, Sequence[str]]]
    """task -> split -> the names of its videos. Runs of the first release have none."""
    replays: bool
    """Whether its method needs the old training samples."""
    missing: list[Path] = field(default_factory=list)
    """The files of old training samples that the method needs and that are gone. `kept` finds them."""

    def renumber(self, records: Records[Item]) -> Records[Item]:
        """The old classes keep their ids, and new ones follow."""
        classes = list(dict.fromkeys([*self.info["classes"], *records.classes]))
        ids = {name: number for number, name in enumerate(classes)}
        new_ids = [ids[name] for name in records.classes]
        unchanged = new_ids == list(range(len(new_ids)))
        items = records.items if unchanged else [item.renumbered(new_ids) for item in records.items]
        return replace(records, items=items, classes=classes)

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
        return [f"{len(new):,} classes are new: {', '.join(new[:10])}"] if new else []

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
                "Give new videos a new task."
            )
        return new

    def kept(
        self, items: Sequence[Item], columns: Columns, files_of: Callable[[Item], list[Path]]
    ) -> tuple[list[Item], list[str]]:
        """The new tasks' samples, and those that the old tasks had, where they are needed and still there.

        Returns them, and notes.
        """
        known = {task: {split: set(names) for split, names in found.items()} for task, found in self.videos.items()}
        kept = []
        added = unscored = 0
        for item in items:
            if item.task not in self.tasks and item.task != SHARED:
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
        return kept, notes.notes
