"""Features that are read from disk only as far as they are asked for: HDF5, and LMDB with a key for each frame."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..records import FeatureFile, Span

BLOCK_ROWS = 8192
READ_AHEAD_FRAMES = 30
"""Reading ahead pays only for a longer run of frames."""
MAX_GAP = 30
"""A frame that an LMDB lacks takes the features of the one before, if that is at most this many frames back."""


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


class HDF5Rows(LazyRows):
    """The dataset `name` in the file. It must have two axes, apart from any of size 1."""

    def __init__(self, file: FeatureFile, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._file = file
        self._name = name
        self._ndim = len(shape)
        first, second = kept_axes(shape)
        self._time, self._channels = (second, first) if file.channels_first else (first, second)
        self.shape = shape[self._time], shape[self._channels]
        self.dtype = dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        import h5py

        index: list[Any] = [0] * self._ndim
        index[self._time] = rows
        index[self._channels] = slice(None)
        try:
            with h5py.File(self._file.path, "r") as file:
                block = file[self._name][tuple(index)]
        except OSError as error:
            raise InputError(f"{self._file}: cannot be read ({error}). Download or extract it again.") from None
        return block.T if self._file.channels_first else block


def is_lmdb(path: Path) -> bool:
    return (path / "data.mdb").is_file()


@contextmanager
def _cursor(path: Path, in_order: bool = False) -> Iterator[Any]:
    """The store is closed after each use, so that the pages which were read do not stay in this process."""
    import lmdb

    try:
        with lmdb.open(str(path), readonly=True, lock=False, readahead=in_order) as store:
            pages = store.info()["last_pgno"] + 1
            if (path / "data.mdb").stat().st_size < pages * store.stat()["psize"]:  # Reading it would be fatal.
                raise InputError(f"{path}: the LMDB is truncated. Download it again.")
            with store.begin() as transaction:
                yield transaction.cursor()
    except lmdb.Error as error:
        raise InputError(f"{path}: cannot be read as an LMDB ({error}). Download it again.") from None


def lmdb_value(path: Path, key: str) -> bytes | None:
    """What a store with one entry for each video holds under this very `key`."""
    with _cursor(path, in_order=True) as cursor:
        return cursor.get(key.encode())


def lmdb_prefix(path: Path, video: str) -> str | None:
    """What comes before the number in the keys of a video's frames, such as "P01_01_frame_". None if it has none.

    In a store with one entry for each video, it is the whole key.
    """
    with _cursor(path) as cursor:
        if cursor.set_key(video.encode()):
            return video
        for separator in ("_frame_", "/frame_", "/", f"/{Path(video).name}_", "_", "-"):
            prefix = f"{video}{separator}".encode()
            if cursor.set_range(prefix + b"0") and re.fullmatch(re.escape(prefix) + rb"\d+(\.\w+)?", cursor.key()):
                return prefix.decode()
    return None


def _is_float32(value: bytes) -> bool:
    """As far as that shows: a saved array or a pickle has a mark, and halves of float64 numbers are absurdly large."""
    if not value or len(value) % 4 or value.startswith((b"\x93NUMPY", b"\x80\x04\x95")):
        return False
    numbers = np.frombuffer(value, "<f4")
    return not (np.abs(numbers[np.isfinite(numbers)]) > 1e15).any()


class LMDBRows(LazyRows):
    """Keys are the file's `key`, a frame number with leading zeros, and any suffix. Values are raw float32.

    Row 0 is frame 1, or frame 0 where there is one, or the first of the file's `frames`.
    """

    dtype = np.dtype("float32")

    def __init__(self, file: FeatureFile) -> None:
        self._file = file
        self._prefix = file.key.encode()
        with _cursor(file.path) as cursor:
            cursor.set_range(self._prefix + b"0")
            match = re.fullmatch(re.escape(self._prefix) + rb"(\d+)(\.\w+)?", cursor.key())
            if match is None:
                raise InputError(f"{file}: the LMDB has no frame of this video. Download its features.")
            self._digits = len(match[1])
            self._earliest = int(match[1])
            self._bytes = len(cursor.value())
            if not _is_float32(cursor.value()):
                raise InputError(
                    f"{file}: its values are not raw float32. Store each row as astype('float32').tobytes()."
                )
            if self._digits < 4:
                raise InputError(f"{file}: its frame numbers need leading zeros. Write them with ten digits.")
            self._seek(cursor, 10**self._digits - 1)
            end = self._frame(cursor.key()) + 1
        self._first, stop = file.frames or (min(self._earliest, 1), end)
        self.shape = max(0, min(stop, end) - self._first), self._bytes // 4

    def _frame(self, key: bytes) -> int:
        return int(key[len(self._prefix) : len(self._prefix) + self._digits])

    def _seek(self, cursor: Any, frame: int) -> None:
        """Go to the last frame that is stored up to this one, or else to the earliest."""
        after = self._prefix + b"%0*d\xff" % (self._digits, max(frame, self._earliest))
        if cursor.set_range(after):
            cursor.prev()
        else:
            cursor.last()

    def _stored(self, cursor: Any, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """From the frame that `_seek` finds for `start`, which always counts, to the last before `stop`."""
        self._seek(cursor, start)
        end = self._prefix + b"%0*d" % (self._digits, stop)
        for number, (key, value) in enumerate(cursor):
            if number and key >= end:
                return
            if len(value) != self._bytes:
                raise InputError(f"{self._file}: frame {self._frame(key)} has another width. Extract it again.")
            yield self._frame(key), value

    def _read(self, runs: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
        start, stop = runs[0]
        with _cursor(self._file.path, in_order=stop - start > READ_AHEAD_FRAMES) as cursor:
            found = dict(pair for start, stop in runs for pair in self._stored(cursor, start, stop))
        return np.fromiter(found, int), np.frombuffer(b"".join(found.values()), "<f4").reshape(len(found), -1)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(len(self))
        wanted = np.arange(start, stop, step) + self._first
        if not len(wanted):
            return np.empty((0, self.shape[1]), self.dtype)
        runs = [(wanted[0], wanted[-1] + 1)] if step == 1 else [(frame, frame + 1) for frame in wanted.tolist()]
        frames, values = self._read(runs)
        nearest = self._nearest(frames, wanted)
        return values if np.array_equal(frames, wanted) else values[nearest]

    def _nearest(self, frames: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """For each `wanted` frame, the place among the stored `frames` of the one that stands for it."""
        nearest = (np.searchsorted(frames, wanted, "right") - 1).clip(min=0)
        gaps = np.abs(wanted - frames[nearest])
        if gaps.max(initial=0) > MAX_GAP:
            raise InputError(
                f"{self._file}: has no features for frame {wanted[gaps.argmax()]}, nor for the {MAX_GAP} before it. "
                "Download the full features."
            )
        return nearest

    def require_frames(self, spans: Iterable[Span]) -> None:
        """From the keys alone: refuse what reading these rows would refuse."""
        with _cursor(self._file.path) as cursor:
            self._seek(cursor, self._first)
            end = self._prefix + b"%0*d\xff" % (self._digits, max(self._first + len(self), self._earliest))
            frames = np.fromiter(map(self._frame, takewhile(end.__gt__, cursor.iternext(values=False))), int)
        for span in spans:
            self._nearest(frames, np.arange(*slice(span.start, span.stop).indices(len(self))) + self._first)

    def stored_blocks(self) -> Iterator[np.ndarray]:
        end = self._first + len(self)
        for start in range(self._first, end, BLOCK_ROWS):
            yield self._read([(start, min(start + BLOCK_ROWS, end))])[1]
