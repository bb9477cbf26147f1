"""What holds for a whole data folder, whatever the scenario. Faults go to the layout's `problems`."""

from contextlib import suppress
from typing import Any

from ...errors import UnavailableError
from ..finding import footage_not_found
from ..layout import Layout
from ..records import Records, Video
from ..video.decoding import inspect_footage
from .features import require_any


def _needs_inspecting(layout: Layout, video: Video) -> bool:
    """Not if its features are all that is left of it, nor if `ce4l extract` has read it whole."""
    if video.name in layout.ambiguous_footage or layout.image(video) is not None or video.array:
        return False
    if not video.features.path.exists():
        return True
    record = layout.extracted.record(video.features) if layout.extracted.extraction else None
    read_whole = record is not None and not record.decoded_the_old_way and not record.change(video)
    return video.footage.exists() and not read_whole


def audit_footage(layout: Layout) -> None:
    videos = layout.videos()
    layout.problems += layout.ambiguous_footage.values()
    if any(video.footage.exists() for video in videos):
        lacking = []
        for video in videos:
            with layout.collecting():
                if not _needs_inspecting(layout, video):
                    continue
                if video.footage.exists():
                    inspect_footage(video.footage, video.fps)
                else:
                    lacking.append(video.footage)
        layout.problems += footage_not_found(lacking)


def audit_labels(layout: Layout) -> Records[Any] | None:
    """The records that need no features, if they can be read."""
    with layout.collecting():
        for read in (layout.segments, layout.pairs):
            with suppress(UnavailableError):
                return read()
    return None


def audit_extraction(layout: Layout) -> list[str]:
    """Notes on extracted features that may be wrong."""
    if layout.extracted.extraction is None:
        return []
    notes, problems = layout.extracted.review(layout.videos())
    layout.problems += problems
    return notes


def require_features(layout: Layout) -> None:
    """Say so if they have not been made yet."""
    if layout.one_source and layout.labels_every_scenario:
        require_any([video.features for video in layout.videos()], layout.how_to_get_features)
