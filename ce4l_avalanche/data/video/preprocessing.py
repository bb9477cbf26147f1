"""From a decoded picture to an encoder's input."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from ...errors import InputError, require_choice
from .pictures import Picture, Scaler


def _pair(size: int | tuple[int, ...] | list[int]) -> tuple[int, int]:
    height, width = np.broadcast_to(size, 2).tolist()
    return int(height), int(width)


@dataclass(frozen=True)
class Preprocessing:
    """What an encoder does to an image: resize it, take its centre, and compute (pixel / 255 - mean) / std.

    :param size: of the result: (height, width), or one number for a square.
    :param resize: the box that the image is first scaled to. The default is `size`.
    :param mode: "cover" keeps the image's proportions and fills the box, so the crop loses its edges. "fit" keeps
        them and stays inside the box, with `fill` around it. "squash" stretches the image to the box.
    :param interpolation: "bicubic", "bilinear", "lanczos", "area" or "nearest".
    :param mean: for red, green and blue. The default is ImageNet's.
    :param std: likewise.
    :param fill: the colour of any padding, from 0 to 255.
    :param scaler: "ffmpeg" scales while decoding. "torchvision" is several times slower, and is what features of
        format 1 were made with.
    """

    size: int | tuple[int, int] = 224
    resize: int | tuple[int, int] | None = None
    mode: Literal["cover", "fit", "squash"] = "cover"
    interpolation: str = "bicubic"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    fill: tuple[int, ...] = (0, 0, 0)
    scaler: Literal["ffmpeg", "torchvision"] = "ffmpeg"

    def __post_init__(self) -> None:
        require_choice("Preprocessing.mode", self.mode, ("cover", "fit", "squash"))
        require_choice("interpolation", self.interpolation, ("bicubic", "bilinear", "lanczos", "area", "nearest"))
        require_choice("Preprocessing.scaler", self.scaler, ("ffmpeg", "torchvision"))
        # One form for each value, so that two that mean the same compare equal, also after a trip through JSON.
        object.__setattr__(self, "resize", _pair(self.size if self.resize is None else self.resize))
        object.__setattr__(self, "size", _pair(self.size))
        for name in ("mean", "std", "fill"):
            object.__setattr__(self, name, tuple(np.broadcast_to(getattr(self, name), 3).tolist()))
        if min(*_pair(self.size), *self._box, *self.std) <= 0:
            raise InputError("Preprocessing needs a positive size, resize and std.")

    @property
    def _box(self) -> tuple[int, int]:
        return _pair(self.resize or self.size)

    def as_in_the_first_release(self) -> "Preprocessing":
        """It scaled the shorter side and cropped, whatever the encoder was trained with."""
        return replace(self, resize=max(self._box), mode="cover", scaler="torchvision")

    def scaled_size(self, height: float, width: float) -> tuple[int, int]:
        """Of an image before the crop. It rounds as torchvision, timm and open_clip do."""
        box = self._box
        if self.mode == "squash":
            return box
        if self.mode == "fit":
            factor = min(box[0] / height, box[1] / width)
            return max(1, round(height * factor)), max(1, round(width * factor))
        factor = max(box[0] / height, box[1] / width)
        return max(box[0], int(height * factor + 1e-6)), max(box[1], int(width * factor + 1e-6))

    def crop(self, picture: Picture, scaler: Scaler) -> np.ndarray:
        """[height, width, 3] as uint8."""
        scaled_size = self.scaled_size(*picture.size)
        if self.scaler == "ffmpeg":
            return self._centre(scaler(picture, *scaled_size))
        whole = torch.from_numpy(scaler(picture, *map(round, picture.size)).copy()).permute(2, 0, 1)
        scaled = transforms.resize(whole, list(scaled_size), InterpolationMode(self.interpolation))
        return self._centre(scaled.permute(1, 2, 0).numpy())

    def _centre(self, image: np.ndarray) -> np.ndarray:
        size = _pair(self.size)
        top, left = (max(0, round((have - want) / 2)) for have, want in zip(image.shape, size, strict=False))
        image = image[top : top + size[0], left : left + size[1]]
        if image.shape[:2] == size:
            return np.ascontiguousarray(image)
        padded = np.full((*size, 3), self.fill, np.uint8)
        top, left = ((want - have) // 2 for have, want in zip(image.shape, size, strict=False))
        padded[top : top + image.shape[0], left : left + image.shape[1]] = image
        return padded

    def normalise(self, crops: Tensor) -> Tensor:
        """[..., height, width, 3] as uint8 -> [..., 3, height, width] as floats."""
        mean, std = (255 * torch.tensor(values, device=crops.device) for values in (self.mean, self.std))
        return crops.float().sub_(mean).div_(std).movedim(-1, -3)
