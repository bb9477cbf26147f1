"""Features in an LMDB with a key for each frame."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..records import FeatureFile, Span
from .lazy import BLOCK_ROWS, LazyRows

DTYPES = ("float32", "float16", "float64")
READ_AHEAD_FRAMES = 30
"""Reading ahead pays only for a longer run of frames."""
MAX_GAP = 30
"""A frame that an LMDB lacks takes the features of the one before, if that is at most this many frames back."""
_FRAME = re.compile(rb"(\d{1,18})(\.\w+)?")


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


def _frame_keys(cursor: Any, prefix: bytes) -> Iterator[tuple[int, bytes]]:
    """The keys that are the `prefix`, a number and any suffix. Those of a video with a longer name may lie between."""
    if cursor.set_range(prefix + b"0"):
        for key in takewhile((prefix + b":").__gt__, cursor.iternext(values=False)):  # ":" follows "9".
            if match := _FRAME.fullmatch(key, len(prefix)):
                yield int(match[1]), key


def lmdb_prefix(path: Path, video: str) -> str | None:
    """What comes before the number in the keys of a video's frames, such as "P01_01_frame_". None if it has none.

    In a store with one entry for each video, it is the whole key.
    """
    with _cursor(path) as cursor:
        if cursor.set_key(video.encode()):
            return video
        for separator in ("_frame_", "/frame_", "/", f"/{Path(video).name}_", "_", "-"):
            if any(_frame_keys(cursor, f"{video}{separator}".encode())):
                return video + separator
    return None


def first_lmdb_key(path: Path) -> str:
    with _cursor(path) as cursor:
        return cursor.key().decode(errors="replace") if cursor.first() else ""


def _is_plausible(value: bytes, dtype: np.dtype) -> bool:
    """As far as that shows: a saved array or a pickle has a mark, and parts of wider numbers are absurd."""
    if not value or len(value) % dtype.itemsize or value.startswith((b"\x93NUMPY", b"PK\x03\x04", b"\x80\x04\x95")):
        return False
    numbers = np.frombuffer(value, dtype)
    return not (np.abs(numbers[np.isfinite(numbers)].astype(float)) > (3e4 if dtype.itemsize == 2 else 1e15)).any()


class LMDBRows(LazyRows):
    """Keys are the file's `key`, a frame number, and any suffix. Values are raw numbers.

    Row 0 is frame 1, or frame 0 where there is one, or the first of the file's `frames`.
    """

    def __init__(self, file: FeatureFile) -> None:
        self._file = file
        self.dtype = np.dtype(file.reading.dtype)
        with _cursor(file.path) as cursor:
            found = sorted(_frame_keys(cursor, file.key.encode()))
            if not found:
                raise InputError(f"{file}: the LMDB has no frame of this video. Download its features.")
            value = cursor.get(found[0][1])
        if not _is_plausible(value, self.dtype):
            raise InputError(
                f"{file}: its values are not raw {self.dtype}. Name their type with Run.lmdb_dtype (for check, "
                "--lmdb-dtype), or store each row as astype('float32').tobytes()."
            )
        self._frames = np.array([frame for frame, _ in found])
        self._keys = [key for _, key in found]
        if len(twice := np.flatnonzero(np.diff(self._frames) == 0)):
            first, second = self._keys[twice[0] : twice[0] + 2]
            raise InputError(f"{file}: the keys {first.decode()} and {second.decode()} are one frame. Keep one.")
        self._bytes = len(value)
        end = found[-1][0] + 1
        self._first, stop = file.frames or (min(found[0][0], 1), end)
        self.shape = max(0, min(stop, end) - self._first), self._bytes // self.dtype.itemsize

    def _read(self, places: np.ndarray) -> np.ndarray:
        """The rows of the stored frames at these rising `places`."""
        in_order = len(places) > READ_AHEAD_FRAMES and places[-1] - places[0] < len(places)
        with _cursor(self._file.path, in_order=bool(in_order)) as cursor:
            values = [cursor.get(self._keys[place]) for place in places.tolist()]
        for place, value in zip(places, values, strict=True):
            if len(value) != self._bytes:
                raise InputError(f"{self._file}: frame {self._frames[place]} has another width. Extract it again.")
        return np.frombuffer(b"".join(values), self.dtype).reshape(len(places), self.shape[1])

    def _places(self, rows: slice) -> np.ndarray:
        """For each of the `rows`, the place of the stored frame that stands for it."""
        wanted = np.arange(*rows.indices(len(self))) + self._first
        nearest = (np.searchsorted(self._frames, wanted, "right") - 1).clip(min=0)
        gaps = np.abs(wanted - self._frames[nearest])
        if gaps.max(initial=0) > MAX_GAP:
            raise InputError(
                f"{self._file}: has no features for frame {wanted[gaps.argmax()]}, nor for the {MAX_GAP} before it. "
                "Download the full features."
            )
        return nearest

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._read(self._places(rows))

    def require_frames(self, spans: Iterable[Span]) -> None:
        """From the keys alone: refuse what reading these rows would refuse."""
        for span in spans:
            self._places(slice(span.start, span.stop))

    def stored_blocks(self) -> Iterator[np.ndarray]:
        first, last = np.searchsorted(self._frames, [self._first, self._first + len(self) - 1], "right").tolist()
        for start in range(max(first - 1, 0), last, BLOCK_ROWS):
            yield self._read(np.arange(start, min(start + BLOCK_ROWS, last)))
