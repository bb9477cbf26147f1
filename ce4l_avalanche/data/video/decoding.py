"""The rule of every reader of video: row k is the picture that a player shows at second k / fps."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from .image_folder import IMAGE_SUFFIXES, images_in, inspect_image_folder, read_image_folder
from .pictures import TIME_SLACK, Picture
from .video_file import inspect_video_file, read_video_file

Prepared = TypeVar("Prepared")
_SUBTITLES = (".srt", ".vtt", ".ass", ".ssa", ".sub", ".idx")
_TEXT = (".txt", ".csv", ".tsv", ".json", ".xml", ".xmp", ".yaml", ".md", ".log", ".nfo", ".eaf", ".gpx", ".md5")
_SOUND = (".wav", ".mp3", ".m4a", ".aac", ".flac", ".opus")
_FROM_CAMERAS = (".thm", ".lrv", ".lrf", ".aae", ".heic", ".moi", ".cpi")
_OTHERS = (".npy", ".npz", ".pt", ".mat", ".h5", ".part", ".partial", ".tmp", ".bak")
_NOT_FOOTAGE = {*_SUBTITLES, *_TEXT, *_SOUND, *_FROM_CAMERAS, *_OTHERS, *IMAGE_SUFFIXES}
"""What often lies beside a video under its name. A file with any other suffix, or none, may be the video."""


def is_footage(path: Path) -> bool:
    return any(images_in(path)) if path.is_dir() else path.suffix.lower() not in _NOT_FOOTAGE


def read_pictures(path: Path, folder_fps: float | None = None, threads: int = 1) -> Generator[Picture, None, None]:
    """Every picture of a video file or a folder of numbered images, in order. Damage raises an `InputError`.

    :param folder_fps: the frame rate, if it is a folder.
    :param threads: for the decoder.
    """
    return read_image_folder(path, folder_fps) if path.is_dir() else read_video_file(path, threads)


def inspect_footage(path: Path, folder_fps: float | None = None, rate: float = 0, quickly: bool = False) -> None:
    """Refuse what can be seen to be wrong without decoding any picture. See `inspect_video_file`."""
    if path.is_dir():
        inspect_image_folder(path, folder_fps, rate)
    else:
        inspect_video_file(path, rate, quickly)


def sample_windows(
    pictures: Iterable[Picture], fps: float, offsets: Sequence[float], prepare: Callable[[Picture], Prepared]
) -> Iterator[list[Prepared]]:
    """For each row k, the pictures on screen at k / fps + each of the rising `offsets`, of which one is 0.

    The first picture also stands for all earlier times, and the last for all later ones. There is a row for each
    k / fps before the video's end. `prepare` is called once for each picture that is used, and for no other.
    """
    windows: dict[int, list[Prepared]] = defaultdict(list)
    next_rows = [0] * len(offsets)
    """For each offset, the first row that still lacks its picture."""
    rows_given = 0
    prepared: Callable[[], Prepared] | None = None
    end = 0.0
    for picture in pictures:
        prepared = functools.cache(functools.partial(prepare, picture))
        end = picture.end
        for place, offset in enumerate(offsets):
            while next_rows[place] / fps + offset + TIME_SLACK < end:
                windows[next_rows[place]].append(prepared())
                next_rows[place] += 1
        while rows_given < next_rows[-1]:
            yield windows.pop(rows_given)
            rows_given += 1

    if prepared is None:
        return
    for row in range(rows_given, max(1, math.ceil((end - TIME_SLACK) * fps))):
        window = windows.pop(row, [])
        yield window + [prepared() for _ in offsets[len(window) :]]
