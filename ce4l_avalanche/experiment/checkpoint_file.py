"""The checkpoint format: a safetensors file whose header holds the rest of the state as JSON."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..data.files import atomic, require_format
from ..errors import InputError
from .migrations import upgrade_checkpoint

FORMAT = 1


def _checksum(text: str, tensors: dict[str, Tensor]) -> int:
    total = zlib.crc32(text.encode())
    for key in sorted(tensors):
        total = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, total)
    return total


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Any) -> dict[str, str]:
        if not isinstance(value, Tensor):
            raise InputError(f"A checkpoint holds tensors and JSON values only, not {type(value).__name__}.")
        key = str(len(tensors))
        tensors[key] = value.detach().to("cpu", copy=True).contiguous()
        return {"__tensor__": key}

    text = json.dumps(state, default=set_aside)
    with atomic(path) as partial:
        try:
            save_file(tensors, partial, {"format": str(FORMAT), "state": text, "crc32": str(_checksum(text, tensors))})
        except SafetensorError as error:
            raise OSError(f"{path}: {error}") from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    damaged = InputError(
        f"{path}: checkpoint is damaged. Restore it from a copy, or delete it to train from the start."
    )
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError):
        raise damaged from None
    if not header.get("format", "").isdecimal():
        raise damaged
    require_format(path, {"format": int(header["format"])}, FORMAT)
    if header.get("crc32") != str(_checksum(header.get("state", ""), tensors)):
        raise damaged
    state = json.loads(header["state"], object_hook=lambda value: tensors.get(value.get("__tensor__", ""), value))
    return upgrade_checkpoint(state)
