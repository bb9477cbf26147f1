"""Something-Something v2 (Goyal et al., ICCV 2017)."""

from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ...files import read_json
from ..finding import listing
from ..records import Video
from ..text.fields import UNNAMED
from .bases.whole_clips import WholeClips

_TABLES = {"train": "train", "test": "validation"}
"""TCD, like most papers, scores on the validation videos."""


def _prefix(root: Path) -> str | None:
    """What comes before labels.json. The first download had a long prefix, and the present one has a folder."""
    for pattern in (
        "something-something-v2-labels.json",
        "*/something-something-v2-labels.json",
        "*labels/labels.json",
        "*/labels/labels.json",
    ):
        for path in listing(root, pattern):
            if Path((prefix := str(path).removesuffix("labels.json")) + "validation.json").exists():
                return prefix
    return None


class SomethingSomething(WholeClips):
    """Something-Something v2. Its validation videos are the test split, as in TCD.

    From Goyal et al., 2017. TCD's seeds permute the class ids of `labels.json`.
    """

    name = "Something-Something v2"

    @classmethod
    def is_here(cls, root: Path) -> bool:
        return _prefix(root) is not None

    def _json(self, name: str) -> Path:
        return Path(f"{_prefix(self.root)}{name}.json")

    @cached_property
    def footage_folder(self) -> Path:
        return self.folder_among("20bn-something-something-v2", "videos")

    def published_order(self) -> list[str]:
        ids = read_json(self._json("labels"))
        try:
            return sorted(ids, key=lambda name: int(ids[name]))
        except (TypeError, ValueError):
            raise InputError(f"{self._json('labels')}: needs an id for each class. Download it again.") from None

    def clips(self) -> list[tuple[Video, str]]:
        classes = set(self.published_order())
        clips = []
        for split, name in _TABLES.items():
            path = self._json(name)
            try:
                listed = [(str(e["id"]), e["template"].replace("[", "").replace("]", "")) for e in read_json(path)]
            except (KeyError, TypeError, AttributeError):
                raise InputError(f"{path}: needs an id and a template for each video. Download it again.") from None
            for video, label in listed:
                where = f"{path}, video {video}"
                if label not in classes:
                    raise InputError(f"{where}: {label!r} is not in {self._json('labels').name}. Download both again.")
                clips.append((self.make_video(video, UNNAMED, UNNAMED, split, None, where), label))
        return clips
