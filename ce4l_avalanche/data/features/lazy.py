"""Features that are read from disk only as far as they are asked for, such as those in HDF5."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ..records import FeatureFile

BLOCK_ROWS = 8192


class LazyRows:
    """Like an array [T, C] that can only be sliced along T."""

    shape: tuple[int, int]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        raise NotImplementedError

    def stored_blocks(self) -> Iterator[np.ndarray]:
        """All the values that are stored, part by part."""
        return (self[start : start + BLOCK_ROWS] for start in range(0, len(self), BLOCK_ROWS))


def kept_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes that remain once those of size 1 are dropped, from the last on, until there are two."""
    axes = list(range(len(shape)))
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1 and len(axes) > 2:
            axes.remove(axis)
    return axes


class HDF5Dataset(NamedTuple):
    """What is known of one without reading it. MATLAB stores its axes `reversed`."""

    name: str
    stored_shape: tuple[int, ...]
    dtype: np.dtype
    reversed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored_shape[::-1] if self.reversed else self.stored_shape


class HDF5Rows(LazyRows):
    """The dataset must have two axes, apart from any of size 1."""

    def __init__(self, file: FeatureFile, dataset: HDF5Dataset) -> None:
        self._file = file
        self._dataset = dataset
        last = len(dataset.shape) - 1
        first, second = (last - axis if dataset.reversed else axis for axis in kept_axes(dataset.shape))
        self._time, self._channels = (second, first) if file.channels_first else (first, second)
        self.shape = dataset.stored_shape[self._time], dataset.stored_shape[self._channels]
        self.dtype = dataset.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        import h5py

        index: list[Any] = [0] * len(self._dataset.shape)
        index[self._time] = rows
        index[self._channels] = slice(None)
        try:
            with h5py.File(self._file.path, "r") as file:
                block = file[self._dataset.name][tuple(index)]
        except OSError as error:
            raise InputError(f"{self._file}: cannot be read ({error}). Download or extract it again.") from None
        return block.T if self._time > self._channels else block
