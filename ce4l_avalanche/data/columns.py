"""What is known of the videos behind a sample, by column."""

import unicodedata
from functools import cached_property

from .layout import Layout
from .records import Item, Question, Span, Video


def _plain(text: str) -> str:
    """A value as a name: one Unicode form, and single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Columns:
    """Finds a sample's videos by their feature files."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @cached_property
    def _by_file(self) -> dict[object, Video]:
        return {video.features: video for video in self._layout.videos()}

    def of_span(self, span: Span) -> dict[str, str]:
        """A file that is no listed video's, such as a clip for skill assessment, stands for itself."""
        video = self._by_file.get(span.file)
        return _of_video(video) if video else {"video": span.file.name}

    def of_each_video(self, item: Item) -> list[dict[str, str]]:
        """One entry, or two for a pair. A question belongs to its query."""
        sample = item.query if isinstance(item, Question) else item
        if isinstance(video := getattr(sample, "video", None), Video):
            return [_of_video(video)]
        return [self.of_span(span) for span in sample.spans()]

    def videos(self, item: Item) -> list[str]:
        return [columns["video"] for columns in self.of_each_video(item)]

    def rates(self, item: Item) -> set[float]:
        """The rows a second of the sample's videos, where they are known."""
        videos = (getattr(item, "video", None) or self._by_file.get(span.file) for span in item.spans())
        return {video.rate for video in videos if video and video.rate}

    def __call__(self, item: Item) -> dict[str, str]:
        """The columns on which the sample's videos agree, with its own task, view and split."""
        first, *others = self.of_each_video(item)
        shared = {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}
        return shared | {"task": item.task, "view": item.view, "split": item.split}

    def text(self) -> str:
        """Of every video, for a fingerprint."""
        return str([sorted(video.columns.items()) for video in self._by_file.values()])


def _of_video(video: Video) -> dict[str, str]:
    take = {"take": video.take} if video.take else {}
    return take | {name: _plain(value) for name, value in video.columns.items()} | {"video": video.name}
