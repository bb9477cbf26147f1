"""UCF101 (Soomro, Zamir and Shah, 2012), with its official lists."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from ..records import Video
from ..text.fields import UNNAMED, chosen_split
from ..text.lists import read_list
from .bases.whole_clips import WholeClips

LISTS = "ucfTrainTestlist"


def _lists_in(root: Path) -> Path | None:
    """The lists' archive may have been unpacked into a folder of its own."""
    beside_videos = sorted(root.glob(f"*/{LISTS}")) if (root / "UCF-101").is_dir() else []
    return next((folder for folder in (root / LISTS, *beside_videos) if folder.is_dir()), None)


class UCF101(WholeClips):
    """UCF101. Split 1 is the default, as in TCD. Clips that were cut from one video form a `group`."""

    name = "UCF101"
    numbered_splits = True

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        super().__init__(root, features, split)
        self._lists = _lists_in(root) or root / LISTS
        numbers = [path.stem.removeprefix("trainlist0") for path in sorted(self._lists.glob("trainlist0?.txt"))]
        self._number = chosen_split(split or 1, numbers, self._lists)

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return _lists_in(root) is not None

    @cached_property
    def footage_folder(self) -> Path:
        folders = [top / name for top in (self.root, self.download) for name in ("UCF-101", "videos")]
        return next(filter(Path.is_dir, folders), folders[0])

    def clips(self) -> list[tuple[Video, str]]:
        clips = []
        for split in ("train", "test"):
            for where, line in read_list(self._lists / f"{split}list0{self._number}.txt"):
                path = PureWindowsPath(line.split()[0])
                label = path.parent.name  # The files of HandstandPushups spell their class otherwise.
                if not label:
                    raise InputError(f"{where}: needs <class>/<file>. Download the list again.")
                columns = {"group": re.sub(r"_c\d+$", "", path.stem)}
                video = self.make_video(f"{label}/{path.stem}", UNNAMED, "exo", split, None, where, columns)
                if not video.features.path.exists() and (flat := self.find_features(path.stem)).path.exists():
                    video = replace(video, features=flat)
                clips.append((video, label))
        return clips
