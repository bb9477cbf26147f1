"""The videos and images that a scenario trains on directly, checked before it starts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..messages import progress
from .finding import footage_not_found
from .layout import Layout
from .records import Segment, Video
from .video.clips import SeekableVideo, proxy_of
from .video.image_folder import read_image

Image = Path | np.ndarray
"""A file, or pixels [H, W, 3] as uint8."""


def _seekable_file(video: Video, layout: Layout) -> Path:
    if video.name in layout.ambiguous_footage:
        raise InputError(layout.ambiguous_footage[video.name])
    return video.footage if layout.footage_is_seekable else proxy_of(video.footage, video.fps)


def open_footage(clips: Sequence[Segment], layout: Layout, whole: bool = False) -> tuple[dict[Path, Path], list[str]]:
    """The file to read in place of each video's own, and the problems.

    Every video is opened once, so that a bad one stops the run before training and not during it.
    With `whole`, a clip that is all of its video needs no times.
    """
    files = {}
    lengths = {}
    videos = {clip.video.footage: clip.video for clip in clips}
    lacking = [path for path, video in videos.items() if not (path.exists() or video.name in layout.ambiguous_footage)]
    problems = footage_not_found(lacking)
    for path in lacking:
        del videos[path]
    for path, video in progress(videos.items(), desc="Preparing videos", unit="video"):
        try:
            files[path] = _seekable_file(video, layout)
            lengths[path] = SeekableVideo(files[path]).seconds
        except InputError as error:
            problems.append(str(error))
    for clip in clips:
        if whole and (clip.span.start, clip.span.stop) == (0, None):
            continue
        if clip.seconds is None:
            problems.append(f"{clip.span.where}: frame numbers need a frame rate. Add an fps column to videos.csv.")
        elif clip.seconds[0] > lengths.get(clip.video.footage, np.inf) + 1:
            problems.append(f"{clip.span.where}: starts after the end of {clip.video.footage}. Correct the times.")
    return files, problems


def image_problems(clips: Sequence[Segment], layout: Layout) -> list[str]:
    """Those of the clips that are image files are each decoded once."""
    problems = []
    files = [image for clip in clips if isinstance(image := layout.image(clip.video), Path)]
    for file in progress(files, desc="Checking images", unit="image") if files else ():
        try:
            read_image(file, roughly=True)
        except InputError as error:
            problems.append(str(error))
    return problems
