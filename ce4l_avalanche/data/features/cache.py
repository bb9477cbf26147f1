"""The feature cache: each file is read once into a memory-mapped file of the rows in use."""

import hashlib
import itertools
import json
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError, raise_problems
from ...files import atomic, cache_folder, is_intact, read_json, remove_abandoned, seal, write_json
from ...messages import progress
from ..audit.features import Shapes, length_problems, span_problems, survey
from ..records import FeatureFile, Span, Timeline
from .containers import Rows, open_features, require_finite, stamp
from .lazy import BLOCK_ROWS, LazyRows

FORMAT = 3
Resampling = Literal["interpolate", "average"]


@dataclass
class Stored:
    """`values` is backed by the cache file. `checksum` identifies its contents; `lengths` are the sources'."""

    values: Tensor
    lengths: dict[FeatureFile, int]
    checksum: int


def resample(rows: np.ndarray, steps: int, how: Resampling) -> np.ndarray:
    """[T, C] to [steps, C], by linear interpolation or as the means of equal chunks."""
    signal = torch.from_numpy(np.array(rows, dtype=np.float32)).T[None]
    if how == "interpolate":
        return F.interpolate(signal, size=steps, mode="linear", align_corners=False)[0].T.numpy()
    return F.adaptive_avg_pool1d(signal, steps)[0].T.numpy()


@dataclass
class _Cut:
    """What is kept of each file."""

    take: Callable[[FeatureFile, Rows], Iterable[np.ndarray]]
    count: Callable[[FeatureFile, int], int]
    """How many rows that gives, from a file of so many."""
    exact: bool
    """Whether they are rows of the file. Only those can stay in half precision with no loss."""
    copies: int = 1
    """How many equal rows each one stands for. The checksum covers them all."""


def _require_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{folder}: the feature cache needs {needed / 1e9:,.2f} GB, and {free / 1e9:,.2f} GB are free. "
            "Set CE4L_CACHE to a larger disk, or for segmentation raise the stride."
        )


def _fill(stem: Path, files: Sequence[FeatureFile], shapes: Shapes, cut: _Cut) -> dict[str, Any]:
    """Write the rows, and return what the index says of them."""
    half = cut.exact and all(open_features(file).dtype == np.float16 for file in files)
    dtype = np.dtype(np.float16 if half else np.float32)
    needed = dtype.itemsize * sum(cut.count(file, shapes[file][0]) * shapes[file][1] for file in files)
    for old in stem.parent.glob(f"{stem.name}.f*"):
        old.unlink()
    path = stem.with_suffix(f".f{8 * dtype.itemsize}")
    _require_room(path.parent, needed)
    checksum = 0
    bar = progress(desc="Reading features", total=needed, unit="B", unit_scale=True)
    with bar, atomic(path) as partial, partial.open("wb") as out:
        for file in files:
            rows = open_features(file)
            lazy = isinstance(rows, LazyRows)
            if not lazy:
                require_finite(file, rows)
            for block in cut.take(file, rows):
                with np.errstate(over="ignore"):
                    single = np.ascontiguousarray(block, dtype=np.float32)
                if lazy and not np.isfinite(single).all():  # Only now is it worth reading the rest, to find the place.
                    require_finite(file, rows)
                for _ in range(cut.copies):
                    checksum = zlib.crc32(single.data, checksum)
                bar.update(out.write(single.astype(dtype, copy=False).data))
    seal(path)
    return {"checksum": checksum, "dtype": dtype.name, "file": path.name, "bytes": path.stat().st_size}


