"""One loader for every network's weights. It runs no code from the file, and is strict both ways."""

import argparse
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from .errors import InputError, some

USUAL_PLACES = ("state_dict", "model_state_dict", "model", "module")
"""Where a file has the network more than once, as beside its moving average, the first of these has the one to take."""
_HEADS = re.compile(r"(fc|heads?|head_dist|classifier|logits|decoder\w*|mask_token)(\.|$)")
"""What is trained on top of a network. Features do not pass through it."""
_WRAPPERS = re.compile(r"(?<![^.])_orig_mod\.")
SHOWN = 3


class _Unused:
    """Takes the place of a training script's configuration."""

    def __setstate__(self, state: Any) -> None:
        pass


def _harmless_objects() -> list[Any]:
    """What training scripts store beside the weights: their arguments with their paths, and NumPy scores."""
    scalar = np.float64(0).__reduce__()[0]
    numbers = [type(np.dtype(kind)) for kind in (np.float16, np.float32, np.float64, np.int32, np.int64)]
    scalars = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    paths = [  # A pure path opens on any system, and touches no file.
        (kind, f"{module}.{name}")
        for kind, name in ((PurePosixPath, "PosixPath"), (PureWindowsPath, "WindowsPath"))
        for module in ("pathlib", "pathlib._local")
    ]
    return [argparse.Namespace, np.dtype, *numbers, *paths, *scalars, (_Unused, "parse_config.ConfigParser")]


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path}: weights file is missing. Check the path.")
    if _is_torchscript(path):
        raise InputError(
            f"{path}: is a TorchScript archive, and loading that would run its code. For OpenAI's CLIP, name the tag "
            "openai and leave out the file. Or, if you trust it, save its weights with "
            "torch.save(torch.jit.load(FILE).state_dict(), NEW)."
        )
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_harmless_objects()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a damaged or unsafe file.
        if refused := re.search(r"GLOBAL ([\w.]+)|but got <class '([\w.]+)'>", str(error)):
            raise InputError(
                f"{path}: holds objects other than weights ({refused[1] or refused[2]}), and loading those could run "
                'code. If you trust the file, save its "state_dict" alone to a new one.'
            ) from None
        raise InputError(f"{path}: is damaged, or is no file of weights. Download it again.") from None


def _tensors(stored: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in stored.items() if isinstance(stored, Mapping) else ():
        if isinstance(value, Tensor):
            yield _WRAPPERS.sub("", f"{prefix}{key}"), value
        yield from _tensors(value, f"{prefix}{key}.")


class Weights:
    """A file's tensors. Nested dicts and prefixes are alike here: both make a dotted name.

    :param network: what the file should hold, in words.
    :param places: see `USUAL_PLACES`.
    """

    def __init__(self, path: Path, network: str, places: Sequence[str] = USUAL_PLACES) -> None:
        self._path = path
        self._network = network
        self._places = places
        self.tensors = dict(_tensors(_read(path)))
        if not self.tensors:
            raise InputError(
                f"{path}: holds no state dict. Save the network with torch.save(model.state_dict(), FILE)."
            )

    def _refuse(self, cause: str) -> InputError:
        return InputError(
            f"{self._path}: is not {self._network}: {cause}. Give that network's weights, or name another."
        )

    def _below(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def _prefix(self, wanted: Sequence[str], part: str) -> str:
        """The one under which the file has the most of the `wanted` names."""
        names = set(wanted)
        cuts = ((name, cut.start()) for name in self.tensors for cut in re.finditer(r"^|(?<=\.)", name))
        counts = Counter(name[:cut] for name, cut in cuts if name[cut:] in names and name[:cut].endswith(part))
        if not counts:
            raise self._refuse(f"it lacks {part}{wanted[0]}, and has such names as {some(list(self.tensors), SHOWN)}")
        best = [prefix for prefix, count in counts.items() if count == max(counts.values())]
        for place in self._places:
            if len(usual := [prefix for prefix in best if prefix.startswith(f"{place}.")]) == 1:
                return usual[0]
        first, *others = ({name: v for name, v in self._below(prefix).items() if name in names} for prefix in best)
        if any(not torch.equal(value, other.get(name, value)) for other in others for name, value in first.items()):
            raise InputError(
                f"{self._path}: holds {self._network} several times, under {some([repr(prefix) for prefix in best])}. "
                "Save the one that you want to a file of its own."
            )
        return best[0]

    def load(self, module: nn.Module, part: str = "", unused: str = "") -> None:
        """Give the `module` every one of its weights. The file may have no others there, but for a classifier.

        :param part: how the prefix must end, for one part of a larger network.
        :param unused: a pattern that finds any further names to pass over.
        """
        own = module.state_dict()
        found = self._below(self._prefix(list(own), part))
        if lacking := [name for name in own if name not in found and not name.endswith("num_batches_tracked")]:
            raise self._refuse(f"it lacks {some(lacking, SHOWN)}")
        for name in own.keys() & found.keys():
            if found[name].shape != own[name].shape:
                raise self._refuse(f"its {name} is {list(found[name].shape)}, and not {list(own[name].shape)}")
        known = {*own, *dict(module.named_buffers())}
        kinds = {re.sub(r"\d+", "#", name) for name in own}
        extra = [
            name
            for name in found
            if name not in known and (re.sub(r"\d+", "#", name) in kinds or not _HEADS.match(name))
        ]
        if extra := [name for name in extra if not (unused and re.search(unused, name))]:
            raise self._refuse(f"it also has {some(extra, SHOWN)}, so it is of a deeper or another network")
        module.load_state_dict(own | {name: found[name] for name in own if name in found})
