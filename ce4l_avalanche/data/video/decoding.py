"""Decoding video with decord, guarded against the files that it reads wrongly."""

import ctypes
import itertools
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError

MAX_VIDEO_SECONDS = 6 * 3600
_REENCODE = "Re-encode it: ffmpeg -i IN -c:v libx264 OUT.mp4"


class VideoFile:
    """An open video. Never keep one across a fork: a loader worker that inherits it hangs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"{path}: video is missing. Add it, or remove its rows from the annotations.")
        if path.stat().st_size == 0:
            raise InputError(f"{path}: video file is empty. Copy or download it again.")
        if sys.platform == "linux":
            # decord exports its own old copy of C++ symbols, which crashes libraries (CUDA's) loaded after it.
            ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
        import decord

        try:
            self._reader = decord.VideoReader(str(path.resolve()), num_threads=1)
            times = np.asarray(self._reader.get_frame_timestamp(range(len(self._reader))), dtype=np.float64)
        except (RuntimeError, decord.DECORDError):
            raise InputError(f"{path}: {_why_unreadable(path)}") from None
        self._errors = (RuntimeError, decord.DECORDError)
        if times[0, 0] < 0:
            raise InputError(f"{path}: was cut by stream copy, so its frames would be read out of place. {_REENCODE}")
        self.starts = times[:, 0] - times[0, 0]
        self.fps = float(self._reader.get_avg_fps())
        self.seconds = float(self.starts[-1]) + (float(times[-1, 1] - times[-1, 0]) or 1 / self.fps)
        if self.seconds > MAX_VIDEO_SECONDS:
            raise InputError(f"{path}: is longer than the limit of {MAX_VIDEO_SECONDS // 3600} hours. Split it.")

    def frames_at(self, seconds: np.ndarray) -> np.ndarray:
        """The frame on screen at each time. The margin absorbs decord's single-precision timestamps."""
        return np.searchsorted(self.starts, seconds * (1 + 2e-7) + 1e-4, side="right") - 1

    def sample_at_rate(self, fps: float) -> np.ndarray:
        return self.frames_at(np.arange(max(1, math.ceil(self.seconds * fps - 1e-2))) / fps)

    def read(self, frames: Sequence[int] | np.ndarray) -> Tensor:
        """[N, 3, H, W] as uint8."""
        try:
            batch = self._reader.get_batch([int(frame) for frame in frames]).asnumpy()
            self._reader.seek(0)  # An idle reader otherwise decodes ahead without bound.
        except self._errors:
            raise InputError(f"{self.path}: video is damaged part of the way in. Copy or download it again.") from None
        return torch.from_numpy(batch).permute(0, 3, 1, 2)

    def clip_frames(self, start: float, end: float, count: int, jitter: bool) -> list[int]:
        """One frame from each of `count` equal parts of a clip of at least a second: its middle, or a random one."""
        start = min(start, self.seconds)
        end = max(start + 1, min(end, self.seconds))
        first = min(int(self.frames_at(np.array(start + 0.5 / self.fps))), len(self.starts) - 1)
        stop = min(first + max(int((end - start) * self.fps), count), len(self.starts))
        bounds = [min(first + round(part * (stop - first - 1) / count), stop - 1) for part in range(count + 1)]
        return [
            int(torch.randint(low, high + 1, ())) if jitter else (low + high) // 2
            for low, high in itertools.pairwise(bounds)
        ]


def _why_unreadable(path: Path) -> str:
    import av

    try:
        with av.open(str(path.resolve())) as container:
            if not container.streams.video:
                return "has no video stream. Replace it with the video."
            if container.streams.video[0].codec_context.name in ("av1", "libdav1d", "libaom-av1"):
                return f"is AV1, which decord cannot decode. {_REENCODE}"
    except av.FFmpegError:
        pass
    return "video is truncated or damaged. Copy or download it again."
