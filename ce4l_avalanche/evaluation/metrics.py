"""Scores for classes, ranking, anticipation, planning and grounding."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError

PLAN_SAMPLES = 5


def accuracy(predictions: Sequence[object], targets: Sequence[object]) -> float:
    """The share of the predictions that equal their targets."""
    return 100 * float(np.mean([guess == truth for guess, truth in zip(predictions, targets, strict=True)]))


def class_scores(predictions: Sequence[int], targets: Sequence[int]) -> dict[str, float]:
    """scikit-learn's balanced accuracy, over the classes in `targets`, and its macro F1, over those in either list."""
    from sklearn.metrics import precision_recall_fscore_support

    _, recall, f1, support = precision_recall_fscore_support(np.array(targets), np.array(predictions), zero_division=0)
    return {"balanced_acc": 100 * float(recall[support > 0].mean()), "macro_f1": 100 * float(f1.mean())}


def detection_scores(scores: Sequence[float], positive: Sequence[bool]) -> dict[str, float]:
    """scikit-learn's ROC AUC and average precision. Both are NaN unless some samples are `positive` and some not."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    if len(set(positive)) < 2:
        return {"auc": math.nan, "ap": math.nan}
    return {"auc": 100 * roc_auc_score(positive, scores), "ap": 100 * average_precision_score(positive, scores)}


def ranking_accuracy(better: ArrayLike, worse: ArrayLike) -> float:
    """The share of pairs whose better clip has the strictly higher score. A tie is wrong.

    :param better: the scores [N] of the clips that truly are better.
    :param worse: the scores [N] of the others.
    """
    better, worse = np.asarray(better), np.asarray(worse)
    if better.shape != worse.shape or not better.size:
        raise InputError(f"Got scores of shapes {better.shape} and {worse.shape}. Give two for each pair.")
    return 100 * float((better > worse).mean())


def top5_recall(scores: ArrayLike, targets: ArrayLike) -> dict[str, float]:
    """Class-mean recall of each row's five highest `scores` [N, C], against multi-hot `targets` [N, C].

    `top5_recall` counts a class with no positive row as 0, as the paper does. `top5_recall_present` leaves it out.
    """
    scores, positive = np.asarray(scores, dtype=float), np.asarray(targets) > 0
    if scores.shape != positive.shape or scores.ndim != 2 or not positive.any():
        raise InputError(f"Got shapes {scores.shape} and {positive.shape}. Give scores and multi-hot labels as [N, C].")
    predicted = np.zeros_like(positive)
    np.put_along_axis(predicted, np.argsort(-scores, axis=1, kind="stable")[:, :5], True, axis=1)
    recall = 100 * (predicted & positive).sum(0) / np.maximum(positive.sum(0), 1)
    return {"top5_recall": float(recall.mean()), "top5_recall_present": float(recall[positive.any(0)].mean())}


def sample_plans(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N, steps, C] -> [N, 5, steps]. A row's draws do not depend on how the rows are batched."""
    cumulative = probabilities.astype(float).cumsum(-1)
    draws = rng.random((len(cumulative), PLAN_SAMPLES, cumulative.shape[1], 1))
    return (draws * cumulative[:, None, :, -1:] >= cumulative[:, None]).sum(-1)


def _prefix_distances(plans: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """For z = 1 to 8, the Levenshtein distances [K, N] between the first z steps of the plans and of their targets.

    They are the diagonal of the usual table, which is filled here for all the plans at once.
    """
    planned, true = np.ascontiguousarray(plans.T), np.ascontiguousarray(targets.T)
    above = [np.full(planned.shape[1:], j, dtype=np.uint8) for j in range(len(true) + 1)]
    diagonal = []
    for i, step in enumerate(planned, start=1):
        row = [above[0] + 1]
        for j, true_step in enumerate(true, start=1):
            substituted = above[j - 1] + (step != true_step)
            inserted_or_deleted = np.minimum(row[j - 1], above[j]) + 1
            row.append(np.minimum(substituted, inserted_or_deleted))
        diagonal.append(row[i])
        above = row
    return diagonal


def planning_scores(plans: ArrayLike, targets: ArrayLike) -> dict[str, float]:
    """`ed@8` and `aued` for candidate `plans` [N, K, 8] against `targets` [N, 8]. Lower is better.

    ED@z is the mean over rows of the best candidate's Levenshtein distance on the first z steps, divided by z.
    AUED is the trapezoid mean of ED@1 to ED@8.
    """
    plans, targets = np.asarray(plans), np.asarray(targets)
    if plans.ndim != 3 or plans.shape[::2] != targets.shape or plans.shape[2] != 8 or not plans.size:
        raise InputError(f"Got shapes {plans.shape} and {targets.shape}. Give [N, K, 8] and [N, 8].")
    distances = _prefix_distances(plans, targets)
    curve = [100 * float(by_candidate.min(0).mean()) / z for z, by_candidate in enumerate(distances, start=1)]
    return {"ed@8": curve[-1], "aued": (sum(curve) - (curve[0] + curve[-1]) / 2) / 7}


def grounding_scores(spans: ArrayLike, targets: ArrayLike) -> dict[str, float]:
    """Recall of ranked `spans` [N, 5, 2] against `targets` [N, 2]: a hit has an IoU strictly above the threshold."""
    spans, targets = np.asarray(spans), np.asarray(targets)
    starts, ends = spans[..., 0], spans[..., 1]
    shared = (np.minimum(ends, targets[:, 1:]) - np.maximum(starts, targets[:, :1])).clip(min=0)
    overlap = shared / (ends - starts + targets[:, 1:] - targets[:, :1] - shared)
    return {f"r{k}@{iou}": 100 * float((overlap[:, :k] > iou).any(1).mean()) for k in (1, 5) for iou in (0.3, 0.5)}
