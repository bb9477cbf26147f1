"""Pictures from a camera, through one of FFmpeg's input devices."""

from collections.abc import Generator

import av

from ...errors import InputError
from .pictures import Picture


def read_camera(source: str, form: str) -> Generator[Picture, None, None]:
    """Time counts from the first picture. `form` is the device, such as "v4l2", "avfoundation" or "dshow"."""
    try:
        with av.open(source, format=form) as camera:
            zero, waiting = None, None
            for frame in camera.decode(video=0):
                zero = frame.time if zero is None else zero
                if waiting is not None:
                    yield Picture(waiting, waiting.time - zero, frame.time - zero)
                waiting = frame
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise InputError(
            f"{source}: gives no pictures as a {form} device ({error}). Check its name and --format."
        ) from None
