"""Reading the predictions that a run keeps in test_predictions.json."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.records import UNLABELLED
from ..errors import InputError
from ..files import read_versioned

FORMAT = 2
LABELS = 1
"""The format whose predictions are classes."""


class Sample(NamedTuple):
    video: str
    predicted: np.ndarray
    true: np.ndarray
    """A class for each frame. A clip has one."""


class Predictions(NamedTuple):
    classes: list[str]
    samples: list[Sample]

    def frames(self) -> tuple[np.ndarray, np.ndarray]:
        """The predicted and the true class of all frames."""
        return np.concatenate([s.predicted for s in self.samples]), np.concatenate([s.true for s in self.samples])

    def confusion(self, shown: Sequence[int]) -> np.ndarray:
        """[true, predicted] in percent of the true class's frames. A last column holds the classes not `shown`."""
        place = np.full(len(self.classes), len(shown))
        place[list(shown)] = np.arange(len(shown))
        predicted, true = self.frames()
        size = len(shown) + 1
        counts = np.bincount(place[true] * size + place[predicted], minlength=size**2).reshape(size, size)[:-1]
        totals = counts.sum(1, keepdims=True)
        return 100 * counts / np.where(totals, totals, np.nan)


def _frames(run_lengths: list[list[int]], classes: int) -> np.ndarray:
    labels, lengths = np.array(run_lengths, dtype=int).T
    if labels[labels != UNLABELLED].min() < 0 or labels.max() >= classes:
        raise ValueError("no such class")
    return np.repeat(labels, lengths)


def _joined(parts: Sequence[Sample]) -> Sample:
    """A stream by class scores a video once for each task, on that task's frames. Those of no task are left out."""
    longest = max(parts, key=lambda part: len(part.true))
    true = longest.true.copy()
    for part in parts:
        true[: len(part.true)] = np.maximum(true[: len(part.true)], part.true)
    return Sample(longest.video, longest.predicted[true != UNLABELLED], true[true != UNLABELLED])


def read_predictions(folder: Path, streams: Sequence[str]) -> Predictions | None:
    """Of these streams together. None if the run kept no classes."""
    path = folder / "test_predictions.json"
    if not path.exists():
        return None
    stored = read_versioned(path, FORMAT)
    if stored["format"] != LABELS:
        return None
    samples = []
    try:
        classes = [str(name) for name in stored["classes"]]
        for entry in (entry for stream in streams for entry in stored["streams"].get(stream, ())):
            predicted, true = (_frames(entry[key], len(classes)) for key in ("predicted", "true"))
            if len(predicted) != len(true):
                raise ValueError("lengths differ")
            samples.append(Sample(str(entry["video"]), predicted, true))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path}: is damaged. Restore the file.") from None
    if any(UNLABELLED in sample.true for sample in samples):
        by_video = defaultdict(list)
        for sample in samples:
            by_video[sample.video].append(sample)
        samples = [_joined(parts) for parts in by_video.values()]
    return Predictions(classes, samples) if samples else None
