"""What the layouts of published data sets share."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ....errors import InputError, UnavailableError
from ...features.lmdb_rows import is_lmdb
from ...finding import listing, spellings
from ...layout import Layout
from ...records import Item, Query, Records, Timeline, Video, Window
from ...text.fields import split_name, view_name
from ...text.tables import Row, read_table

OWN_TABLES = ("segments.csv", "pairs.csv", "queries.csv")


def with_both_splits(items: Iterable[Item]) -> list[str] | None:
    """The tasks that have both training and held-out samples. None if there is no such task."""
    found = {(item.task, item.split == "train") for item in items}
    return sorted(task for task, trains in found if trains and (task, False) in found) or None


class Published(Layout):
    """A data set that names its own tasks and views. A videos.csv beside it overrides them.

    A subclass writes `is_here` in place of `recognises`, and passes each video through `described`.
    """

    manual = "docs/datasets.md"

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        super().__init__(root, features, split)
        self._features_given = features is not None
        self._split_column = "split"
        self._listed_any = False
        self._example = ""

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return False

    @classmethod
    def recognises(cls, root: Path) -> bool:
        converted = (root / "videos.csv").exists() and any((root / table).exists() for table in OWN_TABLES)
        return not converted and cls.is_here(root)

    @cached_property
    def _table(self) -> dict[str, Row] | None:
        path = next(
            (folder / "videos.csv" for folder in (self.root, self.download) if (folder / "videos.csv").exists()), None
        )
        if path is None:
            return None
        rows = read_table(path, ["video"])
        return {spellings(row.text("video"))[-1]: row for row in rows}

    def use_split_column(self, column: str) -> None:
        """A `column` of videos.csv."""
        if not any(column in row.cells for row in (self._table or {}).values()):
            raise InputError(f"{self.download}: has no videos.csv with a column {column!r} to take the splits from.")
        self._split_column = column

    def described(self, video: Video) -> Video | None:
        """The video with whatever its row of videos.csv says. None if there is such a file and it lacks the video."""
        if self._table is None:
            return video
        row = self._table.get(name := spellings(video.name)[-1]) or self._table.get(Path(name).name)
        self._example = video.name
        if row is None:
            return None
        self._listed_any = True
        return replace(
            video,
            task=row.name("task") if row.get("task") else video.task,
            view=view_name(row.get("view") or video.view, row.where),
            split=split_name(row.get(self._split_column) or video.split, row.where),
            columns={**video.columns, **row.others("video", "task", "view", "split", "fps")},
        )

    def table_gives_split(self, video: Video) -> bool:
        return bool(self._table and video.name in self._table and self._table[video.name].get(self._split_column))

    def note_table(self, records: Records[Any], unlisted: int) -> None:
        """Say what a videos.csv has changed."""
        if unlisted and not self._listed_any:
            raise InputError(
                f"{self.download}: videos.csv names none of the videos. Use ids such as {self._example!r}."
            )
        records.note(unlisted, "videos are not in videos.csv and are left out")
        rows = (self._table or {}).values()
        records.note(sum(bool(row.get(self._split_column)) for row in rows), "videos take their split from videos.csv")

    def lmdbs(self, wanted: Callable[[str], object]) -> list[Path]:
        """Those with a `wanted` name: in --features, or else in the download, up to three folders down."""
        tops = [self.features_root] if self._features_given else [self.root, self.download]
        folders = [
            file.parent for top in tops for depth in range(4) for file in listing(top, "*/" * depth + "data.mdb")
        ]
        return [folder for folder in dict.fromkeys(folders) if is_lmdb(folder) and wanted(folder.name)]


class ClipsOnly(Published):
    """A data set whose labels give no class for each frame."""

    labels_every_scenario = False
    scenarios: ClassVar[str]
    """Those that it has, in words."""

    def _refuse(self) -> UnavailableError:
        return UnavailableError(f"{self.root}: {self.name} has labels only for {self.scenarios}.")

    def timelines(self) -> Records[Timeline]:
        raise self._refuse()

    def anticipation(self, target: str) -> Records[Window]:
        raise self._refuse()

    def planning(self) -> Records[Window]:
        raise self._refuse()

    def association(self) -> Records[Item]:
        raise self._refuse()

    def queries(self, form: str) -> Records[Query]:
        raise self._refuse()
