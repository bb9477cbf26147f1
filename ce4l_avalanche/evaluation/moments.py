"""Ego4D's scores for moment queries."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ..errors import InputError

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
NAMES = ("r1x@0.5", "r1x@0.3", "r5x@0.5", "r5x@0.3", "map", *(f"map@{threshold}" for threshold in THRESHOLDS))


def _overlaps(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The IoU [N, M]."""
    shared = (np.minimum.outer(found[:, 1], true[:, 1]) - np.maximum.outer(found[:, 0], true[:, 0])).clip(min=0)
    return shared / (np.add.outer(found[:, 1] - found[:, 0], true[:, 1] - true[:, 0]) - shared)


def _hits(overlaps: np.ndarray, threshold: float) -> np.ndarray:
    """From the best prediction down, each takes the free true moment that it overlaps most."""
    hits = np.zeros(len(overlaps), bool)
    free = np.ones(overlaps.shape[1], bool)
    for rank in np.flatnonzero((overlaps >= threshold).any(1)):
        open_overlaps = np.where(free, overlaps[rank], -1)
        if open_overlaps.max() >= threshold:
            hits[rank] = True
            free[open_overlaps.argmax()] = False
    return hits


def _average_precision(hits: np.ndarray, positives: int) -> float:
    """`hits` in the order of the scores. Each precision is the best at that recall or a higher one."""
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / positives)


def moment_scores(
    predictions: Sequence[np.ndarray], targets: Sequence[tuple[Hashable, np.ndarray]]
) -> dict[str, float]:
    """Recall@kx and mean average precision. There is one entry for each pair of a clip and a class.

    Recall@kx is the share of the true moments that one of their entry's k x M best predictions overlaps by more than
    the threshold. Average precision ranks a class's predictions over all clips, and a class that never occurs is left
    out of the mean.

    :param predictions: each [N, 3]: start, end and score.
    :param targets: each the class, and its true moments [M, 2] in that clip.
    """
    by_class = defaultdict(list)
    for found, (name, true) in zip(predictions, targets, strict=True):
        ranked = found[np.argsort(-found[:, 2], kind="stable")]
        by_class[name].append((ranked[:, 2], _overlaps(ranked, true)))
    every = [overlaps for entries in by_class.values() for _, overlaps in entries if overlaps.shape[1]]
    if not every:
        raise InputError("These queries have no true moment, so they have no recall. Score whole clips.")

    scores: dict[str, float] = {}
    for k in (1, 5):
        best = np.concatenate([overlaps[: k * overlaps.shape[1]].max(0, initial=0) for overlaps in every])
        scores |= {f"r{k}x@{threshold}": 100 * float((best > threshold).mean()) for threshold in (0.3, 0.5)}
    precisions = []
    for entries in by_class.values():
        if positives := sum(overlaps.shape[1] for _, overlaps in entries):
            order = np.argsort(-np.concatenate([confidence for confidence, _ in entries]), kind="stable")
            hits = (np.concatenate([_hits(overlaps, threshold) for _, overlaps in entries]) for threshold in THRESHOLDS)
            precisions.append([_average_precision(found[order], positives) for found in hits])
    means = 100 * np.mean(precisions, axis=0)
    scores |= {f"map@{threshold}": float(mean) for threshold, mean in zip(THRESHOLDS, means, strict=True)}
    return scores | {"map": float(means.mean())}
