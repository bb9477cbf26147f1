"""One picture of a video, as a player shows it."""

import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from ...errors import InputError

MAX_VIDEO_SECONDS = 6 * 3600
TIME_SLACK = 6e-4
"""A picture that starts this many seconds late still counts as on time: Matroska rounds to whole milliseconds."""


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


class Scaler:
    """Scales pictures as it turns them into RGB, so that no full-size RGB copy is made. For one thread."""

    def __init__(self, interpolation: str = "bicubic") -> None:
        self._interpolation = "POINT" if interpolation == "nearest" else interpolation.upper()
        self._reformatter = VideoReformatter()
        self._graphs: dict[tuple[int, int, str], av.filter.Graph] = {}

    def _with_centred_chroma(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Each codec has its own default for where colour samples lie. The same pixels must give the same row."""
        form = (frame.width, frame.height, frame.format.name)
        if form not in self._graphs:
            graph = av.filter.Graph()
            graph.threads = 1
            source = graph.add_buffer(width=form[0], height=form[1], format=frame.format, time_base=Fraction(1))
            graph.link_nodes(source, graph.add("setparams", "chroma_location=center"), graph.add("buffersink"))
            graph.configure()
            self._graphs = {form: graph}
        self._graphs[form].vpush(frame)
        return self._graphs[form].vpull()

    def __call__(self, picture: Picture, height: int, width: int) -> np.ndarray:
        """[height, width, 3] as uint8, the right way up."""
        if picture.orientation.swaps_sides:
            height, width = width, height
        frame = self._with_centred_chroma(picture.frame)
        scaled = self._reformatter.reformat(frame, width, height, "rgb24", interpolation=self._interpolation, threads=1)
        return picture.orientation.apply(scaled.to_ndarray())


def require_short_enough(path: Path, seconds: float) -> None:
    if seconds > MAX_VIDEO_SECONDS:
        raise InputError(f"{path}: is longer than the limit of {MAX_VIDEO_SECONDS // 3600} hours. Split it.")
