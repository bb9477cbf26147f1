"""Feature files: reading one without unpickling it, and judging whether a set of them fits together."""

import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch

from ..errors import InputError
from .records import FeatureFile, Span, Timeline

MAX_FEATURE_ROWS = 2_000_000
BLOCK_ROWS = 8192
Shapes = Mapping[FeatureFile, tuple[int, int]]


def find_features(folder: Path, name: str, suffixes: tuple[str, ...] = (".npy", ".pt")) -> FeatureFile:
    """The file of this video. If there is none, the one that reading will report as missing."""
    found = [path for suffix in suffixes if (path := folder / (name + suffix)).exists()]
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1]} both hold features of one video. Remove one.")
    return FeatureFile(found[0] if found else folder / (name + suffixes[0]))


def _load(path: Path) -> np.ndarray:
    if path.suffix == ".pt":
        tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)).detach()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if path.suffix == ".npz":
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


def survey(files: Iterable[FeatureFile], values: bool = False) -> tuple[dict[FeatureFile, tuple[int, int]], list[str]]:
    """The shapes of the sound files, and what is wrong with the others. Reads only headers, unless `values`."""
    shapes, problems = {}, []
    for file in files:
        try:
            array = open_features(file)
            if values:
                require_finite(file, array)
            shapes[file] = (array.shape[0], array.shape[1])
        except InputError as error:
            problems.append(str(error))
    if not shapes:
        return shapes, problems
    length, same_length = Counter(rows for rows, _ in shapes.values()).most_common(1)[0]
    width, same_width = Counter(channels for _, channels in shapes.values()).most_common(1)[0]
    if same_length > len(shapes) / 2 >= same_width:
        width = length  # Videos differ in length, not in width: most of these are transposed.
    for file, (rows, channels) in list(shapes.items()):
        if channels != width:
            del shapes[file]
            problems.append(
                _transposed(file)
                if rows == width
                else f"{file.path}: features are {channels} wide, and the others {width}. Use one encoder for all."
            )
    return shapes, problems


def _transposed(file: FeatureFile) -> str:
    wanted = "[channels, time]" if file.channels_first else "[time, channels]"
    return f"{file.path}: features look transposed. Save them as {wanted}."


def span_problems(spans: Iterable[Span], shapes: Shapes) -> list[str]:
    problems = []
    for span in spans:
        if span.file in shapes:
            rows, expected = shapes[span.file][0], span.file.expected_rows
            if expected and abs(rows - expected) > 10 + expected / 6:
                problems.append(
                    f"{span.file.path}: has {rows} rows, but its video should give about {expected}. "
                    "Use the features at the scenario's frame rate."
                )
            elif span.stop is not None and (span.start >= rows or span.stop > rows + span.slack):
                problems.append(
                    f"{span.where}: needs rows {span.start} to {span.stop - 1}, past the end of {span.file.path} "
                    f"({rows} rows). Correct the times or the frame rate, or check that the file is not transposed."
                )
    return problems


def length_slack(rows: int) -> int:
    """How far labels and features may differ in length and still share a frame rate."""
    return max(min(10, rows // 8), rows // 50, 1)


def length_problems(timelines: Iterable[Timeline], shapes: Shapes) -> list[str]:
    problems = []
    for timeline in timelines:
        file, labels = timeline.video.features, len(timeline.labels)
        if file not in shapes:
            continue
        fits = [
            any(abs(size - expected) <= length_slack(expected) for expected in (labels, timeline.frames or labels))
            for size in shapes[file]
        ]
        if not fits[0]:
            problems.append(
                _transposed(file)
                if fits[1]
                else f"{file.path}: has {shapes[file][0]} time steps, but {timeline.where} labels {labels}. "
                "Extract the features at the frame rate of the labels."
            )
    return problems
