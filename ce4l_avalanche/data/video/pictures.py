"""One picture of a video, as a player shows it."""

import math
import threading
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from ...errors import InputError
from ..features.containers import MAX_FEATURE_ROWS

MAX_VIDEO_SECONDS = 6 * 3600
TIME_SLACK = 6e-4
"""A picture that starts this many seconds late still counts as on time: Matroska rounds to whole milliseconds."""
HDR = {16: "PQ", 18: "HLG"}
"""By the numbers that ITU-T H.273 gives to transfer curves. Those below are of its colour matrices."""
YCGCO, UNSPECIFIED, BT2020 = 8, 2, 9
_NEAREST_MATRIX = dict.fromkeys([3, *range(11, 18)], UNSPECIFIED) | {10: BT2020}
"""For those that FFmpeg's scaler refuses."""
Filter = tuple[str, str]


@dataclass(frozen=True)
class Orientation:
    """How a player turns the stored picture: it mirrors it or not, then turns it by `degrees` anticlockwise."""

    mirrored: bool = False
    degrees: int = 0

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        """From the display matrix, which takes the point (x, y) to (a x + c y, b x + d y), with y pointing down."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
        return cls(mirrored=a * d - b * c < 0, degrees=round(math.degrees(math.atan2(c, d))) % 360)

    @property
    def swaps_sides(self) -> bool:
        return self.degrees in (90, 270)

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.mirrored:
            image = image[:, ::-1]
        if self.degrees % 90:
            return np.asarray(Image.fromarray(image).rotate(self.degrees, Image.Resampling.BILINEAR))
        return np.rot90(image, self.degrees // 90)


@dataclass(frozen=True)
class Picture:
    """A decoded frame, which is on screen from second `start` to second `end`."""

    frame: av.VideoFrame
    start: float
    end: float
    pixel_aspect: float = 1.0
    orientation: Orientation = Orientation()

    @property
    def size(self) -> tuple[float, float]:
        """Its height and width on screen."""
        height, width = self.frame.height, self.frame.width * self.pixel_aspect
        return (width, height) if self.orientation.swaps_sides else (height, width)


def _graph(width: int, height: int, form: str, *filters: Filter) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add_buffer(width=width, height=height, format=av.VideoFormat(form), time_base=Fraction(1))
    graph.link_nodes(source, *(graph.add(*step) for step in filters), graph.add("buffersink"))
    graph.configure()
    return graph


_hdr_graph = lru_cache(maxsize=4)(lambda _colours, *arguments: _graph(*arguments))
"""Making one's colour table takes seconds, so all videos and threads share it."""
_hdr_lock = threading.Lock()


def _in_ordinary_colours(frame: av.VideoFrame, width: int, height: int, interpolation: str) -> av.VideoFrame:
    """BT.709 as RGB. White paper becomes white, and what is brighter is clipped, as an ordinary camera would."""
    colours = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
    flags = "neighbor" if interpolation == "POINT" else interpolation.lower()
    filters = ("scale", f"w={width}:h={height}:flags={flags}:{colours}"), ("format", "rgb24")
    with _hdr_lock:
        graph = _hdr_graph(
            (frame.color_trc, frame.color_primaries), frame.width, frame.height, frame.format.name, *filters
        )
        graph.vpush(frame)
        return graph.vpull()


def can_convert_hdr() -> bool:
    """FFmpeg's scaler can from version 8 on."""
    return av.library_versions["libswscale"] >= (9,)


class Scaler:
    """Scales pictures as it turns them into RGB, so that no full-size RGB copy is made. For one thread."""

    def __init__(self, interpolation: str = "bicubic", converts_hdr: bool = True) -> None:
        self._interpolation = "POINT" if interpolation == "nearest" else interpolation.upper()
        self._converts_hdr = converts_hdr and can_convert_hdr()
        self._reformatter = VideoReformatter()
        self._graph = lru_cache(maxsize=1)(_graph)

    def _in_a_usual_form(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Each codec has its own default for where colour samples lie. The same pixels must give the same row."""
        frame.colorspace = _NEAREST_MATRIX.get(frame.colorspace, frame.colorspace)
        filters = [("setparams", "chroma_location=center")]
        if frame.colorspace == YCGCO:
            filters.append(("colorspace", "iall=bt709:ispace=ycgco:all=bt709"))
        graph = self._graph(frame.width, frame.height, frame.format.name, *filters)
        graph.vpush(frame)
        return graph.vpull()

    def __call__(self, picture: Picture, height: int, width: int) -> np.ndarray:
        """[height, width, 3] as uint8, the right way up."""
        if picture.orientation.swaps_sides:
            height, width = width, height
        frame = self._in_a_usual_form(picture.frame)
        if self._converts_hdr and frame.color_trc in HDR:
            frame = _in_ordinary_colours(frame, width, height, self._interpolation)
        else:
            frame = self._reformatter.reformat(
                frame, width, height, "rgb24", interpolation=self._interpolation, threads=1
            )
        return picture.orientation.apply(frame.to_ndarray())


def require_short_enough(path: Path, seconds: float, rate: float = 0) -> None:
    """`rate` is the rows a second that will be made of it."""
    if seconds > MAX_VIDEO_SECONDS:
        raise InputError(f"{path}: is longer than the limit of {MAX_VIDEO_SECONDS // 3600} hours. Split it.")
    if seconds * rate > MAX_FEATURE_ROWS:
        raise InputError(f"{path}: would have more than the limit of {MAX_FEATURE_ROWS:,} rows. Lower --fps.")
