"""The ViTs among the encoders, as backbones. With nothing inside, each gives the features that `extract` would."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ....errors import InputError
from ....models.backbones.base import Backbone
from . import load_encoder, names_a_class
from .hugging_face import HuggingFaceEncoder
from .images import OpenClipEncoder, TimmEncoder
from .published import VideoMAEv2Encoder

_INTERPOLATING = ("vit", "deit", "clip", "clip_vision_model", "siglip", "siglip_vision_model")
_ANY_SIZE = ("dinov2", "dinov2_with_registers")
_ONE_SIZE = ("videomae", "vit_mae")
"""The families of transformers whose blocks take further tokens, by what they do with another size of picture."""


class EncoderBackbone(Backbone):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        self.preprocessing = encoder.preprocessing
        self.window = encoder.window

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder(pixels)

    def resize(self, size: tuple[int, int]) -> None:
        raise InputError(f"This backbone takes only {self.preprocessing.size[0]} pixels. Leave out image_size.")


class TimmViT(EncoderBackbone):
    def __init__(self, encoder: Any, network: Any) -> None:
        super().__init__(encoder)
        self.blocks = list(network.blocks)
        self._set_input_size = network.set_input_size
        if network.cls_token is not None and network.pos_embed is not None and not network.no_embed_class:
            self.position = network.pos_embed[0, 0].detach().clone()

    def resize(self, size: tuple[int, int]) -> None:
        self._set_input_size(img_size=size)


class OpenClipViT(EncoderBackbone):
    def __init__(self, encoder: Any) -> None:
        super().__init__(encoder)
        self.blocks = list(encoder.model.transformer.resblocks)
        self.position = encoder.model.positional_embedding[0].detach().clone()

    def resize(self, size: tuple[int, int]) -> None:
        from timm.layers import resample_abs_pos_embed

        tower = self.encoder.model
        grid = [side // patch for side, patch in zip(size, tower.patch_size, strict=True)]
        resized = resample_abs_pos_embed(tower.positional_embedding[None], grid, tower.grid_size)
        tower.positional_embedding = nn.Parameter(resized[0])


class TransformersViT(EncoderBackbone):
    def __init__(self, encoder: Any) -> None:
        super().__init__(encoder)
        tower = getattr(encoder.model, "vision_model", encoder.model)
        self.blocks = list(next(module for module in tower.modules() if isinstance(module, nn.ModuleList)))
        if hasattr(tower.embeddings, "cls_token"):
            self.position = tower.embeddings.position_embeddings[0, 0].detach().clone()
        if hasattr(encoder.model, "text_model"):
            del encoder.model.text_model

    def resize(self, size: tuple[int, int]) -> None:
        if self.encoder.family in _ONE_SIZE:
            super().resize(size)
        if self.encoder.family in _INTERPOLATING:
            self.encoder.options = {"interpolate_pos_encoding": True}


class VideoMAEv2(EncoderBackbone):
    def __init__(self, encoder: Any) -> None:
        super().__init__(encoder)
        self.blocks = list(encoder.model.blocks)


def load_backbone(name: str, weights: Path | None) -> Backbone:
    """`name` and `weights` are as for `load_encoder`."""
    import open_clip
    from timm.models import VisionTransformer

    if names_a_class(name):
        raise InputError(f"The backbone is {name!r}. Give a models.Backbone of your own as its class, as in @MyViT.")
    encoder = load_encoder(name, weights)
    if isinstance(encoder, TimmEncoder | OpenClipEncoder):
        network = getattr(encoder.model, "trunk", encoder.model)  # open_clip takes some of its towers from timm.
        if isinstance(network, VisionTransformer):
            return TimmViT(encoder, network)
        if isinstance(network, open_clip.transformer.VisionTransformer):
            return OpenClipViT(encoder)
    if isinstance(encoder, HuggingFaceEncoder) and encoder.family in (*_INTERPOLATING, *_ANY_SIZE, *_ONE_SIZE):
        return TransformersViT(encoder)
    if isinstance(encoder, VideoMAEv2Encoder):
        return VideoMAEv2(encoder)
    raise InputError(
        f"{name} is no plain ViT, as a backbone must be. Use it with `ce4l extract`, or choose one that "
        "docs/backbones.md lists."
    )
