"""The MS-TCN layout: features/, groundTruth/, mapping.txt and splits/, plus videos.csv."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import InputError, suggest
from .files import read_lines, read_text
from .layout import Layout
from .own import features_folder, frame_rate, safe_id, view_name
from .records import SPLITS, FeatureFile, Records, Timeline, Video
from .tables import read_table


def read_frame_labels(path: Path, classes: Mapping[str, int], cure: str) -> np.ndarray:
    """One label a line. A blank line between labels would shift every later frame, so it is refused."""
    lines = read_text(path).rstrip().split("\n")
    ids = {line: classes.get(line.strip(), -1) for line in set(lines)}
    labels = np.array([ids[line] for line in lines], dtype=np.int32)
    if labels.min() < 0:
        number = int(labels.argmin())
        label = lines[number].strip()
        fault = f"unknown label {label!r}. {cure}{suggest(label, classes)}" if label else "no label. Give one a line."
        raise InputError(f"{path}, line {number + 1}: {fault}")
    return labels


def read_bundles(bundles: Mapping[Path, str]) -> tuple[list[tuple[str, str, str]], list[str]]:
    """(video, split, place) for each line of the split lists, and the overlaps with training."""
    entries, problems = [], []
    seen: dict[str, dict[str, str]] = {}
    for path, split in bundles.items():
        for where, line in read_lines(path):
            name = safe_id(line.removesuffix(".txt"), where)
            earlier = seen.setdefault(name, {})
            if clash := next((s for s in earlier if s == split or "train" in (s, split)), None):
                fault = "listed twice" if clash == split else f"in both {clash} and {split}"
                problems.append(f"{where}: video {name!r} is {fault} (see {earlier[clash]}). Remove it from one.")
            else:
                earlier[split] = where
                entries.append((name, split, where))
    return entries, problems


class MSTCNData(Layout):
    name = "MS-TCN"

    def __init__(self, root: Path, features: Path | None, split: str | int | None) -> None:
        super().__init__(root, features)
        self.extracted_folder = features_folder(root, features)
        found: dict[str, dict[Path, str]] = {}
        for part in SPLITS:
            for path in sorted((root / "splits").glob(f"{part}*.bundle")):
                found.setdefault(re.sub(r"^\W*(split)?", "", path.stem.removeprefix(part)), {})[path] = part
        if not found:
            raise InputError(f"{root / 'splits'}: has no train.split1.bundle. Add the lists of train and test videos.")
        choice = str(split).removeprefix("split") if split is not None or len(found) > 1 else next(iter(found))
        if choice not in found:
            raise InputError(
                f"{root / 'splits'}: holds the splits {', '.join(found)}. "
                f"Choose one, as in --bind 'Run.split={next(iter(found))}' (in Python, split=...)."
            )
        self._bundles = found[choice]

    def videos(self) -> list[Video]:
        table = self.root / "videos.csv"
        if not table.exists():
            raise InputError(f"{table} is missing. Add it, with the columns video,task,view.")
        rows = {}
        for row in read_table(table, ["video", "task", "view"]):
            with self.collecting():
                if row.text("video") in rows:
                    raise InputError(f"{row.where}: video {row.text('video')!r} is listed twice. Keep one row for it.")
                rows[row.text("video")] = row
        entries, overlaps = read_bundles(self._bundles)
        self.problems += overlaps
        self._unlisted = len(set(rows) - {name for name, *_ in entries})
        videos = []
        for name, split, where in sorted(entries):
            with self.collecting():
                if name not in rows:
                    raise InputError(f"{where}: video {name!r} is not in {table}. Add it there.{suggest(name, rows)}")
                row, file = rows[name], FeatureFile(self.extracted_folder / f"{name}.npy", channels_first=True)
                videos.append(
                    Video(row.name("task"), view_name(row), split, name, file, frame_rate(row), frame_rate(row))
                )
        return videos

    def _classes(self) -> dict[str, int]:
        classes: dict[str, int] = {}
        for where, line in read_lines(self.root / "mapping.txt"):
            match = re.fullmatch(r"(\d+)[\s,;]+(.+)", line)
            if not match or match[2] in classes:
                raise InputError(f"{where}: write a class number and a new name, such as '0 background'.")
            classes[match[2]] = int(match[1])
        if sorted(classes.values()) != list(range(len(classes))):
            raise InputError(f"{self.root / 'mapping.txt'}: number the classes from 0, with no gap or repeat.")
        return classes

    def timelines(self) -> Records[Timeline]:
        classes, items = self._classes(), []
        for video in self.videos():
            with self.collecting():
                path = self.root / "groundTruth" / f"{video.name}.txt"
                labels = read_frame_labels(path, classes, "Correct it, or add it to mapping.txt.")
                items.append(Timeline(*video.place, video, labels, str(path)))
        records = Records(items, sorted(classes, key=classes.__getitem__))
        records.note(self._unlisted, "videos of videos.csv are in no split list and are left out")
        return records
