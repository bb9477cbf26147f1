"""From files on disk to plain records. A `Layout` reads one kind of data folder, and an `Encoder` video."""

from .layout import Layout
from .records import FeatureFile, Item, Records, Segment, Span, Timeline, Video
from .video.encoders import Encoder
from .video.preprocessing import Preprocessing

__all__ = [
    "Encoder",
    "FeatureFile",
    "Item",
    "Layout",
    "Preprocessing",
    "Records",
    "Segment",
    "Span",
    "Timeline",
    "Video",
]
