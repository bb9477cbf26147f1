"""Frozen image encoders from open_clip and timm."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torchvision.transforms import InterpolationMode, v2

from ...errors import InputError, suggest
from .decoding import VideoFile

DECODED_AT_ONCE = 8


def weights_digest(weights: Path | None) -> str | None:
    if weights is None:
        return None
    if not weights.is_file():
        raise InputError(f"{weights}: weights file is missing. Check the path.")
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _timm(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    import timm

    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}.{suggest(name, timm.list_models())}")
    model: Any = timm.create_model(name, pretrained=weights is None)
    model.reset_classifier(0)
    if weights is not None:
        # The file may or may not hold a classifier. Every other weight must be there.
        state = timm.models.load_state_dict(str(weights), weights_only=True)
        if missing := model.load_state_dict(state, strict=False).missing_keys:
            raise KeyError(f"the file lacks {missing[0]}")
    config = timm.data.resolve_model_data_config(model)
    return model, config | {"size": config["input_size"][1:]}


def _open_clip(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    import open_clip

    options: dict[str, Any] = {}
    if not name.startswith(("hf-hub:", "local-dir:")):
        name, _, tag = name.partition(":")
        if name not in open_clip.list_models():
            raise InputError(
                f"open_clip has no model {name!r}.{suggest(name, open_clip.list_models())} For timm's, write timm/NAME."
            )
        tags = open_clip.list_pretrained_tags_by_model(name)
        tag = tag or ("openai" if "openai" in tags else "")
        if tag not in tags and (tag or weights is None):
            raise InputError(f"Name the weights of {name} as {name}:TAG, with one of {tags}, or give --weights.")
        # open_clip only warns when the weights were trained with another activation than the model's.
        known = open_clip.get_pretrained_cfg(name, tag)
        options = {"pretrained": str(weights or tag), "force_quick_gelu": known.get("quick_gelu", False)}
        options["force_preprocess_cfg"] = {key: known[key] for key in ("mean", "std", "interpolation") if key in known}
    elif weights is not None:
        raise InputError(f"{name} brings its own weights. Leave out --weights.")
    visual = open_clip.create_model(name, require_pretrained=True, **options).visual
    if isinstance(visual, open_clip.transformer.VisionTransformer):
        visual.proj = None  # EgoExoLearn's features are the 768 channels before CLIP's projection.
    return visual, visual.preprocess_cfg


class FrameEncoder:
    """`name` is timm/MODEL or an open_clip MODEL[:TAG]. It never falls back to random weights."""

    def __init__(self, name: str, weights: Path | None, device: torch.device, batch_size: int = 32) -> None:
        try:
            model, config = _timm(name[5:], weights) if name.startswith("timm/") else _open_clip(name, weights)
        except InputError:
            raise
        except Exception as error:  # The hub, the file formats and the two libraries all raise their own kinds.
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
            raise InputError(
                f"Cannot load the weights of {name} from {weights or 'their source'} ({cause}). "
                "Check the connection, or give a state dict of this model with --weights FILE."
            ) from None
        self.model, self.device, self.batch_size = model.to(device).eval(), device, batch_size
        size = np.broadcast_to(config["size"], 2).tolist()
        resize = v2.Resize(int(max(size) / config.get("crop_pct", 1)), InterpolationMode(config["interpolation"]))
        self.crop = v2.Compose([resize, v2.CenterCrop(size)])
        self.normalise = v2.Compose(
            [v2.ToDtype(torch.float32, scale=True), v2.Normalize(config["mean"], config["std"])]
        )

    @torch.inference_mode()
    def encode(self, video: VideoFile, fps: float) -> np.ndarray:
        """[T, C], where row k shows second k / fps. Only one batch of frames is in memory at a time."""
        frames, rows = video.sample_at_rate(fps), []
        for start in range(0, len(frames), self.batch_size):
            batch = frames[start : start + self.batch_size]
            parts = np.split(batch, range(DECODED_AT_ONCE, len(batch), DECODED_AT_ONCE))
            images = torch.cat([self.crop(video.read(part)) for part in parts]).to(self.device)
            with torch.autocast(self.device.type, enabled=self.device.type == "cuda"):
                rows.append(self.model(self.normalise(images)).float().cpu())
        return torch.cat(rows).numpy()