def _cached(
    files: Sequence[FeatureFile], recipe: object, cut: Callable[[Shapes], _Cut], judge: Callable[[Shapes], list[str]]
) -> Stored:
    """The rows that `cut` takes from each file in turn. `recipe` identifies that cut, and `judge` sees every call."""
    key = hashlib.sha256(json.dumps([FORMAT, [file.source for file in files], recipe]).encode()).hexdigest()[:24]
    stem = cache_folder() / "features" / key
    index_path = stem.with_suffix(".json")
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(stem.parent)
        with FileLock(stem.with_suffix(".lock")):
            stamps = [stamp(file.path) for file in files]
            index = read_json(index_path) if is_intact(index_path) else {}
            if index.get("stamps") != stamps or not is_intact(stem.with_name(index["file"])):
                shapes, problems = survey(files)
                raise_problems(problems + judge(shapes))
                index_path.unlink(missing_ok=True)
                index = {"format": FORMAT, "stamps": stamps, "shapes": [shapes[file] for file in files]}
                index |= _fill(stem, files, shapes, cut(shapes))
                write_json(index_path, index)
                seal(index_path)
            # Copy-on-write: a plugin that edits a batch in place cannot damage the cache for other runs.
            values = np.memmap(stem.with_name(index["file"]), index["dtype"], "c").reshape(-1, index["shapes"][0][1])
    except OSError as error:
        raise InputError(
            f"{stem.parent}: cannot write the feature cache ({error.strerror}). "
            "Set CE4L_CACHE to a writable folder with room for it."
        ) from None
    shapes = {file: (rows, width) for file, (rows, width) in zip(files, index["shapes"], strict=True)}
    raise_problems(judge(shapes))
    return Stored(torch.from_numpy(values), {file: shape[0] for file, shape in shapes.items()}, index["checksum"])


def store_timelines(timelines: Sequence[Timeline], stride: int) -> tuple[Stored, dict[FeatureFile, int]]:
    """Every `stride`-th row of each video, end to end as [N, C], and the row where each video starts.

    Features that are all float16 stay so.
    """
    files = sorted({timeline.video.features for timeline in timelines})

    def take(_: FeatureFile, rows: Rows) -> Iterator[np.ndarray]:
        reach = BLOCK_ROWS * stride
        return (rows[start : start + reach : stride] for start in range(0, len(rows), reach))

    cut = _Cut(take, lambda _, rows: -(-rows // stride), exact=True)
    stored = _cached(files, stride, lambda _: cut, lambda shapes: length_problems(timelines, shapes))
    starts = itertools.accumulate((-(-stored.lengths[file] // stride) for file in files), initial=0)
    return stored, dict(zip(files, starts, strict=False))


def store_spans(
    spans: Iterable[Span], steps: int, how: Resampling, single_rows: bool = False
) -> tuple[Stored, dict[Span, int]]:
    """Each distinct span resampled to `steps` rows, as [N, steps, C], and its place there.

    With `single_rows`, spans that all have one row stay as they are: [N, 1, C], and float16 if the files are.
    """
    by_file: dict[FeatureFile, list[Span]] = defaultdict(list)
    for span in dict.fromkeys(spans):
        by_file[span.file].append(span)
    files = sorted(by_file)
    for group in by_file.values():
        group.sort(key=lambda span: (span.start, span.stop or 0))
    ordered = [span for file in files for span in by_file[file]]

    def cut(shapes: Shapes) -> _Cut:
        def parts(file: FeatureFile, rows: Rows) -> Iterator[np.ndarray]:
            return (rows[span.start : span.stop] for span in by_file[file])

        if single_rows and all((span.stop or shapes[span.file][0]) == span.start + 1 for span in ordered):
            return _Cut(parts, lambda file, _: len(by_file[file]), exact=True, copies=steps)
        return _Cut(
            take=lambda file, rows: (resample(part, steps, how) for part in parts(file, rows)),
            count=lambda file, _: steps * len(by_file[file]),
            exact=False,
        )

    recipe = [steps, how, single_rows, [[(span.start, span.stop) for span in by_file[file]] for file in files]]
    stored = _cached(files, recipe, cut, lambda shapes: span_problems(ordered, shapes))
    stored.values = stored.values.view(len(ordered), -1, stored.values.shape[1])
    return stored, {span: row for row, span in enumerate(ordered)}
