"""Data sets in which each file is one clip of one class."""

from functools import cached_property

from ...records import SPLITS, Records, Segment, Span, Video
from .published import ClipsOnly


class WholeClips(ClipsOnly):
    """A subclass lists the `clips`. They have no tasks of their own, so the default stream is by class."""

    scenarios = "recognition"
    by_class = True

    def clips(self) -> list[tuple[Video, str]]:
        """Each video with the name of its class."""
        raise NotImplementedError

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
        self.note_table(records, len(self._clips) - len(self._listed))
        return records

    def counts(self) -> dict[str, dict[str, int]]:
        labels = {split: [label for video, label in self._clips if video.split == split] for split in SPLITS}
        return {split: {"clips": len(found), "classes": len(set(found))} for split, found in labels.items() if found}
