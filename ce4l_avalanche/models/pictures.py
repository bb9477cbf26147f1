"""The model that classifies pictures: backbone (with whatever a method puts inside) -> slot -> head."""

import copy
import hashlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, first_line
from .backbones.base import Backbone, prompted
from .base import Features
from .clips import ClipClassifier
from .heads.relation import FRAMES
from .team import shared_out

CACHE_BYTES = 2**28


class Frozen:
    """A backbone with the features that it has lately given.

    It is not a module, so its weights stay out of optimisers, checkpoints and the copies that teachers make.
    """

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone.eval().requires_grad_(False)
        self.device: torch.device | None = None
        self.known: OrderedDict[tuple[bytes, bool], Tensor] = OrderedDict()
        """By the digest of a sample's pixels, and whether autocast was on. The least recently used come first."""

    def __deepcopy__(self, memo: object) -> "Frozen":
        return self

    def on(self, device: torch.device) -> Backbone:
        if next(self.backbone.parameters()).device != device:
            self.backbone.to(device)
        if device != self.device:
            self.device = device
            self.known.clear()
        return self.backbone


class Inside(nn.Module):
    """What a method puts into a backbone. This one is empty. `arguments` are as for a `Slot`."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.arguments = arguments

    def forward(self, encoder: "PictureEncoder", pictures: Tensor) -> Tensor:
        """[B, T, 3, H, W] -> features [B, T or 1, width]"""
        return encoder.plain(pictures)

    def after_head(self, logits: Tensor, features: Tensor) -> Tensor:
        """The head's `logits` on the `features` [B, 5, width] -> the model's."""
        return logits


class PictureEncoder(nn.Module):
    """Pictures [B, T, 3, H, W] as uint8 -> features [B, 5, width]. A single row is repeated.

    :param shape: (T, H, W).
    :param trains: whether a copy of the backbone is trained whole. Otherwise it is frozen.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: Backbone, shape: Sequence[int], mean: Sequence[float], std: Sequence[float], trains: bool
    ) -> None:
        super().__init__()
        self.frozen = Frozen(backbone)
        self.trained = copy.deepcopy(backbone).requires_grad_().train() if trains else None
        self.inside = Inside()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)
        self.depth = len(getattr(backbone, "blocks", ()))
        self._measure(backbone.cpu(), shape)

    def _measure(self, backbone: Backbone, shape: Sequence[int]) -> None:
        """Two blank samples show the widths, and whether the backbone is what it says."""
        name, passing = type(backbone).__name__, list[Any]()
        if not self.depth:
            raise InputError(f"The backbone {name} has no blocks. Set self.blocks to its transformer blocks.")
        frames, *size = shape
        pixels = torch.zeros(2, *([frames] if backbone.window else []), 3, *size)
        try:
            with backbone.blocks[0].register_forward_hook(lambda _, x, y: passing.extend([*x[:1], y])), torch.no_grad():
                features = backbone(pixels)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(f"The backbone cannot take {size[0]} x {size[1]} pixels: {first_line(error)}") from None
        if not (isinstance(features, Tensor) and features.ndim == 2):
            raise InputError(f"{name}.forward must give features [B, width].")
        if len(passing) != 2 or not all(isinstance(t, Tensor) and t.ndim == 3 and len(t) == 2 for t in passing):
            raise InputError(f"Each of {name}.blocks must be called with tokens [B, N, C] first, and return the same.")
        self.width: int = features.shape[1]
        self.token_width: int = passing[0].shape[2]
        self.one_row = bool(backbone.window) or frames == 1

    def run(
        self,
        pictures: Tensor,
        prompts: Mapping[int, Tensor] | None = None,
        read_prompts: bool = False,
        weights: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """[B, T, 3, H, W] -> [B, T, width], or [B, 1, width] from a video model.

        :param prompts: [B, L, token_width] by the number of their block.
        :param read_prompts: give the mean output of the one prompt's tokens, in place of the picture's.
        :param weights: by name, what stands in for some of the backbone's parameters.
        """
        backbone = self.frozen.on(pictures.device) if self.trained is None else self.trained
        rows = 1 if backbone.window else pictures.shape[1]

        def work(some: slice) -> Tensor:
            pixels = (pictures[some].float() - self.mean) / self.std
            inputs = pixels if backbone.window else pixels.flatten(0, 1)
            of_rows = {block: prompt[some].repeat_interleave(rows, 0) for block, prompt in (prompts or {}).items()}
            with prompted(backbone, of_rows, read_prompts):
                features = torch.func.functional_call(backbone, weights, inputs) if weights else backbone(inputs)
            return features.reshape(len(pixels), rows, -1, self.width).mean(2)

        return shared_out(work, len(pictures))

    def plain(self, pictures: Tensor) -> Tensor:
        """`run` with nothing inside. A frozen backbone is asked only about samples that it has not lately seen."""
        if self.trained is not None:
            return self.run(pictures)
        self.frozen.on(pictures.device)
        known, is_cast = self.frozen.known, torch.is_autocast_enabled(pictures.device.type)
        keys = [(hashlib.sha256(sample).digest(), is_cast) for sample in pictures.contiguous().cpu().numpy()]
        if new := {key: place for place, key in enumerate(keys) if key not in known}:
            with torch.no_grad():
                known.update(zip(new, map(Tensor.clone, self.run(pictures[list(new.values())])), strict=True))
        features = torch.stack([known[key] for key in keys])
        for key in keys:
            known.move_to_end(key)
        while len(known) * features[0].nbytes > CACHE_BYTES:
            known.popitem(last=False)
        return features

    def query(self, pictures: Tensor) -> Tensor:
        """[B, width]: what prompts are chosen by."""
        return self.plain(pictures).float().mean(1)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.inside(self, pictures).expand(-1, FRAMES, -1)


class PictureClassifier(ClipClassifier):
    """Pictures [B, T, 3, H, W] -> logits [B, classes]. The other arguments are those of `ClipClassifier`."""

    encoder: PictureEncoder

    def __init__(self, encoder: PictureEncoder, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.encoder = encoder
        self.one_row = encoder.one_row

    def shared_out_parts(self) -> list[nn.Module]:
        return [self.encoder]

    def decode(self, features: Features, x: Any) -> Tensor:
        return self.encoder.inside.after_head(super().decode(features, x), features.values)
