"""Text files with one entry a line: frame labels, and the lists of a split's videos."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import InputError, suggest
from .fields import safe_id
from .files import read_lines, read_text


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


def read_bundles(bundles: Mapping[Path, str]) -> tuple[list[tuple[str, str, str]], list[str]]:
    """(video, split, place) for each line of the split lists, and the overlaps with training."""
    entries, problems = [], []
    seen: dict[str, dict[str, str]] = {}
    for path, split in bundles.items():
        for where, line in read_lines(path):
            name = safe_id(line.removesuffix(".txt"), where)
            earlier = seen.setdefault(name, {})
            if clash := next((s for s in earlier if s == split or "train" in (s, split)), None):
                fault = "listed twice" if clash == split else f"in both {clash} and {split}"
                problems.append(f"{where}: video {name!r} is {fault} (see {earlier[clash]}). Remove it from one.")
            else:
                earlier[split] = where
                entries.append((name, split, where))
    return entries, problems
