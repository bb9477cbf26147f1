"""Image encoders from timm and open_clip."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....errors import InputError, suggest
from ....weights import USUAL_PLACES, Weights
from ..preprocessing import Preprocessing
from .base import Encoder

OPEN_CLIP_SOURCES = ("hf-hub:", "local-dir:")


class TimmEncoder(Encoder):
    """Any timm model, pooled, without its classifier."""

    def __init__(self, name: str, weights: Path | None) -> None:
        import timm

        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"timm has no model {name!r}.{suggest(name, timm.list_models())}")
        model: Any = timm.create_model(name, pretrained=weights is None)
        with_classifier = set(model.state_dict())
        model.reset_classifier(0)
        if weights is not None:
            classifier = "|".join(map(re.escape, with_classifier - set(model.state_dict())))
            places = ("state_dict_ema", "model_ema", *USUAL_PLACES)  # timm's own order.
            Weights(weights, f"timm's {name}", places).load(model, unused=classifier)
            if "." not in name:
                tagged = f"{name}.{model.pretrained_cfg.get('tag', 'TAG')}"
                self.assumption = f"the weights take the size and statistics of timm/{tagged}; name a tag to choose"
        self.model = model.to(memory_format=torch.channels_last)

        config = timm.data.resolve_model_data_config(model)
        height, width = config["input_size"][1:]
        self.preprocessing = Preprocessing(
            size=(height, width),
            resize=(int(height / config["crop_pct"]), int(width / config["crop_pct"])),
            mode={"squash": "squash", "border": "fit"}.get(config["crop_mode"], "cover"),  # type: ignore[arg-type]
            interpolation=config["interpolation"],
            mean=config["mean"],
            std=config["std"],
            fill=tuple(round(255 * value) for value in config["mean"]),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)


def _with_weights(name: str, options: dict[str, Any], path: Path) -> Any:
    """The image tower, from a file that may also have the text tower, or be of another picture size."""
    import open_clip

    weights = Weights(path, f"open_clip's {name}")
    model = open_clip.create_model(name, **options | {"pretrained": None, "pretrained_text": False})
    weights.tensors = open_clip.convert.convert_state_dict(model, weights.tensors)
    for key in [key for key in weights.tensors if key.endswith("visual.positional_embedding")]:
        resized = {"visual.positional_embedding": weights.tensors[key]}
        open_clip.model.resize_pos_embed(resized, model)
        (weights.tensors[key],) = resized.values()
    weights.load(model.visual)
    return model.visual


class OpenClipEncoder(Encoder):
    """The image tower of an open_clip model. A ViT gives its channels before the projection, as in EgoExoLearn."""

    def __init__(self, name: str, weights: Path | None) -> None:
        import open_clip

        super().__init__()
        options: dict[str, Any] = {}
        if not name.startswith(OPEN_CLIP_SOURCES):
            name, _, tag = name.partition(":")
            options = self._options(name, tag, weights)
        elif weights is not None:
            raise InputError(f"{name} brings its own weights. Leave out --weights.")
        if weights is None or weights.suffix == ".npz":  # That is big_vision's form, which open_clip converts.
            self.model = open_clip.create_model(name, require_pretrained=True, **options).visual
        else:
            self.model = _with_weights(name, options, weights)
        if isinstance(self.model, open_clip.transformer.VisionTransformer):
            self.model.proj = None

        config = self.model.preprocess_cfg
        self.preprocessing = Preprocessing(
            size=config["size"],
            mode={"squash": "squash", "longest": "fit"}.get(config["resize_mode"], "cover"),  # type: ignore[arg-type]
            interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
            mean=config["mean"],
            std=config["std"],
            fill=config["fill_color"],
        )

    def _options(self, name: str, tag: str, weights: Path | None) -> dict[str, Any]:
        """open_clip only warns when weights were trained with another activation, and ignores a local file's tag."""
        import open_clip

        if name not in open_clip.list_models():
            raise InputError(
                f"open_clip has no model {name!r}.{suggest(name, open_clip.list_models())} "
                "For other sources, write timm/NAME, hf/NAME or torchvision/NAME."
            )
        tags = open_clip.list_pretrained_tags_by_model(name)
        if not tag and weights is not None:
            activation = "QuickGELU activation" if "openai" in tags else "model's own activation"
            self.assumption = (
                f"the weights have no tag, so they get the {activation} and OpenAI's statistics and crop. "
                f"If they were trained otherwise, write {name}:TAG with one of {tags}"
            )
        tag = tag or ("openai" if "openai" in tags else "")
        if tag not in tags and (tag or weights is None):
            raise InputError(f"Name the weights of {name} as {name}:TAG, with one of {tags}, or give --weights.")
        known = open_clip.get_pretrained_cfg(name, tag)
        preprocessing = {key: known[key] for key in ("mean", "std", "interpolation", "resize_mode") if key in known}
        return {
            "pretrained": str(weights or tag),
            "force_quick_gelu": known.get("quick_gelu", False),
            "force_preprocess_cfg": preprocessing,
        }

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)
