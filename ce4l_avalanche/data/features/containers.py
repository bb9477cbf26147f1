"""Reading one video's features from any container, without unpickling anything."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...errors import InputError, some
from ..records import FeatureFile
from .formats import READERS, Entries, Entry, npy_entries, npz_entries
from .lazy import BLOCK_ROWS, HDF5Dataset, HDF5Rows, LazyRows, kept_axes
from .lmdb_rows import LMDBRows, is_lmdb, lmdb_value

MAX_FEATURE_ROWS = 2_000_000
SUFFIXES = tuple(READERS)
USUAL_ARRAY = "features"
UNNAMED_ARRAY = "arr_0"
"""NumPy's name for an array that was given none. To ask for it is no reason to refuse a file that lacks it."""
Rows = np.ndarray | LazyRows


def stamp(path: Path) -> list[int] | None:
    """It changes when the file does. None if there is none."""
    path = path / "data.mdb" if path.is_dir() else path
    if not path.is_file():
        return None
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def store_by_store(files: Iterable[FeatureFile]) -> list[FeatureFile]:
    """Each once, in an order that opens each store once."""
    return sorted(dict.fromkeys(files), key=lambda file: str(file.path))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(
            f"{path}: does not fit into memory. Save it as .npy or HDF5, which are read in parts."
        ) from None
    except PermissionError:
        raise InputError(f"{path}: may not be read. Change its permissions.") from None
    except Exception:  # Each format has its own family of errors for a damaged file.
        cure = "Download or extract it again"
        if path.suffix.lower() in (".pt", ".pth"):
            cure += ", or save it with tensors only"
        raise InputError(f"{path}: feature file is truncated, damaged or not one plain array. {cure}.") from None


def read_entries(path: Path) -> Entries:
    with reading(path):
        return READERS.get(path.suffix.lower(), npy_entries)(path)


@lru_cache(maxsize=2)
def _remembered_entries(path: Path, _stamp: str) -> Entries:
    return read_entries(path)


def entries_of_store(path: Path) -> Entries:
    """For a file of many videos, whose list of contents should not be read anew for each."""
    return _remembered_entries(path, str(stamp(path)))


def has_part(name: str, wanted: str) -> bool:
    return f"/{wanted}/" in f"/{name}/"


def choose_array(names: Sequence[str], asked: str | None, where: str) -> str:
    """Which of one video's arrays has its features. A name may be a path, of which any part counts."""
    if asked == UNNAMED_ARRAY and asked not in names:
        asked = None
    wanted = asked or USUAL_ARRAY
    called_so = [name for name in names if name == wanted] or [name for name in names if has_part(name, wanted)]
    if len(called_so) == 1:
        return called_so[0]
    if len(names) == 1 and not (asked and names[0]):
        return names[0]
    if not names:
        raise InputError(f"{where}: is not one plain array. Save the features as one tensor.")
    raise InputError(
        f"{where}: is not one plain array named {wanted!r}, but holds {some(names)}. "
        "Name the features' array with Run.feature_key (for check, --feature-key)."
    )


def _own_entry(file: FeatureFile, entries: Entries) -> Entry:
    return entries[choose_array(list(entries), file.reading.array, str(file))]


def _require_rows(file: FeatureFile, count: int) -> None:
    if count > MAX_FEATURE_ROWS:
        raise InputError(f"{file}: has more than the limit of {MAX_FEATURE_ROWS:,} rows. Split the video.")


def _as_rows(file: FeatureFile, entry: Entry) -> Rows:
    if entry.shape and len(stated := kept_axes(entry.shape)) == 2:
        _require_rows(file, entry.shape[stated[file.channels_first]])
    with reading(file.path):
        found = entry.read()
    axes = kept_axes(found.shape)
    if len(axes) != 2 or 0 in found.shape or found.dtype.kind not in "fiu":
        wanted = "[channels, time]" if file.channels_first else "[time, channels]"
        raise InputError(f"{file}: holds {found.dtype} of shape {list(found.shape)}. Save numbers as {wanted}.")
    if isinstance(found, HDF5Dataset):
        return HDF5Rows(file, found)
    array = found.reshape([found.shape[axis] for axis in axes])
    return array.T if file.channels_first else array


def _from_lmdb(file: FeatureFile) -> Rows:
    """A whole video is a saved .npz, or .npy, under its name. Otherwise each frame has a key."""
    saved = lmdb_value(file.path, file.key) if file.key else None
    if saved is None:
        rows = LMDBRows(file)
        _require_rows(file, len(rows))
        return rows
    with reading(file.path / file.key):
        entries = npz_entries(io.BytesIO(saved))
    return _as_rows(file, _own_entry(file, entries))


def open_features(file: FeatureFile) -> Rows:
    """The rows [T, C]. Where the format allows, they are read only as they are sliced."""
    if stamp(file.path) is None:
        raise InputError(f"{file}: feature file is missing. Download or extract it, or point --features at its folder.")
    if is_lmdb(file.path):
        return _from_lmdb(file)
    if not file.key:
        return _as_rows(file, _own_entry(file, read_entries(file.path)))
    entries = entries_of_store(file.path)
    if file.key not in entries:
        raise InputError(f"{file.path}: has no array named {file.key!r}. It holds {some(list(entries)) or 'none'}.")
    return _as_rows(file, entries[file.key])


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
