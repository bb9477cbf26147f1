"""A folder of numbered images as a video."""

import itertools
import re
from collections.abc import Generator, Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from ...errors import InputError
from ..finding import matching
from .pictures import Picture, require_short_enough

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def images_in(folder: Path) -> Iterator[Path]:
    return filter(is_image, matching(folder))


def _numbers(paths: list[Path]) -> list[int]:
    """Of the numbers in each name, the one that counts the frames: the last that is different in every name."""
    for path in paths:
        if not re.search("[0-9]", path.stem):
            raise InputError(f"{path}: has no number, so it has no place among the frames. Move it out of the folder.")
    for path, other in itertools.pairwise(paths):
        if re.split("[0-9]+", path.stem.casefold()) != re.split("[0-9]+", other.stem.casefold()):
            raise InputError(f"{path} and {other.name} are of two series. Keep one in the folder.")
    columns = list(zip(*(map(int, re.findall("[0-9]+", path.stem)) for path in paths), strict=True))
    distinct = [column for column in columns if len(set(column)) == len(paths)]
    unbroken = [column for column in distinct if max(column) - min(column) < len(paths)]
    return list((unbroken or distinct or columns)[-1])


def numbered_images(folder: Path) -> list[Path]:
    """In the order of their numbers. A gap would shift every later frame, so it is refused."""
    paths = sorted(images_in(folder))
    if not paths:
        raise InputError(f"{folder}: holds no images. Put the video's frames in it.")
    numbered = sorted(zip(_numbers(paths), paths, strict=True))
    for (number, path), (following, next_path) in itertools.pairwise(numbered):
        if following == number:
            raise InputError(f"{path} and {next_path.name} have the same number. Keep one series, numbered one by one.")
        if following != number + 1:
            raise InputError(
                f"{folder}: has no image between {path.name} and {next_path.name}. "
                "Restore the missing frames, or number the images one by one."
            )
    return [path for _, path in numbered]


def read_image(path: Path, roughly: bool = False) -> av.VideoFrame:
    """With `roughly`, a JPEG comes at an eighth of its size, which is enough to see that it is whole."""
    try:
        with Image.open(path) as stored:
            if roughly:
                stored.draft(None, (1, 1))
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # PIL would clip 16-bit grey, and not scale it.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return av.VideoFrame.from_ndarray(np.asarray(image.convert("RGB")), format="rgb24")
    except (OSError, SyntaxError, ValueError):
        raise InputError(f"{path}: image is truncated or damaged. Copy or download it again.") from None


def inspect_image_folder(folder: Path, fps: float | None, rate: float = 0) -> None:
    images = len(numbered_images(folder))
    require_short_enough(folder, images / fps if fps else 0, rate)


def read_image_folder(folder: Path, fps: float | None) -> Generator[Picture, None, None]:
    """Image n, counted from 0 whatever the first is called, starts at second n / `fps`."""
    if fps is None:
        raise InputError(f"{folder}: images have no frame rate. Give its fps in videos.csv, or to predict as --fps.")
    paths = numbered_images(folder)
    require_short_enough(folder, len(paths) / fps)
    for number, path in enumerate(paths):
        yield Picture(read_image(path), number / fps, (number + 1) / fps)
