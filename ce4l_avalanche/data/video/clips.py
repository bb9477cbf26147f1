"""A few frames of a clip, for training on raw video.

Training fetches clips in random order, which decord does fast. But it fetches wrong frames from many files, so it
is given only files that are known to suit it, or proxies that we write.
"""

import ctypes
import hashlib
import itertools
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from ...errors import InputError
from ...files import atomic, cache_folder, is_intact, remove_abandoned, seal
from .decoding import inspect_footage, read_pictures, sample_windows
from .pictures import Picture, Scaler, require_short_enough
from .provenance import source_stamp

PROXY_FORMAT = 2
PROXY_FPS = 25
PROXY_SIDE = 256
"""A proxy's shorter side is at most this."""


class FrameTable:
    """When each frame of a video starts, and the choice of a clip's frames from that."""

    def __init__(self, starts: np.ndarray, seconds: float, fps: float) -> None:
        self.starts = starts
        self.seconds = seconds
        self.fps = fps

    def clip_frames(self, start: float, end: float, count: int, jitter: bool, shortest: float = 1) -> list[int]:
        """One frame from each of `count` equal parts of a clip: its middle, or a random one.

        A clip is lengthened to the `shortest` seconds, and to `count` frames.
        """
        start = min(start, self.seconds)
        end = max(start + shortest, min(end, self.seconds))
        moment = (start + 0.5 / self.fps) * (1 + 2e-7) + 1e-4  # The margin absorbs single-precision timestamps.
        first = max(0, int(np.searchsorted(self.starts, moment, side="right")) - 1)
        stop = min(first + max(int((end - start) * self.fps), count), len(self.starts))
        bounds = [min(first + round(part * (stop - first - 1) / count), stop - 1) for part in range(count + 1)]
        return [
            int(torch.randint(low, high + 1, ())) if jitter else (low + high) // 2
            for low, high in itertools.pairwise(bounds)
        ]

    def read(self, frames: Sequence[int]) -> Tensor:
        """[N, 3, H, W] as uint8."""
        raise NotImplementedError


class SeekableVideo(FrameTable):
    """A file that suits decord. Never keep one across a fork: a loader worker that inherits it hangs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"{path}: video is missing. Add it, or remove its rows from the annotations.")
        if sys.platform == "linux":
            # decord exports its own old copy of C++ symbols, which crashes libraries (CUDA's) loaded after it.
            ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
        import decord

        self._errors = (RuntimeError, decord.DECORDError)
        try:
            self._reader = decord.VideoReader(str(path.resolve()), num_threads=1)
            times = np.asarray(self._reader.get_frame_timestamp(range(len(self._reader))), dtype=np.float64)
        except self._errors:
            raise InputError(f"{path}: is damaged, or is not the data set's own file. Download it again.") from None
        if times[0, 0] < 0:
            raise InputError(f"{path}: was cut by stream copy, so it is not the data set's own. Download it again.")
        starts = times[:, 0] - times[0, 0]
        fps = float(self._reader.get_avg_fps())
        super().__init__(starts, float(starts[-1]) + (float(times[-1, 1] - times[-1, 0]) or 1 / fps), fps)
        require_short_enough(path, self.seconds)

    def read(self, frames: Sequence[int]) -> Tensor:
        try:
            batch = self._reader.get_batch([int(frame) for frame in frames]).asnumpy()
            self._reader.seek(0)  # An idle reader otherwise decodes ahead without bound.
        except self._errors:
            raise InputError(f"{self.path}: video is damaged part of the way in. Copy or download it again.") from None
        return torch.from_numpy(batch).permute(0, 3, 1, 2)


class AnyVideo(FrameTable):
    """Any video, decoded in order once to learn its times and again for each `read`. It is for a single clip."""

    def __init__(self, path: Path, folder_fps: float | None = None) -> None:
        self._source = path, folder_fps
        spans = np.array([(picture.start, picture.end) for picture in read_pictures(*self._source)])
        super().__init__(spans[:, 0], float(spans[-1, 1]), len(spans) / float(spans[-1, 1] - spans[0, 0]))

    def read(self, frames: Sequence[int]) -> Tensor:
        scaler = Scaler("bilinear")
        found = {}
        size = None
        with closing(read_pictures(*self._source)) as pictures:
            for number, picture in enumerate(itertools.islice(pictures, max(frames) + 1)):
                size = size or [round(side) for side in picture.size]
                if number in frames:
                    found[number] = scaler(picture, *size)
        return torch.from_numpy(np.stack([found[number] for number in frames])).permute(0, 3, 1, 2)


def _write_proxy(source: Path, folder_fps: float | None, target: Path) -> None:
    """Frame k is the picture at k / 25 seconds: upright, small, with no B-frames and a key frame every 12."""
    inspect_footage(source, folder_fps, quickly=True)
    scaler = Scaler()
    with av.open(str(target), "w", format="mp4") as container, closing(read_pictures(source, folder_fps)) as pictures:
        stream = container.add_stream("libx264", PROXY_FPS, {"crf": "15", "bf": "0", "g": "12", "preset": "veryfast"})
        stream.codec_context.thread_count = 1  # The same bytes on every machine.
        size: list[int] = []

        def shrink(picture: Picture) -> np.ndarray:
            if not size:
                factor = min(1, PROXY_SIDE / min(picture.size))
                size.extend(2 * max(1, round(side * factor / 2)) for side in picture.size)
                stream.height, stream.width = size
            return np.ascontiguousarray(scaler(picture, *size))

        for number, (image,) in enumerate(sample_windows(pictures, PROXY_FPS, [0.0], shrink)):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts = number
            frame.time_base = Fraction(1, PROXY_FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def proxy_of(source: Path, folder_fps: float | None = None) -> Path:
    """A small copy of a video that suits decord. It is written into the cache on first use."""
    stamp = source_stamp(source) if source.exists() else None
    key = json.dumps([PROXY_FORMAT, str(source.absolute()), stamp, folder_fps if source.is_dir() else None])
    target = cache_folder() / "proxies" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.mp4"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not is_intact(target):
            remove_abandoned(target.parent)
            with atomic(target) as partial:
                _write_proxy(source, folder_fps, partial)
            seal(target)
    return target
