"""Frame accuracy, segmental edit score and segmental F1."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Levenshtein

from ..errors import InputError

OVERLAPS = (10, 25, 50)


def runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The label, start and exclusive end of each run of one label."""
    starts = np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1])
    return labels[starts], starts, np.append(starts[1:], len(labels))


def _segments(labels: np.ndarray, background: object, unlabelled: object, last_frame: bool) -> tuple[np.ndarray, ...]:
    names, starts, ends = runs(labels)
    if not last_frame:
        ends[-1] -= 1
    kept = (names != background) & (names != unlabelled)
    return names[kept], starts[kept], ends[kept]


def _best_overlaps(predicted: tuple[np.ndarray, ...], true: tuple[np.ndarray, ...]) -> np.ndarray:
    """For each true segment, the highest IoU among the predicted segments whose first choice it is."""
    names, starts, ends = true
    best = np.zeros(len(names))
    for name, start, end in zip(*predicted, strict=True):
        near = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
        if len(names[near]):
            shared = np.minimum(end, ends[near]) - np.maximum(start, starts[near])
            union = np.maximum(end, ends[near]) - np.minimum(start, starts[near])
            overlap = np.where(names[near] == name, shared / union, 0)
            choice = near.start + overlap.argmax()
            best[choice] = max(best[choice], overlap.max())
    return best


def segmentation_scores(
    predictions: Sequence[ArrayLike],
    targets: Sequence[ArrayLike],
    background: int | str | None = None,
    unlabelled: int | None = None,
    last_frame: bool = False,
) -> dict[str, float]:
    """`acc`, `edit`, `f1@10`, `f1@25`, `f1@50` and `f1@avg` for two lists of per-video label arrays.

    Accuracy and F1 pool the videos, and Edit averages them. Segments of `background` are left out of Edit and F1;
    its frames still count for accuracy.

    :param predictions: for each video, a label for each frame [T].
    :param targets: the true labels, in the same shapes.
    :param background: a label, or None to count every class.
    :param unlabelled: a target that marks frames which count for nothing, whatever is predicted there.
    :param last_frame: whether a video's last segment includes its last frame, as in MS-TCN's evaluator. In
        EgoExoLearn's it does not.
    """
    if len(predictions) != len(targets) or not len(targets):
        raise InputError(f"Got {len(predictions)} predictions for {len(targets)} videos. Give one for each.")
    correct = frames = segments = 0
    edits, overlaps = [], []
    for index, (guess, truth) in enumerate(zip(map(np.asarray, predictions), map(np.asarray, targets), strict=True)):
        if guess.shape != truth.shape or truth.ndim != 1 or not len(truth):
            raise InputError(f"Video {index}: shapes {guess.shape} and {truth.shape}. Give one label for each frame.")
        if (
            background is not None
            and truth.dtype != object
            and isinstance(background, str) != (truth.dtype.kind == "U")
        ):
            raise InputError(f"background is {background!r}, and the labels are {truth.dtype}. Give it as they are.")
        labelled = truth != unlabelled
        correct += int((guess == truth)[labelled].sum())
        frames += int(labelled.sum())
        predicted = _segments(np.where(labelled, guess, truth), background, unlabelled, last_frame)
        true = _segments(truth, background, unlabelled, last_frame)
        edits.append(Levenshtein.normalized_similarity(predicted[0].tolist(), true[0].tolist()))
        overlaps.append(_best_overlaps(predicted, true))
        segments += len(predicted[0]) + len(true[0])
    # A true segment is hit at most once, and F1 = 2 hits / (predicted + true segments).
    f1 = {f"f1@{k}": 200 * int((np.concatenate(overlaps) >= k / 100).sum()) / max(segments, 1) for k in OVERLAPS}
    accuracy = 100 * correct / max(frames, 1)
    return {"acc": accuracy, "edit": 100 * float(np.mean(edits)), **f1, "f1@avg": sum(f1.values()) / 3}
