"""From files on disk to plain records. A `Layout` reads one kind of data folder."""

from .layout import Layout
from .records import FeatureFile, Item, Records, Segment, Span, Timeline, Video

__all__ = ["FeatureFile", "Item", "Layout", "Records", "Segment", "Span", "Timeline", "Video"]
