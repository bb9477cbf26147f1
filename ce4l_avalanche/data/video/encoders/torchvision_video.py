"""torchvision's video models."""

from pathlib import Path
from typing import Any

import torchvision
from torch import Tensor, nn

from ....errors import InputError
from ....weights import Weights
from ..preprocessing import Preprocessing
from .base import Encoder

_CLASSIFIERS = ("fc", "head", "classifier")


class TorchvisionEncoder(Encoder):
    """MODEL or MODEL:WEIGHTS, such as r3d_18 or swin3d_b:KINETICS400_IMAGENET22K_V1. It gives the pooled features."""

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        name, _, tag = name.partition(":")
        known = torchvision.models.list_models(torchvision.models.video)
        if name not in known:
            raise InputError(f"torchvision has no video model {name!r}. Choose one of: {', '.join(known)}.")
        tags = torchvision.models.get_model_weights(name)
        if (tag or "DEFAULT") not in tags.__members__:
            raise InputError(f"{name} has no weights {tag!r}. Choose one of: {', '.join(tags.__members__)}.")
        published = tags[tag or "DEFAULT"]

        self.model: Any = torchvision.models.get_model(name, weights=published if weights is None else None)
        for classifier in _CLASSIFIERS:
            if hasattr(self.model, classifier):
                setattr(self.model, classifier, nn.Identity())
        if weights is not None:
            Weights(weights, f"torchvision's {name}").load(self.model)
            if not tag:
                self.assumption = f"the weights take the size and statistics of {name}:{published.name}"

        self.window = 32 if name.startswith("swin") else 16  # As in their published evaluation.
        self.fixed_window = name.startswith("mvit")
        transform = published.transforms()
        self.preprocessing = Preprocessing(
            size=transform.crop_size,
            resize=transform.resize_size,
            mode="squash" if len(transform.resize_size) == 2 else "cover",
            interpolation=transform.interpolation.value,
            mean=transform.mean,
            std=transform.std,
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels.transpose(1, 2))
