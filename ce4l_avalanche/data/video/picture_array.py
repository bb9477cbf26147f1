"""An HDF5 array [T, H, W, 3] as a video. As in LIBERO's files, its pictures have the bottom row first."""

from collections.abc import Generator
from pathlib import Path

import av
import h5py
import numpy as np

from .pictures import Picture


def as_picture(pixels: np.ndarray, number: int, fps: float) -> Picture:
    """Upright `pixels` [H, W, 3] as uint8, as the picture of that `number`."""
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
    return Picture(frame, number / fps, (number + 1) / fps)


def read_picture_array(path: Path, array: str, fps: float) -> Generator[Picture, None, None]:
    """Read at the `fps` of the features, each picture gets one row."""
    with h5py.File(path) as file:
        for number, pixels in enumerate(file[array]):
            yield as_picture(pixels[::-1], number, fps)
