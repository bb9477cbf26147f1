"""Finding a feature file, and reading it without unpickling anything."""

import zipfile
from pathlib import Path

import numpy as np
import torch

from ...errors import InputError
from ..finding import FileFinder
from ..records import FeatureFile

MAX_FEATURE_ROWS = 2_000_000
BLOCK_ROWS = 8192


def features_folder(root: Path, features: Path | None) -> Path:
    """The folder of feature files. `--features` may name that folder, or the one that holds features/."""
    if features is None:
        return root / "features"
    return features / "features" if (features / "features").is_dir() else features


class FeatureFinder:
    """The feature files in a folder. A video that has none gets the first of the `suffixes`, and is missing."""

    def __init__(self, folder: Path, suffixes: tuple[str, ...] = (".npy", ".pt"), channels_first: bool = False) -> None:
        self._folder = folder
        self._suffixes = suffixes
        self._channels_first = channels_first
        self._files = FileFinder(folder, lambda path: path.suffix.lower() in suffixes and not path.is_dir())

    def find(self, video: str, exactly: bool = False) -> FeatureFile:
        """`exactly` is for an id that another id equals in all but its letter case."""
        named = [self._folder / (video + suffix) for suffix in self._suffixes]
        found = next(filter(Path.is_file, named), None) if exactly else self._files.find(video)
        return FeatureFile(found or named[0], self._channels_first)


def _load(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".pt":
        tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)).detach()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            array = archive["arr_0"]
        return array[0] if array.ndim == 3 else array
    return np.load(path, mmap_mode="r", allow_pickle=False)


def open_features(file: FeatureFile) -> np.ndarray:
    """The [T, C] array, memory-mapped where the format allows."""
    path = file.path
    if not path.is_file():
        raise InputError(f"{path}: feature file is missing. Download or extract it, or point --features at its folder.")
    try:
        array = _load(path)
    except Exception:  # Each format has its own family of errors for a damaged file.
        raise InputError(
            f"{path}: feature file is truncated, damaged or not one plain array. Download or extract it again."
        ) from None
    if array.ndim != 2 or 0 in array.shape or array.dtype.kind not in "fiu":
        wanted = "[channels, time]" if file.channels_first else "[time, channels]"
        raise InputError(f"{path}: holds {array.dtype} of shape {list(array.shape)}. Save numbers as {wanted}.")
    array = array.T if file.channels_first else array
    if len(array) > MAX_FEATURE_ROWS:
        raise InputError(f"{path}: has more than the limit of {MAX_FEATURE_ROWS:,} rows. Split the video.")
    return array


def require_finite(file: FeatureFile, array: np.ndarray) -> None:
    for start in range(0, len(array), BLOCK_ROWS):
        with np.errstate(over="ignore"):
            finite = np.isfinite(array[start : start + BLOCK_ROWS].astype(np.float32, copy=False)).all(axis=1)
        if not finite.all():
            row = start + int(finite.argmin())
            raise InputError(f"{file.path}: NaN or infinite features at time step {row}. Extract this video again.")
