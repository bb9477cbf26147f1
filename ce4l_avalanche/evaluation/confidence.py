"""How sure a model is of its predictions, and how far that can be trusted."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from ..data.records import UNLABELLED
from .metrics import detection_scores
from .scoring import Outcome, to_numpy

BINS = 10


def sureness(logits: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[..., classes] -> the best class, its probability and its logit, each [...]."""
    top, best = logits.detach().float().max(-1)
    return to_numpy(best).astype(np.int32), to_numpy((top - logits.detach().float().logsumexp(-1)).exp()), to_numpy(top)


class Predicted(int):
    """A predicted class, with the rest of its `sureness`."""

    confidence: float
    top_logit: float

    @classmethod
    def of(cls, label: Any, confidence: Any, top_logit: Any) -> Self:
        predicted = cls(label)
        predicted.confidence, predicted.top_logit = float(confidence), float(top_logit)
        return predicted


class Frames(np.ndarray):
    """Likewise for the frames [T] of a video."""

    confidence: np.ndarray
    top_logit: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, confidence: np.ndarray, top_logit: np.ndarray) -> Self:
        predicted = labels.view(cls)
        predicted.confidence, predicted.top_logit = confidence, top_logit
        return predicted


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, from 0 to 1, over ten equal bins of the confidence."""
    bins = np.clip(np.ceil(BINS * confidence) - 1, 0, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence.astype(float) - right)).sum() / len(confidence))


def _joined(outcomes: Sequence[Outcome]) -> list[np.ndarray]:
    """The predicted class, the confidence, the top logit and the true class of every clip or labelled frame."""
    parts = ((predicted, predicted.confidence, predicted.top_logit, true) for predicted, true in outcomes)
    joined = [np.concatenate([np.atleast_1d(value) for value in column]) for column in zip(*parts, strict=True)]
    return [np.asarray(column)[joined[-1] != UNLABELLED] for column in joined]


def confidence_scores(
    scored: Sequence[Outcome], excluded: Sequence[Outcome], learned: Collection[int], unknown: Callable[[Any, Any], Any]
) -> dict[str, float | None]:
    """`ece` on the `scored` samples of the `learned` classes, and the `unknown_auroc` of all others against those.

    It is empty for outcomes that have no `sureness`.
    """
    if not scored or not all(hasattr(predicted, "top_logit") for predicted, _ in scored):
        return {}
    predicted, confidence, top_logit, true = _joined(scored)
    known = np.isin(true, list(learned))
    scores, is_new = unknown(confidence, top_logit), ~known
    if excluded:
        _, *sure, their_true = _joined(excluded)
        new = unknown(*sure)[~np.isin(their_true, list(learned))]
        scores, is_new = np.concatenate([scores, new]), np.concatenate([is_new, np.ones(len(new), bool)])
    return {
        "ece": calibration_error(confidence[known], (predicted == true)[known]) if known.any() else None,
        "unknown_auroc": detection_scores(scores, is_new.tolist())["auc"] if known.any() and is_new.any() else None,
    }
