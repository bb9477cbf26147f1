"""Frozen encoders: one module for each library, and the choice among them by name."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from ....errors import InputError, first_line
from ....parts import parameters
from .base import WEIGHTS_OPTION, Encoder
from .hugging_face import HuggingFaceEncoder
from .images import OpenClipEncoder, TimmEncoder
from .published import EgoVLPv2Encoder, VideoMAEv2Encoder
from .torchvision_video import TorchvisionEncoder

FindClass = Callable[[str, str], object]
"""(module, name) -> the user's class. Whoever calls decides whether that may import the module."""
_LIBRARIES = {
    "timm": TimmEncoder,
    "hf": HuggingFaceEncoder,
    "torchvision": TorchvisionEncoder,
    "egovlpv2": EgoVLPv2Encoder,
    "videomaev2": VideoMAEv2Encoder,
}


def weights_digest(weights: Path | None) -> str | None:
    if weights is None:
        return None
    if not weights.is_file():
        raise InputError(f"{weights}: weights file is missing. Check the path.")
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def names_a_class(name: str) -> bool:
    """MODULE:CLASS looks like open_clip's MODEL:TAG, so its list of models decides."""
    if not re.fullmatch(r"[\w.]+:\w+", name):
        return False
    import open_clip

    return name.partition(":")[0] not in open_clip.list_models()


def _users_encoder(name: str, weights: Path | None, find_class: FindClass | None) -> Encoder:
    module, _, short = name.rpartition(":")
    kind = find_class(module, short) if find_class else None
    if not (isinstance(kind, type) and issubclass(kind, Encoder)):
        raise InputError(f"{name} must be a subclass of ce4l_avalanche.data.Encoder.")
    takes = parameters(kind).get("weights")
    if weights is not None and takes is None:
        raise InputError(f"{name} takes no weights. Leave out --weights, or add that argument to its __init__.")
    if weights is None and takes is not None and takes.default is takes.empty:
        raise InputError(f"{name} needs its weights. Give them with --weights FILE.")
    return kind() if weights is None else kind(weights=weights)


def load_encoder(name: str, weights: Path | None = None, find_class: FindClass | None = None) -> Encoder:
    """`name` is one of the `_LIBRARIES` with a slash and a model, open_clip's MODEL[:TAG], or MODULE:CLASS.

    It never falls back to random weights.
    """
    if names_a_class(name):
        return _users_encoder(name, weights, find_class)
    library, _, model = name.partition("/")
    try:
        return _LIBRARIES[library](model, weights) if library in _LIBRARIES else OpenClipEncoder(name, weights)
    except InputError:
        raise
    except Exception as error:  # The hubs, the file formats and the libraries all raise their own kinds.
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{name} needs code from its hub, which is never run. Wrap the model in an Encoder of your own. "
                f"For VideoMAEv2, write videomaev2/vit_b with {WEIGHTS_OPTION}."
            ) from None
        if weights is not None or Path(model or name).is_dir():
            raise InputError(f"Cannot load {name} from {weights or 'its folder'}: {first_line(error)}") from None
        cure = (
            "give its folder as hf/FOLDER"
            if library == "hf"
            else f"give a state dict of this model with {WEIGHTS_OPTION}"
        )
        raise InputError(
            f"Cannot load the weights of {name} from their source ({first_line(error)}). "
            f"Check the name and the connection, or {cure}."
        ) from None
