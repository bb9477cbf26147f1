"""Samples as pictures, from images or from the frames of raw clips."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

import av
import numpy as np
import torch
from torch import Tensor

from ..data.footage import Image, image_problems, open_footage
from ..data.layout import Layout
from ..data.records import Segment
from ..data.video.clips import SeekableVideo, proxy_of
from ..data.video.image_folder import is_image, read_image
from ..data.video.pictures import Picture, Scaler
from ..data.video.preprocessing import Preprocessing
from ..data.video.provenance import footage_digest
from ..engine.loading import Samples
from ..engine.randomness import aside
from ..errors import InputError, first_line, raise_problems
from ..models.backbones.base import Backbone

Transform = Callable[[Tensor], Tensor]


class PictureFacts(TypedDict):
    """All that decides a frozen backbone's features."""

    weights_digest: str
    preprocessing: dict[str, Any]
    frames: int


def _cropped(frames: Sequence[av.VideoFrame], facts: PictureFacts) -> Tensor:
    preprocessing = Preprocessing(**facts["preprocessing"])
    scaler = Scaler(preprocessing.interpolation)
    crops = np.stack([preprocessing.crop(Picture(frame, 0, 1), scaler) for frame in frames])
    return torch.from_numpy(crops).permute(0, 3, 1, 2).expand(facts["frames"], -1, -1, -1).contiguous()


def _as_frame(pixels: np.ndarray) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(pixels, format="rgb24")


def of_image(image: Image, facts: PictureFacts) -> Tensor:
    """[T, 3, H, W] as uint8, with T copies."""
    return _cropped([read_image(image) if isinstance(image, Path) else _as_frame(image)], facts)


def of_clip(seekable: Path, seconds: tuple[float, float] | None, facts: PictureFacts) -> Tensor:
    """[T, 3, H, W] as uint8: the middle frames of T equal parts. Without `seconds`, of the whole video."""
    video = SeekableVideo(seekable)
    start, end = seconds or (0, video.seconds)
    frames = video.read(video.clip_frames(start, end, facts["frames"], jitter=False, shortest=0))
    return _cropped([_as_frame(frame) for frame in frames.permute(0, 2, 3, 1).contiguous().numpy()], facts)


def of_file(path: Path, folder_fps: float | None, facts: PictureFacts) -> Tensor:
    """A new image or video, as in training."""
    if not path.exists():
        raise InputError(f"{path}: is missing. Check the path.")
    return of_image(path, facts) if is_image(path) else of_clip(proxy_of(path, folder_fps), None, facts)


def _digest(source: Image) -> str:
    return footage_digest(source) if isinstance(source, Path) else hashlib.sha256(source.tobytes()).hexdigest()


def _as_tensor(digest: str, seconds: tuple[float, float] | None) -> Tensor:
    return torch.tensor(list(hashlib.sha256(f"{digest}{seconds}".encode()).digest()))


def mark_of_file(path: Path) -> Tensor:
    """What `PictureSamples.features` gives for the whole file."""
    return _as_tensor(_digest(path), None)


class PictureSamples(Samples):
    """x is [T, 3, H, W] as uint8, read when it is asked for. It is the same every time: `augmented` comes later."""

    backbone: Backbone
    width: int
    """That of the backbone's features."""

    def __init__(self, items: Sequence[Segment], layout: Layout, facts: PictureFacts) -> None:
        self.items = items
        self.layout = layout
        self.facts = facts
        self.files, problems = open_footage([item for item in items if layout.image(item.video) is None], layout, True)
        raise_problems(problems + image_problems(items, layout))
        of_videos = {path: _digest(path) for path in self.files}
        self._digests = [of_videos.get(item.video.footage) or _digest(self._image(item)) for item in items]
        self.checksum = zlib.crc32(str([sorted(self._digests), facts]).encode())
        self._transforms: Sequence[Transform] = ()
        self._together = False

    def _image(self, item: Segment) -> Any:
        return self.layout.image(item.video)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        item = self.items[row]
        if seekable := self.files.get(item.video.footage):
            return of_clip(seekable, item.seconds, self.facts), torch.tensor(item.label)
        return of_image(self._image(item), self.facts), torch.tensor(item.label)

    def features(self, row: int) -> Tensor:
        """A mark of the file and the times, which needs no decoding."""
        return _as_tensor(self._digests[row], self.items[row].seconds)

    def use(self, transforms: Sequence[Transform], together: bool) -> None:
        """For `augmented`. They are tried now, so that one that cannot work fails before training."""
        self._transforms, self._together = transforms, together
        pictures = self[0][0][None]
        try:
            with aside():
                changed = self.augmented(pictures)
            fault = None if (changed.shape, changed.dtype) == (pictures.shape, pictures.dtype) else "changes them"
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            fault = f"fails on them ({first_line(error)})"
        if fault:
            raise InputError(
                f"augment must keep pictures {list(pictures.shape[1:])} of uint8 in that shape and type, and {fault}. "
                "List torchvision's v2 transforms, as in [@RandomHorizontalFlip()], with any crop at that size."
            )

    def augmented(self, x: Tensor) -> Tensor:
        """The frames of a clip share one draw."""
        for transform in self._transforms:
            x = transform(x) if self._together else torch.stack([transform(sample) for sample in x])
        return x
