"""Data sets in which each file is one clip of one class."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...records import SPLITS, Records, Segment, Span, Video
from ...text.fields import UNNAMED
from .published import ClipsOnly


class WholeClips(ClipsOnly):
    """A subclass lists the `clips`. They have no tasks of their own, so the default stream is by class."""

    scenarios = "recognition"
    by_class = True

    def clips(self) -> list[tuple[Video, str]]:
        """Each video with the name of its class."""
        raise NotImplementedError

    def published_order(self) -> list[str]:
        """The classes by the ids that published class orders refer to, if those do not follow the names."""
        return []

    def clip_in_class(self, name: str, label: str, split: str, where: str, group: str) -> Video:
        """For a file <label>/<name>. Its features may be in such a folder too, or all in one."""
        video = self.make_video(f"{label}/{name}", UNNAMED, "exo", split, None, where, {"group": group})
        if not video.features.path.exists() and (flat := self.find_features(name)).path.exists():
            return replace(video, features=flat)
        return video

    def folder_among(self, *names: str, holding: str = "") -> Path:
        """The first that exists, here or in the download, with the folder `holding` in it."""
        folders = [top / name for top in (self.root, self.download) for name in names]
        return next((folder for folder in folders if (folder / holding).is_dir()), folders[0])

    @cached_property
    def _clips(self) -> list[tuple[Video, str]]:
        return self.clips()

    @cached_property
    def _listed(self) -> list[tuple[Video, str]]:
        return [(described, label) for video, label in self._clips if (described := self.described(video))]

    def videos(self) -> list[Video]:
        return sorted((video for video, _ in self._listed), key=lambda video: video.name)

    def segments(self) -> Records[Segment]:
        named = []
        for video, label in self._listed:
            span = Span(video.features, where=f"{self.root}, video {video.name!r}")
            named.append((label, Segment(*video.place, video, span, None, 0, label.replace("_", " "))))
        records = self.number_segments(named)
        records.published_order = self.published_order()
        self.note_table(records, len(self._clips) - len(self._listed))
        return records

    def counts(self) -> dict[str, dict[str, int]]:
        labels = {split: [label for video, label in self._clips if video.split == split] for split in SPLITS}
        return {split: {"clips": len(found), "classes": len(set(found))} for split, found in labels.items() if found}
