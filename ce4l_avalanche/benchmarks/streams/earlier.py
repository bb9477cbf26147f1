"""What a benchmark must know of a finished run, to go on from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...data.records import Item, Records
from ...errors import InputError


@dataclass
class Earlier:
    tasks: Mapping[str, Sequence[str]]
    """In training order, each with the classes that it brought."""
    info: Mapping[str, Any]
    """What its `prediction_info` gave."""
    fingerprint: str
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
        if not new:
            raise InputError(
                f"{source}: has no task that is new to the earlier run, which learned {', '.join(self.tasks)}. "
                "Give new videos a new task."
            )
        return new

    def kept(self, items: Sequence[Item], files_of: Callable[[Item], list[Path]]) -> tuple[list[Item], list[str]]:
        """The new tasks' samples, and those of the old that are needed and still there. Also any note."""
        kept = []
        unscored = 0
        for item in items:
            if item.task not in self.tasks:
                kept.append(item)
            elif item.split != "train" or self.replays:
                gone = [path for path in files_of(item) if not path.exists()]
                if not gone:
                    kept.append(item)
                elif item.split == "train":
                    self.missing += gone
                else:
                    unscored += 1
        return kept, [f"{unscored:,} val or test samples of the old tasks have lost their files"] if unscored else []
