"""UCF101 (Soomro, Zamir and Shah, 2012), with its official lists."""

import re
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ...errors import InputError
from ..finding import listing
from ..records import Video
from ..text.fields import chosen_split
from ..text.lists import read_list
from .bases.whole_clips import WholeClips

LISTS = "ucfTrainTestlist"


def _lists_in(root: Path) -> Path | None:
    """The lists' archive may have been unpacked into a folder of its own."""
    beside_videos = listing(root, f"*/{LISTS}") if (root / "UCF-101").is_dir() else []
    return next((folder for folder in (root / LISTS, *beside_videos) if folder.is_dir()), None)


class UCF101(WholeClips):
    """UCF101. Split 1 is the default, as in TCD. Clips that were cut from one video form a `group`.

    From Soomro, Zamir and Shah, 2012. TCD's score is `average_incremental`, and its seeds permute the class ids.
    """

    name = "UCF101"
    numbered_splits = True

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        super().__init__(root, features, split)
        self._lists = _lists_in(root) or root / LISTS
        numbers = [path.stem.removeprefix("trainlist0") for path in listing(self._lists, "trainlist0?.txt")]
        self._number = chosen_split(split or 1, numbers, self._lists)

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return _lists_in(root) is not None

    @cached_property
    def footage_folder(self) -> Path:
        return self.folder_among("UCF-101", "videos")

    def clips(self) -> list[tuple[Video, str]]:
        clips = []
        for split in ("train", "test"):
            for where, line in read_list(self._lists / f"{split}list0{self._number}.txt"):
                path = PureWindowsPath(line.split()[0])
                label = path.parent.name  # The files of HandstandPushups spell their class otherwise.
                if not label:
                    raise InputError(f"{where}: needs <class>/<file>. Download the list again.")
                group = re.sub(r"_c\d+$", "", path.stem)
                clips.append((self.clip_in_class(path.stem, label, split, where, group), label))
        return clips
