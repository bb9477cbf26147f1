"""The two further backbones of the CE4L paper, from their authors' files."""

from pathlib import Path

from torch import Tensor

from ....errors import InputError, require_choice
from ....models.backbones import egovlpv2, videomaev2
from ....weights import Weights
from ..preprocessing import Preprocessing
from .base import WEIGHTS_OPTION, Encoder


def _weights(path: Path | None, network: str) -> Weights:
    if path is None:
        raise InputError(f"{network} needs its authors' file. Give that with {WEIGHTS_OPTION}, as docs/video.md says.")
    return Weights(path, network)


class EgoVLPv2Encoder(Encoder):
    """The class token of its video tower, before the projection."""

    window = egovlpv2.FRAMES

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        if name:
            raise InputError(f"EgoVLPv2 has one size. Write egovlpv2, without /{name}.")
        found = _weights(weights, "EgoVLPv2")
        self.model = egovlpv2.video_tower()
        egovlpv2.load_video_tower(self.model, found)
        self.preprocessing = Preprocessing(size=egovlpv2.VIDEO["size"], interpolation="bilinear")

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model.on_normalised(pixels)


class VideoMAEv2Encoder(Encoder):
    """The mean of its last layer's tokens, with the norm that the file has."""

    window = videomaev2.FRAMES
    fixed_window = True

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        require_choice("The model after videomaev2/", name, videomaev2.SIZES)
        self.model = videomaev2.load(name, _weights(weights, f"VideoMAEv2's {name}"))
        self.preprocessing = Preprocessing(size=videomaev2.SIDE, interpolation="bilinear")

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)
