"""The arrays that a file of each format holds, listed from its headers. Nothing is unpickled."""

import zipfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from safetensors import safe_open

from ...errors import InputError
from .lazy import HDF5Dataset

_NUMPY_KEYS: list[Any] = [np.dtype, *(type(np.dtype(kind)) for kind in (np.int32, np.int64, np.str_))]
_NUMPY_KEYS += [(np.int64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
"""Video ids that came out of pandas are NumPy scalars."""


class Entry(NamedTuple):
    shape: tuple[int, ...] | None
    """None where `read` says why there is no array."""
    read: Callable[[], Any]
    target: Hashable = None
    """The same for all the names of one array, where it can have several."""


Entries = Mapping[str, Entry]
"""By name. A file of one unnamed array has the name ""."""


def _refused(message: str) -> Entry:
    def refuse() -> None:
        raise InputError(message)

    return Entry(None, refuse)


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def _tensors(stored: Any, name: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """A dict for each video is like a group in HDF5."""
    if torch.is_tensor(stored):
        yield name, stored
    for key, value in stored.items() if isinstance(stored, dict) else ():
        yield from _tensors(value, f"{name}/{key}" if name else str(key))


def torch_entries(path: Path) -> Entries:
    with torch.serialization.safe_globals(_NUMPY_KEYS):
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    return {name: Entry(tuple(tensor.shape), partial(_as_array, tensor)) for name, tensor in _tensors(stored)}


def _stated_shape(file: IO[bytes]) -> tuple[int, ...]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)[0]


def npy_entries(path: Path) -> Entries:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    return {"": Entry(array.shape, lambda: array)}


def npz_entries(source: Path | IO[bytes]) -> Entries:
    archive = np.load(source, allow_pickle=False)
    if isinstance(archive, np.ndarray):
        return {"": Entry(archive.shape, lambda: archive)}
    entries = {}
    for member in (member for member in archive.zip.namelist() if member.endswith(".npy")):
        with archive.zip.open(member) as file:
            entries[member.removesuffix(".npy")] = Entry(_stated_shape(file), partial(archive.__getitem__, member))
    return entries


def safetensors_entries(path: Path) -> Entries:
    file = safe_open(path, "pt")

    def read(name: str) -> np.ndarray:
        return _as_array(file.get_tensor(name))

    return {name: Entry(tuple(file.get_slice(name).get_shape()), partial(read, name)) for name in file.keys()}  # noqa: SIM118


def _dataset_entry(path: Path, name: str, dataset: Any) -> Entry:
    if dataset.shape is None or "MATLAB_empty" in dataset.attrs:
        return _refused(f"{path}, {name!r}: is an empty dataset. Extract this video again.")
    matlab_class = dataset.attrs.get("MATLAB_class")
    dtype = np.dtype(str) if matlab_class == b"char" else dataset.dtype
    found = HDF5Dataset(name, dataset.shape, dtype, reversed=matlab_class is not None)
    return Entry(found.shape, lambda: found, hash(dataset.id))


def _walk(path: Path, group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Entry]]:
    """Unlike h5py's own walk, it gives every name of an array. `above` are the groups that lead here."""
    import h5py

    for short in group:
        name, link = prefix + short, group.get(short, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            cure = "Point --features at that file, or copy the data in."
            yield name, _refused(f"{path}, {name!r}: is a link to another file, {link.filename}. {cure}")
        elif (node := group.get(short)) is None:
            yield name, _refused(f"{path}, {name!r}: is a link to {link.path}, where there is nothing. Restore that.")
        elif isinstance(node, h5py.Dataset):
            yield name, _dataset_entry(path, name, node)
        elif isinstance(node, h5py.Group) and node not in above and name not in ("#refs#", "#subsystem#"):
            yield from _walk(path, node, f"{name}/", (*above, node))


def hdf5_entries(path: Path) -> Entries:
    import h5py

    with h5py.File(path, "r") as file:
        return dict(_walk(path, file, "", (file["/"],)))


def matlab_entries(path: Path) -> Entries:
    """From v7.3 on, such a file is HDF5."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        return hdf5_entries(path)
    whole = cache(lambda: scipy.io.loadmat(str(path), mat_dtype=True))

    def read(name: str) -> np.ndarray:
        return np.asarray(whole()[name])

    return {
        name: _refused(f"{path}, {name!r}: is a MATLAB {kind}. Save the features as a full matrix of their own.")
        if kind in ("struct", "cell", "sparse", "char")
        else Entry(shape, partial(read, name))
        for name, shape, kind in scipy.io.whosmat(str(path))
    }


READERS: dict[str, Callable[[Path], Entries]] = {
    ".npy": npy_entries,
    ".pt": torch_entries,
    ".npz": npz_entries,
    ".safetensors": safetensors_entries,
    ".h5": hdf5_entries,
    ".hdf5": hdf5_entries,
    ".pth": torch_entries,
    ".mat": matlab_entries,
}
