"""The MS-TCN layout: features/, groundTruth/, mapping.txt and splits/."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, require_range, suggest
from ...files import read_lines
from ..features.finder import FeatureFinder
from ..finding import listing
from ..layout import PAPER_STRIDE, Layout
from ..records import SPLITS, Records, Timeline, Video
from ..text.fields import UNNAMED, chosen_split, frame_rate, view_name
from ..text.lists import read_bundles, read_frame_labels
from ..text.tables import Row, read_table

_BREAKFAST = r"(?P<person>P\d+)_(?P<camera>[a-z]+\d*)_P\d+_(?P<dish>[a-z]+)(_ch\d)?"
_GTEA = r"(?P<person>S\d+)_(?P<dish>[A-Za-z]+)_C1"
_SALADS = r"rgb-(?P<person>\d+)-\d+"
_NAMES = ((_BREAKFAST, "dish", "exo", 15.0), (_GTEA, "dish", "ego", 15.0), (_SALADS, "person", "exo", None))
"""For each data set: its videos' names, the part that is the task, the view, and the rows a second.

50 Salads is shared at several rates.
"""


def _from_name(name: str) -> tuple[str, str, float | None, dict[str, str]]:
    """The task, the view, the rate and the columns. A person's videos are held out together."""
    for pattern, task, view, rate in _NAMES:
        if match := re.fullmatch(pattern, name):
            return match[task], view, rate, match.groupdict() | {"group": match["person"]}
    return UNNAMED, UNNAMED, None, {}


