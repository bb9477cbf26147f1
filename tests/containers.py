"""Writing features in other containers."""

import h5py
import lmdb
import numpy as np


def write_lmdb(path, frames):
    with lmdb.open(str(path), map_size=2**26) as store, store.begin(write=True) as writing:
        for key, row in frames.items():
            writing.put(key.encode(), row if isinstance(row, bytes) else row.astype(np.float32).tobytes())


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_matlab_7_3(path, arrays):
    """As MATLAB does: a block of text first, and the axes the other way round."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, rows in arrays.items():
            file[name] = rows.T
            file[name].attrs["MATLAB_class"] = np.bytes_("single")
    with path.open("rb+") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def by_frame(arrays, pattern="{}_frame_{:010d}.jpg", first=1):
    return {pattern.format(name, n): row for name, rows in arrays.items() for n, row in enumerate(rows, first)}


def take_out(folder):
    arrays = {file.stem: np.load(file) for file in sorted((folder / "features").iterdir())}
    for file in (folder / "features").iterdir():
        file.unlink()
    return arrays
