"""The checkpoint format: a safetensors file whose header holds the rest of the state as JSON."""

import json
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ...errors import InputError
from ...files import atomic, require_format
from .upgrades import FORMAT, upgrade_checkpoint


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
    header = {"format": str(FORMAT), "state": text, "crc32": str(_checksum(text, tensors))}
    # safetensors writes a private file under a random name. In a folder of our own, a kill's leftovers can be found.
    workshop = path.with_name(f"{path.name}.saving")
    try:
        workshop.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial:
            partial.touch()
            save_file(tensors, workshop / path.name, header)
            with suppress(PermissionError):  # Some file systems have no modes.
                shutil.copymode(partial, workshop / path.name)
            (workshop / path.name).replace(partial)
    except SafetensorError as error:
        raise OSError(f"{path}: {error}") from None
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    damaged = InputError(
        f"{path}: checkpoint is damaged. Restore it from a copy, or delete it to train from the start."
    )
    try:
        path.open("rb").close()  # safetensors does not say why it cannot open a file.
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check that it is there and yours to read."
        ) from None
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
    return upgrade_checkpoint(state, int(header["format"]))
