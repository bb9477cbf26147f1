"""BEST (Doughty, Mayol-Cuevas and Damen, CVPR 2019): pairs of videos, of which the first shows more skill."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ..derived import checked_pairs
from ..features.finder import FeatureFinder
from ..finding import listing
from ..records import SPLITS, Pair, Records, Segment, Span, Video
from ..text.fields import UNNAMED, safe_id
from ..text.lists import read_list
from .bases.published import ClipsOnly


class BEST(ClipsOnly):
    """BEST, for ranking skill. The tasks are its five skills.

    From Doughty, Mayol-Cuevas and Damen, CVPR 2019. Features are `<id>_rgb.npz` in `features/` or `features/<skill>/`.
    Each video is averaged down to the skill scenario's ten steps; the BEST paper uses more.
    """

    name = "BEST"
    scenarios = "skill"
    how_to_get_features = "Download the I3D features into features/, or point --features at them."

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return bool(listing(root, "splits/*/train_vid_list.txt"))

    @cached_property
    def _lines(self) -> list[tuple[str, str, str, list[str]]]:
        """The task, the split, the place, and the better and the worse video."""
        lines = []
        for folder in (path.parent for path in listing(self.root, "splits/*/train_vid_list.txt")):
            for split in ("train", "test"):
                for where, line in read_list(folder / f"{split}.txt"):
                    names = [safe_id(name, where) for name in line.split()]
                    if len(names) != 2 or names[0] == names[1]:
                        raise InputError(f"{where}: needs the ids of two videos. Download the file again.")
                    lines.append((folder.name, split, where, names))
        return lines

    @cached_property
    def _videos(self) -> dict[str, Video | None]:
        """A video is in training if any training pair holds it."""
        videos = {}
        finders: dict[str, FeatureFinder] = {}
        for task, split, where, names in sorted(self._lines, key=lambda line: SPLITS.index(line[1])):
            if task not in finders:
                folder = self.features_folder / task
                finders[task] = FeatureFinder(folder if folder.is_dir() else folder.parent, self.reading, (".npz",))
            for name in (name for name in names if name not in videos):
                video = self.make_video(name, task, UNNAMED, split, where=where)
                if not (video.features.path.exists() or video.footage.exists()):
                    video = replace(video, features=finders[task].find(f"{name}_rgb", exactly=True))
                videos[name] = self.described(video)
        return videos

    def videos(self) -> list[Video]:
        return [video for _, video in sorted(self._videos.items()) if video]

    def segments(self) -> Records[Segment]:
        raise self._refuse()

    def pairs(self) -> Records[Pair]:
        pairs = []
        for _, split, where, names in self._lines:
            better, worse = (self._videos[name] for name in names)
            if better and worse:
                later = max(split, better.split, worse.split, key=SPLITS.index)
                clips = Span(better.features, where=where), Span(worse.features, where=where)
                pairs.append(Pair(better.task, better.view, later, *clips, ()))
        records = checked_pairs(pairs, self.problems)
        self.note_table(records, list(self._videos.values()).count(None))
        return records

    def counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {"train": {}, "test": {}}
        for task, split, *_ in self._lines:
            counts[split][f"{task} pairs"] = counts[split].get(f"{task} pairs", 0) + 1
        for split, found in counts.items():
            found["videos"] = len({name for _, part, _, names in self._lines if part == split for name in names})
        return counts
