"""The contract of a layout."""

import tempfile
from collections import Counter
from pathlib import Path

from ..benchmarks import ContinualRecognition, ContinualSegmentation
from ..benchmarks.streams.plan import plan_streams
from ..data import Layout
from ..data.fingerprint import digest
from ..data.layouts import open_layout
from ..errors import raise_problems
from ..experiment.diagnosis.check import check
from ..paths import user_path
from .common import checking, require


def check_layout(layout: type[Layout], folder: str | Path) -> None:
    """Check that a layout recognises its folder alone, and reads sound records that are the same wherever it lies.

    :param layout: its class.
    :param folder: a small data set in that layout, with its features, and with training and held-out videos.
    """
    name = layout.__name__
    root = user_path(folder)
    with checking(), tempfile.TemporaryDirectory() as elsewhere:
        require(layout.recognises(root), f"{name}.recognises is false for {root}.")
        require(not layout.recognises(Path(elsewhere)), f"{name}.recognises is true for an empty folder.")
        opened = open_layout(root, layout=layout)
        counts = Counter(video.name for video in opened.videos())
        require(counts, f"{name}.videos is empty.")
        video, count = counts.most_common(1)[0]
        require(count == 1, f"{name}.videos lists {video!r} {count} times, so it could be in both train and test.")
        segments = opened.segments()
        raise_problems(opened.problems)
        plan_streams(segments, opened)
        known = range(len(segments.classes))
        require(all(item.label in known for item in segments.items), "A segment's label must be a place in classes.")

        scenarios = [ContinualRecognition, ContinualSegmentation]
        report, damaged = check(open_layout(root, layout=layout), scenarios)
        require(not damaged and "recognition: can run" in report, report)

        moved = Path(elsewhere, "moved")
        moved.symlink_to(root.absolute(), target_is_directory=True)
        require(
            digest(open_layout(moved, layout=layout).segments()) == digest(segments),
            f"{name} gives other segments each time, or when the folder moves. Sort them, and keep paths out of names.",
        )
