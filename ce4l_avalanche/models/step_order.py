"""Viterbi decoding of a video's labels, from counts of which class follows which."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError

EVIDENCE = 10.0
"""The weight of a step's probabilities against the log probability of a transition."""
UNSEEN_TRANSITION = 0.1
"""Added to every count, so that an order that training never showed stays possible."""
_MARGIN = 0.01


def best_path(scores: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """The labels [T] with the highest sum of `scores` [T, K] and `transitions` [from K, to K]."""
    totals = scores[0]
    came_from = np.zeros(scores.shape, dtype=np.int64)
    for step in range(1, len(scores)):
        candidates = totals[:, None] + transitions
        came_from[step] = candidates.argmax(0)
        totals = candidates.max(0) + scores[step]
    path = np.full(len(scores), totals.argmax())
    for step in range(len(scores) - 1, 0, -1):
        path[step - 1] = came_from[step, path[step]]
    return path


class FixedLag:
    """`best_path` for steps that come one by one. A step gets its label from the best path `lag` steps later."""

    def __init__(self, transitions: np.ndarray, lag: int) -> None:
        self._transitions = transitions
        self._lag = lag
        self._totals: np.ndarray | None = None
        self._came_from: deque[np.ndarray] = deque(maxlen=lag)
        self._waiting = 0

    def _latest_labels(self) -> list[int]:
        """Of the steps that are waiting, the oldest first."""
        assert self._totals is not None
        labels = [int(self._totals.argmax())]
        for before in reversed(self._came_from):
            labels.append(int(before[labels[-1]]))
        return labels[: self._waiting][::-1]

    def step(self, scores: np.ndarray) -> list[int]:
        """[K] -> the label of the step `lag` steps back, once there is one."""
        if self._totals is not None:
            candidates = self._totals[:, None] + self._transitions
            self._came_from.append(candidates.argmax(0))
            scores = scores + candidates.max(0)
        self._totals = scores - scores.max()
        self._waiting += 1
        if self._waiting <= self._lag:
            return []
        label = self._latest_labels()[0]
        self._waiting -= 1
        return [label]

    def finish(self) -> list[int]:
        return self._latest_labels() if self._waiting else []


def on_the_path(log_p: Tensor, path: Tensor) -> Tensor:
    """[T, K], with each step's class on the `path` [T] raised just above the rest."""
    return log_p.scatter(1, path[:, None], log_p.amax(1, keepdim=True) + _MARGIN)


def exportable_path(scores: Tensor, transitions: Tensor) -> Tensor:
    """`best_path` in loops that `torch.export` can hold. They are far slower than NumPy's."""
    length = torch.ones_like(scores[:, 0], dtype=torch.int64).sum()

    def advance(step: Tensor, totals: Tensor, came_from: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        best, before = (totals[:, None] + transitions).max(0)
        return step + 1, best + scores.index_select(0, step[None])[0], came_from.index_copy(0, step[None], before[None])

    start = torch.ones_like(length), scores[0].clone(), torch.zeros_like(scores, dtype=torch.int64)
    _, totals, came_from = torch.while_loop(lambda step, *_: step < length, advance, start)

    def go_back(step: Tensor, path: Tensor) -> tuple[Tensor, Tensor]:
        before = came_from.index_select(0, step[None])[0].index_select(0, path.index_select(0, step[None]))
        return step - 1, path.index_copy(0, step[None] - 1, before)

    ending = torch.zeros_like(came_from[:, 0]).contiguous() + totals.argmax()
    return torch.while_loop(lambda step, _: step > 0, go_back, (length - 1, ending))[1]


class StepOrder(nn.Module):
    """Counts the training labels, and decodes with them. Counts are sums, so the order of the tasks cannot matter.

    A path scores 10 p(class | step) / sqrt(the class's frequency) at each step, plus log p(class | previous class).
    Without the root, Viterbi would swallow the short segments of rare classes.
    """

    steps: Tensor
    transitions: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("steps", torch.zeros(classes, dtype=torch.int64))
        self.register_buffer("transitions", torch.zeros(classes, classes, dtype=torch.int64))

    def count(self, labels: Tensor) -> None:
        """`labels` [B, T] are negative on padding and on unlabelled steps."""
        classes = len(self.steps)
        before, after = labels[:, :-1], labels[:, 1:]
        pairs = (before * classes + after)[(before >= 0) & (after >= 0)]
        self.steps += labels[labels >= 0].bincount(minlength=classes)
        self.transitions += pairs.bincount(minlength=classes**2).view(classes, classes)

    def combine(self, other: "StepOrder", sign: int) -> None:
        self.steps += sign * other.steps
        self.transitions += sign * other.transitions

    def move_classes(self, move: Callable[[Tensor, float], Tensor]) -> None:
        """`move` does that on a tensor's last axis."""
        self.steps = move(self.steps, 0)
        self.transitions = move(move(self.transitions.T, 0).T, 0)

    def weights(self) -> tuple[Tensor, Tensor]:
        """The factor [K] on each class's probability, and the log probabilities [from K, to K] of the transitions."""
        steps = self.steps.double()
        met = (steps > 0).sum().clamp(min=1)
        frequency = torch.where(steps > 0, steps * met / steps.sum(), 1.0)
        # What follows a video's last step, or comes on an unlabelled one, could be any class.
        unknown = (steps - self.transitions.sum(1)) / met
        counts = self.transitions + unknown[:, None] + UNSEEN_TRANSITION
        return EVIDENCE / frequency.sqrt(), (counts / (steps[:, None] + met * UNSEEN_TRANSITION)).log()

    def forward(self, log_p: Tensor, lag: int | None = None) -> Tensor:
        """One video's log probabilities [T, K] -> `on_the_path`. With a `lag`, it sees only so many steps ahead."""
        factors, transitions = self.weights()
        scores = factors * log_p.exp()
        if torch.compiler.is_compiling():
            if lag is not None:
                raise InputError("A run that decodes with a lookahead cannot be exported. Use load_run(RUN).live().")
            return on_the_path(log_p, exportable_path(scores, transitions))
        if lag is None:
            path: Any = best_path(scores.cpu().numpy(), transitions.cpu().numpy())
        else:
            decoder = FixedLag(transitions.cpu().numpy(), lag)
            path = [label for step in scores.cpu().numpy() for label in decoder.step(step)] + decoder.finish()
        return on_the_path(log_p, torch.as_tensor(path, device=log_p.device))
