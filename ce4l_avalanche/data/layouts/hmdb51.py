"""HMDB51 (Kuehne et al., ICCV 2011), with its official lists."""

import re
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ...files import read_lines
from ..finding import listing, spellings
from ..records import Video
from ..text.fields import chosen_split
from .bases.whole_clips import WholeClips

_SPLITS = {"1": "train", "2": "test", "0": None}
_LISTED_EARLY = {"kick": "kick_ball", "sword": "sword_exercise"}
"""In TSN's list of classes, each of these comes after the other."""


def _lists(root: Path) -> list[Path]:
    """They may have been unpacked anywhere up to two folders down."""
    patterns = (f"{above}*_test_split[123].txt" for above in ("", "*/", "*/testTrainMulti_7030_splits/"))
    return next(filter(None, (listing(root, pattern) for pattern in patterns)), [])


class HMDB51(WholeClips):
    """HMDB51. Split 1 is the default, as in TCD. Clips that were cut from one video form a `group`.

    From Kuehne et al., 2011. TCD publishes no class ids for it, so we take TSN's, whose list files its code names. They
    are alphabetical, but for `kick_ball` before `kick` and `sword_exercise` before `sword`.
    """

    name = "HMDB51"
    numbered_splits = True

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return bool(_lists(root))

    @cached_property
    def footage_folder(self) -> Path:
        return self.folder_among(".", "hmdb51_org", "hmdb51", "videos", holding=self.published_order()[0])

    @cached_property
    def _list_of_class(self) -> dict[str, Path]:
        paths = _lists(self.root)
        number = chosen_split(self.split or 1, sorted({path.stem[-1] for path in paths}), self.root)
        return {path.stem.rpartition("_test_")[0]: path for path in paths if path.stem[-1] == number}

    def published_order(self) -> list[str]:
        return sorted(self._list_of_class, key=lambda name: (_LISTED_EARLY.get(name, name), name in _LISTED_EARLY))

    def clips(self) -> list[tuple[Video, str]]:
        clips = []
        for label, path in self._list_of_class.items():
            for where, line in read_lines(path):  # Some names start with #.
                file, mark = ["", *line.rsplit(maxsplit=1)][-2:]
                if not file or mark not in _SPLITS:
                    raise InputError(f"{where}: needs a file's name, and 0, 1 or 2. Download the list again.")
                if split := _SPLITS[mark]:
                    name = spellings(file)[-1]
                    group = re.sub(rf"_{re.escape(label)}_[a-z]_[a-z]{{2}}_np\d.*", "", name)
                    clips.append((self.clip_in_class(name, label, split, where, f"{label}/{group}"), label))
        return clips
