"""The feature cache: each file is read once into a memory-mapped file of the rows in use."""

import hashlib
import itertools
import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from ...errors import InputError, raise_problems
from ..files import atomic, cache_folder, read_json, write_json
from ..records import FeatureFile, Span, Timeline
from .audit import Shapes, length_problems, span_problems, survey
from .containers import BLOCK_ROWS, open_features, require_finite

FORMAT = 1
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


def _stamp(file: FeatureFile) -> list[int] | None:
    if not file.path.is_file():
        return None
    status = file.path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _cached(
    files: Sequence[FeatureFile],
    recipe: object,
    judge: Callable[[Shapes], list[str]],
    cut: Callable[[FeatureFile, np.ndarray], Iterable[np.ndarray]],
) -> Stored:
    """The rows that `cut` takes from each file in turn. `judge` sees the shapes, on every call."""
    sources = [(str(file.path.absolute()), file.channels_first) for file in files]
    key = hashlib.sha256(json.dumps([FORMAT, sources, recipe]).encode()).hexdigest()[:24]
    rows_path = cache_folder() / "features" / f"{key}.f32"
    index_path = rows_path.with_suffix(".json")
    try:
        rows_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(rows_path.with_suffix(".lock")):
            stamps = [_stamp(file) for file in files]
            index = read_json(index_path) if index_path.exists() and rows_path.exists() else {}
            if index.get("stamps") != stamps or index["bytes"] != rows_path.stat().st_size:
                shapes, problems = survey(files)
                raise_problems(problems + judge(shapes))
                index_path.unlink(missing_ok=True)
                checksum = 0
                with atomic(rows_path) as partial, partial.open("wb") as out:
                    for file in tqdm(files, "Reading features", unit="file", delay=2, leave=False, disable=None):
                        array = open_features(file)
                        require_finite(file, array)
                        for block in cut(file, array):
                            data = np.ascontiguousarray(block, dtype=np.float32).data
                            checksum = zlib.crc32(data, checksum)
                            out.write(data)
                index = {"format": FORMAT, "stamps": stamps, "shapes": [shapes[file] for file in files]}
                index |= {"checksum": checksum, "bytes": rows_path.stat().st_size}
                write_json(index_path, index)
            # Copy-on-write: a plugin that edits a batch in place cannot damage the cache for other runs.
            values = np.memmap(rows_path, dtype=np.float32, mode="c").reshape(-1, index["shapes"][0][1])
    except OSError as error:
        raise InputError(
            f"{rows_path.parent}: cannot write the feature cache ({error.strerror}). "
            "Set CE4L_CACHE to a writable folder with room for it."
        ) from None
    shapes = {file: (rows, width) for file, (rows, width) in zip(files, index["shapes"], strict=True)}
    raise_problems(judge(shapes))
    return Stored(torch.from_numpy(values), {file: shape[0] for file, shape in shapes.items()}, index["checksum"])


def store_timelines(timelines: Sequence[Timeline], stride: int) -> tuple[Stored, dict[FeatureFile, int]]:
    """Every `stride`-th row of each video, end to end as [N, C], and the row where each video starts."""
    files = sorted({timeline.video.features for timeline in timelines}, key=lambda file: file.path)

    def cut(_: FeatureFile, array: np.ndarray) -> Iterator[np.ndarray]:
        rows = array[::stride]
        return (rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS))

    stored = _cached(files, stride, lambda shapes: length_problems(timelines, shapes), cut)
    starts = itertools.accumulate((-(-stored.lengths[file] // stride) for file in files), initial=0)
    return stored, dict(zip(files, starts, strict=False))


def store_spans(spans: Iterable[Span], steps: int, how: Resampling) -> tuple[Stored, dict[Span, int]]:
    """Each distinct span resampled to `steps` rows, as [N, steps, C], and its place there."""
    by_file: dict[FeatureFile, list[Span]] = defaultdict(list)
    for span in dict.fromkeys(spans):
        by_file[span.file].append(span)
    files = sorted(by_file, key=lambda file: file.path)
    for group in by_file.values():
        group.sort(key=lambda span: (span.start, span.stop or 0))
    ordered = [span for file in files for span in by_file[file]]
    stored = _cached(
        files,
        [steps, how, [[(span.start, span.stop) for span in by_file[file]] for file in files]],
        lambda shapes: span_problems(ordered, shapes),
        lambda file, array: (resample(array[span.start : span.stop], steps, how) for span in by_file[file]),
    )
    stored.values = stored.values.view(len(ordered), steps, -1)
    return stored, {span: row for row, span in enumerate(ordered)}
