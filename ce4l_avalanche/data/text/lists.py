"""Text files with one entry a line: frame labels, and the lists of a split's videos."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import numpy as np

from ...errors import InputError, suggest
from ...files import read_lines, read_text
from .fields import safe_id


def read_frame_labels(path: Path, classes: Mapping[str, int], cure: str) -> np.ndarray:
    """One label a line. A blank line between labels would shift every later frame, so it is refused."""
    lines = read_text(path).rstrip().split("\n")
    ids = {line: classes.get(line.strip(), -1) for line in set(lines)}
    labels = np.array([ids[line] for line in lines], dtype=np.int32)
    if labels.min() < 0:
        number = int(labels.argmin())
        label = lines[number].strip()
        fault = f"unknown label {label!r}. {cure}{suggest(label, classes)}" if label else "no label. Give one a line."
        raise InputError(f"{path}, line {number + 1}: {fault}")
    return labels


def read_list(path: Path) -> list[tuple[str, str]]:
    """(place, text) for each line of a list, without the comments, which start with #."""
    lines = [(where, re.sub(r"^#.*|\s#\s.*", "", line)) for where, line in read_lines(path)]
    return [(where, line.strip()) for where, line in lines if line.strip()]


def _video_in(line: str, labels: Path | None) -> str:
    """A line may be a path from anywhere. Of that, the longest end that names a file in `labels` is the id."""
    line = re.sub(r"\.(txt|npy)$", "", line)
    parts = [part for part in PureWindowsPath(line).parts if part != ".." and not PureWindowsPath(part).anchor]
    if len(parts) < 2:
        return parts[0] if parts else line
    ends = ["/".join(parts[start:]) for start in range(len(parts))]
    return next((end for end in ends if labels and (labels / f"{end}.txt").is_file()), ends[-1])


def read_bundles(
    bundles: Mapping[Path, str], labels: Path | None = None
) -> tuple[list[tuple[str, str, str]], list[str]]:
    """(video, split, place) for each line of the split lists, and the overlaps with training.

    `labels` is the folder with a .txt file for each video.
    """
    entries, problems = [], []
    seen: dict[str, dict[str, str]] = {}
    for path, split in bundles.items():
        for where, line in read_list(path):
            name = safe_id(_video_in(line, labels), where)
            earlier = seen.setdefault(name, {})
            if clash := next((s for s in earlier if s == split or "train" in (s, split)), None):
                fault = "listed twice" if clash == split else f"in both {clash} and {split}"
                problems.append(f"{where}: video {name!r} is {fault} (see {earlier[clash]}). Remove it from one.")
            else:
                earlier[split] = where
                entries.append((name, split, where))
    return entries, problems
