"""Recognition's settings for a backbone, and the samples and model that follow from them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.layout import Layout
from ..data.records import Segment
from ..data.video.encoders.backbones import load_backbone
from ..data.video.preprocessing import Preprocessing
from ..engine.randomness import aside
from ..errors import InputError, require_range
from ..models.backbones.base import Backbone
from ..models.heads.relation import FRAMES
from ..models.pictures import PictureClassifier, PictureEncoder
from ..paths import user_path
from .pictures import PictureFacts, PictureSamples, Transform
from .predicting import Info

BackboneChoice = str | Callable[[], Backbone]
MAX_SIDE = 2048


def _open(choice: BackboneChoice, weights: str | None) -> Backbone:
    with aside(seed=0):
        if isinstance(choice, str):
            return load_backbone(choice, None if weights is None else Path(weights))
        if weights is not None:
            raise InputError("weights is for a backbone that is given by name. A class of yours loads its own.")
        backbone = choice() if callable(choice) and not isinstance(choice, torch.nn.Module) else None
    if not isinstance(backbone, Backbone):
        raise InputError("The backbone must be a name as for extract, or a models.Backbone class, without brackets.")
    return backbone


def _at_size(preprocessing: Preprocessing, side: int | None) -> Preprocessing:
    """It keeps the share of the picture that the crop takes."""
    if side is None:
        return preprocessing
    height, width = np.multiply(preprocessing.resize or side, side) // np.array(preprocessing.size)
    return replace(preprocessing, size=side, resize=(int(height), int(width)))


def _fit(backbone: Backbone, size: Any) -> str:
    """Make it take pictures of that `size`. Returns the digest of its weights as they came."""
    total = hashlib.sha256()
    for value in backbone.state_dict().values():
        total.update(value.contiguous().flatten().view(torch.uint8).numpy())
    if tuple(size) != (backbone.preprocessing or Preprocessing()).size:
        backbone.resize(tuple(size))
    return total.hexdigest()[:16]


def _encoder(backbone: Backbone, facts: PictureFacts, trains: bool = False) -> PictureEncoder:
    how = facts["preprocessing"]
    return PictureEncoder(backbone, (facts["frames"], *how["size"]), how["mean"], how["std"], trains)


@dataclass
class PictureSettings:
    """`ContinualRecognition` describes each."""

    backbone: BackboneChoice
    weights: str | None
    image_size: int | None
    preprocessing: Preprocessing | None
    augment: Sequence[Transform] | None
    augment_batches: bool
    train_backbone: bool

    def load(self, items: Sequence[Segment], layout: Layout, earlier: Info) -> PictureSamples:
        """`earlier` is the info of a run that goes on, or is empty."""
        backbone = _open(self.backbone, self.weights)
        how = _at_size(self.preprocessing or backbone.preprocessing or Preprocessing(), self.image_size)
        has_clips = any(layout.image(item.video) is None for item in items)
        frames = earlier.get("pictures", {}).get("frames") or backbone.window or (FRAMES if has_clips else 1)
        facts = PictureFacts(weights_digest=_fit(backbone, how.size), preprocessing=asdict(how), frames=frames)
        width = _encoder(backbone, facts).width
        samples = PictureSamples(items, layout, facts)
        samples.backbone, samples.width = backbone, width
        samples.use(self.augment or (), self.augment_batches)
        return samples

    def arguments(self, samples: PictureSamples) -> dict[str, Any]:
        """For `picture_model`."""
        return {
            "backbone": self.backbone,
            "weights": self.weights,
            "facts": samples.facts,
            "trains": self.train_backbone,
        }


def picture_settings(
    backbone: BackboneChoice | None, weights: str | Path | None, *others: Any
) -> PictureSettings | None:
    """None without a `backbone`. The arguments are the fields of `PictureSettings`."""
    settings = PictureSettings(backbone or "", str(user_path(weights).absolute()) if weights else None, *others)
    require_range(1, MAX_SIDE, image_size=settings.image_size)
    if not isinstance(settings.preprocessing, Preprocessing | None):
        raise InputError("preprocessing must be a data.Preprocessing, with the brackets, as in @Preprocessing().")
    if backbone is None and (given := [field.name for field in fields(settings) if getattr(settings, field.name)]):
        raise InputError(f"ContinualRecognition.{given[0]} needs a backbone. Set ContinualRecognition.backbone.")
    return None if backbone is None else settings


def picture_model(arguments: dict[str, Any], loaded: Backbone | None = None) -> PictureClassifier:
    """Without a `loaded` backbone, it is loaded anew, and must be the one that the run was trained with."""
    of_the_head = dict(arguments)
    choice, weights, facts, trains = map(of_the_head.pop, ("backbone", "weights", "facts", "trains"))
    if loaded is None:
        loaded = _open(choice, weights)
        if _fit(loaded, facts["preprocessing"]["size"]) != facts["weights_digest"] and not trains:
            raise InputError("The backbone now has other weights than in training, which the run lacks. Restore them.")
    return PictureClassifier(_encoder(loaded, facts, trains), **of_the_head)
