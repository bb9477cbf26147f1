"""One task for each value of a column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

from ...data.columns import Columns
from ...data.records import Item, Records
from ...data.text.tables import column_name
from ...errors import InputError, suggest
from ...roles import Role
from .base import Stream, chosen, natural, task_order


class ByColumn(Stream):
    """One task for each value of a column. Values that occur only in val or test are scored, but not trained on.

    :param name: "task", any other column of videos.csv, or a property of a published data set.
    """

    def __init__(self, name: str = "task") -> None:
        if not isinstance(name, str) or name.strip().casefold() in ("", "split"):
            raise InputError(f"ByColumn.name is {name!r}. Name a column of videos.csv other than split.")
        self.name = column_name(name)
        self.by = "view" if self.name == "view" else None

    @property
    def title(self) -> str:
        return f"by {self.name}"

    def task_of(self, item: Item, columns: Mapping[str, str]) -> str:
        if self.name in columns and not columns[self.name]:
            raise InputError(f"Video {columns.get('video')!r} has no {self.name}, so it is in no task. Fill that in.")
        if self.name in columns:
            return columns[self.name]
        if "video" not in columns:
            raise InputError(
                f"{item.spans()[0].where}: its videos do not share one {self.name}, so it is in no task. "
                f"They share: {', '.join(columns)}."
            )
        raise InputError(
            f"ByColumn: the videos have no column {self.name!r}. They have: {', '.join(columns)}."
            f"{suggest(self.name, columns)}"
        )

    def assign(self, records: Records[Item], columns_of: Columns, seed: int) -> Records[Item]:
        if self.name == "task":
            named = {item.task for item in records.items}
            if records.ordered and seed == 0 and type(self).arrange is Stream.arrange:
                return replace(records, tasks=[task for task in records.tasks or () if task in named])
            return replace(records, tasks=self.arrange(sorted(named & set(records.tasks or named), key=natural), seed))
        assigned = super().assign(records, columns_of, seed)
        spellings: dict[str, str] = {}
        for task in dict.fromkeys(item.task for item in assigned.items):
            if (first := spellings.setdefault(task.casefold(), task)) != task:
                raise InputError(f"The {self.name} {task!r} differs from {first!r} only in case. Use one spelling.")
        return assigned


class ByView(Stream):
    """One view after another, each with all its classes.

    :param order: the views, such as ["exo", "ego"]. Any other is only scored. By default, all, by the order seed.
    """

    by = "view"

    def __init__(self, order: Annotated[Sequence[str] | None, Role.PROBLEM | Role.GOES_ON] = None) -> None:
        if isinstance(order, str):
            raise InputError(f"ByView.order is {order!r}. Give a list, such as ['exo', 'ego'].")
        self.order = None if order is None else [str(view).strip().lower() for view in order]

    @property
    def title(self) -> str:
        return "by view" if self.order is None else f"by view ({', then '.join(self.order)})"

    def task_of(self, item: Item, columns: Mapping[str, str]) -> str:
        return item.view

    def arrange(self, tasks: list[str], seed: int) -> list[str]:
        return task_order(tasks, seed) if self.order is None else chosen("view", self.order, tasks, "ByView.order")

    def assign(self, records: Records[Item], columns_of: Columns, seed: int) -> Records[Item]:
        views = {item.view for item in records.items}
        if len(views) < 2:
            raise InputError(f"ByView needs two views or more, and this scenario's data has only {min(views)}.")
        return super().assign(records, columns_of, seed)

    def after(self, finished: Mapping[str, Sequence[str]]) -> Stream:
        """Once every view of `order` has been learned, all the others follow."""
        return ByView([view for view in self.order or () if view not in finished] or None)
