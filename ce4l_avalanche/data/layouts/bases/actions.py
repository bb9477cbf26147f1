"""Data sets that are tables of actions, each a verb with a noun: what EPIC-KITCHENS and EGTEA share."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from ....errors import InputError, require_choice, require_range
from ....files import read_lines
from ... import derived
from ...features.lmdb_rows import is_lmdb, lmdb_prefix
from ...records import SPLITS, FeatureFile, Records, Segment, Video, Window
from .published import ClipsOnly, with_both_splits

Label = Literal["verb", "noun", "action"]
LABELS = ("verb", "noun", "action")
RULSTM_RATE = 30.0


class Action(NamedTuple):
    video: str
    split: str
    start: float
    end: float
    verb: str
    noun: str
    where: str

    def label(self, kind: str) -> str:
        return {"verb": self.verb, "noun": self.noun}.get(kind, f"{self.verb} {self.noun}")


def read_cells(path: Path, count: int) -> Iterator[tuple[str, list[str]]]:
    """(place, cells) for each line of a table with no header."""
    for where, line in read_lines(path):
        cells = [cell.strip(' "') for cell in re.split(r"[,;\t]", line.rstrip(",;\t"))]
        if not any(cells):
            continue
        if len(cells) != count:
            raise InputError(f"{where}: has {len(cells)} cells, and should have {count}. Download the file again.")
        yield where, cells


def rulstm_actions(path: Path, split: str, words: Mapping[int, tuple[str, str]], rate: float) -> Iterator[Action]:
    """RULSTM's rows are id, video, start, end, verb, noun, action. `words` has each action's verb and noun."""
    for where, (_, video, start, end, _, _, action) in read_cells(path, 7):
        if not all(cell.isdecimal() for cell in (start, end, action)) or int(action) not in words:
            raise InputError(f"{where}: needs two frame numbers and an action of actions.csv. Download it again.")
        yield Action(video, split, int(start) / rate, int(end) / rate, *words[int(action)], where)


class ActionTables(ClipsOnly):
    """A subclass gives the `actions`, and each video's `properties`."""

    scenarios = "recognition and anticipation, since its segments overlap"
    videos_have_splits = False
    lmdb_name = "rgb"
    how_to_get_features = "Download RULSTM's rgb LMDB into this folder, or point --features at it."

    def __init__(
        self, root: Path, features: Path | None, split: str | int | None, label: Label, fps: float | None
    ) -> None:
        require_choice("label", label, LABELS)
        require_range(0.01, fps=fps)
        super().__init__(root, features, split)
        self.label: str = label
        self._rate = fps or RULSTM_RATE

    def use_label(self, column: str) -> None:
        """The `column` takes the place of `label`."""
        require_choice("label", column, LABELS)
        self.label = column

    def actions(self) -> list[Action]:
        raise NotImplementedError

    def properties(self, video: str) -> dict[str, str]:
        """The first is the task."""
        raise NotImplementedError

    def is_its_lmdb(self, name: str) -> bool:
        return name == "rgb"

    @cached_property
    def _actions(self) -> list[Action]:
        return self.actions()

    @cached_property
    def _lmdb(self) -> Path:
        """It need not exist."""
        found = [self.features_root] if is_lmdb(self.features_root) else self.lmdbs(self.is_its_lmdb)
        return found[0] if found else self.features_root / self.lmdb_name

    def _video(self, name: str, split: str, where: str) -> Video | None:
        columns = self.properties(name)
        video = self.make_video(name, next(iter(columns.values())), "ego", split, self._rate, where, columns)
        if is_lmdb(self._lmdb) or not (video.features.path.exists() or video.footage.exists()):
            prefix = is_lmdb(self._lmdb) and lmdb_prefix(self._lmdb, name)
            if prefix or not video.features.path.exists():
                file = FeatureFile(self._lmdb, key=prefix or f"{name}_frame_", reading=self.reading)
                video = replace(video, features=file)
        return self.described(video)

    @cached_property
    def _videos(self) -> dict[str, Video | None]:
        """A video with segments of several splits counts as training."""
        videos = {}
        for action in sorted(self._actions, key=lambda action: SPLITS.index(action.split)):
            if action.video not in videos:
                videos[action.video] = self._video(action.video, action.split, action.where)
        return videos

    def videos(self) -> list[Video]:
        return [video for _, video in sorted(self._videos.items()) if video]

    def _labelled(self, kind: str) -> Records[Segment]:
        named = []
        labels = {}
        for action in self._actions:
            if video := self._videos[action.video]:
                segment = self.make_segment(video, action.start, action.end, action.label("action"), action.where)
                split = video.split if self.table_gives_split(video) else action.split
                named.append((segment.text, replace(segment, split=split)))
                labels[segment.text] = action.label(kind)
        # Two rows repeat each other only if their whole actions agree, whichever word is the label.
        records = self.number_segments(named, labels)
        records.tasks = with_both_splits(records.items)
        self.note_table(records, list(self._videos.values()).count(None))
        return records

    def segments(self) -> Records[Segment]:
        return self._labelled(self.label)

    def anticipation(self, target: str) -> Records[Window]:
        return derived.anticipation_windows(self._labelled(target))

    def counts(self) -> dict[str, dict[str, int]]:
        counts = {}
        for split in dict.fromkeys(action.split for action in self._actions):
            actions = [action for action in self._actions if action.split == split]
            videos = {action.video for action in actions}
            counts[split] = {"segments": len(actions), "videos": len(videos)}
            counts[split]["participants"] = len({self.properties(video)["participant"] for video in videos})
            counts[split] |= {f"{kind}s": len({action.label(kind) for action in actions}) for kind in LABELS}
        return counts
