"""Image and video models from transformers. No code from a hub is ever run."""

import re
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ....errors import InputError, some
from ...finding import listing, what_lies_in
from ..pictures import Picture, Scaler
from ..preprocessing import Preprocessing
from .base import Encoder

_WINDOW_SETTINGS = dict.fromkeys(["xclip", "videomae", "timesformer", "vivit"], "num_frames")
_WINDOW_SETTINGS["vjepa2"] = "frames_per_clip"
"""The families of video model, each with the setting of its configuration that holds its number of frames."""
_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area"}
"""By PIL's numbers."""


def _sides(size: Any) -> tuple[int, int]:
    return (size["shortest_edge"],) * 2 if size.get("shortest_edge") else (size["height"], size["width"])


def _preprocessing_of(processor: Any) -> Preprocessing:
    resize = _sides(processor.size)
    size = _sides(processor.crop_size) if getattr(processor, "do_center_crop", False) else resize
    mode = "cover" if processor.size.get("shortest_edge") else "squash"
    if crop_share := getattr(processor, "crop_pct", None):  # ConvNeXt's processor, which ResNet uses too.
        if size[0] < 384:
            resize = (int(size[0] / crop_share), int(size[1] / crop_share))
        else:
            mode = "squash"
    normalises = getattr(processor, "do_normalize", True)
    mean, std = np.array([processor.image_mean, processor.image_std] if normalises else [[0.0], [1.0]])
    if getattr(processor, "offset", False):  # ViViT's first takes the pixels to [-1, 1].
        scale = 255 * processor.rescale_factor
        mean, std = (mean + 1) / scale, std / scale
    return Preprocessing(
        size=size,
        resize=resize,
        mode=mode,  # type: ignore[arg-type]
        interpolation=_INTERPOLATIONS.get(int(processor.resample), "bicubic"),
        mean=tuple(mean.tolist()),
        std=tuple(std.tolist()),
    )


def _require_files(folder: Path) -> None:
    needed = {"config.json": "config.json", "preprocessor_config.json": "*processor_config.json"}
    for name, pattern in needed.items():
        if not listing(folder, pattern):
            raise InputError(
                f"{folder}: has no {name}. Copy it from the model that this was trained from. {what_lies_in(folder)}"
            )


def _require_same_network(name: str, model: Any, report: dict[str, Any]) -> None:
    """The weights may have a classifier or a decoder on top, but no more layers of the kinds that the model has."""
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"hf/{name}: its weights lack {some(missing, 3)}. Restore them, or their config.json.")
    if mismatched := sorted(key for key, *_ in report["mismatched_keys"]):
        raise InputError(f"hf/{name}: its weights have other sizes than config.json says: {some(mismatched, 3)}.")
    kinds = {re.sub(r"\d+", "#", key) for key in model.state_dict()}
    extra = (key.removeprefix(f"{model.base_model_prefix}.") for key in report["unexpected_keys"])
    if deeper := sorted(key for key in extra if re.sub(r"\d+", "#", key) in kinds):
        raise InputError(f"hf/{name}: its weights are of a deeper network than config.json says: {some(deeper, 3)}.")


class HuggingFaceEncoder(Encoder):
    """A hub name or a folder. The features are:

    X-CLIP, CLIP, SigLIP: the embedding that is matched with text. VideoMAE, V-JEPA 2: the mean of the last layer's
    tokens. TimeSformer, ViViT and image models: the pooled output, or else the class token.
    """

    def __init__(self, name: str, weights: Path | None) -> None:
        try:
            import transformers
        except ImportError:
            raise InputError('hf/ encoders need transformers. Install it with: pip install ".[hf]"') from None
        super().__init__()
        if weights is not None:
            raise InputError(f"hf/{name} brings its own weights. For local ones, write hf/FOLDER, with no --weights.")
        if Path(name).is_dir() or Path(name).is_absolute() or name.startswith("."):
            _require_files(Path(name))
        model, report = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
        )
        _require_same_network(name, model, report)
        self.model: Any = model
        self.options: dict[str, Any] = {}
        """For each call of an image model."""
        self.family = model.config.model_type
        # A classifier's checkpoint has no pooler, which transformers then fills with random numbers.
        self._has_pooler = not any(key.startswith("pooler.") for key in report["missing_keys"])
        if self.family == "vit_mae":
            model.config.mask_ratio = 0.0

        if self.family in _WINDOW_SETTINGS:
            self.window = getattr(getattr(model.config, "vision_config", model.config), _WINDOW_SETTINGS[self.family])
            self.fixed_window = self.family in ("xclip", "videomae", "vivit")
        loader = transformers.AutoVideoProcessor if self.family == "vjepa2" else transformers.AutoImageProcessor
        processor = loader.from_pretrained(name, trust_remote_code=False)
        self.preprocessing = _preprocessing_of(processor)
        self._require_same_pixels(processor, name)

    def _require_same_pixels(self, processor: Any, name: str) -> None:
        """We read the processor's settings and do its work while decoding. A test card shows any that we missed."""
        across, down = np.meshgrid(np.linspace(0, 255, 480), np.linspace(0, 255, 270))
        card = np.stack([across, down, 255 - across], -1).astype(np.uint8)
        crop = self.preprocessing.crop(Picture(av.VideoFrame.from_ndarray(card, format="rgb24"), 0, 1), Scaler())
        ours = self.preprocessing.normalise(torch.tensor(crop))
        given = Image.fromarray(card) if self.window is None else [Image.fromarray(card)]
        theirs = next(iter(processor(given, return_tensors="pt").values())).squeeze()
        tolerance = 0.01 / min(self.preprocessing.std)
        if ours.shape != theirs.shape or (ours - theirs).abs().mean() > tolerance:
            raise InputError(
                f"hf/{name} prepares its pictures in a way that ce4l cannot repeat ({type(processor).__name__}). "
                "Wrap the model in an Encoder of your own."
            )

    def forward(self, pixels: Tensor) -> Tensor:
        if self.family == "xclip":
            return self.model.get_video_features(pixel_values=pixels).pooler_output
        if self.family == "vjepa2":
            return self.model.get_vision_features(pixels).mean(1)
        if hasattr(self.model, "get_image_features"):
            return self.model.get_image_features(pixel_values=pixels, **self.options).pooler_output
        if self.family == "vit_mae":  # It would shuffle the patches, with torch's generator.
            in_order = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=pixels.device).expand(
                len(pixels), -1
            )
            return self.model(pixel_values=pixels, noise=in_order).last_hidden_state[:, 0]
        output = self.model(pixel_values=pixels, **self.options)
        if self.family == "videomae":
            return output.last_hidden_state.mean(1)
        if self._has_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        return output.last_hidden_state[:, 0]
