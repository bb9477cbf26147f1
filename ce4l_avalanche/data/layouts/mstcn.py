"""The MS-TCN layout: features/, groundTruth/, mapping.txt and splits/, plus videos.csv."""

import re
from pathlib import Path

from ...errors import InputError, suggest
from ..features.containers import FeatureFinder
from ..fields import frame_rate, view_name
from ..files import read_lines
from ..layout import PAPER_STRIDE, Layout
from ..lists import read_bundles, read_frame_labels
from ..records import SPLITS, Records, Timeline, Video
from ..tables import read_table


class MSTCNData(Layout):
    name = "MS-TCN"
    numbered_splits = True
    stride = PAPER_STRIDE

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "groundTruth").is_dir() or (root / "mapping.txt").exists()

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        super().__init__(root, features, split)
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

    def require_extractable(self, fps: float) -> None:
        raise InputError(f"{self.root}: the MS-TCN layout has no videos. Use videos.csv and segments.csv instead.")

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
        features = FeatureFinder(self.features_folder, (".npy",), channels_first=True)
        videos = []
        for name, split, where in sorted(entries):
            with self.collecting():
                if name not in rows:
                    raise InputError(f"{where}: video {name!r} is not in {table}. Add it there.{suggest(name, rows)}")
                row = rows[name]
                file = features.find(name)
                view = view_name(row.text("view"), row.where)
                rate = frame_rate(row)
                columns = row.others("video", "task", "view", "split", "fps")
                videos.append(Video(row.name("task"), view, split, name, file, rate, rate, columns=columns))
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
