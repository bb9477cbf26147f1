"""Reading one video's features from any container, without unpickling anything."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from ...errors import InputError
from ..records import FeatureFile
from .lazy import BLOCK_ROWS, HDF5Rows, LazyRows, LMDBRows, is_lmdb, kept_axes, lmdb_value

MAX_FEATURE_ROWS = 2_000_000
SUFFIXES = (".npy", ".pt", ".npz", ".safetensors", ".h5", ".hdf5", ".pth")
Rows = np.ndarray | LazyRows
Entries = Mapping[str, Callable[[], Any]]
"""The arrays in a file by name, each as a function that reads it. A file of one unnamed array has the name ""."""
_NUMPY_KEYS: list[Any] = [np.dtype, *(type(np.dtype(kind)) for kind in (np.int32, np.int64, np.str_))]
_NUMPY_KEYS += [(np.int64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
"""Video ids that came out of pandas are NumPy scalars."""


def stamp(path: Path) -> list[int] | None:
    """It changes when the file does. None if there is none."""
    path = path / "data.mdb" if path.is_dir() else path
    if not path.is_file():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def _torch_entries(path: Path) -> Entries:
    with torch.serialization.safe_globals(_NUMPY_KEYS):
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    tensors = stored if isinstance(stored, dict) else {"": stored}
    return {str(name): partial(_as_array, value) for name, value in tensors.items() if torch.is_tensor(value)}


def _npz_entries(path: Path) -> Entries:
    archive = np.load(path, allow_pickle=False)
    return {name: partial(archive.__getitem__, name) for name in archive.files}


def _safetensors_entries(path: Path) -> Entries:
    file = safe_open(path, "pt")
    return {name: partial(lambda name: _as_array(file.get_tensor(name)), name) for name in file.keys()}  # noqa: SIM118


class _Dataset:
    """What is known of an HDF5 dataset without reading it."""

    def __init__(self, dataset: Any) -> None:
        self.name: str = dataset.name
        self.shape: tuple[int, ...] = dataset.shape
        self.dtype: np.dtype = dataset.dtype

    def __call__(self) -> "_Dataset":
        return self


def _hdf5_entries(path: Path) -> Entries:
    import h5py

    entries = {}

    def note(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            entries[name] = _Dataset(node)

    with h5py.File(path, "r") as file:
        file.visititems(note)
    return entries


_READERS: dict[str, Callable[[Path], Entries]] = {
    ".pt": _torch_entries,
    ".pth": _torch_entries,
    ".npz": _npz_entries,
    ".safetensors": _safetensors_entries,
    ".h5": _hdf5_entries,
    ".hdf5": _hdf5_entries,
}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception:  # Each format has its own family of errors for a damaged file.
        cure = "Download or extract it again"
        if path.suffix.lower() in (".pt", ".pth"):
            cure += ", or save it with tensors only"
        raise InputError(f"{path}: feature file is truncated, damaged or not one plain array. {cure}.") from None


def _read_entries(path: Path) -> Entries:
    with _reading(path):
        if reader := _READERS.get(path.suffix.lower()):
            return reader(path)
        return {"": partial(np.load, path, mmap_mode="r", allow_pickle=False)}


@lru_cache(maxsize=1)
def _remembered_entries(path: Path, _stamp: str) -> Entries:
    return _read_entries(path)


def entries_of_store(path: Path) -> Entries:
    """For a file of many videos, whose list of contents should not be read anew for each."""
    return _remembered_entries(path, str(stamp(path)))


def _entry(file: FeatureFile) -> Any:
    entries = entries_of_store(file.path) if file.key else _read_entries(file.path)
    names = [name for name in (file.key, "arr_0") if name in entries] or ([] if file.key else list(entries))
    if not names:
        raise InputError(f"{file}: is not one plain array. Save the features as one tensor.")
    if len(names) > 1 and not file.key:
        listed = ", ".join(names[:5])
        raise InputError(f"{file}: is not one plain array, but holds {len(names)}: {listed}. Save the features alone.")
    with _reading(file.path):
        return entries[names[0]]()


def _as_rows(file: FeatureFile, found: Any) -> Rows:
    axes = kept_axes(found.shape)
    if len(axes) != 2 or 0 in found.shape or found.dtype.kind not in "fiu":
        wanted = "[channels, time]" if file.channels_first else "[time, channels]"
        raise InputError(f"{file}: holds {found.dtype} of shape {list(found.shape)}. Save numbers as {wanted}.")
    if isinstance(found, _Dataset):
        return HDF5Rows(file, found.name, found.shape, found.dtype)
    array = found.reshape([found.shape[axis] for axis in axes])
    return array.T if file.channels_first else array


def _from_lmdb(file: FeatureFile) -> Rows:
    """A whole video is a saved .npz, or .npy, under its name. Otherwise each frame has a key."""
    saved = lmdb_value(file.path, file.key) if file.key else None
    if saved is None:
        return LMDBRows(file)
    with _reading(file.path / file.key):
        found = np.load(io.BytesIO(saved), allow_pickle=False)
        if not isinstance(found, np.ndarray):
            (name,) = ["features"] if "features" in found else found.files
            found = found[name]
    return _as_rows(file, found)


def open_features(file: FeatureFile) -> Rows:
    """The rows [T, C]. Where the format allows, they are read only as they are sliced."""
    if stamp(file.path) is None:
        raise InputError(f"{file}: feature file is missing. Download or extract it, or point --features at its folder.")
    rows = _from_lmdb(file) if is_lmdb(file.path) else _as_rows(file, _entry(file))
    if len(rows) > MAX_FEATURE_ROWS:
        raise InputError(f"{file}: has more than the limit of {MAX_FEATURE_ROWS:,} rows. Split the video.")
    return rows


def blocks_of(rows: Rows) -> Iterator[np.ndarray]:
    """All the stored values, part by part."""
    if isinstance(rows, LazyRows):
        return rows.stored_blocks()
    return (rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS))


def require_finite(file: FeatureFile, rows: Rows) -> None:
    done = 0
    for block in blocks_of(rows):
        with np.errstate(over="ignore"):
            finite = np.isfinite(block.astype(np.float32, copy=False)).all(axis=1)
        if not finite.all():
            row = done + int(finite.argmin())
            raise InputError(f"{file}: NaN or infinite features at time step {row}. Extract this video again.")
        done += len(block)