class MSTCNData(Layout):
    """MS-TCN's folders. Tasks and views come from videos.csv or, for Breakfast, GTEA and 50 Salads, from file names.

    - `features/<video>.npy`: `[C, T]`.
    - `groundTruth/<video>.txt`: one label a line, for each of the T steps.
    - `mapping.txt`: `0 background`, one class a line.
    - `splits/{train,val,test}.split<N>.bundle`: one `<video>.txt` a line, with or without a path; `#` starts a comment;
      val is optional.
    - `videos.csv`: optional: `video,task,view`, and `fps` if you want anticipation or planning.

    Features and labels often differ in length by a few frames. Both are cut to the shorter, and the run says once how
    many videos that touched. The allowance is 2% of the length or 10 rows, whichever is more, and less for videos under
    80 rows. More than that suggests another frame rate, and is an error.

    The file names are like `P16_cam01_P16_tea`, `S1_Cheese_C1` and `rgb-01-1`. Breakfast and GTEA are taken to have 15
    rows per second. 50 Salads is shared at several rates, so it needs `fps`.

    Their test splits hold out people. With people as tasks, the whole test split is therefore scored after each task.
    Some copies of Breakfast have no test labels. A fifth of the training people are then held out as `val`, with a
    note.

    Breakfast has the columns `camera` and `person`, and GTEA `person`. Unlike elsewhere, videos.csv cannot change the
    splits.

    :param fps: the rows a second, which anticipation and planning need. videos.csv may give it too.
    """

    name = "MS-TCN"
    numbered_splits = True
    stride = PAPER_STRIDE

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "groundTruth").is_dir() or (root / "mapping.txt").exists()

    def __init__(
        self, root: Path, features: Path | None = None, split: str | int | None = None, fps: float | None = None
    ) -> None:
        require_range(0.01, fps=fps)
        super().__init__(root, features, split)
        self.fps = fps
        found: dict[str, dict[Path, str]] = {}
        for part in SPLITS:
            for path in listing(root / "splits", f"{part}*.bundle"):
                found.setdefault(re.sub(r"^\W*(split)?", "", path.stem.removeprefix(part)), {})[path] = part
        if not found:
            raise InputError(f"{root / 'splits'}: has no train.split1.bundle. Add the lists of train and test videos.")
        self._bundles = found[chosen_split(split, list(found), root / "splits")]

    def require_extractable(self, fps: float) -> None:
        raise InputError(f"{self.root}: the MS-TCN layout has no videos. Use videos.csv and segments.csv instead.")

    def _labels_of(self, video: str) -> Path:
        return self.root / "groundTruth" / f"{video}.txt"

    @cached_property
    def _lists(self) -> tuple[list[tuple[str, str, str]], list[str]]:
        return read_bundles(self._bundles, self.root / "groundTruth")

    def _entries(self, notes: Records[Any]) -> list[tuple[str, str, str]]:
        """(video, split, place). Some copies of a data set list test videos, and have the labels of none."""
        entries, overlaps = self._lists
        self.problems += overlaps
        training = [entry for entry in entries if entry[1] == "train"]
        if any(self._labels_of(name).exists() for name, split, _ in entries if split != "train"):
            return entries
        if len(training) < len(entries) and all(_from_name(name)[3] for name, *_ in entries):
            notes.note(len(entries) - len(training), "held-out videos have no labels, so people are held out as val")
            self.holdout = 0.2
            return training
        return entries

    def _rows(self) -> dict[str, Row] | None:
        table = self.root / "videos.csv"
        if not table.exists():
            return None
        rows = {}
        for row in read_table(table, ["video"]):
            with self.collecting():
                if row.text("video") in rows:
                    raise InputError(f"{row.where}: video {row.text('video')!r} is listed twice. Keep one row for it.")
                rows[row.text("video")] = row
        return rows

    def _videos(self, notes: Records[Any]) -> list[Video]:
        rows = self._rows()
        entries = self._entries(notes)
        listed = {name for name, *_ in self._lists[0]}
        notes.note(len(set(rows or ()) - listed), "videos of videos.csv are in no split list and are left out")
        features = FeatureFinder(self.features_folder, self.reading, (".npy",), channels_first=True)
        videos = []
        other_split = 0
        for name, split, where in sorted(entries):
            with self.collecting():
                task, view, rate, columns = _from_name(name)
                if rows is not None:
                    if name not in rows:
                        table = self.root / "videos.csv"
                        raise InputError(
                            f"{where}: video {name!r} is not in {table}. Add it there.{suggest(name, rows)}"
                        )
                    row = rows[name]
                    task = row.name("task") if "task" in row.cells else task
                    view = view_name(row.text("view"), row.where) if "view" in row.cells else view
                    rate = frame_rate(row)
                    other_split += not row.get("split").lower().startswith(split) and bool(row.get("split"))
                    columns |= row.others("video", "task", "view", "split", "fps")
                rate = float(self.fps) if self.fps else rate
                videos.append(Video(task, view, split, name, features.find(name), rate, rate, columns=columns))
        notes.note(
            other_split, "videos have another split in videos.csv, which is ignored: the lists in splits/ decide"
        )
        return videos

    def videos(self) -> list[Video]:
        return self._videos(Records([]))

    def _classes(self) -> dict[str, int]:
        classes: dict[str, int] = {}
        elsewhere = [*listing(self.root, "mapping*.txt"), *listing(self.root, "splits/mapping*.txt")]
        mapping = next(filter(Path.exists, [self.root / "mapping.txt", *elsewhere]), self.root / "mapping.txt")
        for where, line in read_lines(mapping):
            match = re.fullmatch(r"(\d+)[\s,;]+(.+)", line)
            if not match or match[2] in classes:
                raise InputError(f"{where}: write a class number and a new name, such as '0 background'.")
            classes[match[2]] = int(match[1])
        if sorted(classes.values()) != list(range(len(classes))):
            raise InputError(f"{mapping}: number the classes from 0, with no gap or repeat.")
        return classes

    def timelines(self) -> Records[Timeline]:
        classes = self._classes()
        records = Records[Timeline]([], sorted(classes, key=classes.__getitem__))
        for video in self._videos(records):
            with self.collecting():
                path = self._labels_of(video.name)
                if self.is_finished(video) and not path.exists():
                    continue
                labels = read_frame_labels(path, classes, "Correct it, or add it to mapping.txt.")
                records.items.append(Timeline(*video.place, video, labels, str(path)))
        return records

    def counts(self) -> dict[str, dict[str, int]]:
        timelines = self.timelines().items
        counts = {}
        for split in (split for split in SPLITS if split in self._bundles.values()):
            labels = [timeline.labels for timeline in timelines if timeline.split == split]
            counts[split] = {
                "videos": sum(part == split for _, part, _ in self._lists[0]),
                "frames": sum(map(len, labels)),
                "segments": sum(1 + int(np.count_nonzero(np.diff(found))) for found in labels),
                "classes": len({label for found in labels for label in np.unique(found).tolist()}),
            }
        return counts
